"""Made-up inputs on the host."""

import math
import os

import numpy as np

from ckjit.arrays.dtypes import FP64
from ckjit.arrays.layout import Layout
from ckjit.core.operation import Request
from ckjit.core.reference import Array
from ckjit.errors import ArgumentError

INITS = ("none", "one", "integer", "decimal")
_HOST_BYTES_PER_ELEMENT = 24


def made_up(request: Request, init: str, seed: int = 0) -> dict[str, Array]:
    """Returns a valid array for each of the request's Layouts, which are dense."""
    operation, layouts, _, options = request
    random = np.random.default_rng(seed)
    arrays = {name: filled(layout, init, random) for name, layout in layouts.items()}
    for name, drawn in arrays.items():
        drawn[...] = operation.made_up_values(name, drawn, layouts, options)
    return arrays


def filled(layout: Layout, init: str, random: np.random.Generator) -> Array:
    """`integer` draws from -5 to 4, and `decimal` from the normal distribution."""
    order = layout.axes_by_stride()
    shape, dtype = [layout.shape[axis] for axis in order], layout.dtype
    values: Array
    if init == "one":
        values = np.ones(shape, np.int8)
    elif init == "decimal" and dtype.is_float:
        values = random.standard_normal(shape, np.float64 if dtype is FP64 else np.float32)
    else:
        low, high = {"b": (0, 2), "u": (0, 10)}.get(dtype.kind, (-5, 5))
        values = random.integers(low, high, shape, np.int8)
    return values.astype(dtype.numpy, copy=False).transpose(np.argsort(order))


def require_room(layouts: list[Layout]) -> None:
    elements = sum(math.prod(layout.shape) for layout in layouts)
    installed = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    if elements * _HOST_BYTES_PER_ELEMENT > installed:
        raise ArgumentError(
            f"{elements:,} elements and their float64 reference do not fit in this machine's "
            f"{installed / 2**30:.0f} GiB of memory; use smaller sizes"
        )

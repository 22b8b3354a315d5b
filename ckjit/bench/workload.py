"""A made-up call: its inputs, and the answer that float64 gives."""

import math
import os
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ckjit.arrays.dtypes import FP64, DType
from ckjit.arrays.layout import Layout
from ckjit.dispatch.operation import Described, Request
from ckjit.errors import ArgumentError
from ckjit.targets import Target

Array = NDArray[Any]
Widen = Callable[[Array], Any]
"""Gives an fp64 array, on the host or on the device."""
INITS = ("none", "one", "integer", "decimal")
_HOST_BYTES_PER_ELEMENT = 24


class Expected(NamedTuple):
    exact: Array
    error: Array | float
    """How far accumulation may stray from it."""


class Workload(ABC):
    counts_flops: ClassVar[bool] = False

    @abstractmethod
    def layouts(self) -> dict[str, Layout]:
        """Of the inputs, and of `out` if its order matters. Each is dense."""

    @abstractmethod
    def request(self, arrays: dict[str, Any]) -> Request:
        """`arrays` may include `out`."""

    @abstractmethod
    def reference(self, inputs: dict[str, Array], widen: Widen) -> list[Expected]:
        """For each result."""

    def adjust(self, inputs: dict[str, Array]) -> None:
        """Makes valid those inputs that cannot take any value."""
        return

    def described(self, target: Target, card: str | None) -> Described:
        operation, layouts, _, options = self.request(self.layouts())
        return Described(operation, tuple(layouts.items()), options, target, card)


@dataclass(frozen=True)
class OverAxes(Workload):
    """Of one array, with some of its axes reduced."""

    op: str
    shape: tuple[int, ...]
    axes: tuple[int, ...]
    dtype: DType

    def __post_init__(self) -> None:
        if min(self.shape) < 1:
            raise ArgumentError(f"the lengths are {self.shape}; each must be 1 or more")

    def __str__(self) -> str:
        shape, axes = (",".join(map(str, values)) for values in (self.shape, self.axes))
        return f"{self.op} ({shape}) axes {axes} {self.dtype.name}"

    @property
    def data(self) -> Layout:
        return Layout.row_major(self.shape, self.dtype)


def accumulation_error(dtype: DType) -> float:
    """Rounding in a sum stays far below this share of the terms' total size."""
    return 2.0**-46 if dtype is FP64 or not dtype.is_float else 2.0**-18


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

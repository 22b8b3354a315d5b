"""Runs, checks and times one workload on the default device."""

from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ckjit.arrays.creation import empty, tensor
from ckjit.arrays.layout import Layout
from ckjit.arrays.tensor import Tensor
from ckjit.bench.inputs import filled, made_up, require_room
from ckjit.bench.on_device import OnDevice
from ckjit.core.operation import Request
from ckjit.core.reference import Array, Expected, HostCall, reference_of
from ckjit.launch.general import execute
from ckjit.tuning.benchmarking import Timing, benchmark_request
from ckjit.tuning.timing import StreamConfig

REFERENCES: dict[int, Any] = {1: partial(np.asarray, dtype=np.float64), 2: OnDevice}
"""By the value of --verify: what makes the fp64 arrays that the reference is computed with."""


class Check(NamedTuple):
    verify: int
    rtol: float | None = None
    """By default, one step of the result's type."""
    atol: float | None = None
    """By default, a bound on the error of each result's sum, from the size of its terms."""


@dataclass(frozen=True)
class Measurement:
    timing: Timing
    wrong: int | None
    """How many elements failed the check; None if there was none."""


def measure(
    request: Request, init: str, check: Check, config: StreamConfig, instance: str | None
) -> Measurement:
    """`request` has Layouts. With `init` none, the inputs are whatever the device's memory held."""
    results = request.operation.result_layouts(request.arrays, request.options)
    reads_out = request.operation.reads_out(request.scalars)
    layouts = {name: each for name, each in request.arrays.items() if name != "out" or reads_out}
    on_host = {}
    if init == "none":
        arrays = {name: _uninitialised(layout) for name, layout in layouts.items()}
        arrays["out"] = _uninitialised(results["out"])
    else:
        require_room([*layouts.values(), *results.values()])
        on_host = made_up(request._replace(arrays=layouts), init)
        arrays = {name: tensor(values) for name, values in on_host.items()}
        if not reads_out:
            arrays["out"] = _poisoned(results["out"])

    on_device, wrong = request._replace(arrays=arrays), None
    if check.verify:
        returned, _ = execute(on_device, instance, None)
        found = returned if isinstance(returned, tuple) else (returned,)
        call = HostCall(on_host, request.scalars, request.options, REFERENCES[check.verify])
        pairs = zip(found, reference_of(request.operation).expected(call), strict=True)
        wrong = sum(count_wrong(result.numpy(), expected, check) for result, expected in pairs)
    return Measurement(benchmark_request(on_device, instance, None, config), wrong)


def count_wrong(result: Array, expected: Expected, check: Check) -> int:
    exact = np.asarray(expected.exact)
    is_integer = result.dtype.kind in "iub" or result.dtype.name == "int4"
    with np.errstate(over="ignore", invalid="ignore"):
        rounded = exact.astype(np.int64 if is_integer else exact.dtype).astype(result.dtype)
        if check.rtol is not None:
            relative = check.rtol * np.abs(exact)
        else:
            # One step of the result's type, which is twice what rounding can cost.
            relative = 0 if is_integer else np.abs(np.spacing(rounded)).astype(np.float64)
        bound = np.asarray(expected.error) * (not is_integer)
        absolute = bound if check.atol is None else check.atol
        is_right = np.abs(result.astype(np.float64) - exact) <= relative + absolute
    # No result can do better than the reference, rounded.
    return int(np.count_nonzero(~(is_right | (result == rounded))))


def _uninitialised(layout: Layout) -> Tensor:
    order = layout.axes_by_stride()
    return empty([layout.shape[axis] for axis in order], layout.dtype).transpose(np.argsort(order))


def _poisoned(layout: Layout) -> Tensor:
    """So that an element which the kernel leaves out fails the check."""
    values = filled(layout, "one", np.random.default_rng())
    values[...] = np.nan if layout.dtype.is_float else 7
    return tensor(values)

"""Runs, checks and times one workload on the default device."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ckjit.arrays.call import Call
from ckjit.arrays.creation import empty, tensor
from ckjit.arrays.layout import Layout
from ckjit.arrays.tensor import Tensor
from ckjit.bench.workload import Array, Expected, Workload, filled, require_room
from ckjit.dispatch.execute import execute, prepare
from ckjit.dispatch.timing import median_seconds
from ckjit.targets import Dim3


class LaunchShape(NamedTuple):
    kernel: str
    grid: Dim3
    block: Dim3


@dataclass(frozen=True)
class Measurement:
    workload: str
    device: str
    instance: str
    launches: list[LaunchShape]
    seconds: float | None
    rate: float | None
    rate_unit: str
    wrong: int | None
    """How many elements failed the check; None if there was none."""


def measure(
    workload: Workload, *, init: str, verify: bool, timed: bool, instance: str | None
) -> Measurement:
    """With `init` none, the inputs are whatever the device's memory held."""
    layouts = workload.layouts()
    described = workload.request(layouts)
    results = described.operation.results(layouts, described.options)
    layouts.pop("out", None)
    on_host = {}
    if init == "none":
        arrays = {name: _uninitialised(layout) for name, layout in layouts.items()}
        arrays["out"] = _uninitialised(results["out"])
    else:
        require_room([*layouts.values(), *results.values()])
        random = np.random.default_rng(0)
        on_host = {name: filled(layout, init, random) for name, layout in layouts.items()}
        workload.adjust(on_host)
        arrays = {name: tensor(values) for name, values in on_host.items()}
        arrays["out"] = _poisoned(results["out"])

    request = workload.request(arrays)
    returned = execute(request, instance, None)
    wrong = None
    if verify:
        found = returned if isinstance(returned, tuple) else (returned,)
        pairs = zip(found, workload.reference(on_host), strict=True)
        wrong = sum(count_wrong(result.numpy(), expected) for result, expected in pairs)

    # Only the launches are timed, since checking arguments takes longer than a short kernel.
    call = Call(request.arrays, None)
    prepared, tensors = prepare(request, call, instance)
    slots = prepared.bind(call, tensors, request.scalars)
    seconds = (
        median_seconds(lambda: prepared.launch(call.stream, slots), call.device) if timed else None
    )
    call.device.synchronize()
    work = workload.work(sum(layout.nbytes for layout in (layouts | results).values()))
    return Measurement(
        workload=str(workload),
        device=call.device.name,
        instance=prepared.instance.id,
        launches=[
            LaunchShape(launch.kernel.id, launch.grid, (launch.threads, 1, 1))
            for launch in prepared.plan.launches
        ],
        seconds=seconds,
        rate=work / seconds if seconds else None,
        rate_unit=workload.rate_unit,
        wrong=wrong,
    )


def count_wrong(result: Array, expected: Expected) -> int:
    exact, error = expected
    with np.errstate(over="ignore", invalid="ignore"):
        rounded = np.asarray(exact).astype(result.dtype)
        if result.dtype.kind in "iub" or result.dtype.name == "int4":
            return int(np.count_nonzero(result != rounded))
        # One step of the result's type, which is twice what rounding can cost.
        step = np.abs(np.spacing(rounded)).astype(np.float64)
        is_close = np.abs(result.astype(np.float64) - exact) <= step + error
    return int(np.count_nonzero(~(is_close | (result == rounded))))


def _uninitialised(layout: Layout) -> Tensor:
    order = layout.axes_by_stride()
    return empty([layout.shape[axis] for axis in order], layout.dtype).transpose(np.argsort(order))


def _poisoned(layout: Layout) -> Tensor:
    """So that an element which the kernel leaves out fails the check."""
    values = filled(layout, "one", np.random.default_rng())
    values[...] = np.nan if layout.dtype.is_float else 7
    return tensor(values)

"""Runs, checks and times one workload on the default device."""

from dataclasses import dataclass

import numpy as np

from ckjit.arrays.call import Call
from ckjit.arrays.creation import tensor
from ckjit.bench.workloads import Array, Workload
from ckjit.dispatch.execute import prepare
from ckjit.dispatch.timing import median_seconds
from ckjit.runtime.discovery import default_device


@dataclass(frozen=True)
class Measurement:
    workload: str
    device: str
    instance: str
    seconds: float
    rate: float
    rate_unit: str
    wrong: int | None
    """How many elements failed the check; None if there was none."""


def measure(workload: Workload, *, verify: bool, instance: str | None = None) -> Measurement:
    device = default_device()
    on_host = workload.inputs(np.random.default_rng(0))
    inputs = [tensor(array) for array in on_host]
    layouts, options = tuple(each.layout for each in inputs), workload.options()
    result = workload.operation.result(layouts, None, options)
    # An element that the kernel leaves out stays NaN, and fails the check.
    out = tensor(np.full(result.shape, np.nan, result.dtype.numpy, workload.out_order()))

    workload.run(inputs, out, instance)
    wrong = count_wrong(out.numpy(), *workload.reference(on_host)) if verify else None

    # Only the launches are timed, since checking arguments takes longer than a short kernel.
    prepared = prepare(workload.operation, device, layouts, out.layout, options, instance)
    call = Call({"out": out}, None)
    slots = prepared.bind(call, inputs, out, 1, 0)
    seconds = median_seconds(lambda: prepared.launch(call.stream, slots), device)
    rate = workload.work(result.nbytes) / seconds
    return Measurement(
        str(workload), device.name, prepared.instance.id, seconds, rate, workload.rate_unit, wrong
    )


def count_wrong(result: Array, exact: Array, accumulation_error: Array) -> int:
    # One step of the result's type, which is twice what rounding can cost.
    with np.errstate(over="ignore", invalid="ignore"):
        rounded = np.asarray(exact).astype(result.dtype)
        step = np.abs(np.spacing(rounded)).astype(np.float64)
        is_close = np.abs(result.astype(np.float64) - exact) <= step + accumulation_error
    return int(np.count_nonzero(~(is_close | (result == rounded))))

"""Checks an operation on the default device against float64, and times its main workloads."""

import statistics
from collections.abc import Callable, Iterator
from functools import partial
from importlib import import_module
from typing import Any, NamedTuple

from ckjit.arrays.call import Call
from ckjit.arrays.creation import tensor
from ckjit.bench.inputs import made_up
from ckjit.bench.measure import Check, measure
from ckjit.core.operation import Operation, Request
from ckjit.core.reference import Comparison, Workload, has_reference, reference_of
from ckjit.runtime.discovery import default_device
from ckjit.tuning.benchmarking import Timing
from ckjit.tuning.timing import Stopwatch, StreamConfig

# A workload goes on to the next side only if it ran this quickly, which a GPU does.
_SIDES, _QUICK_SECONDS = (128, 1024, 4096), 2e-3
_TIMED_SECONDS = 0.3
_SAMPLE_TYPES = ("fp32", "fp16", "bf16", "fp64")
_PYTORCH_LAUNCHES = 4


class Outcome(NamedTuple):
    title: str
    failure: str | None
    timing: Timing | None = None
    pytorch_seconds: float | None = None


def find_pytorch() -> Any:
    """Returns the module, if it is installed and has the default device."""
    try:
        torch = import_module("torch")
    except ImportError:
        return None
    platform = "hip" if torch.version.hip else "cuda"
    has = ("cpu", platform) if torch.cuda.is_available() else ("cpu",)
    return torch if default_device().target.platform in has else None


def check_up(
    operation: Operation[Any], torch: Any, on_start: Callable[[str], None]
) -> Iterator[Outcome]:
    """`on_start` gets each title first, since a kernel that faults may end the process."""
    reference, target = reference_of(operation), default_device().target
    types = [each.name for each in operation.dtypes if each.name in _SAMPLE_TYPES]
    for number, entry in enumerate(reference.samples, 1):
        sample = Workload(f"{operation.name} sample {number} {{}}", entry)
        for dtype in types if number == 1 else _SAMPLE_TYPES[:1]:
            title, request = sample.bound(operation, dtype, target)
            if has_reference(request):
                on_start(title)
                yield _outcome(title, request, StreamConfig(time_kernel=False), None)

    for growing in zip(*map(reference.comparisons, _SIDES), strict=True):
        for side, comparison in zip(_SIDES, growing, strict=True):
            title, request = comparison.workload.bound(operation, comparison.dtype, target)
            config = StreamConfig(max_seconds=_TIMED_SECONDS, flush_cache=side == _SIDES[-1])
            on_start(title)
            yield (outcome := _outcome(title, request, config, _peer(comparison, torch)))
            if not outcome.timing or outcome.timing.median > _QUICK_SECONDS:
                break


def _peer(comparison: Comparison, torch: Any) -> Callable[..., Any] | None:
    if not (torch and comparison.in_pytorch):
        return None
    return partial(_pytorch_seconds, torch, comparison.in_pytorch)


def _outcome(
    title: str, request: Request, config: StreamConfig, peer: Callable[..., float] | None
) -> Outcome:
    try:
        found = measure(request, "decimal", Check(1), config, None)
        failure = f"{found.wrong} elements are wrong" if found.wrong else None
        return Outcome(title, failure, found.timing, peer(request, config) if peer else None)
    except Exception as error:  # Whatever it is, it belongs in the report.
        return Outcome(title, f"{type(error).__name__}: {error}")


def _pytorch_seconds(
    torch: Any, function: Callable[..., Any], request: Request, config: StreamConfig
) -> float:
    on_host = made_up(request, "decimal")
    arrays = {name: torch.from_dlpack(tensor(it)) for name, it in on_host.items() if name != "out"}
    run = partial(function, torch, **arrays)
    run()
    return statistics.median(Stopwatch(Call(arrays, None), config).times([run], _PYTORCH_LAUNCHES))

"""Times one call, and leaves its arrays as they were."""

import statistics
import sys
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

from ckjit.arrays.call import Call
from ckjit.arrays.layout import Layout
from ckjit.arrays.tensor import Tensor
from ckjit.dispatch.catalogue import bind_call
from ckjit.dispatch.execute import prepare
from ckjit.dispatch.operation import Chooser, Described, Instance, Request
from ckjit.dispatch.prepared import Prepared
from ckjit.dispatch.timing import Stopwatch, StreamConfig, checked_config
from ckjit.targets import Dim3


class LaunchShape(NamedTuple):
    kernel: str
    grid: Dim3
    block: Dim3

    def __str__(self) -> str:
        return f"{self.kernel}: grid {self.grid}, block {self.block}"


@dataclass(frozen=True, repr=False)
class Timing(Chooser):
    """How long one instance took for a call. It can be passed as `instance`.

    Times are in seconds, and rates follow the median.
    """

    instance: Instance[Any]
    launches: tuple[LaunchShape, ...]
    times: tuple[float, ...]
    """Of each iteration. With none, every figure is 0."""
    flops: int
    bytes: int
    """Of the arrays that are read and written, each once."""

    @property
    def id(self) -> str:
        """That of the instance."""
        return self.instance.id

    @property
    def min(self) -> float:
        """The shortest time."""
        return min(self.times, default=0.0)

    @property
    def max(self) -> float:
        """The longest time."""
        return max(self.times, default=0.0)

    @property
    def mean(self) -> float:
        """The mean time."""
        return statistics.mean(self.times or [0.0])

    @property
    def median(self) -> float:
        """The median time."""
        return statistics.median(self.times or [0.0])

    @property
    def tflops(self) -> float:
        """2mnk operations for gemm; for the others, one for each element."""
        return self.flops / self.median / 1e12 if self.median else 0.0

    @property
    def gbps(self) -> float:
        """10^9 bytes a second."""
        return self.bytes / self.median / 1e9 if self.median else 0.0

    def choose(self, call: Described) -> Instance[Any]:
        return self.instance

    def __repr__(self) -> str:
        return (
            f"{self.id}: {self.median * 1e3:.4g} ms ({self.min * 1e3:.4g} to {self.max * 1e3:.4g} "
            f"over {len(self.times)}), {self.tflops:.4g} TFLOPS, {self.gbps:.4g} GB/s"
        )


def benchmark(
    op: object, /, *arguments: Any, config: StreamConfig | None = None, **keywords: Any
) -> Timing:
    """Times the kernels of the call `op(*arguments, **keywords)`, without the host's work.

    What the call would write, such as `out` and running statistics, is left as it was.
    """
    request, instance, stream = bind_call(op, arguments, keywords)
    return benchmark_request(
        request, instance, stream, StreamConfig() if config is None else config
    )


def benchmark_request(request: Request, instance: Any, stream: Any, config: object) -> Timing:
    config, stream = checked_config(config, stream)
    call = Call(request.arrays, stream)
    given = {name: call.view(name) for name in request.arrays}
    prepared = prepare(request, call.device, given, instance)
    written = request.operation.written(request.options)
    sets = [
        {
            name: call.private_copy(tensor) if turn or name in written else tensor
            for name, tensor in given.items()
        }
        for turn in range(config.rotating_count if config.time_kernel else 1)
    ]
    runs = runs_of(prepared, call, sets, request.scalars)
    times = []
    if not config.time_kernel:
        runs[0]()
    elif prepared.plan.launches:
        times = Stopwatch(call, config).times(runs, len(prepared.plan.launches))
    call.device.synchronize(call.stream)
    timing = timing_of(prepared, times, request.scalars)
    report(timing, config.log_level)
    return timing


def runs_of(
    prepared: Prepared, call: Call, sets: list[dict[str, Tensor]], scalars: dict[str, float]
) -> list[Any]:
    """A function that launches the call on each set, to which the results are added."""
    return [partial(prepared.launch, call.stream, prepared.bind(call, it, scalars)) for it in sets]


def timing_of(prepared: Prepared, times: list[float], scalars: dict[str, float]) -> Timing:
    call: Described = prepared.call
    layouts = call.all_layouts
    moved = [*layouts.values(), *[layouts["out"]] * bool(scalars.get("beta"))]
    return Timing(
        instance=prepared.instance,
        launches=tuple(
            LaunchShape(launch.kernel.id, launch.grid, (launch.threads, 1, 1))
            for launch in prepared.plan.launches
        ),
        times=tuple(times),
        flops=call.operation.flops(call.problem, layouts),
        bytes=sum(map(_distinct_bytes, moved)),
    )


def _distinct_bytes(layout: Layout) -> int:
    low, high = layout.byte_range()
    return min(layout.nbytes, high - low)


def report(timing: Timing, log_level: int) -> None:
    each_time = [f"iteration {at}: {it * 1e3:.6g} ms" for at, it in enumerate(timing.times, 1)]
    if log_level:
        print(*timing.launches, *each_time * (log_level > 1), timing, sep="\n", file=sys.stderr)

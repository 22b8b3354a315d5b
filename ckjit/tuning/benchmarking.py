"""Times one call, and leaves its arrays as they were."""

import statistics
import sys
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

from ckjit.arrays.call import Call
from ckjit.arrays.layout import Layout
from ckjit.arrays.tensor import Tensor
from ckjit.core.instance import Instance
from ckjit.core.operation import Request
from ckjit.core.spec import Chooser, Spec
from ckjit.launch.general import prepare
from ckjit.launch.loaded import LoadedPlan
from ckjit.ops.catalogue import bind_call
from ckjit.targets import Dim3
from ckjit.tuning.timing import Stopwatch, StreamConfig, checked_config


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
        """Two operations for each multiply of a product or attention; else one for each element."""
        return self.flops / self.median / 1e12 if self.median else 0.0

    @property
    def gbps(self) -> float:
        """10^9 bytes a second."""
        return self.bytes / self.median / 1e9 if self.median else 0.0

    def choose(self, call: Spec) -> Instance[Any]:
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
    config = StreamConfig() if config is None else config
    return benchmark_request(request, instance, stream, config)


def benchmark_request(request: Request, instance: Any, stream: Any, config: object) -> Timing:
    config, stream = checked_config(config, stream)
    call = Call(request.arrays, stream)
    given = {name: call.view(name) for name in request.arrays}
    loaded = prepare(request, call.device, given, instance)
    written = request.operation.written(request.options)
    sets = [given | {name: call.private_copy(given[name]) for name in written if name in given}]
    for _ in range(config.rotating_count - 1 if config.time_kernel else 0):
        sets.append({name: call.private_copy(tensor) for name, tensor in given.items()})
    runs = runs_of(loaded, call, sets, request.scalars)
    times = []
    if not config.time_kernel:
        runs[0]()
    elif loaded.plan.launches:
        times = Stopwatch(call, config).times(runs, len(loaded.plan.launches))
    call.device.synchronize(call.stream)
    timing = timing_of(loaded, times, request.scalars)
    report(timing, config.log_level)
    return timing


def runs_of(
    loaded: LoadedPlan, call: Call, sets: list[dict[str, Tensor]], scalars: dict[str, float]
) -> list[Any]:
    """A function that launches the call on each set, to which the results are added."""
    return [partial(loaded.launch, call.stream, loaded.bind(call, it, scalars)) for it in sets]


def timing_of(loaded: LoadedPlan, times: list[float], scalars: dict[str, float]) -> Timing:
    call = loaded.spec
    layouts = call.all_layouts
    moved = [*layouts.values(), *[layouts["out"]] * call.operation.reads_out(scalars)]
    flops = call.operation.flops(call.problem)
    flops = call.seen_layouts[call.operation.data].size if flops is None else flops
    shapes = (LaunchShape(it.kernel.id, it.grid, (it.threads, 1, 1)) for it in loaded.plan.launches)
    nbytes = sum(map(_distinct_bytes, moved))
    return Timing(loaded.instance, tuple(shapes), tuple(times), flops, nbytes)


def _distinct_bytes(layout: Layout) -> int:
    low, high = layout.byte_range()
    return min(layout.nbytes, high - low)


def report(timing: Timing, log_level: int) -> None:
    each_time = [f"iteration {at}: {it * 1e3:.6g} ms" for at, it in enumerate(timing.times, 1)]
    if log_level:
        print(*timing.launches, *each_time * (log_level > 1), timing, sep="\n", file=sys.stderr)

"""Times launches, one by one."""

import itertools
import math
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from ckjit.arrays.call import Call
from ckjit.arrays.dtypes import DType
from ckjit.arrays.layout import Layout
from ckjit.arrays.tensor import Tensor
from ckjit.errors import ArgumentError, ArgumentTypeError
from ckjit.jit.template import built_in_kernel

MAX_ITERATIONS, MAX_ROTATING = 10_000_000, 10_000
# Launches and events that are queued behind one pause. A driver's queue holds about a thousand.
_COMMANDS_AT_ONCE = 400
# More than the host takes to queue a launch or an event.
_HOST_SECONDS_A_COMMAND = 30e-6
_COMMANDS_A_FLUSH = 5
# The first run may find its code and its data outside the caches.
_FIRST_RUN_SLOWNESS = 3
_FLUSHED_TIMES_THE_CACHE, _SECTOR_BYTES = 4, 32
_FLUSH = ("bench/flush.hip", "bench_flush")
_FLUSH_THREADS, _FLUSH_BLOCKS_A_UNIT = 256, 8


@dataclass(frozen=True, kw_only=True)
class StreamConfig:
    """How `benchmark` and `tune` run and time a call."""

    stream: Any = None
    """As an operation's `stream`."""
    time_kernel: bool = True
    """If False, the call runs once, and every figure is 0."""
    log_level: int = 0
    """1 prints each launch's kernel and grid on standard error, and 2 also every time."""
    warmup: int = 5
    iterations: int = 100
    gpu_timer: bool = True
    """If False, the host's clock is read around each launch and a wait for it."""
    flush_cache: bool = False
    """Evicts the device's caches before each iteration, outside its time."""
    rotating_count: int = 1
    """Copies of the arrays, which the iterations take in turn."""
    max_seconds: float | None = None
    """Cuts `warmup` and `iterations` short for a slow call, to take about this long."""

    def __post_init__(self) -> None:
        counts = {"log_level": (0, 2), "warmup": (0, MAX_ITERATIONS)}
        counts |= {"iterations": (1, MAX_ITERATIONS), "rotating_count": (1, MAX_ROTATING)}
        for name, (least, most) in counts.items():
            if not hasattr(value := getattr(self, name), "__index__"):
                raise ArgumentTypeError(f"{name} is {value!r}; give an integer")
            if not least <= value <= most:
                raise ArgumentError(f"{name} is {value}; give {least} to {most:,}")
        for name in ("time_kernel", "gpu_timer", "flush_cache"):
            if getattr(self, name) not in (False, True):
                raise ArgumentTypeError(f"{name} is {getattr(self, name)!r}; give True or False")
        limit = self.max_seconds
        if limit is not None and not (isinstance(limit, int | float) and 0 < limit < math.inf):
            raise ArgumentError(f"max_seconds is {limit!r}; give a positive number, or None")


def checked_config(config: object, stream: Any) -> tuple[StreamConfig, Any]:
    """With the stream that it or the call names."""
    if not isinstance(config, StreamConfig):
        raise ArgumentTypeError(f"config is {config!r}; give a ckjit.StreamConfig")
    if stream is not None and config.stream is not None and stream != config.stream:
        raise ArgumentError("the call and its config name different streams; keep one")
    return config, config.stream if stream is None else stream


class Stopwatch:
    """Times runs on the device and stream of `call`, which holds its memory."""

    def __init__(self, call: Call, config: StreamConfig) -> None:
        self._device, self._stream, self._config = call.device, call.stream, config
        self._flush = _flusher(call) if config.flush_cache else None

    def times(self, runs: Sequence[Callable[[], None]], launches: int) -> list[float]:
        """The seconds of each iteration. The runs, each of so many launches, take turns."""
        config, turns = self._config, itertools.cycle(runs)
        warmup, iterations = config.warmup, config.iterations
        once = 0.0
        if config.max_seconds is not None:
            (once,) = self._batch(turns, 1, launches, once)
            if (affordable := int(config.max_seconds / max(once, 1e-7))) == 0:
                return [once]
            warmup, iterations = min(warmup - 1, affordable // 10), min(iterations, affordable)
        elif warmup:
            (once,) = self._batch(turns, 1, launches, once)
            warmup -= 1
        for _ in range(warmup):
            next(turns)()
        times: list[float] = []
        while len(times) < iterations:
            times += self._batch(turns, iterations - len(times), launches, once)
            once = times[-1]
        return times

    def _batch(
        self, turns: Iterator[Callable[[], None]], most: int, launches: int, once: float
    ) -> list[float]:
        """The stream waits for the host to get ahead, so that no time includes the host's work.

        `once` is about what a run takes. A long one needs little wait, and so the card stays under
        load, as it would in use.
        """
        if not self._config.gpu_timer:
            return [self._by_the_hosts_clock(next(turns))]
        device, stream = self._device, self._stream
        commands = launches + 1 + _COMMANDS_A_FLUSH * bool(self._flush)
        count = min(most, max(1, _COMMANDS_AT_ONCE // commands))
        on_host = commands * _HOST_SECONDS_A_COMMAND
        device.pause(stream, 2 * on_host + count * max(0.0, on_host - once / _FIRST_RUN_SLOWNESS))
        spans: list[tuple[int, int]] = []
        for _ in range(count):
            if self._flush:
                self._flush()
            start = spans[-1][1] if spans and not self._flush else device.record_event(stream)
            next(turns)()
            spans.append((start, device.record_event(stream)))
        times = [device.seconds_between(*span) for span in spans]
        for event in set(itertools.chain(*spans)):
            device.destroy_event(event)
        return times

    def _by_the_hosts_clock(self, run: Callable[[], None]) -> float:
        if self._flush:
            self._flush()
        self._device.synchronize(self._stream)
        started = time.perf_counter()
        run()
        self._device.synchronize(self._stream)
        return time.perf_counter() - started


def _flusher(call: Call) -> Callable[[], None]:
    device, word = call.device, DType.uint32
    space = call.workspace(_FLUSHED_TIMES_THE_CACHE * device.cache_bytes)
    layout = Layout.row_major([space.size // word.itemsize], word)
    words, kernel = Tensor(space.memory, space.pointer, layout), built_in_kernel(*_FLUSH)
    kernel.compile(device.target.name)
    arguments = (words, space.size // _SECTOR_BYTES, _SECTOR_BYTES // word.itemsize)
    blocks = min(_FLUSH_BLOCKS_A_UNIT * device.compute_units, 1 + arguments[1] // _FLUSH_THREADS)
    return lambda: kernel.launch(blocks, _FLUSH_THREADS, *arguments, stream=call.stream)

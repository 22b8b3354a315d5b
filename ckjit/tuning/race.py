"""Ranks instances by their times."""

import random
import statistics
from dataclasses import replace
from typing import Any

from ckjit.core.instance import Instance
from ckjit.launch.loaded import LoadedPlan, Slots
from ckjit.support import parallel
from ckjit.tuning.benchmarking import Timing, report, runs_of, timing_of
from ckjit.tuning.timing import Stopwatch, StreamConfig
from ckjit.tuning.trial import Trial

# Turns are short, since a card that throttles gives times that swing by a tenth.
_ROUNDS, A_TURN = 7, StreamConfig(warmup=2, iterations=24, max_seconds=0.05)
# One that takes this many times as long as the best sits out the further rounds.
_HOPELESS = 1.5
_MOST_ROTATING = 24
# But a card in use does throttle, which can undo a narrow lead of kernels long enough to load it.
_NARROW_LEAD, _LOADING_SECONDS = 1.15, 50e-6
_A_LONG_TURN = StreamConfig(warmup=0, iterations=10_000, max_seconds=0.25)


class Race:
    """With no `config`, the arrays rotate enough to be out of the cache when their turn comes."""

    def __init__(self, trial: Trial, scalars: Slots, config: StreamConfig | None) -> None:
        spec, call = trial.spec, trial.call
        self._scalars, self._call = scalars, call
        self._may_throttle = config is None and call.device.name != "cpu"
        if config is None:
            ranges = [each.byte_range() for each in spec.all_layouts.values()]
            copies = 1 + 2 * call.device.cache_bytes // sum(high - low for low, high in ranges)
            config = replace(A_TURN, rotating_count=min(copies, _MOST_ROTATING))
        self._config = config
        trial.fill_to_time()
        self._sets = [trial.tensors] + [
            {name: call.private_copy(tensor) for name, tensor in trial.tensors.items()}
            for _ in range(config.rotating_count - 1)
        ]

    def ranked(
        self, entrants: list[LoadedPlan], default: Instance[Any], progress: bool | None
    ) -> list[Timing]:
        """By their medians, unless the default wins back the lead under load."""
        times = self._rounds(entrants, progress)
        timings = {each: timing_of(each, times[each], self._scalars) for each in entrants}
        order = sorted(entrants, key=lambda each: timings[each].median)
        leader, holder = order[0], next((it for it in order if it.instance == default), order[0])
        default_time, best_time = timings[holder].median, timings[leader].median
        is_narrow = _LOADING_SECONDS < default_time < _NARROW_LEAD * best_time
        if self._may_throttle and holder is not leader and is_narrow:
            order = list(dict.fromkeys([self._faster_under_load(holder, leader), *order]))
        for each in order:
            report(timings[each], self._config.log_level)
        return [timings[each] for each in order]

    def _rounds(
        self, entrants: list[LoadedPlan], progress: bool | None
    ) -> dict[LoadedPlan, list[float]]:
        """In shuffled turns, so that a card which slows down slows them all alike."""
        stopwatch, shuffler = Stopwatch(self._call, self._config), random.Random(0)
        racing = entrants
        times: dict[LoadedPlan, list[float]] = {each: [] for each in entrants}
        with parallel.progress_bar("timing", _ROUNDS, progress) as advance:
            for _ in range(_ROUNDS):
                for loaded in racing:
                    times[loaded] += self._turn(loaded, stopwatch)
                best = min(map(statistics.median, times.values()))
                racing = [each for each in entrants if min(times[each]) <= _HOPELESS * best]
                shuffler.shuffle(racing)
                advance()
        return times

    def _faster_under_load(self, first: LoadedPlan, second: LoadedPlan) -> LoadedPlan:
        """By the mean, since the clock swings between two speeds. One turn only heats the card."""
        stopwatch = Stopwatch(self._call, _A_LONG_TURN)
        self._turn(second, stopwatch)
        times: dict[LoadedPlan, list[float]] = {first: [], second: []}
        for loaded in (first, second, second, first, second, first, first, second):
            times[loaded] += self._turn(loaded, stopwatch)
        return min(times, key=lambda each: statistics.fmean(times[each]))

    def _turn(self, loaded: LoadedPlan, stopwatch: Stopwatch) -> list[float]:
        with self._call.briefly():
            runs = runs_of(loaded, self._call, self._sets, self._scalars)
            return stopwatch.times(runs, len(loaded.plan.launches))

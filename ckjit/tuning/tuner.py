"""Finds the fastest instance for a call on this card, and keeps it."""

import copy
from collections.abc import Iterable
from concurrent.futures import Future
from typing import Any

from ckjit.arrays.call import Call
from ckjit.core.families import configurations_of
from ckjit.core.instance import Instance
from ckjit.core.spec import Spec
from ckjit.core.tables import to_table
from ckjit.errors import ArgumentError, ArgumentTypeError, CompileError, DeviceError
from ckjit.jit.template import Kernel
from ckjit.kernel_sets.kernel_set import KernelSet
from ckjit.kernel_sets.registry import Registry
from ckjit.launch import winners
from ckjit.launch.loaded import LoadedPlan, Slots
from ckjit.ops.catalogue import bind_call, refuse_instance, spec_of_request
from ckjit.storage.store import store_to_change
from ckjit.support import parallel
from ckjit.support.memos import forget_choices
from ckjit.support.notices import log
from ckjit.tuning.benchmarking import Timing, runs_of
from ckjit.tuning.race import Race
from ckjit.tuning.timing import StreamConfig, checked_config
from ckjit.tuning.trial import Outcome, Trial, agree


def tune(
    op: object,
    /,
    *arguments: Any,
    candidates: Iterable[Instance[Any] | str] | None = None,
    config: StreamConfig | None = None,
    jobs: int | None = None,
    progress: bool | None = None,
    **keywords: Any,
) -> list[Timing]:
    """Checks and times the instances of `op(*arguments, **keywords)`. The winner comes first.

    That one is kept in the cache, and from then on serves this problem on this kind of card, in
    every process. The arrays give only their types and layouts.

    `candidates` is a KernelSet, a Registry, or instances or ids, to race against the default in
    place of those that `instances` lists. `config` is that of each of seven rounds. `jobs` is the
    number of compilers at once. A `progress` bar is shown on a terminal by default.
    """
    request, instance, stream = bind_call(op, arguments, keywords)
    refuse_instance(instance)
    if config is not None:
        config, stream = checked_config(config, stream)
    call = Call(request.arrays, stream)
    tuner = Tuner(spec_of_request(request, call), request.scalars, call, progress)
    return tuner.run(candidates, config, jobs)


class Tuner:
    """`call` gives the device, the stream and the memory."""

    def __init__(self, spec: Spec, scalars: Slots, call: Call, progress: bool | None) -> None:
        self._spec, self._scalars, self._call = spec, scalars, call
        self._progress = progress
        self._default = spec.instances()[0]

    def run(self, candidates: object, config: StreamConfig | None, jobs: object) -> list[Timing]:
        store_to_change("tune")
        if not self._spec.plan(self._default).launches:
            raise ArgumentError("the result is empty, so there is nothing to tune")
        if config is not None and not config.time_kernel:
            raise ArgumentError("time_kernel is False, but tuning must time")
        compiled = self._compiled(self._entrants(candidates), parallel.job_count(jobs))
        trial = Trial(self._spec, self._call)
        sound = self._sound(compiled, trial)
        race = Race(trial, self._scalars, config)
        ranked = race.ranked(sound, self._default, self._progress)
        default = next((each.median for each in ranked if each.instance == self._default), 0.0)
        winners.remember(self._spec, ranked[0].instance, ranked[0].median, default)
        forget_choices()
        return ranked

    def _entrants(self, candidates: object) -> list[Instance[Any]]:
        """The default first. One that can give other bits on another run must be asked for."""
        call = self._spec
        if candidates is None:
            return [each for each in call.instances() if each.is_repeatable]
        if isinstance(candidates, KernelSet):
            candidates = Registry().register(candidates)
        if isinstance(candidates, Registry):
            configurations = configurations_of(call.operation)
            here = candidates.filter(op=call.operation.name, arch=call.target.name)
            outcomes = [configurations.fitted(each, call.problem, call.target) for each in here]
            if not (serving := [each for each in outcomes if not isinstance(each, str)]):
                why = outcomes[0] if outcomes else f"none is for {call.target.name}"
                raise ArgumentError(f"no candidate can serve this call: {why}")
            return list(dict.fromkeys([self._default, *serving]))
        named = list(candidates) if isinstance(candidates, Iterable) else [None]
        if isinstance(candidates, str) or not all(isinstance(it, str | Instance) for it in named):
            raise ArgumentTypeError(
                f"candidates is {candidates!r}; give a KernelSet, a Registry or a list of ids"
            )
        return list(dict.fromkeys([self._default, *map(call.select, named)]))

    def _compiled(self, entrants: list[Instance[Any]], jobs: int) -> list[Instance[Any]]:
        call = self._spec
        kernels: dict[object, tuple[Kernel, list[Instance[Any]]]] = {}
        for instance in entrants:
            for launch in call.plan(instance).launches:
                kernels.setdefault(launch.kernel.identity, (launch.kernel, []))[1].append(instance)
        failed: set[Instance[Any]] = set()

        def compile_for(item: tuple[Kernel, list[Instance[Any]]]) -> None:
            item[0].obtain(call.target, lambda: to_table(call, item[1][0].id))

        def note(item: tuple[Kernel, list[Instance[Any]]], done: Future[None]) -> None:
            # Raised here, it would make a cycle with `done` and every caller's frame.
            if isinstance(error := done.exception(), CompileError):
                for instance in set(item[1]) - failed:
                    self._discard(instance, error)
                failed.update(item[1])
            else:
                done.result()

        with parallel.process_pool(jobs) as pool:
            parallel.run_all(pool, compile_for, list(kernels.values()), note, self._progress)
        return [each for each in entrants if each not in failed]

    def _sound(self, instances: list[Instance[Any]], trial: Trial) -> list[LoadedPlan]:
        """The largest group whose results agree, or of equal ones the default's."""
        groups: list[tuple[Outcome, list[LoadedPlan]]] = []
        trial.fill_to_check()
        with parallel.progress_bar("checking", len(instances), self._progress) as advance:
            for instance in instances:
                try:
                    loaded = LoadedPlan(self._spec, self._call.device, instance)
                    trial.fill_to_check(written_only=True)
                    with self._call.briefly():
                        runs_of(loaded, self._call, [trial.tensors], self._scalars)[0]()
                        outcome = trial.outcome()
                except DeviceError as error:
                    self._discard(instance, error)
                else:
                    if not (same := next((it for it in groups if agree(outcome, it[0])), None)):
                        groups.append(same := (outcome, []))
                    same[1].append(loaded)
                advance()
        sound, *others = sorted((members for _, members in groups), key=len, reverse=True)
        for loaded in (each for members in others for each in members):
            ids = loaded.instance.id, sound[0].instance.id
            log().warning("ckjit: tuning discards %s: its result differs from that of %s", *ids)
        return sound

    def _discard(self, instance: Instance[Any], error: Exception) -> None:
        if instance == self._default:
            raise copy.copy(error)  # Itself, it would make a cycle with this frame.
        log().warning("ckjit: tuning discards %s: %s", instance.id, str(error).partition("\n")[0])

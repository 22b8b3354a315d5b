"""Tunes a user's Template over its parameters."""

import inspect
import itertools
import math
import random
import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from functools import partial, update_wrapper
from typing import Any, NamedTuple

from ckjit import settings
from ckjit.arrays.call import Call
from ckjit.arrays.dtypes import to_dtype
from ckjit.errors import ArgumentError, ArgumentTypeError, CompileError, DeviceError
from ckjit.jit.arguments import is_array
from ckjit.jit.source import digest
from ckjit.jit.template import Kernel, Template
from ckjit.launch import winners
from ckjit.storage import recording
from ckjit.storage.tuned import TuningResult
from ckjit.support import memos, parallel
from ckjit.support.notices import log, warn_once
from ckjit.tuning.race import A_TURN
from ckjit.tuning.timing import Stopwatch, StreamConfig, checked_config

MAX_CHOICES = 4096
_ROUNDS = 3
# The user's function may launch several kernels, and takes the host longer than a plan does.
_LAUNCHES_A_RUN = 4
Parameters = Mapping[str, Any]


class Choice(NamedTuple):
    kernel: Kernel
    parameters: Parameters
    """Those of the choice, as they were given."""


def autotune(
    template: Template,
    choices: Parameters | Sequence[Parameters],
    *,
    key: Sequence[str] | None = None,
    restore: Sequence[str] = (),
    config: StreamConfig | None = None,
) -> Callable[[Callable[..., Any]], "Autotuned"]:
    """Decorates `function(kernel, ...)`, which launches the kernel that it is given.

    `choices` is a dict of parameters whose lists multiply out, or a list of dicts. The function
    gets those that it names. The first call at each key runs it with every choice, many times and
    on the call's own arrays, and keeps the fastest in the cache for this kind of card.

    The key is the arrays' types, and the values or shapes of the arguments that `key` names: by
    default, every array's shape. `restore` names the arrays that a second run would spoil.
    """
    if not isinstance(template, Template):
        raise ArgumentTypeError(f"template is {template!r}; give a ckjit.Template")
    timing = A_TURN if config is None else checked_config(config, None)[0]
    if not timing.time_kernel or timing.stream is not None or timing.rotating_count > 1:
        raise ArgumentError("the config must time, and can have neither a stream nor rotation")
    return partial(Autotuned, template, _multiplied_out(choices), key, restore, timing)


class Autotuned:
    """It is called without the kernel. Keywords that the function lacks go to the template."""

    def __init__(
        self,
        template: Template,
        choices: list[Parameters],
        key: Sequence[str] | None,
        restore: Sequence[str],
        config: StreamConfig,
        function: Callable[..., Any],
    ) -> None:
        self._template, self._choices, self._config = template, choices, config
        self._function, self._key, self._restore = function, key, restore
        _, *parameters = inspect.signature(function).parameters.values()
        self._passed = {it.name for it in parameters if any(it.name in each for each in choices)}
        self._signature = inspect.Signature(
            [it for it in parameters if it.name not in self._passed]
        )
        for argument, names in (("key", key or ()), ("restore", restore)):
            if isinstance(names, str) or not set(names) <= set(self._signature.parameters):
                raise ArgumentError(
                    f"{argument} is {names!r}; list some of {[*self._signature.parameters]}"
                )
        self._chosen: dict[object, Choice] = {}
        self._revision = memos.revision
        update_wrapper(self, function)

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        bound, fixed = self._bind(arguments, keywords)
        return self._run(self._choice(bound, fixed), bound)

    def best(self, *arguments: Any, **keywords: Any) -> dict[str, Any]:
        """Returns the parameters that this call runs with, and tunes it if need be."""
        return dict(self._choice(*self._bind(arguments, keywords)).parameters)

    def _bind(self, arguments: Any, keywords: Any) -> tuple[inspect.BoundArguments, Parameters]:
        fixed = {
            name: it for name, it in keywords.items() if name not in self._signature.parameters
        }
        own = {name: it for name, it in keywords.items() if name not in fixed}
        try:
            bound = self._signature.bind(*arguments, **own)
        except TypeError as error:
            raise ArgumentTypeError(f"{self._function.__name__}: {error}") from None
        bound.apply_defaults()
        return bound, fixed

    def _run(self, choice: Choice, bound: inspect.BoundArguments) -> Any:
        passed = {name: it for name, it in choice.parameters.items() if name in self._passed}
        return self._function(choice.kernel, *bound.args, **bound.kwargs, **passed)

    def _choice(self, bound: inspect.BoundArguments, fixed: Parameters) -> Choice:
        given = bound.arguments
        arrays = {name: each for name, each in given.items() if is_array(each)}
        named = arrays if self._key is None else self._key
        key = (
            *(to_dtype(each.dtype, name).name for name, each in arrays.items()),
            *(str(tuple(given[it].shape) if it in arrays else given[it]) for it in named),
        )
        places = (str(getattr(each, "device", "")) for each in arrays.values())
        in_memory = (*key, *places, settings.device_name(), *map(str, fixed.items()))
        if self._revision != memos.revision or len(self._chosen) >= memos.REMEMBERED_CALLS:
            self._chosen, self._revision = {}, memos.revision
        if in_memory not in self._chosen:
            if clash := [name for name in fixed if any(name in each for each in self._choices)]:
                raise ArgumentError(f"{clash[0]} is tuned, so a call cannot give it")
            every = [Choice(self._template.specialize(**fixed, **it), it) for it in self._choices]
            call = Call(arrays, given.get("stream"))
            if not (winner := self._winner(every, key, call, bound)):
                return every[0]
            self._chosen[in_memory] = winner
        return self._chosen[in_memory]

    def _winner(
        self, every: list[Choice], key: object, call: Call, bound: inspect.BoundArguments
    ) -> Choice | None:
        """None where nothing can be timed for now."""
        device = call.device
        hashed = digest([each.kernel.identity for each in every], key)
        place = (device.target.name, every[0].kernel.op, int(hashed[:15], 16))
        stored = sorted(winners.stored_under(*place), key=lambda each: -each.result.tuned_at)
        won = (each.result.instance for each in stored if each.result.card == device.card)
        if winner := {each.kernel.id: each for each in every}.get(next(won, "")):
            return winner
        if recording.is_only_recording():
            for each in every[1:]:  # Any of them may win on the card that this is recorded for.
                self._run(each, bound)
            return None
        if settings.frozen() or device.is_capturing(call.stream):
            why = "CKJIT_FROZEN is set" if settings.frozen() else "a graph is being captured"
            warn_once(
                f"{self._function.__name__} is not tuned for this call, and {why}; "
                "its first choice runs"
            )
            return every[0] if settings.frozen() else None
        seconds = self._race(every, call, bound)
        kernel = (winner := every[min(seconds, key=seconds.__getitem__)]).kernel
        arch, op, number = place
        times = min(seconds.values()), time.time(), seconds.get(0, 0.0)
        result = TuningResult(arch, device.card, op, number, kernel.as_entry(), kernel.id, *times)
        winners.keep(result, stored)
        return winner

    def _race(
        self, every: list[Choice], call: Call, bound: inspect.BoundArguments
    ) -> dict[int, float]:
        """Returns the seconds of each that runs, by its number."""
        times: dict[int, list[float]] = {number: [] for number in range(len(every))}
        failures: list[str] = []

        def discard(number: int, error: BaseException) -> None:
            failures.append(f"{every[number].kernel.id}: {error}")
            log().warning("ckjit: tuning discards %s", failures[-1].partition("\n")[0])
            del times[number]

        def note(number: int, done: Future[Any]) -> None:
            if isinstance(error := done.exception(), CompileError):
                discard(number, error)
            else:
                done.result()

        arch = call.device.target.name
        with parallel.process_pool(parallel.job_count(None)) as pool:
            parallel.run_all(pool, lambda at: every[at].kernel.compile(arch), [*times], note, None)
        originals = [call.view(name, writes=True) for name in self._restore if name in call.arrays]
        copies = [call.private_copy(each) for each in originals]
        stopwatch, shuffler = Stopwatch(call, self._config), random.Random(0)
        try:
            for _ in range(_ROUNDS):
                for number in shuffler.sample([*times], len(times)):
                    try:
                        run = partial(self._run, every[number], bound)
                        times[number] += stopwatch.times([run], _LAUNCHES_A_RUN)
                    except (ArgumentError, DeviceError) as error:
                        discard(number, error)
        finally:
            for original, copy in zip(originals, copies, strict=True):
                low, high = original.layout.byte_range()
                places = original.pointer + low, copy.pointer + low
                call.device.copy(*places, high - low, call.stream, "within")
            call.finish()
        if not times:
            raise ArgumentError(f"no choice can run this call. The first to fail was {failures[0]}")
        return {number: statistics.median(each) for number, each in times.items()}


def _multiplied_out(choices: object) -> list[Parameters]:
    tables = [choices] if isinstance(choices, Mapping) else choices
    if not (isinstance(tables, list | tuple) and all(isinstance(it, Mapping) for it in tables)):
        raise ArgumentTypeError(f"choices is {choices!r}; give a dict of lists, or a list of dicts")
    listed = [
        {name: it if isinstance(it, list | tuple | range) else [it] for name, it in each.items()}
        for each in tables
    ]
    count = sum(math.prod(map(len, each.values())) for each in listed)
    if not 1 <= count <= MAX_CHOICES:
        raise ArgumentError(f"choices multiplies out to {count:,}; give 1 to {MAX_CHOICES:,}")
    return [
        dict(zip(each, values, strict=True))
        for each in listed
        for values in itertools.product(*each.values())
    ]

"""Runs operations with the kernels of one registry."""

from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import TYPE_CHECKING, Any, NamedTuple

from ckjit.core.families import configurations_of
from ckjit.core.instance import Instance
from ckjit.core.spec import Chooser, Spec
from ckjit.errors import ArgumentError, ArgumentTypeError, unknown_choice
from ckjit.kernel_sets.registry import Registry
from ckjit.kernel_sets.registry_format import Registered
from ckjit.launch import winners
from ckjit.ops import FOLDERS
from ckjit.ops.catalogue import find_operation, spec_of_call
from ckjit.support import memos

Preference = Instance[Any] | str
Heuristic = Callable[[Any], Preference | Sequence[Preference] | None]
_REMEMBERED_CALLS = 1024


class Selection(NamedTuple):
    """What a dispatcher would run, and why."""

    instance: Instance[Any]
    """As it is launched: with any repacking, or fitted to the call's axes."""
    registered: Instance[Any]
    """The registry's kernel that it comes from."""
    reason: str
    rejected: dict[str, str]
    """Why each kernel that cannot serve the call cannot, by id."""

    def __str__(self) -> str:
        lines = [f"  not {id}: {why}" for id, why in self.rejected.items()]
        return "\n".join([f"{self.instance.id}: {self.reason}", *lines])


class _Candidates(NamedTuple):
    serving: dict[str, tuple[Registered, Instance[Any]]]
    """By registered id, in the default order, each with what it is launched as."""
    rejected: dict[str, str]


class _Memo(NamedTuple):
    """In one tuple with what it depends on, so that other threads see all change at once."""

    entries: Sequence[Registered]
    revision: int
    candidates: Callable[[Spec], _Candidates]


class Dispatcher(Chooser):
    """Has ckjit's operations as methods, and serves them from `registry` alone.

    Among the kernels that can serve a call, it takes the heuristic's choice, else the highest
    priority, and among equals the one that a plain call would prefer.
    """

    def __init__(self, registry: Registry) -> None:
        if not isinstance(registry, Registry):
            raise ArgumentTypeError(f"a Dispatcher takes a Registry, not {registry!r}")
        self.registry = registry
        self._heuristic: Heuristic | None = None
        self._memo = self._fresh_memo()

    def set_heuristic(self, heuristic: Heuristic | None) -> "Dispatcher":
        """It gets each call's Problem, and returns an instance, an id, a ranked list or None.

        The first that can serve the call is taken; if none can, the default order decides.
        """
        if heuristic is not None and not callable(heuristic):
            raise ArgumentTypeError(f"the heuristic is {heuristic!r}; give a function, or None")
        self._heuristic = heuristic
        return self

    def explain(
        self, op: object, /, *arguments: Any, arch: str | None = None, **keywords: Any
    ) -> Selection:
        """What would serve the call `op(*arguments, **keywords)`, here or on `arch`, and why."""
        return self._selection(spec_of_call(op, arguments, keywords, arch))

    def select(
        self, op: object, /, *arguments: Any, arch: str | None = None, **keywords: Any
    ) -> Instance[Any]:
        """The instance that `explain` names."""
        return self.explain(op, *arguments, arch=arch, **keywords).instance

    def choose(self, call: Spec) -> Instance[Any]:
        return self._selection(call).instance

    if TYPE_CHECKING:

        def __getattr__(self, operation: str) -> Callable[..., Any]: ...

    def _selection(self, call: Spec, pinned: Preference | None = None) -> Selection:
        memo = self._memo
        if memo.entries is not self.registry.entries or memo.revision != memos.revision:
            memo = self._memo = self._fresh_memo()
        serving, rejected = candidates = memo.candidates(call)
        if pinned is not None:
            id = self._registered_id(pinned, candidates, "instance")
            if id not in serving:
                foreign = f"it is not a {call.operation.name} kernel for {call.target.name}"
                why = rejected.get(id, foreign)
                raise ArgumentError(f"instance {id} cannot serve this call: {why}")
            return Selection(serving[id][1], serving[id][0].instance, "it was asked for", rejected)
        if not serving:
            reasons = "; ".join(list(dict.fromkeys(rejected.values()))[:3])
            raise ArgumentError(
                f"none of the {len(rejected)} {call.operation.name} kernels of registry "
                f"{self.registry.name!r} can serve this call: {reasons}"
            )

        answer = self._heuristic(call.problem) if self._heuristic else None
        listed = [] if answer is None else answer if isinstance(answer, list | tuple) else [answer]
        ids = [self._registered_id(each, candidates, "the heuristic's choice") for each in listed]
        if preferred := [id for id in ids if id in serving]:
            entry, instance = serving[preferred[0]]
            reason = "the heuristic chose it"
        else:
            entry, instance = next(iter(serving.values()))
            peers = sum(each.priority == entry.priority for each, _ in serving.values())
            reason = f"it ranks first of the {peers} with the highest priority, {entry.priority}, "
            reason += f"among the {len(serving)} that can serve the call"
            reason += "; nothing that the heuristic chose can" * bool(ids)
        return Selection(instance, entry.instance, reason, dict(rejected))

    def _registered_id(self, named: object, candidates: _Candidates, what: str) -> str:
        """What `select` returned is accepted too."""
        if not isinstance(named, str | Instance):
            raise ArgumentTypeError(f"{what} is {named!r}; give an Instance or its id")
        id = named.strip().lower() if isinstance(named, str) else named.id
        if id in candidates.serving or id in candidates.rejected:
            return id
        for registered, (_, launched) in candidates.serving.items():
            if launched.id == id:
                return registered
        if id not in (ids := [each.id for each in self.registry]):
            what = f"{what}, which must be in registry {self.registry.name!r},"
            raise unknown_choice(what, id, ids)
        return id

    def _fresh_memo(self) -> _Memo:
        entries = self.registry.entries
        examine = lru_cache(_REMEMBERED_CALLS)(partial(self._examine, entries))
        return _Memo(entries, memos.revision, examine)

    def _examine(self, entries: Sequence[Registered], call: Spec) -> _Candidates:
        op, target = call.operation.name, call.target
        of_op = [each for each in entries if each.instance.op == op]
        here = [each for each in of_op if each.arch == target.name]
        if not here:
            others = ", ".join(sorted({each.arch for each in of_op}))
            raise ArgumentError(
                f"registry {self.registry.name!r} has no {op} kernel for this call's architecture, "
                f"{target.name}{f', only for {others}' * bool(others)}; register a set for it"
            )
        configurations, problem = configurations_of(call.operation), call.problem
        outcomes = [(each, configurations.fitted(each.instance, problem, target)) for each in here]
        fitted = [(each, it) for each, it in outcomes if not isinstance(it, str)]
        ranked = configurations.ranked([it for _, it in fitted], problem, target)
        places = {each.id: place for place, each in enumerate(ranked)}
        if winner := winners.winner_for(call):
            places[winner.id] = -1
        fitted.sort(key=lambda pair: (-pair[0].priority, places[pair[1].id]))
        rejected = {each.instance.id: why for each, why in outcomes if isinstance(why, str)}
        return _Candidates({pair[0].instance.id: pair for pair in fitted}, rejected)


class _Pinned(Chooser):
    def __init__(self, dispatcher: Dispatcher, wanted: Preference) -> None:
        self._dispatcher, self._wanted = dispatcher, wanted

    def choose(self, call: Spec) -> Instance[Any]:
        return self._dispatcher._selection(call, self._wanted).instance


def _method(op: str) -> Callable[..., Any]:
    def run(self: Dispatcher, *arguments: Any, **keywords: Any) -> Any:
        pinned = keywords.pop("instance", None)
        chooser = self if pinned is None else _Pinned(self, pinned)
        return find_operation(op).function(*arguments, **keywords, instance=chooser)

    run.__name__, run.__qualname__ = op, f"Dispatcher.{op}"
    run.__doc__ = f"As ckjit.{op}. `instance` may name one of the registry's."
    return run


for _op in FOLDERS:
    setattr(Dispatcher, _op, _method(_op))

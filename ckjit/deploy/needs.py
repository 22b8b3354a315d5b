"""The kernels that a manifest's calls launch on some architectures. No device is needed."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from ckjit.core.form import form_of
from ckjit.core.instance import Instance
from ckjit.core.plan import Plan
from ckjit.core.spec import Spec
from ckjit.errors import ArgumentError, ArgumentTypeError, Error
from ckjit.jit.template import Kernel
from ckjit.launch import winners
from ckjit.manifest import templates
from ckjit.manifest.breakpoints import explore
from ckjit.manifest.entries import TEMPLATE, Entry, Naming, Point
from ckjit.ops.catalogue import find_operation
from ckjit.storage import names
from ckjit.storage.lines import Table
from ckjit.storage.store import all_stores
from ckjit.support.notices import log
from ckjit.targets import LISTED_TARGETS, Target


class Need(NamedTuple):
    kernel: Kernel
    target: Target
    place: str
    """Of the first entry that needs it."""
    call: Table
    """The first of that entry's that does."""
    is_general: bool = False
    """No call of the manifest launches it. It serves their other sizes."""


class Visit(NamedTuple):
    """One call of a manifest, on one architecture."""

    number: int
    """Of the entry and the architecture together."""
    entry: Entry
    target: Target
    point: Point


def visits(work: Sequence[tuple[Entry, Target]]) -> Iterator[Visit]:
    for number, (entry, target) in enumerate(work):
        yield from (Visit(number, entry, target, point) for point in entry.points())


class Needs:
    def __init__(self, with_general: bool = False) -> None:
        self._with_general = with_general
        self._generalised: set[object] = set()
        self.kernels: dict[tuple[str, object], Need] = {}
        self.tuning: dict[Path, winners.Stored] = {}
        """The results that apply to the calls, on any card."""
        self._applied_pins: set[tuple[int, str]] = set()
        self._refused_pins: dict[tuple[int, str], tuple[Visit, str]] = {}
        self._with_every_winner: set[tuple[str, str]] = set()
        stores = all_stores()
        self._tuned = {path.name for store in stores for path in store.folders(names.TUNING)[1]}

    def add(self, visit: Visit) -> bool:
        """Whether it brought anything new."""
        before = self._extent()
        with Naming(visit.entry.place):
            if ranges := [*(point := visit.point).ranges.values()]:
                explore(
                    ranges, lambda it: self._add_call(visit._replace(point=point.with_sizes(it)))
                )
                self._keep(self._of_every_winner(visit.entry.op, visit.target), visit)
            else:
                self._add_call(visit)
        return self._extent() > before

    def check_pins(self) -> None:
        """A pin applies where it is valid. A typed one that is valid nowhere is a mistake."""
        for key, ((_, entry, target, point), why) in self._refused_pins.items():
            if key not in self._applied_pins:
                if entry.is_typed and not _serves_somewhere(point, key[1]):
                    raise ArgumentError(f"{entry.place}: {why}")
                where = entry.place, target.name
                log().info("ckjit: %s: warming the default for %s: %s", *where, why)

    def _extent(self) -> int:
        pins = len(self._applied_pins) + len(self._refused_pins)
        return len(self.kernels) + len(self.tuning) + pins + len(self._with_every_winner)

    def _add_call(self, visit: Visit) -> tuple[object, ...]:
        """Returns what tells its kernels from others."""
        _, entry, target, point = visit
        if entry.op == TEMPLATE:
            self._add_tuning_of(kernel := templates.kernel_of(point.table), target)
            return self._keep([kernel], visit)
        call = point.spec(target)
        instances = self._pinned(call, visit)
        is_pinned = bool(instances)
        if point.landmark_in:
            sizes = {key: point.table[key] for key in map(str, point.landmark_in)}
            instances += form_of(call.operation).instances_around(call, sizes)
            self._keep(self._of_every_winner(entry.op, target), visit)
        elif not instances:
            instances = [call.select(), *self._winners(call)]
        identities = self._keep(_launched(call, instances), visit)
        if self._with_general and not is_pinned:  # A pinned call never falls back on it.
            self._keep(self._general(call, visit.number), visit, is_general=True)
        return identities

    def _keep(
        self, kernels: Iterable[Kernel], visit: Visit, is_general: bool = False
    ) -> tuple[object, ...]:
        _, entry, target, point = visit
        found = {kernel.identity: kernel for kernel in kernels}
        for identity, kernel in found.items():
            need = Need(kernel, target, entry.place, point.table, is_general)
            if self.kernels.setdefault((target.name, identity), need).is_general:
                self.kernels[target.name, identity] = need
        return tuple(found)

    def _general(self, call: Spec, number: int) -> list[Kernel]:
        """Once for an entry's calls that differ only in their sizes."""
        arrays = (
            (name, it.dtype, len(it.shape), it.strides[-1:] == (1,)) for name, it in call.layouts
        )
        if (kind := (number, call.options, *arrays)) in self._generalised:
            return []
        self._generalised.add(kind)
        return [launch.kernel for launch in next(call.general_plans(), Plan()).launches]

    def _add_tuning_of(self, kernel: Kernel, target: Target) -> None:
        if target.name in self._tuned:
            self.tuning |= {
                it.path: it for it in self._template_winners.get((target.name, kernel.id), ())
            }

    @cached_property
    def _template_winners(self) -> dict[tuple[str, str], list[winners.Stored]]:
        """By architecture and the winner's id."""
        found = defaultdict(list)
        for each in winners.all_stored():
            if each.result.op == TEMPLATE:
                found[each.result.arch, each.result.instance].append(each)
        return found

    def _pinned(self, call: Spec, visit: Visit) -> list[Instance[Any]]:
        call.problem  # noqa: B018  # What is wrong with the call must not pass for a refused pin.
        if (pin := visit.point.table.get("instance")) is None:
            return []
        if not isinstance(pin, str):
            raise ArgumentTypeError(f"instance is {pin!r}; give an id")
        try:
            instance = call.select(pin)
        except ArgumentError as error:
            self._refused_pins.setdefault((visit.number, pin), (visit, str(error)))
            return []
        self._applied_pins.add((visit.number, pin))
        return [instance]

    def _winners(self, call: Spec) -> list[Instance[Any]]:
        found = winners.by_card(call).values() if call.target.name in self._tuned else ()
        self.tuning |= {each.path: each for results in found for each in results}
        return [it for first, *_ in found if (it := winners.instance_of(first.result, call))]

    def _of_every_winner(self, op: str, target: Target) -> Iterator[Kernel]:
        """A range that is not walked may hold any call that was tuned."""
        if (key := (op, target.name)) not in self._with_every_winner:
            self._with_every_winner.add(key)
            for result, _, _ in winners.all_stored():
                if (result.op, result.arch) == key and (
                    call := winners.spec_of(result, find_operation(op))
                ):
                    yield from _launched(call, self._winners(call))


def _launched(call: Spec, instances: list[Instance[Any]]) -> Iterator[Kernel]:
    return (launch.kernel for each in instances for launch in call.plan(each).launches)


def _serves_somewhere(point: Point, pin: str) -> bool:
    for target in LISTED_TARGETS:
        with suppress(Error):
            return point.spec(target).select(pin) is not None
    return False

"""Named sets of declared kernels."""

import itertools
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from ckjit.core.configurations import Configurations, Space
from ckjit.core.families import configurations_of
from ckjit.core.instance import Instance
from ckjit.errors import ArgumentError, ArgumentTypeError, unknown_choice
from ckjit.kernel_sets import expansion
from ckjit.kernel_sets.fields import ANY, Algorithm, Signature, has_wildcard
from ckjit.ops.catalogue import find_operation
from ckjit.runtime.discovery import default_device
from ckjit.support.notices import log
from ckjit.targets import Target, find_target

MAX_COMBINATIONS = 200_000
DECLARED: dict[str, "KernelSet"] = {}
"""The latest set of each name."""


class Declared(NamedTuple):
    instance: Instance[Any]
    arch: str


class Note(NamedTuple):
    """Something that was decided for the user. `kind` is filled, corrected, kept or dropped."""

    kind: str
    arch: str
    field: str | None
    given: Any
    value: Any
    """What the field became, or how many kernels were kept or dropped."""
    reason: str

    def __str__(self) -> str:
        what = {
            "filled": f"{self.field} = {self.value}",
            "corrected": f"{self.field} from {self.given} to {self.value or 'nothing'}",
        }.get(self.kind, self.value)
        return f"{self.arch}: {self.kind} {what}: {self.reason}"


class KernelSet:
    """Kernels declared by what they compute, how, and for which architecture.

    It is sized, and iterates Instances. `report` lists every fill, correction and filtering.
    With `strict`, what would be corrected is an error. Declaring needs neither GPU nor compiler.
    """

    def __init__(self, name: str = "default", *, strict: bool = False) -> None:
        if not isinstance(name, str):
            raise ArgumentTypeError(f"a kernel set's name is text, not {name!r}")
        self.name = name
        self.strict = _switch(strict)
        self.report: list[Note] = []
        self._kernels: dict[tuple[str, str], Declared] = {}
        DECLARED[name] = self

    def add(
        self,
        signature: Signature,
        algorithm: Algorithm | None = None,
        arch: str | Iterable[str] | None = None,
        *,
        strict: bool | None = None,
    ) -> "KernelSet":
        """For one architecture or several, by default the default device's. Returns this set.

        After an error the set is as it was.
        """
        algorithm = Algorithm() if algorithm is None else algorithm
        if not (isinstance(signature, Signature) and isinstance(algorithm, Algorithm)):
            raise ArgumentTypeError("add takes a ckjit.Signature, and then a ckjit.Algorithm")
        is_strict = self.strict if strict is None else _switch(strict)
        configurations = configurations_of(find_operation(signature.get("op", "gemm")))
        notes: list[Note] = []
        spaces = [
            configurations.space(each, target)
            for target in _targets(arch)
            for each in _signatures(configurations, signature, target, notes)
        ]
        values = expansion.checked(spaces[0], algorithm)
        count = sum(expansion.count_combinations(each, values) for each in spaces)
        if count > MAX_COMBINATIONS:
            raise ArgumentError(
                f"the wildcards give {count:,} kernels, past the limit of {MAX_COMBINATIONS:,}; "
                "fix more of the fields"
            )

        found: dict[tuple[str, str], Declared] = {}
        is_wild = any(map(has_wildcard, [*signature.values(), *values.values()]))
        for target, group in itertools.groupby(spaces, lambda space: space.target):
            kept, more = _expand_all(list(group), values, is_wild, f"{signature} on {target.name}")
            found |= {(id, target.name): Declared(each, target.name) for id, each in kept.items()}
            notes += more
        notes = list(dict.fromkeys(notes))
        if is_strict and (wrong := [note for note in notes if note.kind == "corrected"]):
            reasons = (
                f"{it.field} is {it.given}, which on {it.arch} is not valid: {it.reason} "
                f"(nearest: {it.value or 'leave it out'})"
                for it in wrong
            )
            raise ArgumentError("; ".join(reasons))

        for note in notes:
            tell = log().warning if note.kind == "corrected" else log().info
            tell("ckjit: %r: %s", self.name, note)
        self.report += notes
        self._kernels |= found
        return self

    @property
    def declared(self) -> list[Declared]:
        """Each instance with its architecture."""
        return list(self._kernels.values())

    def __iter__(self) -> Iterator[Instance[Any]]:
        return iter([each.instance for each in self.declared])

    def __len__(self) -> int:
        return len(self._kernels)

    def __repr__(self) -> str:
        return f"<ckjit.KernelSet {self.name!r} of {len(self)} kernels>"


def _switch(strict: object) -> bool:
    if not isinstance(strict, bool):
        raise ArgumentTypeError(f"strict is {strict!r}; give True or False")
    return strict


def _targets(arch: Any) -> list[Target]:
    if arch is None:
        return [default_device().target]
    names = list(arch) if isinstance(arch, Iterable) and not isinstance(arch, str) else [arch]
    if not names:
        raise ArgumentError("arch is empty; name an architecture, or leave it out")
    return list(dict.fromkeys(map(find_target, names)))


def _signatures(
    configurations: Configurations, signature: Signature, target: Target, notes: list[Note]
) -> list[dict[str, str]]:
    choices = configurations.signature_choices()
    for name in signature.keys() - choices.keys() - {"op"}:
        raise unknown_choice("a field of the Signature", name, ["op", *choices])
    found: list[dict[str, str]] = [{}]
    for name, every in choices.items():
        if name in signature:
            given = signature[name]
            wanted = every if given is ANY else [configurations.canonical(name, given)]
            found = [each | {name: value} for each in found for value in wanted]
            continue
        for each in found:
            if filled := configurations.signature_default(name, each):
                each[name] = filled.value
                notes.append(Note("filled", target.name, name, None, *filled))
    return found


def _expand_all(
    spaces: list[Space], values: dict[str, Any], is_wild: bool, what: str
) -> tuple[dict[str, Instance[Any]], list[Note]]:
    """Of one architecture."""
    arch, total, notes = spaces[0].target.name, expansion.Expansion(), []
    for space in spaces:
        found = expansion.expand(space, values)
        total.kept |= found.kept
        total.dropped += found.dropped
        notes += [Note("corrected", arch, *each) for each in found.corrections if found.kept]
        notes += [Note("filled", arch, name, None, *filled) for name, filled in found.fills]
    if not total.kept:
        raise expansion.nothing_valid(total, what)
    if is_wild:
        by_kind: Counter[str] = Counter()
        examples: dict[str, str] = {}
        for rejection, count in total.dropped.most_common():
            by_kind[rejection.kind] += count
            examples.setdefault(rejection.kind, rejection.reason)
        tried = len(total.kept) + by_kind.total()
        notes.append(Note("kept", arch, None, None, len(total.kept), f"of {tried} combinations"))
        for kind, count in by_kind.most_common():
            notes.append(
                Note("dropped", arch, None, None, count, f"{kind}, as in: {examples[kind]}")
            )
    return total.kept, notes

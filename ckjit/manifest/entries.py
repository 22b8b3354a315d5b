"""A manifest's entry, and the calls that its lists and ranges multiply out to."""

import itertools
import math
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any, NamedTuple

from ckjit.core.array_tables import MAX_ELEMENTS, with_known_keys
from ckjit.core.form import Form, form_of
from ckjit.core.spec import Spec
from ckjit.core.tables import read_spec, stored_spec, with_checked_keys
from ckjit.errors import ArgumentError, ArgumentTypeError, unknown_choice
from ckjit.manifest import breakpoints
from ckjit.ops import RECORDED
from ckjit.ops.catalogue import find_operation
from ckjit.storage.lines import Table
from ckjit.targets import Target, find_target

TEMPLATE = "template"
TEMPLATE_KEYS = ("file", "source", "filename", "headers", "kernel", "flags", "parameters")
MAX_CALLS = 1_000_000
# Over more sizes than this, ranges are planned at their landmarks or their breakpoints.
MOST_SIZES_WALKED = 2**14
_LANDMARKS_COUNTED = 8
_RANGE = re.compile(r"\s*([0-9][0-9_]{0,24})\s*(?:\.\.\s*([0-9][0-9_]{0,24})\s*)?")


class Point(NamedTuple):
    """An entry with one value for each key."""

    table: Table
    landmark_in: tuple[str | int, ...] = ()
    """In these keys it stands for the sizes around it, so needs all that may be chosen there."""
    ranges: Mapping[str | int, range] = MappingProxyType({})
    """By key or by axis of the shape: those in which it stands for every size."""

    def with_sizes(self, sizes: Sequence[int]) -> "Point":
        """Returns one call in its ranges."""
        return Point(_placed(self.table, dict(zip(self.ranges, sizes, strict=True))))

    def spec(self, target: Target) -> Spec:
        return read_spec(find_operation(self.table["operation"]), self.table, target)


@dataclass(frozen=True)
class Entry:
    table: Table
    place: str
    """For messages: its file, and where in it."""
    is_typed: bool = False
    arch: str | None = None
    """That of a registry's kernel. Other entries are for any."""

    @classmethod
    def of(cls, table: Mapping[str, Any], place: str, is_typed: bool = False) -> "Entry":
        with Naming(place):
            given = table.get("operation")
            op = str(given).strip().lower().replace("-", "_")
            if op != TEMPLATE and op not in RECORDED:
                raise unknown_choice("the operation", given, [*RECORDED, TEMPLATE])
            if op != TEMPLATE:
                return cls(with_checked_keys(find_operation(op), table), place, is_typed)
            others = {key: value for key, value in table.items() if key != "operation"}
            return cls({"operation": op} | with_known_keys(others, TEMPLATE_KEYS), place, is_typed)

    @property
    def op(self) -> str:
        return str(self.table["operation"])

    @property
    def _form(self) -> Form | None:
        return None if self.op == TEMPLATE else form_of(find_operation(self.op))

    def nominal_count(self) -> int:
        """Of its points, with a guess for a range that is not walked: it plans nothing."""
        with Naming(self.place):
            choices, form = self._choices(), self._form
            if (total := math.prod(map(len, choices.values()))) > MAX_CALLS:
                return total
            has_landmarks = bool(form and form.landmarks({}, {}) is not None)
            ways = Counter({(1, 1): 1})
            for (key, *_), values in choices.items():
                before, ways = ways, Counter()
                is_size = bool(form and key in form.size_keys)
                lengths = Counter(_lengths(key, each, is_size, has_landmarks) for each in values)
                for (whole, marks), times in lengths.items():
                    for (all_whole, all_marks), all_times in before.items():
                        ways[all_whole * whole, all_marks * marks] += all_times * times
        return sum(
            times * (marks if whole > MOST_SIZES_WALKED else whole)
            for (whole, marks), times in ways.items()
        )

    def count(self) -> int:
        """Of its points."""
        with Naming(self.place):
            sizes = (self._sizes(chosen)[0] for chosen in self._combinations())
            return sum(math.prod(map(len, each.values())) for each in sizes)

    def points(self) -> Iterator[Point]:
        for chosen in self._combinations():
            sizes, *kind = self._sizes(chosen)
            yield from (Point(each, *kind) for each in _each_placed(chosen, sizes))

    def points_to_tune(self) -> Iterator[Point]:
        """Of a range, its ends and the powers of two between them."""
        for chosen in self._combinations():
            sizes = {
                at: sorted({it[0], it[-1], *(2**bits for bits in range(49) if 2**bits in it)})
                for at, it in self._ranges(chosen).items()
            }
            yield from (Point(each) for each in _each_placed(chosen, sizes))

    def _choices(self) -> dict[tuple[str, ...], Sequence[Any]]:
        """By key, or by a template's parameter."""
        found: dict[tuple[str, ...], Sequence[Any]] = {}
        lists = self._form.list_keys if self._form else ["flags"]
        for key, value in self.table.items():
            if key == "parameters" and isinstance(value, Mapping):
                found |= {(key, name): _listed(name, each, False) for name, each in value.items()}
            else:
                found[key,] = _listed(key, value, key in lists)
        return found

    def _combinations(self) -> Iterator[Table]:
        choices = self._choices()
        for values in itertools.product(*choices.values()):
            chosen: Table = {}
            for (key, *inner), value in zip(choices, values, strict=True):
                chosen[key] = chosen.get(key, {}) | {inner[0]: value} if inner else value
            yield chosen

    def _ranges(self, chosen: Table) -> dict[str | int, range]:
        """For each size that is text, by key or by axis of the shape."""
        if not (form := self._form):
            return {}
        texts: dict[str | int, Any] = {key: chosen[key] for key in form.size_keys if key in chosen}
        if isinstance(chosen.get("shape"), list):
            texts |= dict(enumerate(chosen["shape"]))
        return {at: _range(text, at) for at, text in texts.items() if isinstance(text, str)}

    def _sizes(self, chosen: Table) -> tuple[Mapping[Any, Sequence[int]], Any, Any]:
        """Those of its points, and then their other fields."""
        ranges, form = self._ranges(chosen), self._form
        if not form or math.prod(map(len, ranges.values())) <= MOST_SIZES_WALKED:
            return ranges, (), {}
        last = _placed(chosen, {at: each[-1] for at, each in ranges.items()})
        layouts = read_spec(form.operation, last, find_target("cpu")).all_layouts
        fixed = {key: range(last[key], last[key] + 1) for key in form.size_keys if key in last}
        if marks := form.landmarks(
            {key: ranges.get(key, it) for key, it in fixed.items()}, layouts
        ):
            return marks, tuple(ranges), {}
        return {at: each[-1:] for at, each in ranges.items()}, (), ranges


def single_call(table: Table, arch: str) -> Spec:
    """Returns the spec of an entry that ckjit itself wrote, with its arguments checked."""
    return stored_spec(find_operation(table["operation"]), table, find_target(arch))


class Naming(AbstractContextManager[None]):
    """Starts the message of an error with the place at fault."""

    def __init__(self, place: str) -> None:
        self._place = place

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, ArgumentError | ArgumentTypeError):
            raise ArgumentError(f"{self._place}: {error}") from None


def _lengths(key: str, value: Any, is_size: bool, has_landmarks: bool) -> tuple[int, int]:
    """How many sizes one value of a key stands for, if walked and if not."""
    sizes = value if key == "shape" and isinstance(value, list) else [value] * is_size
    ranges = [_range(it, 0 if key == "shape" else key) for it in sizes if isinstance(it, str)]
    planned = (
        min(len(each), _LANDMARKS_COUNTED) if has_landmarks else breakpoints.grid_points(each)
        for each in ranges
    )
    return math.prod(map(len, ranges)), math.prod(planned)


def _listed(key: str, value: Any, holds_a_list: bool) -> Sequence[Any]:
    """Where one value is a list, several are a list of lists."""
    if not isinstance(value, list | tuple):
        return [value]
    if holds_a_list and not (value and all(isinstance(each, list) for each in value)):
        return [list(value)]
    if not value:
        raise ArgumentError(f"{key} is an empty list, so the entry covers nothing")
    return value


def _range(text: str, at: str | int) -> range:
    key = at if isinstance(at, str) else "a size of shape"
    if not (ends := _RANGE.fullmatch(text)):
        raise ArgumentError(f'{key} is {text!r}; give an integer, or a range such as "1..4096"')
    first, last = (int(each.replace("_", "")) for each in (ends[1], ends[2] or ends[1]))
    if not first <= last <= MAX_ELEMENTS:
        raise ArgumentError(f"{key} is {text!r}; a range runs upwards, to at most 2^48")
    return range(first, last + 1)


def _each_placed(chosen: Table, sizes: Mapping[Any, Sequence[int]]) -> Iterator[Table]:
    for values in itertools.product(*sizes.values()):
        yield _placed(chosen, dict(zip(sizes, values, strict=True)))


def _placed(chosen: Table, sizes: Mapping[str | int, int]) -> Table:
    point = chosen | {key: size for key, size in sizes.items() if isinstance(key, str)}
    if isinstance(chosen.get("shape"), list):
        point["shape"] = [sizes.get(axis, size) for axis, size in enumerate(chosen["shape"])]
    return point

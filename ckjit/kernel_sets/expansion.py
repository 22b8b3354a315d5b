"""From one declared Algorithm to instances: wildcards, autofill and autocorrect."""

import itertools
import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ckjit.core.configurations import Filled, Space, Values
from ckjit.core.instance import Instance, Rejection
from ckjit.errors import ArgumentError, ArgumentTypeError, unknown_choice
from ckjit.kernel_sets.fields import ANY, has_wildcard


class Correction(NamedTuple):
    field: str
    given: Any
    used: Any
    """None if the field was dropped."""
    reason: str


@dataclass
class Expansion:
    kept: dict[str, Instance[Any]] = field(default_factory=dict)
    dropped: Counter[Rejection] = field(default_factory=Counter)
    fills: dict[tuple[str, Filled], None] = field(default_factory=dict)
    corrections: list[Correction] = field(default_factory=list)


def checked(space: Space, algorithm: Values) -> dict[str, Any]:
    """A misspelt name or a malformed value is an error: no correction could be trusted."""
    choices = space.choices()
    for name, value in algorithm.items():
        if name not in choices:
            raise unknown_choice("a field of the Algorithm", name, choices)
        example = choices[name][0]
        if isinstance(example, str):
            if value is not ANY and value not in choices[name]:
                raise unknown_choice(name, value, choices[name])
        elif value is not ANY and not _has_form_of(example, value):
            form = f"{len(example)} integers" if isinstance(example, tuple) else "an integer"
            raise ArgumentTypeError(f"{name} is {value!r}; give {form}, as in {example}")
    return dict(algorithm)


def _has_form_of(example: Any, value: Any) -> bool:
    if isinstance(example, tuple):
        is_as_long = isinstance(value, tuple) and len(value) == len(example)
        return is_as_long and all(each is ANY or type(each) is int for each in value)
    return type(value) is int


def count_combinations(space: Space, values: Values) -> int:
    return math.prod(map(len, _alternatives(space, values).values()))


def expand(space: Space, algorithm: Values) -> Expansion:
    """While nothing is valid, it corrects the field that is most to blame."""
    values = dict(algorithm)
    corrections: list[Correction] = []
    while not (found := _filter(space, values)).kept:
        correction = _correction(space, values, found, {each.field for each in corrections})
        if correction is None:
            break
        corrections.append(correction)
        values = _with(values, correction.field, correction.used)
    found.corrections = corrections
    return found


def _with(values: Values, name: str, value: Any) -> dict[str, Any]:
    return {key: each for key, each in {**values, name: value}.items() if each is not None}


def _alternatives(space: Space, values: Values) -> dict[str, Sequence[Any]]:
    def matching(pattern: Any, choices: Sequence[Any]) -> Sequence[Any]:
        if pattern is ANY:
            return choices
        return _overlaid(choices, pattern, wildcards=True) if has_wildcard(pattern) else [pattern]

    choices = space.choices()
    return {name: matching(value, choices[name]) for name, value in values.items()}


def _overlaid(choices: Sequence[Any], pattern: tuple[Any, ...], wildcards: bool) -> list[Any]:
    """The pattern with each choice's numbers in place of its wildcards, or of its numbers."""
    pairs = (zip(pattern, each, strict=True) for each in choices)
    mixed = (tuple(new if (old is ANY) == wildcards else old for old, new in it) for it in pairs)
    return list(dict.fromkeys(mixed))


def _combinations(space: Space, values: Values) -> Iterator[dict[str, Any]]:
    """A wildcard stands for nothing where its field has no meaning."""
    alternatives, seen = _alternatives(space, values), set()
    for drawn in itertools.product(*alternatives.values()):
        chosen = dict(zip(alternatives, drawn, strict=True))
        idle = [it for it in chosen if values[it] is ANY and not space.applies(it, chosen)]
        chosen = {name: value for name, value in chosen.items() if name not in idle}
        if (key := tuple(chosen.items())) not in seen:
            seen.add(key)
            yield chosen


def _filter(space: Space, values: Values) -> Expansion:
    found, is_wild = Expansion(), any(map(has_wildcard, values.values()))
    for chosen in _combinations(space, values):
        built, fills = _completed(space, chosen, sparing=True)
        if isinstance(built, Rejection) and not is_wild:
            # What the user spelt out stands, even if it spills.
            built, fills = _completed(space, chosen, sparing=False)
        if isinstance(built, Rejection):
            found.dropped[built] += 1
        else:
            found.kept[built.id] = built
            found.fills |= dict.fromkeys(fills.items())
    return found


def _completed(
    space: Space, values: Values, sparing: bool
) -> tuple[Instance[Any] | Rejection, Mapping[str, Filled]]:
    """The first valid completion, or else the rejection of the first that blames a given field."""
    rejections = []
    for fills in space.completions(values):
        built = space.build({**values, **{name: it.value for name, it in fills.items()}}, sparing)
        if not isinstance(built, Rejection):
            return built, fills
        rejections.append(built)
    return next((each for each in rejections if each.field in values), rejections[0]), {}


def _correction(
    space: Space, values: Values, found: Expansion, settled: set[str]
) -> Correction | None:
    """The nearest value with which this field is no longer to blame, at least not always."""
    for rejection, _ in found.dropped.most_common():
        given = values.get(rejection.field, ANY)
        if given is ANY or rejection.field in settled:
            continue
        choices = space.choices()[rejection.field]
        if isinstance(given, tuple):
            choices = _overlaid(choices, given, wildcards=False)
        if not space.applies(rejection.field, values):
            return Correction(rejection.field, given, None, rejection.reason)
        for candidate in sorted(choices, key=lambda each: _distance(given, each)):
            for chosen in _combinations(space, _with(values, rejection.field, candidate)):
                built, _ = _completed(space, chosen, sparing=True)
                if not isinstance(built, Rejection) or built.field != rejection.field:
                    return Correction(rejection.field, given, candidate, rejection.reason)
    return None


def _distance(given: Any, other: Any) -> float:
    """By ratio, and squared so that a shape shrinks evenly. Names keep their order."""
    if isinstance(given, tuple):
        return sum(map(_distance, given, other))
    return (math.log2(max(given, 1)) - math.log2(other)) ** 2 if isinstance(given, int) else 0


def nothing_valid(found: Expansion, what: str) -> ArgumentError:
    reasons = "; ".join(rejection.reason for rejection, _ in found.dropped.most_common(3))
    return ArgumentError(f"no kernel is valid for {what}: {reasons}")

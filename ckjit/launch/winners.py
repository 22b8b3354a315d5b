"""The instances that tuning found fastest, by card and problem."""

from __future__ import annotations

import time
from collections.abc import Hashable, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from itertools import starmap
from typing import Any, NamedTuple

from ckjit import settings
from ckjit.core.instance import Instance
from ckjit.core.operation import Operation
from ckjit.core.series import series_through
from ckjit.core.spec import Spec
from ckjit.errors import Error
from ckjit.storage import names, tuned
from ckjit.storage.store import (
    PassingOver,
    Store,
    all_stores,
    has_tuning,
    matching,
    store_to_change,
)
from ckjit.storage.tuned import TuningResult
from ckjit.support import memos
from ckjit.support.deferred import pathlib
from ckjit.support.notices import log
from ckjit.targets import find_target


class Stored(NamedTuple):
    result: TuningResult
    store: Store
    path: pathlib.Path


def ranked(call: Spec) -> list[Instance[Any]]:
    """Returns the instances that can serve the call, with its card's winner first."""
    winner = winner_for(call)
    return list(dict.fromkeys([winner, *call.instances()])) if winner else call.instances()


def winner_for(call: Spec) -> Instance[Any] | None:
    if not (call.card and has_tuning(call.target.name, call.operation.name)):
        return None
    found = by_card(call).get(call.card)
    return instance_of(found[0].result, call) if found else None


def by_card(call: Spec) -> dict[str, tuple[Stored, ...]]:
    """The call's own result or else, if they agree, those of the nearest sizes on either side."""
    own: dict[str, tuple[Stored, ...]]
    own = {card: (each,) for card, each in latest_by_card(call).items()}
    if not has_tuning(call.target.name, call.operation.name):
        return own
    series = _series(call.operation, call.target.name, settings.cache_variables())
    between: dict[str, tuple[Stored, ...]] = {}
    for key, size in series_through(call):
        for card, by_size in series.get(key, {}).items():
            below = max((each for each in by_size if each < size), default=None)
            above = min((each for each in by_size if each > size), default=None)
            if below is not None and above is not None:
                low, high = by_size[below], by_size[above]
                if low.result.instance == high.result.instance:
                    between.setdefault(card, (low, high))
    return between | own


def latest_by_card(call: Spec) -> dict[str, Stored]:
    in_order = sorted(_stored_for(call), key=lambda each: each.result.tuned_at)
    return {each.result.card: each for each in in_order}


def instance_of(result: TuningResult, call: Spec) -> Instance[Any] | None:
    try:
        return call.select(result.instance)
    except Error as error:
        log().info("ckjit: passing over a tuning result: %s", error)
        return None


def remember(call: Spec, winner: Instance[Any], seconds: float, default_seconds: float) -> None:
    from ckjit.core.tables import to_table

    assert call.card, "only a call on a device is tuned"
    key = (call.target.name, call.card, call.operation.name, _elements(call))
    result = TuningResult(*key, to_table(call), winner.id, seconds, time.time(), default_seconds)
    keep(result, _stored_for(call))


def keep(result: TuningResult, of_its_problem: Iterable[Stored]) -> None:
    """In place of what the writable cache had for its card."""
    store = store_to_change("keep a tuning result")
    earlier = [each for each in of_its_problem if each.result.card == result.card]
    # Another machine's clock may be ahead of this one's.
    now = max([result.tuned_at, *(each.result.tuned_at + 1e-3 for each in earlier)])
    data = tuned.encode(result := replace(result, tuned_at=now))
    store.write([(names.tuning_name(result, data), data)])
    for each in earlier:
        if each.store == store:
            with suppress(OSError):
                each.path.unlink()


def stored_under(arch: str, op: str, elements: int) -> list[Stored]:
    return [*filter(None, starmap(_read, _files(names.tuning_folder(arch, op, elements))))]


def all_stored() -> list[Stored]:
    found = (_read(store, path) for store in all_stores() for path in store.paths(names.TUNING))
    return [each for each in found if each]


def _read(store: Store, path: pathlib.Path) -> Stored | None:
    with PassingOver(path):
        return Stored(tuned.decode(store.read_checked(path)), store, path)
    return None


def _files(folder: str) -> Iterator[tuple[Store, pathlib.Path]]:
    for store in all_stores():
        for path in matching(store.root / folder, names.file_pattern(names.TUNING)):
            yield store, path


def _stored_for(call: Spec) -> Iterator[Stored]:
    """Each stored call is described anew, so that no release's Problem is ever on disk."""
    folder = names.tuning_folder(call.target.name, call.operation.name, _elements(call))
    for store, path in _files(folder):
        if _problems.get(path, call.problem) != call.problem:
            continue
        stored = _read(store, path)
        other = stored and spec_of(stored.result, call.operation)
        if stored and other and _problems.setdefault(path, other.problem) == call.problem:
            yield stored


@lru_cache(maxsize=64)
def _series(
    operation: Operation[Any], arch: str, variables: object
) -> dict[Hashable, dict[str, dict[int, Stored]]]:
    """The latest result at each size, by series and by card."""
    folder = f"{names.TUNING}/{arch}/{operation.name}"
    sizes = {it.name for store in all_stores() for it in matching(store.root / folder, "[0-9]+")}
    every = [it for each in sizes for it in stored_under(arch, operation.name, int(each))]
    found: dict[Hashable, dict[str, dict[int, Stored]]] = {}
    for stored in sorted(every, key=lambda each: each.result.tuned_at):
        call = spec_of(stored.result, operation)
        for key, size in series_through(call) if call else ():
            found.setdefault(key, {}).setdefault(stored.result.card, {})[size] = stored
    return found


_problems: dict[pathlib.Path, object] = {}
"""Of the files that have been read. A file's name is a checksum, so its problem never changes."""
memos.forgetters += _series.cache_clear, _problems.clear


def spec_of(result: TuningResult, operation: Operation[Any]) -> Spec | None:
    from ckjit.core.tables import stored_spec

    try:
        return stored_spec(operation, result.call, find_target(result.arch))
    except Error as error:
        log().info("ckjit: passing over a tuning result: %s", error)
        return None


def _elements(call: Spec) -> int:
    return max(layout.size for layout in call.all_layouts.values())

"""The instances that tuning found fastest, by card and problem."""

from __future__ import annotations

import time
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from ckjit.core.instance import Instance
from ckjit.core.operation import Operation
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
    found = latest_by_card(call).get(call.card)
    return found and instance_of(found.result, call)


def latest_by_card(call: Spec) -> dict[str, Stored]:
    in_order = sorted(_stored_for(call), key=lambda each: each.result.tuned_at)
    return {each.result.card: each for each in in_order}


def instance_of(result: TuningResult, call: Spec) -> Instance[Any] | None:
    try:
        return call.select(result.instance)
    except Error as error:
        log().info("ckjit: passing over a tuning result: %s", error)
        return None


def remember(call: Spec, winner: Instance[Any], seconds: float) -> None:
    """In place of what the writable cache had for this card and problem."""
    from ckjit.core.tables import to_table

    assert call.card, "only a call on a device is tuned"
    store = store_to_change("keep a tuning result")
    earlier = [each for each in _stored_for(call) if each.result.card == call.card]
    # Another machine's clock may be ahead of this one's.
    now = max([time.time(), *(each.result.tuned_at + 1e-3 for each in earlier)])
    key = (call.target.name, call.card, call.operation.name, _elements(call))
    data = tuned.encode(result := TuningResult(*key, to_table(call), winner.id, seconds, now))
    store.write([(names.tuning_name(result, data), data)])
    for each in earlier:
        if each.store == store:
            with suppress(OSError):
                each.path.unlink()


def all_stored() -> list[Stored]:
    found = (_read(store, path) for store in all_stores() for path in store.paths(names.TUNING))
    return [each for each in found if each]


def _read(store: Store, path: pathlib.Path) -> Stored | None:
    with PassingOver(path):
        return Stored(tuned.decode(store.read_checked(path)), store, path)
    return None


def _stored_for(call: Spec) -> Iterator[Stored]:
    """Each stored call is described anew, so that no release's Problem is ever on disk."""
    folder = names.tuning_folder(call.target.name, call.operation.name, _elements(call))
    for store in all_stores():
        for path in matching(store.root / folder, names.file_pattern(names.TUNING)):
            stored = _read(store, path)
            other = stored and spec_of(stored.result, call.operation)
            if stored and other and other.problem == call.problem:
                yield stored


def spec_of(result: TuningResult, operation: Operation[Any]) -> Spec | None:
    from ckjit.core.tables import stored_spec

    try:
        return stored_spec(operation, result.call, find_target(result.arch))
    except Error as error:
        log().info("ckjit: passing over a tuning result: %s", error)
        return None


def _elements(call: Spec) -> int:
    return max(layout.size for layout in call.all_layouts.values())

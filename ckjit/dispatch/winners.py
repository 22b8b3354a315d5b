"""The instances that tuning found fastest, by card and problem."""

from __future__ import annotations

import time
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from ckjit.cache import names, tuned
from ckjit.cache.store import PassingOver, Store, all_stores, matching, store_to_change
from ckjit.cache.tuned import TuningResult
from ckjit.deferred import pathlib
from ckjit.dispatch.operation import Described, Instance, select
from ckjit.errors import Error
from ckjit.notices import log


class Stored(NamedTuple):
    result: TuningResult
    store: Store
    path: pathlib.Path


def ranked(call: Described) -> list[Instance[Any]]:
    """What can serve the call, with its card's winner first."""
    winner = winner_for(call)
    return list(dict.fromkeys([winner, *call.instances()])) if winner else call.instances()


def winner_for(call: Described) -> Instance[Any] | None:
    found = latest_by_card(call).get(call.card) if call.card else None
    return found and instance_of(found.result, call)


def latest_by_card(call: Described) -> dict[str, Stored]:
    in_order = sorted(_stored_for(call), key=lambda each: each.result.tuned_at)
    return {each.result.card: each for each in in_order}


def instance_of(result: TuningResult, call: Described) -> Instance[Any] | None:
    try:
        return select(call.operation, call.problem, call.target, result.instance)
    except Error as error:
        log().info("ckjit: passing over a tuning result: %s", error)
        return None


def remember(call: Described, winner: Instance[Any], seconds: float) -> None:
    """In place of what the writable cache had for this card and problem."""
    from ckjit.manifest.calls import spell_call

    assert call.card, "only a call on a device is tuned"
    store = store_to_change("keep a tuning result")
    earlier = [each for each in _stored_for(call) if each.result.card == call.card]
    # Another machine's clock may be ahead of this one's.
    now = max([time.time(), *(each.result.tuned_at + 1e-3 for each in earlier)])
    key = (call.target.name, call.card, call.operation.name, _elements(call))
    data = tuned.encode(result := TuningResult(*key, spell_call(call), winner.id, seconds, now))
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


def _stored_for(call: Described) -> Iterator[Stored]:
    """Each stored call is described anew, so that no release's Problem is ever on disk."""
    folder = names.tuning_folder(call.target.name, call.operation.name, _elements(call))
    for store in all_stores():
        for path in matching(store.root / folder, names.file_pattern(names.TUNING)):
            stored = _read(store, path)
            if stored and (other := described(stored.result)) and other.problem == call.problem:
                yield stored


def described(result: TuningResult) -> Described | None:
    from ckjit.manifest.entries import single_call

    try:
        return single_call(result.call, result.arch)
    except Error as error:
        log().info("ckjit: passing over a tuning result: %s", error)
        return None


def _elements(call: Described) -> int:
    return max(layout.size for layout in call.all_layouts.values())

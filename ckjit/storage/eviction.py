"""Keeps a cache under its size limit."""

import os
import time
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from ckjit.storage import names
from ckjit.storage.store import Store

ABANDONED_AFTER_SECONDS = 3600


def least_recently_used_first(store: Store) -> list[tuple[Path, os.stat_result]]:
    found = []
    for path in store.paths():
        with suppress(OSError):  # Another process may be evicting too.
            found.append((path, path.stat()))
    return sorted(found, key=lambda pair: pair[1].st_mtime_ns)


def over_limit(
    files: list[tuple[Path, os.stat_result]], limit: int, spared: Collection[Path] = ()
) -> list[Path]:
    """The first of the files, as many as must go for the rest to fit."""
    excess, surplus = sum(status.st_size for _, status in files) - limit, []
    for path, status in files:
        if excess > 0 and path not in spared:
            surplus.append(path)
            excess -= status.st_size
    return surplus


def leftovers(store: Store, older_than: float) -> list[Path]:
    """The unfinished files and the locks of processes that were killed."""
    found, before = [], time.time() - older_than
    for kind in names.FOLDERS:
        for path in store.paths(kind, None if kind == names.LOCKS else names.UNFINISHED):
            with suppress(OSError):
                if path.stat().st_mtime <= before:
                    found.append(path)
    return found


def trim(store: Store, limit: int, spared: Collection[Path] = ()) -> None:
    """Evicts code alone. A tuning result took a card's time, and cannot simply be made again."""
    surplus = over_limit(least_recently_used_first(store), limit, spared)
    for path in [*surplus, *leftovers(store, ABANDONED_AFTER_SECONDS)]:
        with suppress(OSError):
            path.unlink()

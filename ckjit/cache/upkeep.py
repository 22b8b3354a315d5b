"""Verifies, prunes and clears a cache."""

import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from ckjit import settings
from ckjit.cache.listing import listed_in
from ckjit.errors import CacheError, reason
from ckjit.storage import eviction, lookup, names
from ckjit.storage.entry import Damaged, LaterVersion
from ckjit.storage.store import Store, all_stores, store_to_change, writable_store
from ckjit.support.memos import forget_choices
from ckjit.support.quantities import format_bytes, to_bytes, to_seconds

_STORED = (names.KERNELS, names.TUNING, names.MANIFESTS)


class Fault(NamedTuple):
    """A file that a call would pass over."""

    path: Path
    problem: str


class Removed(NamedTuple):
    """What was removed or, in a dry run, would have been."""

    files: int
    bytes: int

    def __str__(self) -> str:
        return f"{self.files} files, {format_bytes(self.bytes)}"


def verify() -> list[Fault]:
    """Reads every file of every layer. The list is empty if all are sound."""
    faults = []
    for layer, store in enumerate(all_stores()):
        if layer and not store.root.is_dir():
            faults.append(Fault(store.root, "CKJIT_CACHE_PATH names it, but it is not a folder"))
        faults += [Fault(path, problem) for path, problem, _ in _unsound(store)]
    return faults


def prune(
    max_size: Any = None,
    *,
    older_than: Any = None,
    stale: bool = False,
    damaged: bool = False,
    dry_run: bool = False,
) -> Removed:
    """Removes kernels from the writable cache, and what killed processes left. Tuning results stay.

    Those go that were last used over `older_than` ago (such as "30d", or seconds), the `stale`
    and the `damaged`, and then the least recently used until the rest fit in `max_size` (such as
    "2GiB", or bytes), which by default is the cache's limit.
    """
    limit = settings.cache_size_limit() if max_size is None else to_bytes(max_size, "max_size")
    age = None if older_than is None else to_seconds(older_than, "older_than")
    store = writable_store() if dry_run else store_to_change("prune the cache")
    files, going = eviction.least_recently_used_first(store), set()
    if age is not None:
        going |= {path for path, status in files if status.st_mtime <= time.time() - age}
    if stale:
        going |= {each.path for each in listed_in(store) if each.stale}
    if damaged:
        going |= {path for path, _, is_damaged in _unsound(store) if is_damaged}
    going.update(eviction.over_limit([pair for pair in files if pair[0] not in going], limit))
    return _remove(going | {*eviction.leftovers(store, eviction.ABANDONED_AFTER_SECONDS)}, dry_run)


def clear(*, keep_tuning: bool = False) -> Removed:
    """Removes ckjit's own files from the writable cache, and leaves any others."""
    store = store_to_change("clear the cache")
    kinds = [kind for kind in _STORED if kind != names.TUNING or not keep_tuning]
    paths = [path for kind in kinds for path in store.paths(kind)]
    removed = _remove([*paths, *eviction.leftovers(store, 0)], dry_run=False)
    for kind in names.FOLDERS:
        for folder in (each for level in reversed(store.folders(kind)) for each in level):
            with suppress(OSError):
                folder.rmdir()
    lookup.forget()
    forget_choices()
    return removed


def _unsound(store: Store) -> list[tuple[Path, str, bool]]:
    """Each with its problem, and whether it is of no use to any release."""
    found = []
    for path in (each for kind in _STORED for each in store.paths(kind)):
        try:
            store.read_checked(path)
        except FileNotFoundError:
            continue
        except (OSError, Damaged, CacheError) as error:
            is_damaged = isinstance(error, Damaged) and not isinstance(error, LaterVersion)
            found.append((path, reason(error), is_damaged))
    return found


def _remove(paths: Iterable[Path], dry_run: bool) -> Removed:
    sizes = []
    for path in paths:
        try:
            size = path.lstat().st_size
            if not dry_run:
                path.unlink()
        except FileNotFoundError:
            continue
        except OSError as error:
            raise CacheError(f"cannot remove {path}: {reason(error)}") from error
        sizes.append(size)
    return Removed(len(sizes), sum(sizes))

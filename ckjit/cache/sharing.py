"""Copies kernels, tuning results and manifests to the remote tier, and from it."""

from collections.abc import Callable, Collection
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from ckjit import settings
from ckjit.errors import ArgumentError, ArgumentTypeError
from ckjit.storage import entry, eviction, names
from ckjit.storage.remote import Remote, named_remote
from ckjit.storage.store import PassingOver, Store, all_stores, store_to_change
from ckjit.support import parallel
from ckjit.support.memos import forget_choices
from ckjit.support.notices import warn_once
from ckjit.targets import targets_of

_KINDS = (names.KERNELS, names.TUNING, names.MANIFESTS)
_REQUESTS_AT_ONCE = 8


class Copied(NamedTuple):
    """What the other side lacked, or had only in a damaged file."""

    kernels: int
    tuning_results: int
    manifests: int

    def __str__(self) -> str:
        kernels, results, manifests = self
        return f"{kernels} kernels, {results} tuning results, {manifests} manifests"


def push(url: str | None = None, *, arch: Any = None) -> Copied:
    """Copies every layer of the cache to an fsspec URL, by default CKJIT_CACHE_REMOTE.

    `arch` is a name or a list. If it is stopped, what has arrived is sound; run it again.
    """
    remote, archs = _remote(url), _names_of(arch)
    sources: dict[str, list[Store]] = {}
    for store in all_stores():
        for path in (each for kind in _KINDS for each in store.paths(kind)):
            if _is_for(name := store.name_of(path), archs):
                sources.setdefault(name, []).append(store)

    def send(name: str) -> bool:
        try:
            if remote.read(name) is not None:
                return False
        except entry.Damaged:
            pass
        if data := next(filter(None, (_to_send(each, name) for each in sources[name])), None):
            remote.write(name, data)
        return bool(data)

    return _copy(send, sources)


def pull(url: str | None = None, *, arch: Any = None) -> Copied:
    """Copies from an fsspec URL, by default CKJIT_CACHE_REMOTE, into the writable cache.

    Each file is verified. A cache is executable code: pull only from one that you trust.
    """
    remote, archs = _remote(url), _names_of(arch)
    store, limit = store_to_change("pull"), settings.cache_size_limit()
    if not (there := [name for kind in _KINDS for name in _listed(remote, kind, archs)]):
        raise ArgumentError(f"the remote cache, {remote}, lists nothing to pull; push to it first")

    def fetch(name: str) -> bool:
        try:
            data = not store.has_sound(name) and remote.read(name)
        except entry.Damaged as damage:
            warn_once(f"passing over {name} of the remote cache: {damage}")
            return False
        if data:
            store.write([(name, data)])
        return bool(data)

    try:
        return _copy(fetch, there)
    finally:
        eviction.trim(store, limit)
        forget_choices()


def _remote(url: object) -> Remote:
    if not isinstance(url, str | Path | None):
        raise ArgumentTypeError(
            f"url is a {type(url).__name__}; give text such as s3://bucket/ckjit"
        )
    if not (remote := Remote(str(url).strip()) if url else named_remote()):
        raise ArgumentError("there is no remote cache; give its URL, or set CKJIT_CACHE_REMOTE")
    return remote


def _names_of(arch: Any) -> set[str]:
    return {target.name for target in targets_of(arch)}


def _is_for(name: str, archs: set[str]) -> bool:
    kind, arch, *_ = name.split("/")
    return not archs or kind == names.MANIFESTS or arch in archs


def _listed(remote: Remote, kind: str, archs: set[str]) -> list[str]:
    found = [kind]
    with parallel.process_pool(_REQUESTS_AT_ONCE) as pool:
        for pattern in (*names.folder_patterns(kind), names.file_pattern(kind)):
            levels = pool.map(remote.children, found, [pattern] * len(found))
            found = [name for level in levels for name in level if _is_for(name, archs)]
    return found


def _to_send(store: Store, name: str) -> bytes | None:
    """A kernel has the same bytes wherever it was built."""
    with PassingOver(store.root / name):
        data = store.read_checked(store.root / name)
        if names.kind_of(name) != names.KERNELS:
            return data
        return entry.encode(replace(entry.decode(data), compile_seconds=0.0, origin=""))
    return None


def _copy(copy: Callable[[str], bool], every: Collection[str]) -> Copied:
    with parallel.process_pool(_REQUESTS_AT_ONCE) as pool:
        outcomes = zip(every, pool.map(copy, every), strict=True)
        kinds = [names.kind_of(name) for name, was_copied in outcomes if was_copied]
    return Copied(*map(kinds.count, _KINDS))

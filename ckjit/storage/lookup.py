"""Finds an entry in memory or on disk, or has it built and keeps it."""

from collections.abc import Callable
from dataclasses import dataclass

from ckjit import settings
from ckjit.errors import CacheError
from ckjit.storage.entry import Entry
from ckjit.storage.store import all_stores, writable_store
from ckjit.support.notices import warn_once


@dataclass
class Stats:
    """What this process has done.

    A memory hit is a kernel used again without touching the disk. A fallback is a call that ran
    another instance than the one it prefers, since it was frozen or that one was still compiling.
    """

    compiles: int = 0
    disk_hits: int = 0
    memory_hits: int = 0
    fallbacks: int = 0
    remote_hits: int = 0


counters = Stats()
_in_memory: dict[tuple[str, str], Entry] = {}


def recall(arch: str, hash: str) -> Entry | None:
    entry = _in_memory.get((arch, hash))
    if entry:
        counters.memory_hits += 1
    return entry


def is_in_memory(arch: str, hash: str) -> bool:
    return (arch, hash) in _in_memory


def ids_in_memory(arch: str) -> list[str]:
    return sorted({each.id for each in list(_in_memory.values()) if each.arch == arch})


def forget() -> None:
    _in_memory.clear()


def on_disk(arch: str, hash: str, compiler_build: str | None, *, uses: bool) -> Entry | None:
    """With `uses`, the entry becomes the last to be evicted."""
    for layer, store in enumerate(all_stores()):
        if entry := store.get(arch, hash, compiler_build):
            if uses and layer == 0 and not settings.frozen():
                store.mark_used(entry)
            return entry
    return None


def read(arch: str, hash: str, compiler_build: str | None) -> Entry | None:
    if entry := on_disk(arch, hash, compiler_build, uses=True):
        counters.disk_hits += 1
        _in_memory[arch, hash] = entry
    return entry


def from_remote(arch: str, hash: str, compiler_build: str | None) -> Entry | None:
    """It is kept as if it had been compiled: by a frozen process, only in memory."""
    if not settings.remote_cache_url():
        return None
    from ckjit.storage.remote import named_remote

    remote = named_remote()
    if entry := remote and remote.entry(arch, hash, compiler_build):
        counters.remote_hits += 1
        if not settings.frozen():
            _keep(entry)
        _in_memory[arch, hash] = entry
    return entry or None


def build_once(arch: str, hash: str, compiler_build: str, build: Callable[[], Entry]) -> Entry:
    settings.cache_size_limit()  # A mistake there is reported before the compile.
    with writable_store().turn_to_compile(arch, hash):
        # Whoever held the lock has most likely built it.
        key = arch, hash, compiler_build
        if entry := recall(arch, hash) or read(*key) or from_remote(*key):
            return entry
        entry = build()
        counters.compiles += 1
        _keep(entry)
        _in_memory[arch, hash] = entry  # Last, so that a thread that runs it can also ship it.
    return entry


def _keep(entry: Entry) -> None:
    from ckjit.storage.eviction import trim

    try:
        (store := writable_store()).put(entry)
    except CacheError as error:
        warn_once(
            f"{error}. Kernels last only for this process, unless CKJIT_CACHE_DIR names "
            "another folder"
        )
    else:
        trim(store, settings.cache_size_limit())

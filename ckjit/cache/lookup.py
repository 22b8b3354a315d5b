"""Finds an entry in memory or on disk, or has it built and keeps it."""

from collections.abc import Callable
from dataclasses import dataclass

from ckjit.cache.entry import Entry
from ckjit.cache.store import Store, all_stores, writable_store
from ckjit.notices import warn_once


@dataclass
class Stats:
    """What this process has done. A memory hit is a kernel used again without touching the disk."""

    compiles: int = 0
    disk_hits: int = 0
    memory_hits: int = 0


counters = Stats()
_in_memory: dict[tuple[str, str], Entry] = {}


def recall(arch: str, hash: str) -> Entry | None:
    entry = _in_memory.get((arch, hash))
    if entry:
        counters.memory_hits += 1
    return entry


def read(arch: str, hash: str, compiler_build: str | None) -> Entry | None:
    for store in all_stores():
        if entry := store.get(arch, hash, compiler_build):
            counters.disk_hits += 1
            _in_memory[arch, hash] = entry
            return entry
    return None


def build_once(arch: str, hash: str, compiler_build: str, build: Callable[[], Entry]) -> Entry:
    store = writable_store()
    with store.turn_to_compile(arch, hash):
        # Whoever held the lock has most likely built it.
        if entry := recall(arch, hash) or read(arch, hash, compiler_build):
            return entry
        entry = _in_memory[arch, hash] = build()
        counters.compiles += 1
        _keep(store, entry)
        return entry


def _keep(store: Store, entry: Entry) -> None:
    try:
        store.put(entry)
    except OSError as error:
        warn_once(
            f"cannot write the cache in {store.root} ({error.strerror}), so kernels last only for "
            "this process; set CKJIT_CACHE_DIR to a writable folder"
        )

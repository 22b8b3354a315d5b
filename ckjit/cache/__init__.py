"""The cache of compiled kernels."""

from dataclasses import dataclass, replace
from pathlib import Path

from ckjit.cache.entry import Entry
from ckjit.cache.lookup import Stats, counters
from ckjit.cache.store import all_stores

__all__ = ["Entry", "Listed", "Stats", "entries", "stats"]


@dataclass(frozen=True)
class Listed:
    """One file of the cache."""

    id: str
    op: str
    arch: str
    hash: str
    compiler: str
    parameters: dict[str, str]
    bytes: int
    path: Path


def stats() -> Stats:
    """How many kernels this process has compiled, read from disk and found in memory."""
    return replace(counters)


def entries() -> list[Listed]:
    """Every sound entry in the writable cache and in the read-only ones."""
    listed = []
    for store in all_stores():
        for path in store.paths():
            if entry := store.read(path):
                listed.append(
                    Listed(
                        id=entry.id,
                        op=entry.op,
                        arch=entry.arch,
                        hash=entry.hash,
                        compiler=entry.compiler,
                        parameters=entry.parameters,
                        bytes=path.stat().st_size,
                        path=path,
                    )
                )
    return sorted(listed, key=lambda item: (item.arch, item.op, item.id))

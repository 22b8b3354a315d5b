"""What the caches hold."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ckjit import settings
from ckjit.errors import ArgumentTypeError, unknown_choice
from ckjit.jit.template import built_in_hashes
from ckjit.launch import winners
from ckjit.ops import RECORDED
from ckjit.storage import names
from ckjit.storage.entry import Damaged, read_summary
from ckjit.storage.store import PassingOver, Store, all_stores
from ckjit.storage.tuned import TuningResult
from ckjit.targets import targets_of

ORDERS = {name: name for name in ("id", "op", "arch", "compiler", "bytes")}
ORDERS |= {"size": "bytes", "used": "last_used", "compile-time": "compile_seconds"}
"""The field that each name sorts by."""
_OTHER_OPS = ("template", "bench")


@dataclass(frozen=True)
class Listed:
    """One compiled kernel in a cache."""

    id: str
    op: str
    arch: str
    hash: str
    compiler: str
    compiler_build: str
    parameters: dict[str, str]
    compile_seconds: float
    """0 for one that came in a bundle."""
    bytes: int
    last_used: float
    """When it was last written, or read by a process that may write: seconds since 1970."""
    stale: bool
    """It is of a built-in template that has since changed, so this release never launches it."""
    path: Path
    cache: Path


@dataclass(frozen=True)
class Usage:
    """What one cache folder holds. `limit` is None for one that is read-only."""

    path: Path
    kernels: int
    bytes: int
    limit: int | None
    stale: int
    tuning_results: int
    by_arch: dict[str, int]
    by_op: dict[str, int]


def entries(
    *,
    op: Any = None,
    arch: Any = None,
    id: str | None = None,
    stale: bool | None = None,
    sort: str = "arch",
    reverse: bool = False,
) -> list[Listed]:
    """The kernels of the writable cache and of the read-only ones. Their code is not read.

    `op` and `arch` are each a name or a list, and `id` is any part of one. `sort` is id, op, arch,
    compiler, bytes, used or compile-time.
    """
    ops, archs = ops_of(op), {target.name for target in targets_of(arch)}
    if (order := str(sort).strip().lower().replace("_", "-")) not in ORDERS:
        raise unknown_choice("sort", sort, ORDERS)
    if not isinstance(id, str | None):
        raise ArgumentTypeError(f"id is {id!r}; give text")
    part = (id or "").strip().lower()
    every = [each for store in all_stores() for each in listed_in(store)]
    found = [it for it in every if (not ops or it.op in ops) and (not archs or it.arch in archs)]
    found = [each for each in found if part in each.id.lower() and stale in (None, each.stale)]
    return sorted(
        found, key=lambda it: (getattr(it, ORDERS[order]), it.arch, it.op, it.id), reverse=reverse
    )


def listed_in(store: Store) -> list[Listed]:
    with PassingOver(store.root):
        store.require_trust(store.root)
    paths = store.paths()
    found, current = [], built_in_hashes() if paths else set()
    for path in paths:
        with PassingOver(path):
            summary, status = read_summary(path)
            if names.entry_name(summary) != store.name_of(path):
                raise Damaged("it holds another kernel")
            shown: Any = dict(vars(summary), bytes=status.st_size, last_used=status.st_mtime)
            stale = shown.pop("template_hash") not in current and summary.op != "template"
            found.append(Listed(**shown, stale=stale, path=path, cache=store.root))
    return found


def tuning_results() -> list[TuningResult]:
    """What `tune` has kept, in every layer: each with its `card`, `call` and `instance`."""
    return [each.result for each in winners.all_stored()]


def usage() -> list[Usage]:
    """Of the writable cache, and then of each read-only one."""
    found: list[Usage] = []
    for store in all_stores():
        listed = listed_in(store)
        found.append(
            Usage(
                path=store.root,
                kernels=len(listed),
                bytes=sum(each.bytes for each in listed),
                limit=None if found else settings.cache_size_limit(),
                stale=sum(each.stale for each in listed),
                tuning_results=len(store.paths(names.TUNING)),
                by_arch=dict(Counter(each.arch for each in listed)),
                by_op=dict(sorted(Counter(each.op for each in listed).items())),
            )
        )
    return found


def ops_of(op: Any) -> set[str]:
    """From a name or a function, or a list of them."""
    is_several = isinstance(op, Iterable) and not isinstance(op, str)
    found = set()
    for each in op if is_several else [] if op is None else [op]:
        name = str(getattr(each, "__name__", each)).strip().lower().replace("-", "_")
        if name not in (valid := (*RECORDED, *_OTHER_OPS)):
            raise unknown_choice("op", each, valid)
        found.add(name)
    return found

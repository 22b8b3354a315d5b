"""Exports a cache to a bundle, and imports one."""

import os
from collections.abc import Collection, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

from ckjit import settings
from ckjit.cache.listing import Listed, entries, ops_of
from ckjit.deploy.survey import survey
from ckjit.errors import ArgumentError, CacheError
from ckjit.launch import winners
from ckjit.manifest import records
from ckjit.manifest.entries import TEMPLATE
from ckjit.manifest.files import read_manifests
from ckjit.storage import bundle, eviction, names
from ckjit.storage.entry import Entry, encode
from ckjit.storage.lines import Table, as_line, from_line
from ckjit.storage.store import PassingOver, Store, all_stores, store_to_change
from ckjit.storage.tuned import TuningResult
from ckjit.support.memos import forget_choices
from ckjit.support.notices import log
from ckjit.support.quantities import format_bytes
from ckjit.targets import find_target, targets_of


class Shipment(NamedTuple):
    """What a bundle holds."""

    kernels: int
    tuning_results: int
    calls: int
    """The entries of its manifest."""

    def __str__(self) -> str:
        return f"{self.kernels} kernels, {self.tuning_results} tuning results, {self.calls} calls"


def export_bundle(
    path: str | os.PathLike[str], *, arch: Any = None, op: Any = None, manifest: Any = None
) -> Shipment:
    """Writes kernels, tuning results and a manifest to one file, the same bytes for the same ones.

    It takes from every layer of the cache what is for `arch` and of `op`, each a name or a list,
    and what the calls of `manifest` need, which is given as to `warm`.
    """
    place, ops, listed = settings.absolute_path(path), ops_of(op), entries(arch=arch, op=op)
    archs = {target.name for target in targets_of(arch)}
    results = [each for each in winners.all_stored() if not archs or each.result.arch in archs]
    if manifest is None:
        lines = set(_warmed_lines())
    else:
        targets = list(map(find_target, archs or sorted({each.arch for each in listed})))
        needs, table = survey(read_manifests(manifest) if targets else [], targets)
        needed = {
            (need.target.name, need.kernel.hash(need.target)): need
            for need in needs.kernels.values()
            if not ops or need.kernel.op in ops
        }
        listed = [each for each in listed if (each.arch, each.hash) in needed]
        _warn_of_gaps(
            {key: it.kernel.id for key, it in needed.items() if not it.is_general}, listed
        )
        lines, results = set(table), list(needs.tuning.values())
    results = [each for each in results if not ops or each.result.op in ops]

    sound: dict[str, Listed] = {}
    for each in listed:
        if entry := _read(each):
            sound.setdefault(names.entry_name(entry), each)
            lines.update([entry.origin] if entry.origin and manifest is None else [])
    if not sound and not results:
        raise ArgumentError("the cache has nothing of that kind to export; see `ckjit cache list`")
    lines |= {as_line(_pinned_call(each.result)) for each in results}
    kept = sorted(line for line in lines if _is_of(line, ops))
    tuning = {each.store.name_of(each.path): each.store.read_checked(each.path) for each in results}

    def members() -> Iterator[tuple[str, bytes]]:
        for name in sorted(sound):
            if not (entry := _read(sound[name])):
                raise CacheError(f"{sound[name].path} changed while it was being exported")
            # These two differ from one build machine to the next.
            yield name, encode(replace(entry, compile_seconds=0.0, origin=""))
        yield from sorted(tuning.items())

    bundle.write(place, "".join(f"{line}\n" for line in kept).encode(), members())
    return Shipment(len(sound), len(tuning), len(kept))


def import_bundle(path: str | os.PathLike[str]) -> Shipment:
    """Adds a bundle to the writable cache, once all of it has been verified.

    A bundle is executable code: import only those of people whom you trust.
    """
    store, limit = store_to_change("import a bundle"), settings.cache_size_limit()
    with bundle.Bundle(place := settings.absolute_path(path)) as opened:
        manifest = opened.manifest()
        calls = sum(1 for _ in records.read(manifest, f"{place}, its manifest", may_be_torn=False))
        kernels = [name for name, _ in opened.members() if names.kind_of(name) == names.KERNELS]
        if (needed := sum(opened.sizes[name] for name in kernels)) > limit:
            raise CacheError(
                f"the bundle's kernels take {format_bytes(needed)}, more than the cache may hold; "
                f"raise CKJIT_CACHE_MAX_SIZE from {format_bytes(limit)}"
            )

        def files() -> Iterator[tuple[str, bytes]]:
            for name, data in opened.members():
                if not store.has_sound(name):
                    yield name, data
            if calls:
                manifest.seek(0)
                if not store.has_sound(name := names.manifest_name(data := manifest.read())):
                    yield name, data

        store.write(files())
        shipment = Shipment(len(kernels), len(opened.sizes) - len(kernels), calls)
    eviction.trim(store, limit, {store.root / name for name in kernels})
    forget_choices()
    return shipment


def _pinned_call(result: TuningResult) -> Table:
    """A template's entry has its winning parameters already."""
    return result.call if result.op == TEMPLATE else result.call | {"instance": result.instance}


def _is_of(line: str, ops: Collection[str]) -> bool:
    """A later release's line stays behind, since this version of a bundle cannot hold it."""
    try:
        return from_line(line).get("operation") in ops or not ops
    except ArgumentError:
        return False


def _read(listed: Listed) -> Entry | None:
    return Store(listed.cache).read_entry(listed.path)


def _warmed_lines() -> Iterator[str]:
    for store in all_stores():
        for path in store.paths(names.MANIFESTS):
            with PassingOver(path):
                yield from store.read_checked(path).decode().splitlines()


def _warn_of_gaps(needed: dict[tuple[str, str], str], listed: list[Listed]) -> None:
    present = {(each.arch, each.hash) for each in listed}
    for arch in dict.fromkeys(arch for arch, _ in needed):
        if absent := [id for key, id in needed.items() if key[0] == arch and key not in present]:
            log().warning(
                "ckjit: the bundle lacks %d kernels that the manifest needs for %s, such as %s; "
                "warm it first",
                *(len(absent), arch, absent[0]),
            )

"""All that can be told of one cached kernel."""

import json
from dataclasses import dataclass, field
from typing import Any

from ckjit.cache.listing import Listed, entries
from ckjit.errors import ArgumentError, CacheError, unknown_choice
from ckjit.jit import code_objects
from ckjit.ops import RECORDED
from ckjit.ops.catalogue import find_operation
from ckjit.storage.entry import Entry
from ckjit.storage.store import Store

_MOST_NAMED = 10


@dataclass(frozen=True)
class Details(Listed):
    """A kernel's listing, what it uses of the chip, and its code. The cpu's uses are None."""

    registers: int | None
    scalar_registers: int | None
    """AMD's alone."""
    shared_bytes: int | None
    spill_bytes: int | None
    """Of a thread."""
    flags: list[str]
    call: dict[str, Any] | None
    """The manifest entry of the call that had it compiled. None if it was imported."""
    entry: Entry = field(repr=False)

    @property
    def source(self) -> str:
        """The specialised template. `entry.sources` has its headers too."""
        return next(iter(self.entry.sources.values()))

    @property
    def code_object(self) -> bytes:
        """An hsaco, a cubin or a shared library."""
        return self.entry.code

    def disassembly(self) -> str:
        """It needs llvm-objdump for AMD, nvdisasm for NVIDIA or objdump for the cpu."""
        return code_objects.disassembly(self.entry)


def show(id: Any, *, arch: Any = None) -> Details:
    """One kernel, by its id, its instance's id, or the start of its hash; or one of `entries()`."""
    listed = id if isinstance(id, Listed) else _find(str(getattr(id, "id", id)).strip(), arch)
    if not (entry := Store(listed.cache).read_entry(listed.path)):
        raise CacheError(f"{listed.path} cannot be read; see `ckjit cache verify`")
    call = json.loads(entry.origin or "{}")
    return Details(
        **{name: getattr(listed, name) for name in Listed.__dataclass_fields__},
        **code_objects.resources(entry)._asdict(),
        flags=entry.flags,
        call={key: it for key, it in call.items() if key not in ("format", "version")} or None,
        entry=entry,
    )


def _find(id: str, arch: Any) -> Listed:
    if not (listed := entries(arch=arch)):
        which = " for that arch" * bool(arch)
        raise ArgumentError(f"there is no {id!r}: the cache has no kernel{which}")
    lower = id.lower()
    found = (
        [each for each in listed if each.id in (id, lower)]
        or [each for each in listed if each.op in RECORDED and _is_kernel_of(lower, each)]
        or [each for each in listed if lower and _key(each).startswith(lower)]
    )
    if not found:
        raise unknown_choice("the id", id, dict.fromkeys(each.id for each in listed))
    # Layers may hold copies of one entry.
    current = [each for each in found if not each.stale]
    distinct = {_key(each): each for each in reversed(current or found)}
    if len(distinct) > 1:
        rows = [f"\n  {key}  {it.arch}  {it.id}" for key, it in sorted(distinct.items())]
        advice = "give the arch, or one of these:" + "".join(rows[:_MOST_NAMED])
        raise ArgumentError(f"{id!r} fits {len(distinct)} kernels; {advice}")
    return distinct.popitem()[1]


def _is_kernel_of(instance_id: str, kernel: Listed) -> bool:
    in_common = find_operation(kernel.op).id_in_common
    return in_common(kernel.id) == in_common(instance_id)


def _key(listed: Listed) -> str:
    return f"{listed.hash}-{listed.compiler_build}"

"""The launches of one call, with the addresses left open. Planning needs no device."""

import os
import struct
from collections.abc import Callable, Collection, Iterator, Mapping
from functools import cache
from types import MappingProxyType
from typing import Any, NamedTuple

from ckjit.jit.template import Kernel
from ckjit.runtime.device import Start
from ckjit.support.arithmetic import round_up
from ckjit.targets import Dim3

_WORKSPACE_ALIGNMENT = 256


class Slot(NamedTuple):
    """A kernel argument known only when the call is made: an array, a scalar or some workspace."""

    name: str


OUT, ALPHA, BETA, PARTIALS = map(Slot, ("out", "alpha", "beta", "partials"))
CLAIMS, CLAIM_BYTES = Slot("claims"), 8
"""Workspace in which blocks claim work, and the size of each word of it."""
MARK = (int.from_bytes(os.urandom(6)) >> 1 | 1 << 46) << 16
"""Tells a claim from whatever the workspace held before, which spares a launch to clear it. It has
no effect on any result."""


class TensorMap(NamedTuple):
    """A kernel argument: Hopper's descriptor of the matrices at a slot. Contiguous axis first."""

    slot: Slot
    itemsize: int
    sizes: tuple[int, ...]
    pitch_bytes: tuple[int, ...]
    box: tuple[int, ...]
    """Along any further axes it is 1."""


UNUSED_TENSOR_MAP = bytes(128)


class Struct(NamedTuple):
    """A kernel argument with slots among its members, each of which takes 8 bytes."""

    formats: str
    """A letter for each member: Q, q, d or f."""
    members: tuple[Slot | float, ...]

    def __add__(self, other: "Struct") -> "Struct":  # type: ignore[override]
        return Struct(self.formats + other.formats, self.members + other.members)

    @property
    def packing(self) -> struct.Struct:
        return _packing(self.formats)


@cache
def _packing(formats: str) -> struct.Struct:
    return struct.Struct("<" + formats.replace("f", "f4x"))


class Launch(NamedTuple):
    kernel: Kernel
    grid: Dim3
    threads: int
    arguments: tuple[Any, ...]
    """Numbers, bytes, Slots, Structs and TensorMaps. A Slot that the call lacks is null."""
    shared_bytes: int = 0
    start: Start = Start.IN_TURN
    twin: Callable[[], Kernel] | None = None
    """Gives the kernel that differs only in what it asks of the caches, so has the same bits."""

    def kernels(self) -> Iterator[Kernel]:
        """Its own, and then any that can run in its place."""
        yield self.kernel
        if self.twin:
            yield self.twin()


class Plan(NamedTuple):
    launches: tuple[Launch, ...] = ()
    workspace: Mapping[Slot, int] = MappingProxyType({})
    """The bytes that each of these slots needs."""
    reads_anywhere: Collection[str] = ()
    """The arrays that need not start at a whole element."""

    def then(self, later: "Plan") -> "Plan":
        """Returns both in turn. They take turns at a slot that each needs."""
        slots = dict.fromkeys((*self.workspace, *later.workspace))
        sizes = {it: max(self.workspace.get(it, 0), later.workspace.get(it, 0)) for it in slots}
        return Plan(self.launches + later.launches, sizes)

    def renamed(self, changes: Mapping[str, str | float]) -> "Plan":
        """Returns it with other names, or numbers, for slots. `b.scale` follows `b`."""

        def changed(argument: Any) -> Any:
            if isinstance(argument, Struct):
                return argument._replace(members=tuple(map(changed, argument.members)))
            if isinstance(argument, TensorMap):
                return argument._replace(slot=changed(argument.slot))
            if not isinstance(argument, Slot):
                return argument
            name, dot, part = argument.name.partition(".")
            new = changes.get(name, name)
            return Slot(new + dot + part) if isinstance(new, str) else new

        launches = (
            it._replace(arguments=tuple(map(changed, it.arguments))) for it in self.launches
        )
        return Plan(tuple(launches), self.workspace)

    def workspace_offsets(self) -> tuple[dict[str, int], int]:
        """Where each piece lies in one allocation, and that allocation's size."""
        offsets, end = {}, 0
        for slot, size in self.workspace.items():
            offsets[slot.name] = round_up(end, _WORKSPACE_ALIGNMENT)
            end = offsets[slot.name] + size
        return offsets, end

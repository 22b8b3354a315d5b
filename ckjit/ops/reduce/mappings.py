"""Which thread reads what: rows.h, columns.h and staged.h of kernel_src/reduce."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import ClassVar, NamedTuple

from ckjit.arrays.layout import VECTOR_BYTES
from ckjit.dispatch.plan import ceil_div, power_of_two_from
from ckjit.ops.reduce.walk import FIRST_INPUT, Walk
from ckjit.targets import Target

LINE_BYTES = 128
# A thread of a column reduction keeps a state for each of its outputs, in registers.
_MAX_STATE_BYTES = 160
_GATHERED_WIDTH = 4
_MAX_EXACT_LENGTH = 8
_STAGED_GROUP = 4
# The narrowest wave there is.
_LANES = 32


class Geometry(NamedTuple):
    blocks: int
    """That share out the outputs."""
    batches: int
    """Of loads that a thread makes, unless the reduced axes are split between blocks."""
    members: tuple[int, ...]
    """Of the mapping's struct, after its Walk."""


@dataclass(frozen=True)
class Mapping(ABC):
    can_split: ClassVar[bool] = True
    least_batches: ClassVar[int] = 1
    least_block_bytes: ClassVar[int] = 2**15
    """Beside which the cost of merging a block's states is small."""

    width: int
    """Elements that a thread takes at a time."""
    threads: int
    loads: int
    """That a thread has in flight."""
    threadwise: bool = False
    """No two threads of a block share an output."""
    exact_length: int = 0
    """The elements to an output, if they are few enough for the kernel to be built for them."""

    @property
    @abstractmethod
    def name(self) -> str: ...

    @abstractmethod
    def cpp(self, walk: Walk) -> str: ...

    @abstractmethod
    def geometry(self, walk: Walk, target: Target) -> Geometry: ...

    @abstractmethod
    def is_best_threadwise(self, walk: Walk, target: Target) -> bool: ...

    def at_its_best(self, walk: Walk, target: Target) -> "Mapping":
        return replace(self, threadwise=self.is_best_threadwise(walk, target))

    def in_one_block(self, walk: Walk, threadwise: bool) -> "Mapping":
        """For a call that does not split the reduced axes between blocks."""
        is_short = (
            threadwise and 1 < walk.length <= _MAX_EXACT_LENGTH and not isinstance(self, Rows)
        )
        return replace(self, threadwise=threadwise, exact_length=walk.length * is_short)

    @property
    def _size_name(self) -> str:
        length = f"_length{self.exact_length}" if self.exact_length else ""
        return f"{self.threads}x{self.loads}{length}"

    def _cpp(self, template: str, walk: Walk, *more: int | bool) -> str:
        arguments = ", ".join(str(each).lower() for each in (self.threads, *more))
        return f"{template}<{walk.cpp}, {arguments}>"


class Rows(Mapping):
    @property
    def name(self) -> str:
        return f"rows_vector{self.width}_{self._size_name}"

    def cpp(self, walk: Walk) -> str:
        return self._cpp("Rows", walk, self.loads, self.width, self.threadwise)

    def geometry(self, walk: Walk, target: Target) -> Geometry:
        parts = 1 if self.threadwise else max(2, self._parts(walk, target))
        batches = ceil_div(walk.length, parts * self.width * self.loads)
        return Geometry(ceil_div(walk.outputs, self.threads // parts), batches, (_log2(parts),))

    def is_best_threadwise(self, walk: Walk, target: Target) -> bool:
        return self._parts(walk, target) == 1

    def _parts(self, walk: Walk, target: Target) -> int:
        """As many threads as can each have a full batch, or a single load if the chip has room."""
        vectors = ceil_div(walk.length, self.width)
        room = target.compute_units * self.threads // max(1, walk.outputs)
        wanted = max(ceil_div(vectors, self.loads), min(vectors, room))
        return min(self.threads, power_of_two_from(wanted))


@dataclass(frozen=True)
class Columns(Mapping):
    least_batches = 2
    least_block_bytes = 2**18

    vectors: bool = True
    """If not, a thread's elements are gathered one by one."""
    slots: int = _LANES
    """Threads side by side, at most, where others share their outputs."""

    @property
    def name(self) -> str:
        access = "vector" if self.vectors else "gather"
        across = self.threads if self.threadwise else self.slots
        return f"columns{across}_{access}{self.width}_{self._size_name}"

    def cpp(self, walk: Walk) -> str:
        most = self.threads if self.threadwise else self.slots
        loads, is_exact = self.exact_length or self.loads, self.exact_length > 0
        return self._cpp("Columns", walk, loads, self.width, self.vectors, most, is_exact)

    def geometry(self, walk: Walk, target: Target) -> Geometry:
        needed = ceil_div(walk.outputs, self.width)
        slots = self.threads if self.threadwise else min(self.slots, power_of_two_from(needed))
        while not self.threadwise and slots > 8 and -needed % slots > needed // 8:
            slots //= 2  # Or the last block would be mostly idle.
        batches = ceil_div(walk.length, self.threads // slots * self.loads)
        return Geometry(ceil_div(needed, slots), batches, (_log2(slots), walk.short_row))

    def is_best_threadwise(self, walk: Walk, target: Target) -> bool:
        fills_chip = walk.outputs // self.width >= 8 * target.compute_units * self.threads
        return fills_chip or walk.length <= (2 if self.slots < _LANES else 4) * self.loads


class Staged(Mapping):
    can_split = False

    @staticmethod
    def slab_bytes(walk: Walk) -> int | None:
        """The step of the outermost axis, if it is a kept one and the rest fill half of it."""
        *inside, outer = *walk.reduced, *walk.kept
        slab, strides = outer.strides[FIRST_INPUT], [axis.strides[FIRST_INPUT] for axis in inside]
        elements = math.prod(axis.size for axis in inside)
        if len(walk.itemsizes) > 1 or walk.short_row or min(strides) < 0:
            return None
        reach = _span(walk) - (outer.size - 1) * slab
        return slab * walk.itemsizes[0] if reach <= slab <= 2 * elements and elements else None

    @property
    def name(self) -> str:
        return f"staged_{self._size_name}"

    def cpp(self, walk: Walk) -> str:
        group, is_exact = self.exact_length or _STAGED_GROUP, self.exact_length > 0
        return self._cpp("Staged", walk, self.loads, self.threadwise, group, is_exact)

    def geometry(self, walk: Walk, target: Target) -> Geometry:
        outer = walk.kept[-1]
        slabs, parts = self._tile(walk, target)
        outputs = slabs * walk.outputs // outer.size
        members = (_log2(max(2, parts)), outputs, slabs * outer.strides[FIRST_INPUT], _span(walk))
        return Geometry(ceil_div(outer.size, slabs), 1, members)

    def is_best_threadwise(self, walk: Walk, target: Target) -> bool:
        return self._tile(walk, target)[1] == 1

    def _tile(self, walk: Walk, target: Target) -> tuple[int, int]:
        """Its slabs, and the threads that share an output."""
        outer = walk.kept[-1]
        # One vector is spare, since a tile may start in the middle of one.
        fitting = (self.threads * self.loads - 1) * self.width // outer.strides[FIRST_INPUT]
        slabs = min(fitting, ceil_div(outer.size, target.compute_units))
        slabs -= slabs % _LANES if slabs > 4 * _LANES else 0
        room = self.threads * outer.size // (slabs * walk.outputs)
        return slabs, min(
            _LANES, power_of_two_from(min(room, walk.length // _STAGED_GROUP) + 1) // 2
        ) or 1


def ranked_mappings(walk: Walk, state_bytes: int, target: Target) -> list[Mapping]:
    """The best first. The last two take any strides."""
    most = power_of_two_from(_MAX_STATE_BYTES // state_bytes + 1) // 2
    gathered = min(_GATHERED_WIDTH, most) if walk.outputs >= _LANES * _GATHERED_WIDTH else 1
    general = [Rows(1, 256, 8), Columns(gathered, 256, 8, vectors=False)]
    found: list[Mapping] = []
    if walk.runs_along_columns:
        general.reverse()
        if (width := min(most, walk.aligned_width)) > 1:
            found.append(Columns(width, 256, 8 // len(walk.itemsizes)))
    elif (width := _row_width(walk)) > 1:
        found.append(Rows(width, _row_threads(walk, width, target), 4))
    if _is_best_staged(walk):
        found.insert(
            0, Staged(walk.full_width, 128 if (Staged.slab_bytes(walk) or 0) <= 1024 else 256, 4)
        )
    return found + general


def mapping_of_partials(walk: Walk, target: Target) -> Mapping:
    """There are few, so what counts is that each thread needs only one batch."""
    rows = Rows(1, 256, 8)
    if not walk.runs_along_columns or walk.length > rows.threads:
        return rows.at_its_best(walk, target)
    return Columns(1, 256, 8, vectors=False, slots=8).at_its_best(walk, target)


def _row_threads(walk: Walk, width: int, target: Target) -> int:
    """Small blocks leave the fewest gaps between them. Few, long rows need larger ones."""
    if walk.outputs < target.compute_units:
        return 256
    filling = power_of_two_from(target.compute_units * 768 // walk.outputs)
    return max(128, min(512, filling, power_of_two_from(walk.length // (8 * width))))


def _row_width(walk: Walk) -> int:
    """A row of one run peels its ends, so its inputs need only be misaligned alike."""
    alike = all(len(set(axis.strides[FIRST_INPUT:])) == 1 for axis in walk.kept)
    peels = len(walk.reduced) == 1 and walk.is_contiguous and walk.length >= 4 * walk.full_width
    if peels and (len(walk.itemsizes) == 1 or (alike and walk.aligned)):
        return walk.full_width
    return walk.aligned_width


def _is_best_staged(walk: Walk) -> bool:
    slab_bytes = Staged.slab_bytes(walk)
    if slab_bytes is None:
        return False
    if walk.aligned_width == walk.full_width and walk.inner_bytes >= 2 * VECTOR_BYTES:
        return False
    is_one_run = len(walk.reduced) == 1 and not walk.runs_along_columns
    return slab_bytes <= (1024 if is_one_run else 8000)


def _span(walk: Walk) -> int:
    """Elements from the input's first to its last."""
    return 1 + sum((axis.size - 1) * axis.strides[FIRST_INPUT] for axis in walk.kept + walk.reduced)


def _log2(power_of_two: int) -> int:
    return power_of_two.bit_length() - 1

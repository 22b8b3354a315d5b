"""Which thread reads what: rows.h, columns.h, staged.h and loops.h of kernel_src/rows."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import ClassVar, NamedTuple

from ckjit.rows.walk import FIRST_INPUT, Walk
from ckjit.support.arithmetic import ceil_div, power_of_two_from, power_of_two_up_to
from ckjit.targets import Target

LANES = 32
"""Of the narrowest wave there is."""
_MAX_EXACT_LENGTH = 8
_STAGED_GROUP = 4
# The vectors of one cache line.
_LEAST_SLOTS = 8
_LOOP_LOADS, _LEAST_RUN, _BYTES_OF_STATES = 4, 16, (256, 4096)
_MOST_CPU_BLOCKS, _ELEMENTS_TO_A_CPU_BLOCK = 64, 2**18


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
    gains_from_exact_length: ClassVar[bool] = True
    least_batches: ClassVar[int] = 1
    """That a thread keeps when the reduced axes are split."""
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

    def additions(self, walk: Walk, target: Target) -> int:
        """Returns how often a thread adds to one state, unless the reduced axes are split."""
        return self.geometry(walk, target).batches

    def at_its_best(self, walk: Walk, target: Target) -> "Mapping":
        return replace(self, threadwise=self.is_best_threadwise(walk, target))

    def in_one_block(self, walk: Walk, threadwise: bool) -> "Mapping":
        """For a call that does not split the reduced axes between blocks."""
        is_short = self.gains_from_exact_length and 1 < walk.length <= _MAX_EXACT_LENGTH
        return replace(
            self, threadwise=threadwise, exact_length=walk.length * is_short * threadwise
        )

    @property
    def _size_name(self) -> str:
        length = f"_length{self.exact_length}" if self.exact_length else ""
        return f"{self.threads}x{self.loads}{length}"

    def _cpp(self, template: str, walk: Walk, *more: int | bool) -> str:
        arguments = ", ".join(str(each).lower() for each in (self.threads, *more))
        return f"{template}<{walk.cpp}, {arguments}>"


class Rows(Mapping):
    gains_from_exact_length = False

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

    def additions(self, walk: Walk, target: Target) -> int:
        return super().additions(walk, target) * (self.loads if self.width > 1 else 1)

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
    slots: int = LANES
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
        while not self.threadwise and slots > _LEAST_SLOTS and -needed % slots > needed // 8:
            slots //= 2  # Or the last block would be mostly idle.
        batches = ceil_div(walk.length, self.threads // slots * self.loads)
        return Geometry(ceil_div(needed, slots), batches, (_log2(slots), walk.short_row))

    def is_best_threadwise(self, walk: Walk, target: Target) -> bool:
        """Sharing an output costs a merge, which a few batches do not repay."""
        blocks_to_a_unit = walk.outputs / (self.width * self.threads * target.compute_units)
        batches = ceil_div(walk.length, self.loads)
        return batches <= 1 or (batches <= 4 and blocks_to_a_unit >= 1) or blocks_to_a_unit >= 8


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
        is_dense = 0 < max(reach, elements) <= slab <= 2 * elements
        return slab * walk.itemsizes[0] if is_dense else None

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
        tiles, elements = ceil_div(outer.size, slabs), slabs * outer.strides[FIRST_INPUT]
        return Geometry(tiles, 1, (_log2(max(2, parts)), tiles, outputs, elements, _span(walk)))

    def is_best_threadwise(self, walk: Walk, target: Target) -> bool:
        return self._tile(walk, target)[1] == 1

    def additions(self, walk: Walk, target: Target) -> int:
        parts = 1 if self.threadwise else max(2, self._tile(walk, target)[1])
        return ceil_div(walk.length, parts * _STAGED_GROUP)

    def _tile(self, walk: Walk, target: Target) -> tuple[int, int]:
        """Its slabs, and the threads that share an output."""
        outer = walk.kept[-1]
        # One vector is spare, since a tile may start in the middle of one.
        fitting = (self.threads * self.loads - 1) * self.width // outer.strides[FIRST_INPUT]
        slabs = min(fitting, ceil_div(outer.size, target.compute_units))
        if slabs > 4 * LANES:
            slabs -= slabs % LANES  # Tiles then start on whole sectors, and fill whole waves.
        room = self.threads * outer.size // (slabs * walk.outputs)
        return slabs, power_of_two_up_to(min(LANES, room, walk.length // _STAGED_GROUP))


@dataclass(frozen=True)
class Loops(Mapping):
    """The cpu's own. Its `width` is the states that its one thread keeps side by side."""

    gains_from_exact_length = False

    across_outputs: bool = False
    contiguous: bool = False

    @classmethod
    def of(cls, walk: Walk, state_bytes: int) -> "Loops":
        """A few states fit in registers. Across outputs, many make long runs of each row."""
        is_short = walk.reduced[0].size < _LEAST_RUN <= walk.kept[0].size
        across = is_short or (walk.runs_along_columns and walk.kept[0].size >= _LEAST_RUN // 2)
        is_contiguous = across == walk.runs_along_columns and walk.is_contiguous
        width = _BYTES_OF_STATES[across] // power_of_two_from(state_bytes)
        # A mean that is rounded at each of a few elements would spoil their variance.
        loads = max(1, min(walk.length, _MAX_EXACT_LENGTH)) if across else _LOOP_LOADS
        return cls(width, 1, loads, True, 0, across, is_contiguous)

    @property
    def name(self) -> str:
        return (
            f"loops{self.width}"
            + f"_across{self.loads}" * self.across_outputs
            + "_strided" * (not self.contiguous)
        )

    def cpp(self, walk: Walk) -> str:
        return self._cpp(
            "Loops", walk, self.loads, self.width, self.across_outputs, self.contiguous
        )

    def geometry(self, walk: Walk, target: Target) -> Geometry:
        pieces = ceil_div(walk.outputs, self.width // 2 if self.across_outputs else 1)
        blocks = max(1, min(pieces, cpu_blocks(walk.outputs * walk.length)))
        steps = ceil_div(walk.length, self.loads)
        if not self.across_outputs:
            steps = walk.length // max(1, min(walk.reduced[0].size, self.width))
        return Geometry(blocks, steps, ())

    def is_best_threadwise(self, walk: Walk, target: Target) -> bool:
        return True


def cpu_blocks(elements: int) -> int:
    """Returns how many blocks of one thread are worth starting for so many."""
    return min(_MOST_CPU_BLOCKS, power_of_two_from(max(1, elements // _ELEMENTS_TO_A_CPU_BLOCK)))


def _span(walk: Walk) -> int:
    """Elements from the input's first to its last."""
    return 1 + sum((axis.size - 1) * axis.strides[FIRST_INPUT] for axis in walk.kept + walk.reduced)


def _log2(power_of_two: int) -> int:
    return power_of_two.bit_length() - 1

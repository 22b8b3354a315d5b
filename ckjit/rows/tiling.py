"""How many threads hold a row, and how much of it each."""

from dataclasses import dataclass

from ckjit.arrays.layout import VECTOR_BYTES
from ckjit.rows.problem import RowProblem
from ckjit.support.arithmetic import ceil_div, power_of_two_from
from ckjit.targets import MAX_BLOCK_THREADS, Target

# Two steps to a doubling keep both the idle registers and the number of kernels low.
_ITEM_COUNTS = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32)
# What a thread can hold of a row, with registers to spare in the largest block.
_MAX_HELD_BYTES = 128
_MIN_THREADS = 128
_MIN_BLOCK_ELEMENTS = 1024
# Two such blocks share a compute unit, and one loads while the other computes.
_BEST_PARTS = 512
_LANES = 32
_SECTOR_BYTES = 32


@dataclass(frozen=True)
class Tiling:
    kind: str
    """resident: a row is held whole. chunked: it is walked by one block. split: by several."""
    parts: int
    """Threads to a row."""
    items: int
    """Vectors to a thread."""
    width: int
    side_by_side: int = 1
    """Neighbouring threads that take neighbouring rows."""

    @property
    def name(self) -> str:
        across = f"_across{self.side_by_side}" if self.side_by_side > 1 else ""
        return f"{self.kind}_{self.parts}x{self.items}_vector{self.width}{across}"

    @property
    def threads(self) -> int:
        """Blocks start at a limited rate, so each must have enough to do."""
        enough = power_of_two_from(ceil_div(_MIN_BLOCK_ELEMENTS, self.items * self.width))
        return max(_MIN_THREADS, min(enough, _BEST_PARTS), self.parts * self.side_by_side)

    @property
    def sure_items(self) -> int:
        """A resident row needs more than the count below its own, or it would have that one."""
        fewer = [count for count in _ITEM_COUNTS if count < self.items]
        return max(fewer, default=0) if self.kind == "resident" else 0

    @property
    def chunk(self) -> int:
        return self.parts * self.items * self.width

    def gathers_short_rows(self, problem: RowProblem) -> bool:
        """See kernel_src/rows/short_rows.h."""
        covered = self.parts * self.width * problem.layouts["out"].dtype.itemsize
        is_plain = self.kind == "resident" and self.side_by_side == 1 and self.items > 4
        return is_plain and covered < _SECTOR_BYTES and problem.writes_one_run

    def blocks(self, problem: RowProblem) -> int:
        return ceil_div(problem.row_count, self.threads // self.parts)

    def split_length(self, problem: RowProblem, target: Target) -> int:
        """The whole chunks of a row that one block takes."""
        chunks = max(1, ceil_div(problem.length, self.chunk))
        filling = 4 * target.compute_units // max(1, self.blocks(problem))
        return ceil_div(chunks, max(2, filling) if self.kind == "split" else 1) * self.chunk


GENERAL_TILING = Tiling("chunked", 256, 4, 1)


def ranked_tilings(problem: RowProblem, target: Target) -> list[Tiling]:
    width, most = problem.width, _MAX_HELD_BYTES // problem.real.itemsize
    across = _side_by_side(problem, most) if problem.rows_are_adjacent else 1
    max_parts, max_items = MAX_BLOCK_THREADS // across, most // width

    resident = []
    vectors = ceil_div(problem.length, width)
    for parts in (2**bits for bits in range(max_parts.bit_length())):
        needed = ceil_div(vectors, parts)
        if needed <= max_items and parts < 2 * max(1, vectors):
            items = next(count for count in _ITEM_COUNTS if count >= needed)
            resident.append(Tiling("resident", parts, items, width, across))
    wanted = _best_parts(problem, width, target)
    resident.sort(key=lambda tiling: abs(tiling.parts.bit_length() - wanted.bit_length()))

    if problem.length == 0:
        return resident
    chunked = Tiling("chunked", max_parts, max_items // 2, width, across)
    split = Tiling("split", _BEST_PARTS // across, max_items // 2, width, across)
    fills_chip = chunked.blocks(problem) >= target.compute_units * 3 // 4
    return resident + ([chunked, split] if fills_chip else [split, chunked])


def _best_parts(problem: RowProblem, width: int, target: Target) -> int:
    """A few loads to a thread keep memory busy. With few rows, more threads answer sooner."""
    vectors = ceil_div(problem.length, width)
    room = target.compute_units * _BEST_PARTS // max(1, problem.row_count)
    # The threads of a short row lie side by side, so that each load takes whole pieces of memory.
    if width <= 2:
        few = max(4, VECTOR_BYTES // (width * problem.layouts["x"].dtype.itemsize))
        wanted = max(ceil_div(vectors, 24 // width), min(ceil_div(vectors, few), _LANES // 2))
    else:
        wanted = max(ceil_div(vectors, 3), min(vectors, 8))
    return min(_BEST_PARTS, power_of_two_from(max(wanted, min(vectors, room))))


def _side_by_side(problem: RowProblem, most: int) -> int:
    """A wave's worth, or down to a quarter if that lets a block hold its rows whole."""
    fitting = MAX_BLOCK_THREADS // power_of_two_from(ceil_div(problem.length, most))
    return min(_LANES, max(_LANES // 4, fitting), power_of_two_from(problem.rows[0].size))

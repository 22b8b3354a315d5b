"""How many threads hold a row, and how much of it each: kernel_src/rows/tiling.h."""

from dataclasses import dataclass

from ckjit.core import axes
from ckjit.rows.mappings import cpu_blocks
from ckjit.rows.problem import ROWS_IN_VECTOR, RowProblem
from ckjit.support.arithmetic import ceil_div, power_of_two_from
from ckjit.targets import MAX_GRID_YZ, Target, max_grid_x

# Two steps to a doubling keep both the idle registers and the number of kernels low.
ITEM_COUNTS = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32)
# Two such blocks share a compute unit, and one loads while the other computes.
BEST_PARTS = 512
_MIN_THREADS = 128
_MIN_BLOCK_ELEMENTS = 1024
_SECTOR_BYTES, _LINE_ELEMENTS = 32, 64
# Of a block that keeps column sums. Each leaves a row of them, so small blocks would leave many.
_MIN_SUMMING_THREADS = 256
_REGISTERS_OF_A_UNIT, _WORKING_REGISTERS = 65536, 32
# A plain sum of more terms would round by more than a few ulps.
_MOST_TURNS = 1024


@dataclass(frozen=True)
class Tiling:
    kind: str
    """resident: a block holds a row whole. cluster: several do. chunked: one block walks it.
    split: several do. loops: on the cpu, a block of one thread walks whole rows."""
    parts: int
    """Threads to a row."""
    items: int
    """Vectors to a thread."""
    width: int
    side_by_side: int = 1
    """Neighbouring threads that take neighbouring rows."""
    cluster: int = 1
    """Blocks that hold a row together."""

    @property
    def name(self) -> str:
        across = f"_across{self.side_by_side}" if self.side_by_side > 1 else ""
        kind = f"{self.kind}{self.cluster}" if self.cluster > 1 else self.kind
        return f"{kind}_{self.parts}x{self.items}_vector{self.width}{across}"

    @property
    def is_held(self) -> bool:
        return self.kind in ("resident", "cluster")

    @property
    def chunk(self) -> int:
        return self.parts * self.items * self.width

    def threads(self, problem: RowProblem) -> int:
        """Blocks start at a limited rate, so each must have enough to do."""
        if self.kind == "loops":
            return 1
        enough = power_of_two_from(ceil_div(_MIN_BLOCK_ELEMENTS, self.items * self.width))
        if problem.traits.column_sums:
            enough = _MIN_SUMMING_THREADS
        needed = self.parts * self.side_by_side // self.cluster
        return max(_MIN_THREADS, min(enough, BEST_PARTS), needed)

    def rows_to_a_block(self, problem: RowProblem) -> int:
        return max(1, self.threads(problem) // self.parts)

    def blocks(self, problem: RowProblem) -> int:
        """That one turn at every row takes."""
        return ceil_div(problem.row_count, self.rows_to_a_block(problem)) * self.cluster

    def grid_x(self, problem: RowProblem, target: Target) -> int:
        blocks = self.blocks(problem)
        if self.kind == "loops":
            return min(blocks, cpu_blocks(problem.row_count * problem.length))
        if problem.traits.column_sums:
            # With two turns each, the partial sums are smaller than the operands.
            at_once = target.compute_units * self._blocks_to_a_unit(problem)
            blocks = min(ceil_div(blocks, 2), max(at_once, blocks // _MOST_TURNS))
        return min(blocks, max_grid_x(self.threads(problem)))

    def exceeds_grid(self, problem: RowProblem) -> bool:
        return problem.is_general or self.blocks(problem) > max_grid_x(self.threads(problem))

    def split_length(self, problem: RowProblem, target: Target) -> int:
        """The whole chunks of a row that one block takes."""
        chunks, splits = max(1, ceil_div(problem.length, self.chunk)), 1
        if self.kind == "split":
            filling = 4 * target.compute_units // max(1, self.blocks(problem))
            splits = max(2, filling) if problem.traits.measures else MAX_GRID_YZ
        return ceil_div(chunks, splits) * self.chunk

    def gathers_short_rows(self, problem: RowProblem) -> bool:
        """See kernel_src/rows/short_rows.h."""
        covered = self.parts * self.width * problem.layouts["out"].dtype.itemsize
        is_plain = self.kind == "resident" and self.side_by_side == 1 and self.items > 4
        is_short = covered < _SECTOR_BYTES and problem.traits.writes
        is_short = is_short and not problem.traits.column_sums
        return is_plain and is_short and problem.writes_one_run

    def traded_arrays(self, problem: RowProblem) -> list[int]:
        """Those that move as in kernel_src/rows/across_rows.h, which no thread may leave early."""
        fills_vectors = self.side_by_side % ROWS_IN_VECTOR == self.items % ROWS_IN_VECTOR == 0
        if not fills_vectors or self.width > 1 or problem.traits.column_sums:
            return []
        return list(filter(problem.has_vectors_across_rows, range(len(problem.arrays))))

    def bounds(self, problem: RowProblem) -> str:
        """The kernel's attributes."""
        threads = self.threads(problem)
        if problem.traits.column_sums and threads > 1:
            return f"CKJIT_BLOCKS_OF({threads}, {self._blocks_to_a_unit(problem)})"
        cluster = f" __cluster_dims__({self.cluster}, 1, 1)" * (self.cluster > 1)
        return f"CKJIT_BLOCK_OF_LOADS({threads}){cluster}"

    def definition(self, problem: RowProblem, which: str, cascades: bool, is_large: bool) -> str:
        """C++ that defines Tiling, for the pass `which`."""
        # A row that is held needs more than the count below its own, or it would have that one.
        fewer = [count for count in ITEM_COUNTS if count < self.items]
        is_sure, peels = self.is_held and not problem.peels, problem.peels and self.kind != "loops"
        constants = {
            **{"kRowRank": len(problem.rows), "kColumnRank": len(problem.columns)},
            **{"kThreads": self.threads(problem), "kParts": self.parts},
            **{"kStride": self.side_by_side, "kItems": self.items, "kWidth": self.width},
            "kSureItems": max(fewer, default=0) if is_sure else 0,
            **{"kPeels": peels, "kAlignment": min(_LINE_ELEMENTS, ceil_div(self.parts, 2))},
            "kGathersShortRows": self.gathers_short_rows(problem),
            "kGridIsTooSmall": self.exceeds_grid(problem) or bool(problem.traits.column_sums),
            **{"kCascades": cascades, "kSparesCache": not is_large},
        }
        members = "".join(f"static constexpr int {key} = {it:d}; " for key, it in constants.items())
        arrays, traded = range(len(problem.arrays)), self.traded_arrays(problem)
        steps = ", ".join("kAcrossRows" if it in traded else problem.step(it) for it in arrays)
        return (
            f"struct Config {{ using Real = {problem.real.cpp}; {members}"
            f"using Offset = {axes.offset_type(problem.wide)}; "
            f"static constexpr Pass kPass = {which}; }}; using Tiling = RowTiling<Config, {steps}>"
        )

    def _blocks_to_a_unit(self, problem: RowProblem) -> int:
        registers = self.items * registers_for_an_item(problem, self.width) + _WORKING_REGISTERS
        fitting = _REGISTERS_OF_A_UNIT // (self.threads(problem) * registers)
        return max(1, min(3 if self.is_held else 1, fitting))


def registers_for_an_item(problem: RowProblem, width: int) -> int:
    """Of a template that keeps column sums: those, and its vectors as they were loaded."""
    held = filter(None, map(problem.layouts.get, (problem.arrays[0], *problem.traits.also_holds)))
    sums = len(problem.traits.column_sums) * width * problem.real.itemsize // 4
    return sums + sum(ceil_div(width * each.dtype.itemsize, 4) for each in held)

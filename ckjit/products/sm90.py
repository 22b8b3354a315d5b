"""Hopper's own kernel for a Product: kernel_src/products/sm90.hip."""

import math
from functools import reduce
from operator import add
from typing import Any

from ckjit.arrays.coding import CODES_IN_WORD
from ckjit.arrays.layout import VECTOR_BYTES
from ckjit.core.plan import UNUSED_TENSOR_MAP, Plan, TensorMap
from ckjit.products.groups import most_tiles
from ckjit.products.kernels import GpuKernel
from ckjit.products.product import Product
from ckjit.products.reading import Reading
from ckjit.products.split import Split
from ckjit.products.tensor_maps import BOX_ROWS, LINE_BYTES, tensor_map_of
from ckjit.quantization.stored import Stored
from ckjit.support.arithmetic import ceil_div, round_up
from ckjit.support.values import value_class
from ckjit.targets import KIB, Dim3, Target

CONSUMERS, GROUP_STEP = 2, 32
"""A grouped tile is multiplied, and loaded, in multiples of GROUP_STEP rows."""
_THREADS, _CODED_DEPTH, _MOST_STAGES = 384, 128, 12
_ALIGNMENT_BYTES, _BARRIER_BYTES, _RESERVED_BYTES = KIB, 16, KIB
_STAGED_LINES = 32


@value_class
class Sm90Kernel(GpuKernel):
    """Each consumer multiplies `slabs` of the left operand by `length` rows of the right one."""

    algorithm = "sm90"

    reading: Reading
    transposed: bool
    """Whether the left operand is B."""
    products: int
    depth: int
    slabs: int
    length: int
    rounds_weights: bool = False
    blocks: int = 1
    """That share a multiprocessor."""
    splits: int = 1

    @staticmethod
    def depth_for(reading: Reading, left: Stored) -> int:
        is_plain = left.values.dtype is reading.operand and reading.operand.itemsize == 2
        return LINE_BYTES // 2 if is_plain else _CODED_DEPTH

    @property
    def tile(self) -> Dim3:
        width = CONSUMERS * self.slabs * BOX_ROWS // self.products
        m, n = (self.length, width) if self.transposed else (width, self.length)
        return m, n, self.depth

    def name(self, problem: Product) -> str:
        how = self.reading.signature(problem).layout + self._when_scaled(problem)
        how += "_one-scale" * self._right_shares_scale(problem)
        tile = "x".join(map(str, self.tile)) + "_transposed" * self.transposed
        if self.depth > self.reading.depth:
            tile += f"_scales{self.reading.depth}"
        tile += f"_blocks{self.blocks}" * (self.blocks > 1)
        return f"sm90_{problem.name}_in_{self.reading.operand.name}_{how}_{tile}"

    def scaling(self, problem: Product) -> str:
        if self.reading.operand.itemsize == 1:  # The matrix cores keep few bits of a sum of fp8.
            return "kEachBlock"
        return "kInWeights" if self.rounds_weights else super().scaling(problem)

    def stages(self, problem: Product, target: Target) -> int:
        room = (target.shared_bytes + _RESERVED_BYTES) // self.blocks - _RESERVED_BYTES
        return min(_MOST_STAGES, (room - self._other_bytes) // self._stage_bytes(problem))

    def plan(self, op: str, problem: Product, target: Target, compute_units: int) -> Plan:
        (right, *left), stages = self._operands(problem), self.stages(problem, target)
        shared_bytes = stages * self._stage_bytes(problem) + self._other_bytes
        split, tiles = Split.of(problem, self.splits, self.depth), most_tiles(problem, self.tile)
        blocks = min(math.prod(tiles), max(1, self.blocks * compute_units // split.count))
        right_rows = min(right.values.rows, GROUP_STEP if problem.groups else self.length)
        right_rows = min(right_rows, self.length)
        rows = left[0].values.rows + problem.first_row_of_b
        maps: list[Any] = [
            self._tensor_map(each, rows, self._line_bytes(each), BOX_ROWS, problem) for each in left
        ]
        maps += [UNUSED_TENSOR_MAP] * (3 - len(maps))
        if not problem.gathers:
            maps[2] = self._tensor_map(right, right.values.rows, LINE_BYTES, right_rows, problem)
        readers = ceil_div(right.values.rows, self.length)
        return self._plan(
            op,
            problem,
            split,
            (_THREADS, shared_bytes),
            (*maps, reduce(add, (each.struct for each in left)), right.struct),
            problem.c_takes_vectors,
            right_rows,
            readers <= (problem.batches if problem.groups else 1),
            blocks=blocks,
            OPERAND_TYPE=self.reading.operand,
            LEFT_STACK=left[0].cpp,
            RIGHT_STACK=right.cpp,
            TRANSPOSED=self.transposed,
            LEFT_ALONG_K=self.reading.along_k[self.transposed],
            RIGHT_SHARES_SCALE=self._right_shares_scale(problem),
            SLABS=self.slabs,
            LENGTH=self.length,
            DEPTH=self.depth,
            SCALE_DEPTH=min(self.depth, self.reading.depth),
            STAGES=stages,
            BLOCKS=self.blocks,
            SHARED_BYTES=shared_bytes,
        )

    def _operands(self, problem: Product) -> tuple[Stored, ...]:
        """The right one, the left one and any gate."""
        return problem.stored if self.transposed else problem.stored[::-1]

    def _right_shares_scale(self, problem: Product) -> bool:
        right = self._operands(problem)[0]
        if not right.scale or (self.transposed and problem.groups):
            return False
        return right.scale.row_stride == 0 or right.block[0] % self.length == 0

    def _line_bytes(self, left: Stored) -> int:
        return self.depth * left.values.dtype.itemsize // (CODES_IN_WORD if left.packing else 1)

    def _stage_bytes(self, problem: Product) -> int:
        """As in kernel_src/products/sm90_stage.h."""
        right, left, *_ = self._operands(problem)
        left_rows = CONSUMERS * self.slabs * BOX_ROWS
        floats = left_rows * (len(left.matrices) - 1)
        floats += bool(right.scale) * (4 if self._right_shares_scale(problem) else self.length)
        scales = 4 * floats * ceil_div(self.depth, self.reading.depth)
        operands = left_rows * self._line_bytes(left) + self.length * self._line_bytes(right)
        return operands + scales + _BARRIER_BYTES

    @property
    def _other_bytes(self) -> int:
        """Mostly those of kernel_src/products/sm90_store.h."""
        along = min(self.length, _STAGED_LINES // self.products)
        floats = along * (BOX_ROWS + 4) if self.transposed else BOX_ROWS * (along + 8)
        return CONSUMERS * self.products * floats * 4 + _ALIGNMENT_BYTES

    @staticmethod
    def _tensor_map(
        stored: Stored, rows: int, line_bytes: int, box_rows: int, problem: Product
    ) -> TensorMap:
        matrix = stored.values
        found = tensor_map_of(matrix, box_rows, problem.batches)
        if not matrix.along_rows:
            return found._replace(sizes=(rows, *found.sizes[1:]))
        length = matrix.length * matrix.dtype.itemsize
        sizes = round_up(length, VECTOR_BYTES if stored.packing else 1), rows, found.sizes[2]
        return found._replace(itemsize=1, sizes=sizes, box=(line_bytes, box_rows))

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
from ckjit.products.tensor_maps import BOX_ROWS, LINE_BYTES, copy_engine_writes, tensor_map_of
from ckjit.products.tiled import SHORT_ROWS
from ckjit.quantization.stored import Stored
from ckjit.support.arithmetic import ceil_div, round_up
from ckjit.support.values import value_class
from ckjit.targets import KIB, Dim3, Target

CONSUMERS, GROUP_STEP = 2, 32
"""A grouped tile is multiplied, and loaded, in multiples of GROUP_STEP rows."""
CODED_DEPTH = 128
_THREADS, _MOST_STAGES, _LEAST_SPLIT_DEPTH = 384, 12, 256
_ALIGNMENT_BYTES, _BARRIER_BYTES, _QUEUE_BYTES, _RESERVED_BYTES = KIB, 16, 48, KIB
_STAGED_LINES, _WARP_ROWS = 32, 16
_CHUNKS, _CHUNK_GROUPS, _BANKS = 2, 8, 32
# Microseconds on an H100. 128 of k cost so much for each row of a slab, or where the rows are few,
# mostly so much for the slab: in 16 bits, and in 8.
_WIDE_ROW, _WIDE_SLAB, _NARROW_ROW, _NARROW_SLAB = 0.0059, 0.4, 0.0036, 0.2
_LARGE_TILE, _EXACT_TILE, _SCALE_BY_COLUMN = 0.95, 1.04, 1.1
_TILE_END, _ROW_END, _SPLIT, _SUM = 0.4, 0.004, 1.2, 1.3e-6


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
    cluster: int = 1
    """The blocks that share the left operand."""
    rounds_weights: bool = False

    @property
    def tile(self) -> Dim3:
        width = CONSUMERS * self.slabs * BOX_ROWS // self.products
        length = self.cluster * self.length
        return (length, width, self.depth) if self.transposed else (width, length, self.depth)

    def name(self, problem: Product) -> str:
        how = self.reading.signature(problem).layout + self._when_scaled(problem)
        how += "_one-scale" * self._right_shares_scale(problem)
        tile = "x".join(map(str, self.tile)) + "_transposed" * self.transposed
        if self.depth > self.reading.depth:
            tile += f"_scales{self.reading.depth}"
        tile += f"_cluster{self.cluster}" * (self.cluster > 1)
        return f"sm90_{problem.name}_in_{self.reading.operand.name}_{how}_{tile}"

    def scaling(self, problem: Product) -> str:
        if self.reading.operand.itemsize == 1:  # The matrix cores keep few bits of a sum of fp8.
            return "kEachBlock"
        if self.rounds_weights:
            return "kInWeights"
        right, left, *_ = self._operands(problem)
        return "kEachBlock" if left.zero or right.scale else super().scaling(problem)

    def stages(self, problem: Product, target: Target, buffers: int = 0) -> int:
        """With `buffers`, each warp has so many boxes of results for the copy engine."""
        room = (target.shared_bytes + _RESERVED_BYTES) // self._blocks - _RESERVED_BYTES
        room -= self._other_bytes(problem, buffers)
        return min(_MOST_STAGES, room // self._stage_bytes(problem))

    def microseconds(self, problem: Product, splits: int, target: Target) -> float:
        """Returns an estimate for a product without groups."""
        rows, is_narrow = self.slabs * self.length, self.reading.operand.itemsize == 1
        per_row = _NARROW_ROW if is_narrow else _WIDE_ROW
        step = max(
            self.slabs * (_NARROW_SLAB if is_narrow else _WIDE_SLAB) + 0.45 * per_row * rows,
            per_row * rows,
        )
        step *= _LARGE_TILE if rows >= 256 else 1 if self.rounds_weights else _EXACT_TILE
        if self._operands(problem)[0].scale and not self._right_shares_scale(problem):
            step *= _SCALE_BY_COLUMN
        blocks = math.prod(problem.tiles(self.tile)) * self.cluster * splits
        depth = Split.of(problem, splits, self.depth).depth
        tile = step * depth / CODED_DEPTH + _TILE_END + _ROW_END * rows
        sums = splits * problem.batches * problem.m * problem.n * problem.products
        return ceil_div(blocks, target.compute_units) * tile + (_SPLIT + _SUM * sums) * (splits > 1)

    def splits(self, problem: Product, target: Target) -> int:
        if problem.groups:
            return 1
        filling = target.compute_units // (math.prod(problem.tiles(self.tile)) * self.cluster)
        most = max(1, min(filling, Split.most(problem), problem.k // _LEAST_SPLIT_DEPTH))
        return min((1, most), key=lambda count: self.microseconds(problem, count, target))

    def plan(self, op: str, problem: Product, target: Target, compute_units: int) -> Plan:
        right, *left = self._operands(problem)
        split = Split.of(problem, self.splits(problem, target), self.depth)
        buffers = self._buffers(problem, target) if split.count == 1 else 0
        stages, tiles = self.stages(problem, target, buffers), most_tiles(problem, self.tile)
        shared_bytes = stages * self._stage_bytes(problem) + self._other_bytes(problem, buffers)
        at_once = self._blocks * compute_units // (split.count * self.cluster)
        clusters = min(math.prod(tiles), max(1, at_once))
        right_rows = min(right.values.rows, GROUP_STEP if problem.groups else self.length)
        right_rows = min(right_rows, self.length)
        rows = left[0].values.rows + problem.first_row_of_b
        maps: list[Any] = [
            self._tensor_map(each, rows, self._line_bytes(each), BOX_ROWS, problem) for each in left
        ]
        maps += [UNUSED_TENSOR_MAP] * (4 - len(maps))
        if buffers:
            maps[3] = tensor_map_of(problem.c, _WARP_ROWS, problem.batches)
        if not problem.gathers:
            maps[2] = self._tensor_map(right, right.values.rows, LINE_BYTES, right_rows, problem)
        readers = ceil_div(right.values.rows, self.cluster * self.length)
        return self._plan(
            op,
            problem,
            split,
            (_THREADS, shared_bytes),
            (*maps, reduce(add, (each.struct for each in left)), right.struct),
            problem.c_takes_vectors,
            right_rows,
            readers <= (problem.batches // 2 if problem.groups else 1),
            not target.can_cache(problem.m * problem.n * problem.c.dtype.itemsize),
            blocks=clusters * self.cluster,
            suffix="_direct" * (not buffers),
            CLUSTER=self.cluster,
            STAGING_BUFFERS=buffers,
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
            CHUNK_GROUPS=self._chunk_groups(problem),
            STAGES=stages,
            BLOCKS=self._blocks,
            SHARED_BYTES=shared_bytes,
        )

    @property
    def _blocks(self) -> int:
        """Those of a multiprocessor. The shortest tile needs more warps to hide its latencies."""
        return 2 if self.slabs * self.length == SHORT_ROWS else 1

    def _buffers(self, problem: Product, target: Target) -> int:
        if not copy_engine_writes(problem):
            return 0
        return 2 if self.stages(problem, target, 2) == self.stages(problem, target, 1) else 1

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
        right, left, *_ = self._operands(problem)
        of_left = CONSUMERS * self.slabs * BOX_ROWS * self._line_bytes(left)
        return of_left + self.length * self._line_bytes(right) + _BARRIER_BYTES

    def _chunk_groups(self, problem: Product) -> int:
        if self.scaling(problem) == "kAtEnd":
            return 1
        return _CHUNK_GROUPS // (2 if self._operands(problem)[1].zero else 1)

    def _other_bytes(self, problem: Product, buffers: int) -> int:
        """The scales of kernel_src/products/sm90_stage.h, and the results on their way."""
        right, left, *_ = self._operands(problem)
        floats = CONSUMERS * self.slabs * BOX_ROWS * (len(left.matrices) - 1)
        floats += bool(right.scale) * (1 if self._right_shares_scale(problem) else self.length)
        floats = floats and round_up(floats - 4, _BANKS) + 4
        chunks = _CHUNKS * (4 * floats * self._chunk_groups(problem) + _BARRIER_BYTES)
        along = min(self.length, _STAGED_LINES // self.products)
        staged = along * (BOX_ROWS + 4) if self.transposed else BOX_ROWS * (along + 8)
        results = buffers * BOX_ROWS * LINE_BYTES or self.products * staged * 4
        return chunks + CONSUMERS * results + _ALIGNMENT_BYTES + _QUEUE_BYTES * bool(problem.groups)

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

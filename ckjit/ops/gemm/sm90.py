"""Instances of kernel_src/gemm/sm90.hip, Hopper's own kernel."""

import re
import struct
from functools import cached_property, lru_cache
from typing import Any

from ckjit.arrays.dtypes import BF16, FP16, DType
from ckjit.core.instance import Instance, Rejection
from ckjit.core.plan import CLAIMS, PARTIALS, UNUSED_TENSOR_MAP, Launch, Plan
from ckjit.jit.template import built_in_kernel
from ckjit.ops.gemm import sm90_cost
from ckjit.ops.gemm.sm90_block import FP8_TYPES, Block
from ckjit.ops.gemm.sm90_placement import (
    CLAIMS_BYTES,
    PLACED_BLOCKS,
    UNUSED_PLACEMENT,
    placement,
    placement_pays,
    walk,
)
from ckjit.products.epilogue import Epilogue
from ckjit.products.problem import SIGNATURE_PATTERN, GemmProblem, Signature
from ckjit.products.split import SPLIT_PATTERN, Split, split_suffix
from ckjit.products.tensor_maps import (
    LINE_BYTES,
    copy_engine_reads,
    copy_engine_writes,
    source_of,
    stages_result,
    tensor_map_of,
)
from ckjit.runtime.device import Start
from ckjit.support.arithmetic import ceil_div, round_up
from ckjit.support.values import value_class
from ckjit.targets import MAX_BLOCK_THREADS, Dim3, Target, max_grid_x

OPERAND_TYPES = (FP16, BF16, DType.int8, *FP8_TYPES)
_WARP_ROWS, _MOST_BLOCKS = 16, max_grid_x(MAX_BLOCK_THREADS)
_SCHEDULE = struct.Struct("<iiIIIIiiIIII")
# A tile's corner keeps every type's vectors aligned.
_CORNER_STEP = 16
_ID = (
    rf"gemm_sm90_{SIGNATURE_PATTERN}_(?P<m>[1-9][0-9]{{1,2}})x(?P<n>[1-9][0-9]{{1,2}})x(?P<k>64|128)"
    r"_cluster(?P<down>[12])x(?P<across>[12])(?:x(?P<deep>[2-4]))?_stages(?P<stages>[2-9]|1[0-9])"
    rf"(?P<ping_pong>_pingpong)?(?P<transposed>_transposed)?(?P<direct>_direct)?{SPLIT_PATTERN}"
)


@value_class
class Sm90Gemm(Instance[GemmProblem]):
    """Persistent blocks of wgmma fed by TMA; the blocks of a cluster share loads, or split k."""

    op = "gemm"

    signature: Signature
    block: Block
    """As for a call without a gate."""
    split_k: int | None = None
    """The clusters that share k, in place of a cluster's blocks. By default the shape decides."""

    @cached_property
    def id(self) -> str:
        m, n, down, across, deep, stages, ping_pong, transposed, direct, _ = self.block
        cluster = f"cluster{down}x{across}" + f"x{deep}" * (deep > 1)
        switches = "_pingpong" * ping_pong + "_transposed" * transposed + "_direct" * direct
        ending = f"stages{stages}{switches}{split_suffix(self.split_k)}"
        return f"gemm_sm90_{self.signature}_{m}x{n}x{self.tile_k}_{cluster}_{ending}"

    @classmethod
    def from_id(cls, id: str) -> "Sm90Gemm | None":
        parts = re.fullmatch(_ID, id)
        if not parts:
            return None
        m, n, down, across, stages = map(int, parts.group("m", "n", "down", "across", "stages"))
        switches = map(bool, parts.group("ping_pong", "transposed", "direct"))
        block = Block(m, n, down, across, int(parts["deep"] or 1), stages, *switches)
        signature = Signature.parse(parts["types"], parts["layout"])
        found = cls(signature, block, int(parts["split_k"] or 0) or None)
        return found if found.tile_k == int(parts["k"]) else None

    @cached_property
    def tile(self) -> Dim3:
        """What one cluster computes, and a step of k."""
        m, n, down, across, *_ = self.block
        return m * down, n * across, self.tile_k

    @property
    def pipeline(self) -> str:
        return "tma_pingpong" if self.block.ping_pong else "tma"

    def __getattr__(self, name: str) -> Any:
        """Programs read `stages`, `tile_m` and the like of the instance itself."""
        if name.startswith("_") or not hasattr(Block, name):
            raise AttributeError(name)
        return getattr(self.block, name)

    @property
    def tile_k(self) -> int:
        return LINE_BYTES // self.signature.a.itemsize

    def block_for(self, problem: GemmProblem) -> Block:
        return self.block._replace(products=2) if problem.b.gate else self.block

    def unsupported_reason(self, problem: GemmProblem, target: Target) -> str | None:
        if target.name != "sm_90":
            return "it runs only on sm_90"
        if problem.signature != self.signature:
            return f"the call's types and layouts are {problem.signature}"
        if reason := unsupported_operands(problem):
            return reason
        if not self.block.direct and not copy_engine_writes(problem):
            return "the result needs a 16-bit type, and lines of whole, aligned 16-byte vectors"
        if rejection := self.block_for(problem).rejection(self.signature):
            return rejection.reason
        return Split.unsupported_reason(problem, self.split_k)

    def rejection(self, target: Target) -> Rejection | None:
        return self.block.rejection(self.signature)

    def split(self, problem: GemmProblem, target: Target) -> Split:
        count = self.split_k or sm90_cost.best_splits(self.block_for(problem), problem, target)
        return Split.of(problem, count, self.tile_k)

    def plan(self, problem: GemmProblem, target: Target, compute_units: int) -> Plan:
        a, b, batches, block = problem.a, problem.b, problem.batches, self.block_for(problem)
        rows, columns, _ = tiles = problem.tiles(self.tile)
        split = self.split(problem, target)
        work, depth = rows * columns * batches * split.count, split.depth
        # A cluster that splits k has all of it, and only one tile.
        if block.cluster_k > 1 and (split.count > 1 or work * block.cluster > _MOST_BLOCKS):
            block = block._replace(cluster_k=1)
        is_placed = block.cluster == 1 and compute_units == PLACED_BLOCKS
        is_placed = is_placed and placement_pays(rows, columns, work, depth // self.tile_k)
        clusters = compute_units if is_placed else min(work, block.clusters_at_once(compute_units))
        if block.cluster_k > 1:
            clusters, depth = work, round_up(ceil_div(problem.k, block.cluster_k), self.tile_k)

        a_map, a_source = source_of(a, block.tile_m, block.cluster_n, batches, columns)
        b_map, b_source = source_of(b, block.tile_n, block.cluster_m, batches, rows)
        gate_map = b_map._replace(slot=b.gate.slot) if b.gate else UNUSED_TENSOR_MAP
        c_map = UNUSED_TENSOR_MAP if block.direct else tensor_map_of(problem.c, _WARP_ROWS, batches)
        last_row = max(0, round_up(problem.m, _CORNER_STEP) - block.tile_m)
        last_column = max(0, round_up(problem.n, _CORNER_STEP) - block.tile_n)
        order = walk(block, rows, columns, is_placed)
        epilogue = Epilogue(problem)
        arguments = (
            *(a_map, b_map, gate_map, c_map, epilogue.struct),
            *(PARTIALS, problem.m, problem.n, split.pitch),
            _SCHEDULE.pack(problem.k, depth, *tiles, split.count, last_row, last_column, *order),
            *(a_source, b_source, CLAIMS, _spares_cache(problem, target)),
            placement(min(work, clusters)) if is_placed else UNUSED_PLACEMENT,
        )
        # A user's expression may include a header that has changed.
        make = _bare_launch if problem.epilogue else _remembered_launch
        bare = make(self.signature, block, _stores(block, problem), *epilogue.texts)
        grid = (clusters * block.cluster, 1, 1)
        launch = Launch(bare.kernel, grid, bare.threads, arguments, bare.shared_bytes, Start.EARLY)
        plan = split.plan(problem, launch)
        return Plan(plan.launches, {**plan.workspace, CLAIMS: CLAIMS_BYTES}) if is_placed else plan


def unsupported_operands(problem: GemmProblem) -> str | None:
    a, b = problem.a, problem.b
    if a.dtype != b.dtype or a.dtype not in OPERAND_TYPES:
        return "a and b need one type: fp16, bf16, int8 or OCP's fp8"
    if not (copy_engine_reads(a) and copy_engine_reads(b)):
        return "a and b need contiguous lines aligned to 16 bytes, and at most one batch axis"
    return None


def _spares_cache(problem: GemmProblem, target: Target) -> bool:
    results = problem.batches * problem.m * problem.n
    return not target.can_cache(results * problem.c.dtype.itemsize)


def _stores(block: Block, problem: GemmProblem) -> str:
    """See kernel_src/gemm/sm90_direct_store.h."""
    if not block.direct:
        return "kByCopyEngine"
    if stages_result(problem):
        return "kByRows"
    return "kSumsInVectors" if problem.c.has_whole_vectors else "kSumsOneByOne"


def _bare_launch(
    signature: Signature, block: Block, stores: str, suffix: str, epilogue: str
) -> Launch:
    """It has yet to get a grid and arguments."""
    id = Sm90Gemm(signature, block._replace(products=1)).id
    id += f"-{stores[1:].lower()}" * block.direct + suffix
    kernel = built_in_kernel(
        "gemm/sm90.hip",
        id,
        **{name.upper(): value for name, value in block._asdict().items() if name != "direct"},
        OPERAND_TYPE=signature.a,
        EPILOGUE_DEFINITION=epilogue,
        A_ALONG_K=signature.a_along_k,
        B_ALONG_K=signature.b_along_k,
        STORES=stores,
        CONSUMERS=block.consumers,
        THREADS=block.threads(signature.a),
        STAGING_BUFFERS=block.buffers,
        HELD_BOXES=block.held_boxes(signature.a),
        SHARED_BYTES=block.shared_bytes,
    )
    return Launch(kernel, (0, 0, 0), block.threads(signature.a), (), block.shared_bytes)


_remembered_launch = lru_cache(maxsize=1024)(_bare_launch)

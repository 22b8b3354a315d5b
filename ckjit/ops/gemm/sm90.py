"""Instances of kernel_src/gemm/sm90.hip, Hopper's own kernel."""

import math
import re
import struct
from dataclasses import replace
from functools import cached_property
from operator import itemgetter

from ckjit.arrays.dtypes import BF16, FP16, FP32, DType
from ckjit.arrays.layout import VECTOR_BYTES
from ckjit.core.instance import Instance, Rejection
from ckjit.core.plan import PARTIALS, Launch, Plan, TensorMap
from ckjit.jit.template import Kernel, built_in_kernel
from ckjit.ops.gemm import sm90_cost
from ckjit.ops.gemm.epilogue import Epilogue
from ckjit.ops.gemm.problem import SIGNATURE_PATTERN, GemmProblem, Matrix, Signature
from ckjit.ops.gemm.split import SPLIT_PATTERN, Split, split_suffix
from ckjit.runtime.device import Start
from ckjit.support.arithmetic import power_of_two_up_to, round_up
from ckjit.support.values import value_class
from ckjit.targets import Dim3, Target

_FP8_TYPES = (DType.e4m3fn, DType.e5m2)
OPERAND_TYPES = (FP16, BF16, DType.int8, *_FP8_TYPES)
_LINE_BYTES, _BOX_ROWS = 128, 64
_WARPGROUP_ROWS, _WARPGROUP_THREADS, _WARP_ROWS = 64, 128, 16
_STAGING_BYTES_PER_WARPGROUP = 16 * 1024
_BARRIER_BYTES, _ALIGNMENT_SLACK = 16, 1024
_MAX_SIDE, _MAX_PITCH_BYTES = 2**31 - 1024, 2**40
_MIN_TILES_PER_SPLIT = 2
_MAX_SUMS = 128
_GROUPS = 8
_SCHEDULE, _SOURCE = struct.Struct("<iiIIIIii"), struct.Struct("<iii")
# With this many tiles or fewer that read it, an operand passes through L2 only once.
_READERS_AT_ONCE = 2
# A tile's corner keeps every type's vectors aligned, and a box is whole repeats of the swizzle.
_CORNER_STEP, _SWIZZLED_ROWS = 16, 8
_UNUSED_TENSOR_MAP = bytes(128)
_ID = (
    rf"gemm_sm90_{SIGNATURE_PATTERN}_(?P<m>64|128)x(?P<n>64|128|192|256)x(?P<k>64|128)"
    rf"_cluster(?P<down>[12])x(?P<across>[12])_stages(?P<stages>[2-9])(?P<ping_pong>_pingpong)?"
    rf"(?P<direct>_direct)?{SPLIT_PATTERN}"
)


def copy_engine_reads(matrix: Matrix) -> bool:
    line_bytes = matrix.line_length * matrix.dtype.itemsize
    has_pitch = matrix.lines == 1 or line_bytes <= matrix.pitch_bytes < _MAX_PITCH_BYTES
    fits = min(matrix.rows, matrix.length) > 0 and max(matrix.rows, matrix.length) < _MAX_SIDE
    batch_bytes = [stride * matrix.dtype.itemsize for stride in matrix.batch_strides]
    is_stack = len(batch_bytes) == 1 and 0 <= batch_bytes[0] < _MAX_PITCH_BYTES
    return matrix.has_aligned_lines and has_pitch and fits and is_stack


def copy_engine_writes(problem: GemmProblem) -> bool:
    return _stages_result(problem) and copy_engine_reads(problem.c) and problem.c.has_whole_vectors


def _stages_result(problem: GemmProblem) -> bool:
    is_narrow = problem.c.dtype in (FP16, BF16)
    return is_narrow and problem.c.step == 1 and Epilogue(problem).real is FP32


@value_class
class Sm90Gemm(Instance[GemmProblem]):
    """Persistent blocks of wgmma fed by TMA; the blocks of a cluster share their loads."""

    op = "gemm"

    signature: Signature
    tile_m: int
    tile_n: int
    cluster_m: int
    cluster_n: int
    stages: int
    ping_pong: bool = False
    """Two warpgroups take whole tiles in turn, so that one stores while the other multiplies."""
    direct: bool = False
    """The warps store the result themselves, so it may have any type and strides."""
    split_k: int | None = None
    """The blocks that share k. By default the shape decides."""

    @property
    def id(self) -> str:
        tile = f"{self.tile_m}x{self.tile_n}x{self.tile_k}"
        ring = f"cluster{self.cluster_m}x{self.cluster_n}_stages{self.stages}"
        switches = "_pingpong" * self.ping_pong + "_direct" * self.direct
        return f"gemm_sm90_{self.signature}_{tile}_{ring}{switches}{split_suffix(self.split_k)}"

    @classmethod
    def from_id(cls, id: str) -> "Sm90Gemm | None":
        parts = re.fullmatch(_ID, id)
        if not parts:
            return None
        m, n, down, across, stages = map(int, parts.group("m", "n", "down", "across", "stages"))
        signature = Signature.parse(parts["types"], parts["layout"])
        split_k = int(parts["split_k"] or 0) or None
        ping_pong, direct = bool(parts["ping_pong"]), bool(parts["direct"])
        found = cls(signature, m, n, down, across, stages, ping_pong, direct, split_k)
        return found if found.tile_k == int(parts["k"]) else None

    @cached_property
    def tile_k(self) -> int:
        return _LINE_BYTES // self.signature.a.itemsize

    @cached_property
    def tile(self) -> Dim3:
        """What one cluster computes."""
        return self.tile_m * self.cluster_m, self.tile_n * self.cluster_n, self.tile_k

    @property
    def pipeline(self) -> str:
        return "tma_pingpong" if self.ping_pong else "tma"

    @property
    def cluster(self) -> int:
        return self.cluster_m * self.cluster_n

    @property
    def consumers(self) -> int:
        """The warpgroups that multiply."""
        return 2 if self.ping_pong else self.tile_m // _WARPGROUP_ROWS

    @property
    def shared_bytes(self) -> int:
        stage = (self.tile_m + self.tile_n) * _LINE_BYTES + _BARRIER_BYTES
        staging = self.consumers * _STAGING_BYTES_PER_WARPGROUP
        return self.stages * stage + staging + _ALIGNMENT_SLACK

    def clusters_at_once(self, compute_units: int) -> int:
        """A cluster lies within one of eight groups of multiprocessors, each an even number."""
        left_over = _GROUPS * max(0, self.cluster - 2)
        return max(1, (compute_units - left_over) // self.cluster)

    def unsupported_reason(self, problem: GemmProblem, target: Target) -> str | None:
        if target.name != "sm_90":
            return "it runs only on sm_90"
        if problem.signature != self.signature:
            return f"the call's types and layouts are {problem.signature}"
        a, b = problem.a, problem.b
        if b.gate:
            return "it takes no gate"
        if a.dtype != b.dtype or a.dtype not in OPERAND_TYPES:
            return "a and b need one type: fp16, bf16, int8 or OCP's fp8"
        if not (copy_engine_reads(a) and copy_engine_reads(b)):
            return "a and b need contiguous lines aligned to 16 bytes, and at most one batch axis"
        if not self.direct and not copy_engine_writes(problem):
            return "the result needs a 16-bit type, and lines of whole, aligned 16-byte vectors"
        rejection = self.rejection(target)
        return rejection.reason if rejection else Split.unsupported_reason(problem, self.split_k)

    def rejection(self, target: Target) -> Rejection | None:
        operand, _, _, a_along_k, b_along_k = self.signature
        if operand.itemsize == 1 and not (a_along_k and b_along_k):
            reason = "8-bit operands need k to be their contiguous axis"
            return Rejection("pipeline", "pipeline", reason)
        if not {self.cluster_m, self.cluster_n} <= {1, 2}:
            return Rejection("cluster", "block size", "a cluster has 1 or 2 blocks along each side")
        if self.tile_m not in (64, 128) or self.tile_n not in (64, 128, 192, 256):
            return Rejection("tile", "divisibility", "a tile is 64 or 128 by 64, 128, 192 or 256")
        if operand in _FP8_TYPES and (self.tile_n > 128 or self.ping_pong):
            reason = "fp8 needs two sets of sums: at most 128 columns a tile, and no ping-pong"
            return Rejection("pipeline" if self.ping_pong else "tile", "registers", reason)
        if self.ping_pong and self.tile_m * self.tile_n > _MAX_SUMS * _WARPGROUP_THREADS:
            reason = f"in ping-pong a thread can hold {_MAX_SUMS} results"
            return Rejection("tile", "registers", reason)
        rows = self.tile_m // self.cluster_n, self.tile_n // self.cluster_m
        shares = zip((a_along_k, b_along_k), rows, strict=True)
        if any(rows % _BOX_ROWS and not along_k for along_k, rows in shares):
            reason = f"a block's share of an operand across k is a multiple of {_BOX_ROWS}"
            return Rejection("cluster", "divisibility", reason)
        if not 2 <= self.stages <= 9:
            return Rejection("stages", "pipeline", "the ring has 2 to 9 stages")
        if (needed := self.shared_bytes) > target.shared_bytes:
            reason = f"it needs {needed} bytes of shared memory, of {target.shared_bytes}"
            return Rejection("stages", "shared memory", reason)
        return None

    def _timed_split(self, problem: GemmProblem, target: Target) -> tuple[float, Split]:
        """One, or enough to fill the chip or half of it or more: whichever should be fastest."""
        counts = [self.split_k or 1]
        tiles = max(1, math.prod(problem.tiles(self.tile)))
        room = self.clusters_at_once(target.compute_units) // tiles
        if room > 1 and not self.split_k:
            deepest = problem.k // (_MIN_TILES_PER_SPLIT * self.tile_k)
            filling = min(room, deepest, Split.most(problem))
            counts += [max(1, filling // 2), power_of_two_up_to(filling), max(1, filling)]
        splits = (Split.of(problem, count, self.tile_k) for count in dict.fromkeys(counts))
        timed = ((sm90_cost.microseconds(self, problem, target, it.count), it) for it in splits)
        return min(timed, key=itemgetter(0))

    def split(self, problem: GemmProblem, target: Target) -> Split:
        return self._timed_split(problem, target)[1]

    def rank(self, problem: GemmProblem, target: Target) -> tuple[bool, float]:
        """Sorts the fastest first, and last of all a tile that would be half empty."""
        m, n, _ = self.tile
        is_oversized = m >= 2 * max(_BOX_ROWS, problem.m) or n >= 2 * max(_BOX_ROWS, problem.n)
        return is_oversized, self._timed_split(problem, target)[0]

    def plan(self, problem: GemmProblem, target: Target, compute_units: int) -> Plan:
        a, b, c = problem.a, problem.b, problem.c
        tiles, split = problem.tiles(self.tile), self.split(problem, target)
        clusters = min(math.prod(tiles) * split.count, self.clusters_at_once(compute_units))
        a_map, a_source = _source(a, self.tile_m, self.cluster_n, problem.batches, tiles[1])
        b_map, b_source = _source(b, self.tile_n, self.cluster_m, problem.batches, tiles[0])
        sides = (problem.m, self.tile_m), (problem.n, self.tile_n)
        last_corner = (max(0, round_up(side, _CORNER_STEP) - tile) for side, tile in sides)
        c_map = _UNUSED_TENSOR_MAP if self.direct else _tensor_map(c, _WARP_ROWS, problem.batches)
        result = Epilogue(problem).struct, PARTIALS, problem.m, problem.n, split.pitch
        schedule = _SCHEDULE.pack(problem.k, split.depth, *tiles, split.count, *last_corner)
        arguments = (a_map, b_map, c_map, *result, schedule, a_source, b_source)
        threads = (self.consumers + 1) * _WARPGROUP_THREADS
        grid = (clusters * self.cluster, 1, 1)
        kernel = _kernel(replace(self, split_k=None), problem)
        launch = Launch(kernel, grid, threads, arguments, self.shared_bytes, Start.EARLY)
        return split.plan(problem, launch)


def _source(
    operand: Matrix, tile_rows: int, sharers: int, batches: int, readers: int
) -> tuple[TensorMap, bytes]:
    """The copy engine is slow over rows past the edge, so a short operand has fewer loaded."""
    step = sharers * _SWIZZLED_ROWS if sharers > 1 else 1
    rows = min(tile_rows, round_up(operand.rows, step if operand.along_rows else _BOX_ROWS))
    is_stack = operand.batch_strides[0] != 0
    is_read_once = readers * (1 if is_stack else batches) <= _READERS_AT_ONCE
    source = _SOURCE.pack(is_stack, rows, is_read_once)
    return _tensor_map(operand, rows // sharers, batches), source


def _tensor_map(matrix: Matrix, box_rows: int, batches: int) -> TensorMap:
    """An axis of one element still needs a pitch."""
    itemsize = matrix.dtype.itemsize
    pitch = matrix.pitch_bytes or round_up(matrix.line_length * itemsize, VECTOR_BYTES)
    batch_pitch = matrix.batch_strides[0] * itemsize
    sizes = (matrix.line_length, matrix.lines, batches if batch_pitch else 1)
    box = (_LINE_BYTES // itemsize, box_rows if matrix.along_rows else _BOX_ROWS)
    return TensorMap(matrix.slot, itemsize, sizes, (pitch, batch_pitch or pitch), box)


def _stores(instance: Sm90Gemm, problem: GemmProblem) -> str:
    """See kernel_src/gemm/sm90_epilogue.h."""
    if not instance.direct:
        return "kByCopyEngine"
    if _stages_result(problem):
        return "kByRows"
    return "kSumsInVectors" if problem.c.has_whole_vectors else "kSumsOneByOne"


def _kernel(instance: Sm90Gemm, problem: GemmProblem) -> Kernel:
    epilogue, stores = Epilogue(problem), _stores(instance, problem)
    return built_in_kernel(
        "gemm/sm90.hip",
        instance.id + f"-{stores[1:].lower()}" * instance.direct + epilogue.suffix,
        OPERAND_TYPE=instance.signature.a,
        EPILOGUE_DEFINITION=epilogue.definition,
        TILE_M=instance.tile_m,
        TILE_N=instance.tile_n,
        STAGES=instance.stages,
        CLUSTER_M=instance.cluster_m,
        CLUSTER_N=instance.cluster_n,
        A_ALONG_K=instance.signature.a_along_k,
        B_ALONG_K=instance.signature.b_along_k,
        PING_PONG=instance.ping_pong,
        STORES=stores,
        SHARED_BYTES=instance.shared_bytes,
    )

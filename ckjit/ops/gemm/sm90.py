"""Instances of kernel_src/gemm/sm90.hip, Hopper's own kernel."""

import math
import re
import struct
from dataclasses import dataclass
from functools import lru_cache

from ckjit.arrays.layout import VECTOR_BYTES
from ckjit.dispatch.operation import Instance
from ckjit.dispatch.plan import ALPHA, BETA, PARTIALS, Launch, Plan, TensorMap, round_up
from ckjit.jit.template import Kernel, built_in_kernel
from ckjit.ops.gemm.problem import SIGNATURE_PATTERN, GemmProblem, Matrix, Signature
from ckjit.ops.gemm.split import Split
from ckjit.targets import Dim3, Target

TILE_K = 64
_SWIZZLE_ELEMENTS = 64
_WARPGROUP_ROWS, _WARPGROUP_THREADS, _WARP_ROWS = 64, 128, 16
_STAGING_BYTES_PER_WARPGROUP = 16 * 1024
_BARRIER_BYTES, _ALIGNMENT_SLACK = 16, 1024
_MAX_SIDE, _MAX_PITCH_BYTES = 2**31 - 1024, 2**40
# A persistent grid with a few idle units still beats smaller tiles.
_ENOUGH_OF_CHIP = 0.7
_JOBS = struct.Struct("<iiIII")
_UNUSED_TENSOR_MAP = bytes(128)
_ID = re.compile(
    rf"gemm_sm90_{SIGNATURE_PATTERN}_(?P<m>64|128)x(?P<n>64|128|256)x{TILE_K}"
    r"_cluster(?P<cluster>[12])_stages(?P<stages>[2-9])(?P<direct>_direct)?"
)


def copy_engine_reads(matrix: Matrix) -> bool:
    line_bytes = matrix.line_length * matrix.dtype.itemsize
    has_pitch = matrix.lines == 1 or line_bytes <= matrix.pitch_bytes < _MAX_PITCH_BYTES
    fits = min(matrix.rows, matrix.length) > 0 and max(matrix.rows, matrix.length) < _MAX_SIDE
    return matrix.dtype.itemsize == 2 and matrix.has_aligned_lines and has_pitch and fits


def copy_engine_writes(matrix: Matrix) -> bool:
    return copy_engine_reads(matrix) and matrix.has_whole_vectors


@dataclass(frozen=True)
class Sm90Gemm(Instance[GemmProblem]):
    """Persistent blocks of wgmma fed by TMA; `cluster` blocks along m share their loads of B."""

    op = "gemm"

    signature: Signature
    tile_m: int
    tile_n: int
    cluster: int
    stages: int
    direct: bool = False
    """Stores from registers, to a result of any type and strides, in place of TMA."""

    @property
    def id(self) -> str:
        return (
            f"gemm_sm90_{self.signature}_{self.tile_m}x{self.tile_n}x{TILE_K}"
            f"_cluster{self.cluster}_stages{self.stages}{'_direct' * self.direct}"
        )

    @classmethod
    def from_id(cls, id: str) -> "Sm90Gemm | None":
        parts = _ID.fullmatch(id)
        if not parts:
            return None
        m, n, cluster, stages = (int(parts[name]) for name in ("m", "n", "cluster", "stages"))
        signature = Signature.parse(parts["types"], parts["layout"])
        return cls(signature, m, n, cluster, stages, bool(parts["direct"]))

    @property
    def tile(self) -> Dim3:
        """What one cluster computes."""
        return self.tile_m * self.cluster, self.tile_n, TILE_K

    @property
    def shared_bytes(self) -> int:
        stage = (self.tile_m + self.tile_n) * TILE_K * self.signature.a.itemsize + _BARRIER_BYTES
        staging = self.tile_m // _WARPGROUP_ROWS * _STAGING_BYTES_PER_WARPGROUP
        return self.stages * stage + staging + _ALIGNMENT_SLACK

    def obstacle(self, problem: GemmProblem, target: Target) -> str | None:
        if target.name != "sm_90":
            return "it runs only on sm_90"
        if problem.signature != self.signature:
            return f"the call's types and layouts are {problem.signature}"
        a, b = problem.a, problem.b
        if a.dtype != b.dtype or not (copy_engine_reads(a) and copy_engine_reads(b)):
            return "a and b need one 16-bit type, and contiguous lines aligned to 16 bytes"
        if not self.direct and not copy_engine_writes(problem.c):
            return "the result needs a 16-bit type, and lines of whole, aligned 16-byte vectors"
        if self.tile_n < _SWIZZLE_ELEMENTS * self.cluster:
            return f"each block of a cluster needs {_SWIZZLE_ELEMENTS} columns of B to load"
        if self.shared_bytes > target.shared_bytes:
            return f"it needs {self.shared_bytes} bytes of shared memory, of {target.shared_bytes}"
        return None

    def split(self, problem: GemmProblem, target: Target) -> Split:
        blocks = math.prod(problem.tiles(self.tile)) * self.cluster
        return Split.of(problem, target.compute_units // blocks, TILE_K)

    def fills_chip(self, problem: GemmProblem, target: Target) -> bool:
        blocks = (
            math.prod(problem.tiles(self.tile)) * self.cluster * self.split(problem, target).count
        )
        return blocks >= _ENOUGH_OF_CHIP * target.compute_units

    def plan(self, problem: GemmProblem, target: Target, compute_units: int) -> Plan:
        a, b, c = problem.a, problem.b, problem.c
        tiles, split = problem.tiles(self.tile), self.split(problem, target)
        clusters = min(math.prod(tiles) * split.count, compute_units // self.cluster)
        arguments = (
            _tensor_map(a, self.tile_m),
            _tensor_map(b, self.tile_n // self.cluster),
            _UNUSED_TENSOR_MAP if self.direct else _tensor_map(c, _WARP_ROWS),
            *(c.slot, PARTIALS, ALPHA, BETA, problem.m, problem.n),
            *(c.row_stride, c.step, split.pitch),
            _JOBS.pack(problem.k, split.depth, *tiles, split.count),
        )
        threads = (self.tile_m // _WARPGROUP_ROWS + 1) * _WARPGROUP_THREADS
        grid = (clusters * self.cluster, 1, 1)
        return split.plan(
            problem, Launch(_kernel(self), grid, threads, arguments, self.shared_bytes)
        )


def _tensor_map(matrix: Matrix, box_rows: int) -> TensorMap:
    only_line_bytes = round_up(matrix.line_length * matrix.dtype.itemsize, VECTOR_BYTES)
    box = (_SWIZZLE_ELEMENTS, box_rows if matrix.along_rows else TILE_K)
    sizes = (matrix.line_length, matrix.lines)
    return TensorMap(matrix.slot, sizes, matrix.pitch_bytes or only_line_bytes, box)


@lru_cache(maxsize=1024)
def _kernel(instance: Sm90Gemm) -> Kernel:
    return built_in_kernel(
        "gemm/sm90.hip",
        instance.id,
        OPERAND_TYPE=instance.signature.a,
        C_TYPE=instance.signature.c,
        TILE_M=instance.tile_m,
        TILE_N=instance.tile_n,
        STAGES=instance.stages,
        CLUSTER=instance.cluster,
        A_ALONG_K=instance.signature.a_along_k,
        B_ALONG_K=instance.signature.b_along_k,
        COPY_ENGINE_STORES=not instance.direct,
        SHARED_BYTES=instance.shared_bytes,
    )

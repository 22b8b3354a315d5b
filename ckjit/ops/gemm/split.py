"""Splitting k between blocks, for a product with too few tiles to fill the chip."""

from dataclasses import dataclass
from functools import cache

from ckjit.arrays.dtypes import FP32, DType
from ckjit.dispatch.plan import ALPHA, BETA, OUT, PARTIALS, Launch, Plan, ceil_div, round_up
from ckjit.jit.template import Kernel, built_in_kernel
from ckjit.ops.gemm.problem import GemmProblem

# Below this depth a block spends more on starting and ending than on multiplying.
_MIN_DEPTH = 512
# Partial results are written and read again, so they must stay small beside the operands.
_MAX_SHARE_OF_OPERANDS = 0.25
_FLOATS_PER_THREAD = 4
_THREADS = 256


@dataclass(frozen=True)
class Split:
    count: int
    depth: int
    """Of k in each split but the last."""
    pitch: int
    """Of a row of partial results."""

    @classmethod
    def of(cls, problem: GemmProblem, wanted: int, tile_k: int) -> "Split":
        """As near to `wanted` splits as pays."""
        m, n, k = problem.m, problem.n, problem.k
        pitch = round_up(n, _FLOATS_PER_THREAD)
        operand_bytes = k * (m * problem.a.dtype.itemsize + n * problem.b.dtype.itemsize)
        affordable = int(_MAX_SHARE_OF_OPERANDS * operand_bytes) // max(
            1, m * pitch * FP32.itemsize
        )
        count = max(1, min(wanted, affordable, k // _MIN_DEPTH))
        depth = round_up(ceil_div(k, count), tile_k)
        return cls(ceil_div(k, depth) if k else 1, depth, pitch)

    def plan(self, problem: GemmProblem, product: Launch) -> Plan:
        if self.count == 1:
            return Plan((product,))
        m, n, c = problem.m, problem.n, problem.c
        blocks = ceil_div(m * self.pitch, _THREADS * _FLOATS_PER_THREAD)
        arguments = (PARTIALS, OUT, ALPHA, BETA, m, n, self.pitch, self.count)
        total = Launch(
            _sum_kernel(c.dtype), (blocks, 1, 1), _THREADS, (*arguments, c.row_stride, c.step)
        )
        return Plan((product, total), {PARTIALS: self.count * m * self.pitch * FP32.itemsize})


@cache
def _sum_kernel(dtype: DType) -> Kernel:
    id = f"gemm_splitsum_{dtype.name}"
    return built_in_kernel("gemm/split_sum.hip", id, C_TYPE=dtype, THREADS=_THREADS)

"""Splitting k between blocks, for a product with too few tiles to fill the chip."""

from dataclasses import dataclass

from ckjit.dispatch.plan import PARTIALS, Launch, Plan, ceil_div, round_up
from ckjit.jit.template import built_in_kernel
from ckjit.ops.gemm.finish import Finish
from ckjit.ops.gemm.problem import GemmProblem
from ckjit.runtime.device import Start

SPLIT_PATTERN = r"(?:_split(?P<split_k>[1-9][0-9]{0,3}))?"
# Below this depth a block spends more on starting and ending than on multiplying.
_MIN_DEPTH = 512
# Partial results are written and read again, so they must stay small beside the operands.
_MAX_SHARE_OF_OPERANDS = 0.25
_MAX_SUMS = 2**31 - 2**20
_SUMS_PER_THREAD = 4
_THREADS = 128


@dataclass(frozen=True)
class Split:
    count: int
    depth: int
    """Of k in each split but the last."""
    pitch: int
    """Of a row of partial results."""

    @classmethod
    def of(cls, problem: GemmProblem, wanted: int, tile_k: int, forced: int | None) -> "Split":
        """As near to `wanted` splits as pays, or to `forced` as whole tiles of k allow."""
        m, n, k = problem.m, problem.n, problem.k
        pitch = round_up(n, _SUMS_PER_THREAD)
        operand_bytes = k * (m * problem.a.dtype.itemsize + n * problem.b.dtype.itemsize)
        split_bytes = max(1, m * pitch * problem.signature.sum.itemsize)
        affordable = int(_MAX_SHARE_OF_OPERANDS * operand_bytes) // split_bytes
        count = forced or max(1, min(wanted, affordable, k // _MIN_DEPTH))
        depth = round_up(ceil_div(k, count), tile_k)
        return cls(ceil_div(k, depth) if k else 1, depth, pitch)

    @staticmethod
    def obstacle(problem: GemmProblem, forced: int | None) -> str | None:
        sums = problem.batches * problem.m * round_up(problem.n, _SUMS_PER_THREAD)
        return (
            "the result is too large to split" if (forced or 1) > 1 and sums > _MAX_SUMS else None
        )

    def plan(self, problem: GemmProblem, product: Launch) -> Plan:
        if self.count == 1:
            return Plan((product,))
        finish, total = Finish(problem), problem.signature.sum
        kernel = built_in_kernel(
            "gemm/split_sum.hip",
            f"gemm_splitsum_{total.name}-{problem.c.dtype.name}{finish.suffix}",
            SUM_TYPE=total,
            FINISH_DEFINITION=finish.definition,
            THREADS=_THREADS,
        )
        rows = problem.batches * problem.m
        grid = (ceil_div(rows * self.pitch, _THREADS * _SUMS_PER_THREAD), 1, 1)
        arguments = (PARTIALS, finish.struct, rows, problem.m, problem.n, self.pitch, self.count)
        launches = (product, Launch(kernel, grid, _THREADS, arguments, start=Start.EARLY))
        return Plan(launches, {PARTIALS: self.count * rows * self.pitch * total.itemsize})

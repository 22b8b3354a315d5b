"""Splitting k between blocks, for a product with too few tiles to fill the chip."""

import math

from ckjit.core.plan import PARTIALS, Launch, Plan
from ckjit.jit.template import built_in_kernel
from ckjit.products.epilogue import Epilogue
from ckjit.products.problem import GemmProblem
from ckjit.runtime.device import Start
from ckjit.support.arithmetic import ceil_div, power_of_two_from, round_up
from ckjit.support.values import value_class
from ckjit.targets import MAX_GRID_YZ, Dim3, Target

MAX_SPLITS = 9999
SPLIT_PATTERN = r"(?:_split(?P<split_k>[1-9][0-9]{0,3}))?"
# Below this depth a block spends more on starting and ending than on multiplying.
_MIN_DEPTH = 512
# Partial results are written and read again, so they must stay small beside the operands.
_WORTHWHILE_SHARE = 0.25
# A round through k takes about half as long as a launch that adds splits.
_ROUNDS_TO_REPAY_A_SPLIT = 3
_MAX_SUMS = 2**31 - 2**20
# An int32 holds the sum of fewer than 2^17 products of int8. This is whole tiles of every kernel.
_MAX_INT8_DEPTH = 2**17 - 2**12
_SUMS_PER_THREAD = 4
_SPLITS_PER_THREAD, _MAX_SHARERS = 8, 8
_THREADS = 128


def split_suffix(split_k: int | None) -> str:
    """For an id."""
    return f"_split{split_k}" if split_k else ""


@value_class
class Split:
    count: int
    depth: int
    """Of k in each split but the last."""
    pitch: int
    """Of a row of partial results."""

    @classmethod
    def of(cls, problem: GemmProblem, count: int, tile_k: int) -> "Split":
        """As near to `count` as whole tiles of k, and the range of the sums, allow."""
        depth = round_up(ceil_div(problem.k, max(count, Split.fewest(problem))), tile_k)
        return cls(ceil_div(problem.k, depth) if depth else 1, depth, _pitch(problem))

    @staticmethod
    def worthwhile(problem: GemmProblem, wanted: int) -> int:
        """As near to `wanted` splits as usually pays."""
        affordable = int(_WORTHWHILE_SHARE * Split.most(problem))
        return max(1, min(wanted, affordable, problem.k // _MIN_DEPTH))

    @staticmethod
    def for_streaming(problem: GemmProblem, tile: Dim3, target: Target) -> int:
        """For a kernel whose waves share k. Aims for two blocks on each compute unit."""
        tiles, rounds = max(1, math.prod(problem.tiles(tile))), ceil_div(problem.k, tile[2])
        if tiles >= target.compute_units or rounds < _ROUNDS_TO_REPAY_A_SPLIT:
            return 1
        return max(1, min(2 * target.compute_units // tiles, Split.most(problem)))

    @staticmethod
    def fewest(problem: GemmProblem) -> int:
        """With fewer, a sum of integers could wrap."""
        could_wrap = problem.k >= 2**17 and not problem.signature.sum.is_float
        return ceil_div(problem.k, _MAX_INT8_DEPTH) if could_wrap else 1

    @staticmethod
    def most(problem: GemmProblem) -> int:
        """With more, the partial results would be larger than the operands."""
        a, b = problem.a, problem.b
        step_bytes = a.rows * a.dtype.itemsize + problem.products * b.rows * b.dtype.itemsize
        sums = problem.products * a.rows * _pitch(problem)
        return problem.k * step_bytes // max(1, sums * problem.signature.sum.itemsize)

    @staticmethod
    def unsupported_reason(problem: GemmProblem, forced: int | None) -> str | None:
        count = max(forced or 1, Split.fewest(problem))
        if count > 1 and problem.batches * problem.m * _pitch(problem) > _MAX_SUMS:
            return "the result is too large to split"
        return f"it needs over {MAX_GRID_YZ:,} splits" if count > MAX_GRID_YZ else None

    def plan(self, problem: GemmProblem, product: Launch) -> Plan:
        if self.count == 1:
            return Plan((product,))
        epilogue, total = Epilogue(problem), problem.signature.sum
        kernel = built_in_kernel(
            "gemm/split_sum.hip",
            f"gemm_splitsum_{total.name}-{problem.c.dtype.name}{epilogue.suffix}",
            SUM_TYPE=total,
            EPILOGUE_DEFINITION=epilogue.definition,
            PRODUCTS=problem.products,
            THREADS=_THREADS,
        )
        rows = problem.batches * problem.m
        sharers = min(power_of_two_from(ceil_div(self.count, _SPLITS_PER_THREAD)), _MAX_SHARERS)
        grid = (ceil_div(rows * self.pitch * sharers, _THREADS * _SUMS_PER_THREAD), 1, 1)
        sizes = rows, problem.m, problem.n, self.pitch, self.count, sharers
        arguments = (PARTIALS, epilogue.struct, *sizes, problem.c_takes_vectors)
        launches = (product, Launch(kernel, grid, _THREADS, arguments, start=Start.EARLY))
        sums = problem.products * self.count * rows * self.pitch
        return Plan(launches, {PARTIALS: sums * total.itemsize})


def _pitch(problem: GemmProblem) -> int:
    return round_up(problem.n, _SUMS_PER_THREAD)

"""The cpu's own kernel for every product: kernel_src/products/packed.hip."""

import math
from functools import reduce
from operator import add

from ckjit.arrays.dtypes import FP32, FP64, DType
from ckjit.core.plan import ALPHA, PARTIALS, Launch, Plan
from ckjit.jit.template import shared_kernel
from ckjit.products.epilogue import Epilogue
from ckjit.products.groups import A_ROWS, SPANS, most_tiles, rows_in_group
from ckjit.products.kernels import ProductKernel
from ckjit.products.product import Product
from ckjit.products.split import Split
from ckjit.products.tiled import grid_for
from ckjit.quantization.stored import Stored
from ckjit.support.arithmetic import ceil_div, round_up
from ckjit.support.values import value_class
from ckjit.targets import Dim3, Target

ORDERS = {"alongk": "kAlongK", "acrossk": "kAcrossK", "inruns": "kInRuns", "anyorder": "kAnyOrder"}
_LINE_BYTES, _PANEL = 64, 32
# Tiles of m, n and k. With few rows, the weights are read in long runs, whichever way they lie.
SIDES = _SQUARE, _FEW_DOTS, _FEW_ROWS = (384, 384, 256), (32, 256, 1024), (32, 2048, 16)
# A further thread costs about as much as so many multiplies. A weight's load counts as several.
_MULTIPLIES_TO_A_BLOCK, _LEAST_ROWS = 2**23, 32


@value_class
class PackedKernel(ProductKernel):
    algorithm = "packed"

    sides: Dim3
    orders: tuple[str, str]
    """Each operand's, of ORDERS."""

    @classmethod
    def of(cls, problem: Product) -> "PackedKernel":
        a, b, *gate = (_order(each, problem) for each in problem.stored)
        a = "anyorder" if problem.gathers and a == "acrossk" else a
        b = b if gate in ([], [b]) else "anyorder"
        rows = rows_in_group(problem) if problem.grouping == "kGroupedRows" else problem.m
        if rows <= _FEW_ROWS[0] and b == "acrossk" and problem.n >= _PANEL:
            return cls(_FEW_ROWS, (a, b))
        return cls(_FEW_DOTS if min(rows, 2 * problem.n) <= _FEW_DOTS[0] else _SQUARE, (a, b))

    @property
    def tile(self) -> Dim3:
        return self.sides

    @property
    def variant(self) -> str:
        return "_".join([*self.orders, "x".join(map(str, self.sides))])

    def name(self, problem: Product) -> str:
        return f"packed_{problem.name}_{self.variant}"

    def plan(self, op: str, problem: Product, target: Target, compute_units: int) -> Plan:
        plan = Plan((self.launch(op, problem, compute_units),))
        return plan.renamed({ALPHA.name: 1}) if problem.groups else plan

    def launch(
        self,
        op: str,
        problem: Product,
        cores: int,
        split: Split | None = None,
        is_pinned: bool = False,
    ) -> Launch:
        """With `is_pinned`, a row is summed in one order, however many there are."""
        (m, n, k), epilogue, (a, *others) = self.sides, Epilogue(problem), problem.stored
        real = FP64 if problem.signature.sum is FP64 else FP32
        total = real if problem.signature.sum.is_float else DType.int64
        line = _LINE_BYTES // real.itemsize
        operands = (m + 2 * line) * (k + line) * real.itemsize
        scratch = operands + problem.products * m * (n + line) * total.itemsize
        kernel = shared_kernel(
            op,
            "products/packed.hip",
            self.name(problem) + epilogue.suffix,
            EPILOGUE_DEFINITION=epilogue.definition,
            PRODUCTS=problem.products,
            GROUPING=problem.grouping,
            GATHERS=problem.gathers,
            A_STACK=a.cpp,
            B_STACK=others[0].cpp,
            A_ORDER=ORDERS[self.orders[0]],
            B_ORDER=ORDERS[self.orders[1]],
            REAL_TYPE=real,
            TOTAL_TYPE=total,
            SUM_TYPE=problem.signature.sum,
            TILE_M=m,
            TILE_N=n,
            DEPTH=k,
            DOTS=self.sides == _FEW_DOTS,
            SHARED_BYTES=scratch,
        )
        width = self._width(problem, cores)
        tiles, split = most_tiles(problem, (m, width, k)), split or Split(1, problem.k, 0)
        stacks = a.struct, reduce(add, (each.struct for each in others)), problem.first_row_of_b
        sizes = problem.m, problem.n, problem.k, split.depth, split.pitch, *tiles, width
        arguments = *stacks, A_ROWS, SPANS, epilogue.struct, PARTIALS, *sizes, is_pinned
        return Launch(kernel, grid_for(math.prod(tiles), split.count, 1), 1, arguments, scratch)

    def _width(self, problem: Product, cores: int) -> int:
        """Returns that of tiles which are even, and come to whole rounds of the cores."""
        down, across, batches = most_tiles(problem, self.sides)
        multiplies = max(problem.m, _LEAST_ROWS) * problem.n * problem.k * problem.batches
        cores, others = (
            max(1, min(cores, multiplies // _MULTIPLIES_TO_A_BLOCK)),
            max(1, down * batches),
        )
        across = ceil_div(round_up(max(1, across) * others, cores), others)
        return max(_PANEL, round_up(ceil_div(problem.n, across), _PANEL))


def lies_in(order: str, stored: Stored) -> bool:
    values = stored.values
    if order == "inruns":
        return bool(stored.scale and stored.has_runs)
    if order == "anyorder" or stored.scale:
        return order == "anyorder"
    if order == "alongk":
        return values.step == 1 or values.length == 1
    return values.row_stride == 1 or values.rows == 1


def _order(stored: Stored, problem: Product) -> str:
    is_cut_anywhere = stored.scale and problem.grouping == "kGroupedDepth"
    return "anyorder" if is_cut_anywhere else next(it for it in ORDERS if lies_in(it, stored))

"""Which kernels an architecture offers for a Product, and in which order."""

import math
from dataclasses import dataclass, replace

from ckjit.arrays.coding import CODES_IN_WORD
from ckjit.arrays.layout import VECTOR_BYTES
from ckjit.core.listed import ListedInstance
from ckjit.core.operation import Operation
from ckjit.core.plan import Plan
from ckjit.products.access import Access
from ckjit.products.groups import rows_in_group, spans_plan
from ckjit.products.kernels import ProductKernel, StreamedKernel, TiledKernel
from ckjit.products.ordering import in_stored_order, ordering_plan
from ckjit.products.packed import PackedKernel
from ckjit.products.problem import GemmProblem
from ckjit.products.product import Product
from ckjit.products.reading import DECODED, Reading, by_element, fastest_reading, values_of
from ckjit.products.sm90 import Sm90Kernel
from ckjit.products.sm90_selection import sm90_kernels
from ckjit.products.tiled import SHORT_ROWS, TiledGemm, direct_lanes, matrix_warps
from ckjit.products.tiled_ranking import rank_grouped, rank_tiled
from ckjit.products.tilings import for_a_gate, scaled_family, tiled_family
from ckjit.support.arithmetic import ceil_div
from ckjit.targets import Target

ALGORITHMS = tuple(it.algorithm for it in (TiledKernel, StreamedKernel, Sm90Kernel, PackedKernel))
# The streamed kernel reads the weights again for each 16 tokens.
_MOST_STREAMED_ROWS = 4 * SHORT_ROWS
_TILES_TO_A_UNIT, _NVIDIA_SHORT_ROWS = 4, 8


@dataclass(frozen=True, repr=False)
class ProductInstance(ListedInstance[GemmProblem]):
    kernel: ProductKernel

    @classmethod
    def listed(
        cls, operation: Operation[GemmProblem], problem: Product, target: Target
    ) -> list["ProductInstance"]:
        ordered = in_stored_order(problem)
        suffix = "_permuted" * (ordered is not problem)
        kernels = ranked_kernels(ordered, target)
        return [
            cls(operation, f"{operation.name}_{it.name(ordered)}{suffix}", it) for it in kernels
        ]

    @property
    def algorithm(self) -> str:
        return self.kernel.algorithm

    def plan(self, problem: GemmProblem, target: Target, compute_units: int) -> Plan:
        assert isinstance(problem, Product), "no other problem lists it"
        product = whole_plan(self.op, self.kernel, in_stored_order(problem), target, compute_units)
        return ordering_plan(self.op, problem).then(product)


def whole_plan(
    op: str, kernel: ProductKernel, problem: Product, target: Target, compute_units: int
) -> Plan:
    return spans_plan(op, problem, kernel.tile, target).then(
        kernel.plan(op, problem, target, compute_units)
    )


def general_kernel(problem: Product, target: Target) -> TiledKernel:
    """Returns the one that depends on no size, stride or alignment."""
    reading = by_element(problem)
    smallest = tiled_family(reading.signature(problem), target, "", "ab")[-1]
    tiling = for_a_gate(smallest, target) if problem.products > 1 else smallest
    assert tiling, "the smallest tile has room for a gate"
    return TiledKernel(replace(tiling, split_k=1), reading)


def ranked_kernels(problem: Product, target: Target) -> list[ProductKernel]:
    own = [PackedKernel.of(problem)] if target.has_vector_loops else []
    return [*own, *_gpu_kernels(problem, target)]


def _gpu_kernels(problem: Product, target: Target) -> list[ProductKernel]:
    reading = fastest_reading(problem, target)
    if reading.is_by_element:
        return [general_kernel(problem, target)]
    # Uneven groups have some of twice the mean.
    tokens = 2 * rows_in_group(problem) if problem.groups else min(problem.m, problem.n)
    streamed = _streamed(problem, reading, tokens, target) if tokens <= _MOST_STREAMED_ROWS else []
    own, tiled = sm90_kernels(problem, reading, target), _tiled(problem, reading, target)
    first = streamed[: tokens <= (_NVIDIA_SHORT_ROWS if own and not problem.groups else SHORT_ROWS)]
    return list(dict.fromkeys([*first, *own, *tiled, *streamed, general_kernel(problem, target)]))


def _tiled(problem: Product, reading: Reading, target: Target) -> list[TiledKernel]:
    unaligned, strided = reading.named(Access.UNALIGNED), reading.named(Access.ANY_STRIDES)
    signature, types = reading.signature(problem), {it.values.dtype for it in problem.stored}
    is_copied = types == {reading.operand} and DECODED not in reading
    if is_copied and not any(each.scale for each in problem.stored):
        family = tiled_family(signature, target, unaligned, strided)
        family = [each for each in family if each.tile[0].bit_count() == 1]
    else:
        family = scaled_family(signature, target, unaligned, strided, reading.depth, is_copied)
    if problem.products > 1:
        family = list(dict.fromkeys(filter(None, (for_a_gate(it, target) for it in family))))
    if problem.groups:
        family = [replace(each, split_k=1) for each in family]
    if not family:
        return []
    is_ragged = problem.grouping == "kGroupedRows"
    ranked = (rank_grouped if is_ragged else rank_tiled)(family, problem, target)
    kernels = (TiledKernel(each, _as_loaded(reading, each)) for each in ranked)
    return [each for each in kernels if each.shared_bytes(problem, target) <= target.shared_bytes]


def _as_loaded(reading: Reading, tiling: TiledGemm) -> Reading:
    """Some families load an unaligned operand element by element."""
    slower = dict.fromkeys(tiling.strided, Access.ANY_STRIDES)
    return reading._replace(**slower)  # type: ignore[arg-type]


def _streamed(
    problem: Product, reading: Reading, tokens: int, target: Target
) -> list[StreamedKernel]:
    a_is_long = problem.m > problem.n and problem.products == 1 and not problem.groups
    short, long = problem.stored[1::-1] if a_is_long else problem.stored[:2]
    lanes, depth = direct_lanes(target, reading.operand)
    codes = VECTOR_BYTES // long.values.dtype.itemsize * (CODES_IN_WORD if long.packing else 1)
    step_depth = min(reading.depth, lanes * max(depth, codes))
    if not (
        matrix_warps(target, reading.signature(problem))
        and reading.operand.itemsize <= 2
        and all(each.along_rows and each.has_whole_vectors for each in values_of(problem))
        and not (short.packing or short.zero)  # It must pad k with zeros.
        and problem.grouping != "kGroupedDepth"
        and step_depth >= lanes * depth
    ):
        return []
    # An NVIDIA lane loads two rows, and with four steps of 4-bit codes would run out of registers.
    is_nvidia = target.platform == "cuda"
    is_short = is_nvidia and tokens * (2 if problem.groups else 1) <= _NVIDIA_SHORT_ROWS
    short_rows = _NVIDIA_SHORT_ROWS if is_short else SHORT_ROWS
    most = 2 if is_nvidia and long.packing else 4
    deep, light, wide, broad = (
        StreamedKernel(
            reading, a_is_long, rows, waves, steps // problem.products, step_depth, short_rows
        )
        for rows, waves, steps in ((16, 8, most), (16, 4, most), (32, 4, 2), (32, 8, 2))
    )
    tiles = math.prod(problem.tiles(light.tile))
    if problem.groups:
        tiles = ceil_div(problem.n, light.rows) * min(problem.m, problem.batches)
    enough = _TILES_TO_A_UNIT * target.compute_units
    best = wide if tiles >= 2 * enough else light
    if is_nvidia and enough < 2 * tiles <= 2 * enough and problem.k >= broad.tile[2]:
        best = broad
    elif tiles < enough and problem.k >= deep.tile[2]:
        best = deep
    return list(dict.fromkeys([best, deep, light, wide]))

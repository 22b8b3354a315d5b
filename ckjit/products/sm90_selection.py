"""Which shapes of Hopper's kernel suit a Product, and in which order."""

from dataclasses import replace

from ckjit.arrays.dtypes import BF16, FP16, FP32, DType
from ckjit.products.epilogue import Epilogue
from ckjit.products.product import Product
from ckjit.products.reading import ANY_DEPTH, Reading, values_of
from ckjit.products.sm90 import Sm90Kernel
from ckjit.products.tensor_maps import copy_engine_reads
from ckjit.quantization.stored import Stored
from ckjit.targets import Target

_OPERAND_TYPES = (FP16, BF16, DType.int8, DType.e4m3fn, DType.e5m2)
_MOST_SIDE, _FEWEST_STAGES = 2**30 - 2**10, 3


def sm90_kernels(problem: Product, reading: Reading, target: Target) -> list[Sm90Kernel]:
    if target.name != "sm_90" or not _can_run(problem, reading):
        return []
    shapes = [each for side in (True, False) for each in _shapes(problem, reading, side)]
    return [each for each in shapes if each.stages(problem, target) >= _FEWEST_STAGES]


def _can_run(problem: Product, reading: Reading) -> bool:
    a, b = values_of(problem)
    return (
        reading.operand in _OPERAND_TYPES
        and problem.signature.sum is FP32
        and Epilogue(problem).real is FP32
        and problem.grouping != "kGroupedDepth"
        and 0 < min(problem.m, problem.n, problem.k)
        and max(problem.m, problem.n, problem.k) < _MOST_SIDE
        and (a.has_whole_vectors if problem.gathers else copy_engine_reads(a))
        and copy_engine_reads(b)
        and a.along_rows
        and (b.along_rows or (b.dtype is reading.operand and b.dtype.itemsize == 2))
    )


def _shapes(problem: Product, reading: Reading, transposed: bool) -> list[Sm90Kernel]:
    right, left = problem.stored[:2] if transposed else problem.stored[1::-1]
    is_narrow, is_decoded = reading.operand.itemsize == 1, left.values.dtype is not reading.operand
    if (
        right.values.dtype is not reading.operand
        or right.zero
        or (is_narrow and (is_decoded or left.zero))
        or (is_decoded and left.values.dtype is DType.int4)
        or not (transposed or (problem.products == 1 and not problem.gathers))
        or not (transposed or right.values.along_rows)
        or not (transposed or is_narrow or is_decoded)
    ):
        return []
    kernel = Sm90Kernel(
        reading, transposed, problem.products, Sm90Kernel.depth_for(reading, left), 1, 16
    )
    found = []
    for slabs in (1, 2)[problem.products - 1 :]:
        for length in (16, 32, 64, 128, 192, 256):
            for rounds in (False, True)[: 1 + (is_decoded and _may_round(problem, reading, left))]:
                it = replace(kernel, slabs=slabs, length=length, rounds_weights=rounds)
                registers = (
                    slabs + (it.scaling(problem) == "kEachBlock")
                ) * length // 2 + 32 * is_decoded
                if registers <= 192:
                    found.append(it)
                if registers <= 56:
                    found.append(replace(it, blocks=2))
    return found


def _may_round(problem: Product, reading: Reading, weights: Stored) -> bool:
    """Only where the result is rounded as much, and the type holds the scales."""
    scale = BF16 if weights.packing == "mxfp4" else weights.scale and weights.scale.dtype
    return reading.depth < ANY_DEPTH and scale is reading.operand and problem.c.dtype.itemsize <= 2

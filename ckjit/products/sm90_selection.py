"""Which shapes of Hopper's kernel suit a Product, and in which order."""

from dataclasses import replace

from ckjit.arrays.dtypes import BF16, FP16, FP32, DType
from ckjit.products.epilogue import Epilogue
from ckjit.products.groups import rows_in_group
from ckjit.products.product import Product
from ckjit.products.reading import ANY_DEPTH, Reading, values_of
from ckjit.products.sm90 import CODED_DEPTH, Sm90Kernel
from ckjit.products.tensor_maps import copy_engine_reads
from ckjit.quantization.stored import Stored
from ckjit.targets import Target

_OPERAND_TYPES = (FP16, BF16, DType.int8, DType.e4m3fn, DType.e5m2)
_MOST_SIDE, _FEWEST_STAGES = 2**30 - 2**10, 3
_MOST_EXACT_TOKENS = 64
_LENGTHS, _LINE_DEPTH = (16, 32, 64, 128), 64


def sm90_kernels(problem: Product, reading: Reading, target: Target) -> list[Sm90Kernel]:
    if target.name != "sm_90" or not _can_run(problem, reading):
        return []
    shapes = [each for side in (True, False) for each in _shapes(problem, reading, side)]
    fitting = [each for each in shapes if each.stages(problem, target) >= _FEWEST_STAGES]
    if problem.groups:
        return sorted(fitting, key=lambda each: _cost_in_groups(each, problem))
    return sorted(
        fitting, key=lambda it: it.microseconds(problem, it.splits(problem, target), target)
    )


def _cost_in_groups(kernel: Sm90Kernel, problem: Product) -> tuple[bool, int]:
    """Returns the least for the shortest tile that most groups fit, or else for the longest."""
    rows = kernel.tile[0]
    holds = rows >= 2 * rows_in_group(problem)
    return not holds, rows if holds else -rows


def _can_run(problem: Product, reading: Reading) -> bool:
    a, b = values_of(problem)
    return (
        reading.operand in _OPERAND_TYPES
        and problem.signature.sum is FP32
        and Epilogue(problem).real is FP32
        and problem.grouping != "kGroupedDepth"
        and min(problem.m, problem.n, problem.k) > 0
        and max(problem.m, problem.n, problem.k) < _MOST_SIDE
        and (a.has_whole_vectors if problem.gathers else copy_engine_reads(a))
        and copy_engine_reads(b)
        and a.along_rows
        and (b.along_rows or (b.dtype is reading.operand and b.dtype.itemsize == 2))
    )


def _shapes(problem: Product, reading: Reading, transposed: bool) -> list[Sm90Kernel]:
    right, left = problem.stored[:2] if transposed else problem.stored[1::-1]
    is_narrow, is_decoded = reading.operand.itemsize == 1, left.values.dtype is not reading.operand
    if right.values.dtype is not reading.operand or right.zero or left.values.dtype is DType.int4:
        return []
    if not right.values.along_rows or (is_narrow and (is_decoded or left.zero)):
        return []
    if not transposed and (problem.products > 1 or problem.groups or not (is_narrow or is_decoded)):
        return []
    depth = CODED_DEPTH if is_narrow or is_decoded else _LINE_DEPTH
    least = Sm90Kernel(reading, transposed, problem.products, depth, problem.products, _LENGTHS[0])
    rounds = is_decoded and _may_round(problem, reading, left)
    is_exact = least.scaling(problem) == "kEachBlock"
    found = [replace(least, length=it) for it in _LENGTHS if transposed or it > 32 or is_decoded]
    if is_exact and problem.products > 1:  # Three sets of sums leave no room for the longest.
        found.pop()
    longest = replace(least, length=_LENGTHS[-1], rounds_weights=rounds)
    found += [longest] * rounds
    if rounds or not is_exact:
        if problem.products == 1 and left.packing:
            longest = replace(longest, slabs=2)
        elif problem.products == 1:
            longest = replace(longest, length=2 * _LENGTHS[-1], depth=_LINE_DEPTH)
        found.append(longest)
    elif is_narrow and not transposed:
        found.append(replace(longest, slabs=2, cluster=2))
    return list(dict.fromkeys(found))


def _may_round(problem: Product, reading: Reading, weights: Stored) -> bool:
    """Only for many tokens, where the result is rounded as much, and the type holds the scales."""
    if min(problem.m, problem.n) <= _MOST_EXACT_TOKENS or all(it.scale for it in problem.stored):
        return False
    scale = BF16 if weights.packing == "mxfp4" else weights.scale and weights.scale.dtype
    return reading.depth < ANY_DEPTH and scale is reading.operand and problem.c.dtype.itemsize <= 2

"""Which instances an architecture offers for a product, and in which order."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from ckjit.dispatch.operation import Instance
from ckjit.ops.gemm import sm90
from ckjit.ops.gemm.problem import GemmProblem, Matrix
from ckjit.ops.gemm.repack import Repacked, repacked
from ckjit.ops.gemm.sm90 import Sm90Gemm, copy_engine_reads, copy_engine_writes
from ckjit.ops.gemm.tiled import FMA_WARP, TiledGemm, loads_vectors, matrix_warps
from ckjit.ops.gemm.types import multiplied_type
from ckjit.targets import Target


class Tiling(NamedTuple):
    m: int
    n: int
    k_bytes: int
    """The tile's k, as bytes of shared memory, so that one table serves every type."""
    waves_m: int
    waves_n: int
    pipeline: str
    stages: int = 2
    warp_m: int = 16


# Each list runs from the largest tile to the smallest, and is short, since every entry that a
# stream of shapes reaches costs a compile.
_SM90 = ((128, 256, 2, 4), (128, 128, 1, 6), (64, 128, 1, 8), (64, 64, 1, 8))
_SM90_FP8 = ((128, 128, 2, 6), *_SM90[1:])
_CDNA = (
    Tiling(256, 128, 128, 4, 2, "compv3"),
    Tiling(128, 128, 128, 2, 2, "compv3"),
    Tiling(128, 64, 128, 2, 2, "compv3"),
    Tiling(64, 64, 128, 2, 2, "compv4"),
    Tiling(32, 64, 256, 2, 2, "mem"),
    Tiling(16, 64, 256, 1, 4, "mem", 3),
    Tiling(64, 16, 256, 4, 1, "mem", 3),
)
# 160 KiB of shared memory hold two buffers even of the largest tiles.
_CDNA4 = (
    Tiling(256, 256, 128, 2, 4, "compv4", warp_m=32),
    Tiling(128, 128, 128, 2, 2, "compv4"),
    Tiling(128, 64, 128, 2, 2, "compv4"),
    *_CDNA[3:],
)
_WAVE32 = (
    Tiling(128, 128, 64, 2, 4, "compv4"),
    Tiling(64, 64, 128, 2, 2, "compv4"),
    Tiling(16, 64, 128, 1, 4, "mem", 4),
    Tiling(64, 16, 128, 4, 1, "mem", 4),
)
_FMA = (
    Tiling(128, 64, 64, 4, 2, "mem"),
    Tiling(64, 64, 64, 4, 2, "mem"),
    Tiling(16, 64, 128, 1, 4, "mem"),
)
# Sums of 64 bits take twice the registers.
_FP64 = (
    Tiling(128, 64, 128, 4, 2, "mem"),
    Tiling(64, 64, 128, 2, 2, "mem"),
    Tiling(16, 64, 128, 1, 4, "mem"),
)
_STRIDED = (Tiling(128, 64, 64, 4, 2, "compv4"), Tiling(64, 64, 64, 4, 2, "compv4"))
_STRIDED_SMALL = (Tiling(64, 64, 64, 4, 2, "mem"),)
_CPU = (Tiling(64, 64, 128, 2, 1, "mem"),)

# A tile may pad the result to this many times what the tightest tile would.
_TOLERATED_PADDING = 1.4
# A copy costs less than loading element by element if each element is then used this often, and
# the product has enough multiplications to repay another launch.
_USES_TO_REPAY_A_COPY, _WORK_TO_REPAY_A_LAUNCH = 64, 2**24


def ranked_instances(problem: GemmProblem, target: Target) -> list[Instance[GemmProblem]]:
    """Hopper's own kernel, then the tiled one, then the general instance that takes any strides.

    Operands that the fastest kernel cannot read are repacked for it, by default where that pays.
    """
    in_place = _in_place(problem, target) + _rank(_tiled(problem, target, "ab"), problem, target)
    signature = problem.signature
    for_hopper = (
        target.name == "sm_90" and signature.a is signature.b and signature.a in sm90.OPERAND_TYPES
    )
    for_hopper &= len(problem.batch_sizes) == 1
    along_k = for_hopper and signature.a.itemsize == 1

    def is_readable(matrix: Matrix) -> bool:
        if for_hopper:
            return copy_engine_reads(matrix) and (matrix.along_rows or not along_k)
        return loads_vectors(matrix)

    uses = {"a": problem.n, "b": problem.m}
    operands = "".join(name for name in uses if not is_readable(getattr(problem, name)))
    copying: list[Instance[GemmProblem]] = []
    work = problem.m * problem.n * problem.k * problem.batches
    if operands and work and target.platform != "cpu":
        fastest = _in_place(repacked(problem, operands, along_k), target)
        copying = [
            Repacked(each, operands, along_k) for each in fastest if type(each) is type(fastest[0])
        ]
    pays = work >= _WORK_TO_REPAY_A_LAUNCH and all(
        uses[name] >= _USES_TO_REPAY_A_COPY for name in operands
    )
    first, *others = in_place
    return list(dict.fromkeys([*copying, *in_place] if pays else [first, *copying, *others]))


def _in_place(problem: GemmProblem, target: Target) -> list[TiledGemm | Sm90Gemm]:
    signature, direct = problem.signature, not copy_engine_writes(problem)
    is_fp8 = signature.a.is_float and signature.a.itemsize == 1
    hopper = [Sm90Gemm(signature, *shape, direct) for shape in (_SM90_FP8 if is_fp8 else _SM90)]
    strided = "a" * (not loads_vectors(problem.a)) + "b" * (not loads_vectors(problem.b))
    return _rank(hopper, problem, target) + _rank(_tiled(problem, target, strided), problem, target)


def _tiled(problem: GemmProblem, target: Target, strided: str) -> list[TiledGemm]:
    signature = problem.signature
    warps = matrix_warps(target, signature)
    element = multiplied_type(signature.a, signature.b, target) if warps else signature.sum
    found = []
    for tiling in _tilings(target, bool(warps), bool(strided), element.itemsize):
        warp = next((warp for warp in warps if warp[0] == tiling.warp_m), FMA_WARP)
        tile = (tiling.m, tiling.n, max(16, tiling.k_bytes // element.itemsize))
        wave = (tiling.waves_m, tiling.waves_n, 1)
        found.append(
            TiledGemm(
                signature, tile, wave, warp, tiling.pipeline, stages=tiling.stages, strided=strided
            )
        )
    return found


def _tilings(
    target: Target, on_matrix_cores: bool, strided: bool, itemsize: int
) -> Sequence[Tiling]:
    if target.platform == "cpu":
        return _CPU
    if strided:
        return _STRIDED if on_matrix_cores and itemsize in (2, 4) else _STRIDED_SMALL
    if not on_matrix_cores:
        return _FMA[1:] if itemsize == 8 else _FMA
    if itemsize == 8:
        return _FP64
    if target.matrix_cores == "mfma":
        return _CDNA4 if target.name == "gfx950" else _CDNA
    return _WAVE32


def _rank(
    family: Sequence[TiledGemm | Sm90Gemm], problem: GemmProblem, target: Target
) -> list[TiledGemm | Sm90Gemm]:
    """First the largest tile that wastes little on padding and still fills the chip.

    If none fills it, the smallest comes nearest.
    """
    usable = [each for each in family if each.obstacle(problem, target) is None]
    padded = {
        each: math.prod(problem.tiles(each.tile)) * math.prod(each.tile[:2]) for each in usable
    }
    snug = [each for each in usable if padded[each] <= _TOLERATED_PADDING * min(padded.values())]
    filling = [each for each in snug if each.fills_chip(problem, target)]
    return [*filling, *sorted(snug, key=lambda each: math.prod(each.tile[:2])), *usable]

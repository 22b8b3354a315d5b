"""Which instances an architecture offers for a product, and in which order."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from ckjit.arrays.dtypes import FP32
from ckjit.dispatch.operation import Instance
from ckjit.ops.gemm.problem import GemmProblem
from ckjit.ops.gemm.sm90 import Sm90Gemm, copy_engine_writes
from ckjit.ops.gemm.tiled import FMA_WARP, TiledGemm, loads_vectors, matrix_warps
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
_STRIDED = (Tiling(128, 64, 64, 4, 2, "compv4"), Tiling(64, 64, 64, 4, 2, "compv4"))
_STRIDED_FMA = (Tiling(64, 64, 64, 4, 2, "mem"),)
_CPU = (Tiling(64, 64, 128, 2, 1, "mem"),)

# A tile may pad the result to this many times what the tightest tile would.
_TOLERATED_PADDING = 1.4


def ranked_instances(problem: GemmProblem, target: Target) -> list[Instance[GemmProblem]]:
    """Hopper's own kernel, then the tiled one, then the general instance that takes any strides."""
    direct = not copy_engine_writes(problem.c)
    hopper = [Sm90Gemm(problem.signature, *shape, direct) for shape in _SM90]
    strided = "a" * (not loads_vectors(problem.a)) + "b" * (not loads_vectors(problem.b))
    families = (hopper, _tiled(problem, target, strided), _tiled(problem, target, "ab"))
    ranked = [each for family in families for each in _rank(family, problem, target)]
    return list(dict.fromkeys(ranked))


def _tiled(problem: GemmProblem, target: Target, strided: str) -> list[TiledGemm]:
    signature = problem.signature
    warps = matrix_warps(target, signature.operand)
    element = signature.operand if warps else FP32
    return [
        TiledGemm(
            signature,
            tile=(tiling.m, tiling.n, tiling.k_bytes // element.itemsize),
            wave=(tiling.waves_m, tiling.waves_n, 1),
            warp=next((warp for warp in warps if warp[0] == tiling.warp_m), FMA_WARP),
            pipeline=tiling.pipeline,
            stages=tiling.stages,
            strided=strided,
        )
        for tiling in _tilings(target, bool(warps), bool(strided))
    ]


def _tilings(target: Target, on_matrix_cores: bool, strided: bool) -> Sequence[Tiling]:
    if target.platform == "cpu":
        return _CPU
    if not on_matrix_cores:
        return _STRIDED_FMA if strided else _FMA
    if strided:
        return _STRIDED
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

"""The tiled kernel's instances on each architecture, and their order for a product."""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from ckjit.ops.gemm.problem import GemmProblem, Signature
from ckjit.ops.gemm.tiled import FMA_WARP, TiledGemm, matrix_warps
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


# Each list is short, since every entry that a stream of shapes reaches costs a compile. Tilings run
# from the largest to the smallest.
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
# NVIDIA has the registers for 64 sums a thread.
_NVIDIA_FMA = (Tiling(128, 128, 64, 2, 4, "compv4"), *_FMA[1:])
# Sums of 64 bits take twice the registers.
_FP64 = (
    Tiling(128, 64, 128, 4, 2, "mem"),
    Tiling(64, 64, 128, 2, 2, "mem"),
    Tiling(16, 64, 128, 1, 4, "mem"),
)
_NVIDIA_FP64 = (
    Tiling(64, 64, 64, 2, 2, "compv4"),
    Tiling(16, 64, 128, 1, 4, "mem"),
    Tiling(64, 16, 128, 4, 1, "mem"),
)
# An unaligned vector takes twice the registers on its way.
_UNALIGNED = (
    Tiling(64, 64, 128, 2, 2, "mem"),
    Tiling(16, 64, 128, 1, 4, "mem"),
    Tiling(64, 16, 128, 4, 1, "mem"),
)
_STRIDED = (Tiling(128, 64, 64, 4, 2, "compv4"), Tiling(64, 64, 64, 4, 2, "compv4"))
_STRIDED_SMALL = (Tiling(64, 64, 64, 4, 2, "mem"),)
_CPU = (Tiling(64, 64, 128, 2, 1, "mem"),)

# A tile may pad the result to this many times what the tightest tile would.
_TOLERATED_PADDING = 1.4


def tiled_instances(
    problem: GemmProblem, target: Target, unaligned: str, strided: str
) -> list[TiledGemm]:
    """The fastest first, of those that load these operands in these ways."""
    family = tiled_family(problem.signature, target, unaligned, strided)
    if family[0].unaligned:
        # The thin ones would shift the same vectors again and again for a wider result.
        square, *thin = family
        sides = (problem.m, problem.n)
        family = [square, *(each for each, side in zip(thin, sides, strict=True) if side <= 32)]
    usable = [each for each in family if each.unsupported_reason(problem, target) is None]
    return rank_tiled(usable, problem, target)


@lru_cache(maxsize=1024)
def tiled_family(
    signature: Signature, target: Target, unaligned: str, strided: str
) -> Sequence[TiledGemm]:
    """From the largest tile to the smallest."""
    warps = matrix_warps(target, signature)
    element = multiplied_type(signature.a, signature.b, target) if warps else signature.sum
    # Transposing single bytes takes the registers of a further stage.
    is_turned = not (signature.a_along_k or signature.b_along_k)
    most_stages = 2 if target.matrix_cores == "mfma" and element.itemsize == 1 and is_turned else 8
    tilings = _tilings(target, bool(warps), bool(strided), element.itemsize)
    if unaligned and warps and not strided and element.itemsize <= 4:
        tilings = _UNALIGNED
    elif unaligned:
        unaligned, strided = "", "".join(sorted(unaligned + strided))
        tilings = _tilings(target, bool(warps), True, element.itemsize)
    found = []
    for tiling in tilings:
        warp = next((warp for warp in warps if warp[0] == tiling.warp_m), FMA_WARP)
        tile = (tiling.m, tiling.n, max(16, tiling.k_bytes // element.itemsize))
        wave = (tiling.waves_m, tiling.waves_n, 1)
        order = tiling.pipeline, TiledGemm.scheduler, min(tiling.stages, most_stages)
        found.append(TiledGemm(signature, tile, wave, warp, *order, unaligned, strided))
    return found


def _tilings(
    target: Target, on_matrix_cores: bool, strided: bool, itemsize: int
) -> Sequence[Tiling]:
    if target.platform == "cpu":
        return _CPU
    if strided:
        return _STRIDED if on_matrix_cores and itemsize in (2, 4) else _STRIDED_SMALL
    if not on_matrix_cores:
        return _FMA[1:] if itemsize == 8 else _NVIDIA_FMA if target.platform == "cuda" else _FMA
    if itemsize >= 4 and target.platform == "cuda":
        return _NVIDIA_FP64
    if itemsize == 8:
        return _FP64
    if target.matrix_cores == "mfma":
        return _CDNA4 if target.name == "gfx950" else _CDNA
    return _WAVE32


def rank_tiled(
    usable: Sequence[TiledGemm], problem: GemmProblem, target: Target
) -> list[TiledGemm]:
    """First the largest tile that wastes little on padding and still fills the chip.

    If none fills it, the smallest comes nearest.
    """
    padded = {it: math.prod(problem.tiles(it.tile)) * math.prod(it.tile[:2]) for it in usable}
    snug = [each for each in usable if padded[each] <= _TOLERATED_PADDING * min(padded.values())]
    filling = [each for each in snug if each.fills_chip(problem, target)]
    smallest = sorted(snug, key=lambda each: math.prod(each.tile[:2]))
    return list(dict.fromkeys([*filling, *smallest, *usable]))

"""Which instances an architecture offers for a product, and in which order."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from ckjit.dispatch.operation import Instance
from ckjit.ops.gemm import sm90
from ckjit.ops.gemm.problem import GemmProblem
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


# Each list is short, since every entry that a stream of shapes reaches costs a compile. Tilings run
# from the largest to the smallest; Hopper's are tile m and n, cluster and stages.
_SM90_DIRECT = ((128, 256, 2, 4), (128, 64, 1, 8), (64, 64, 1, 8))
_SM90 = ((128, 192, 1, 4), (128, 128, 2, 6), (64, 128, 1, 8), *_SM90_DIRECT)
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
# NVIDIA multiplies fp32 in plain arithmetic, and has the registers for 64 sums a thread.
_NVIDIA_FMA = (Tiling(128, 128, 64, 2, 4, "compv4"), *_FMA[1:])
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
# A copy costs less than loading element by element if each element is then used this often, or if
# it is so small that it costs only its launch. A shallow product does not repay that.
_USES_TO_REPAY_A_COPY, _SMALL_COPY_BYTES = 24, 2**20
_DEPTH_TO_REPAY_A_LAUNCH = {"cuda": 32, "hip": 256}
# Hopper's copy engine is slow on lines this short.
_SHORT_LINE_BYTES = 32


def ranked_instances(problem: GemmProblem, target: Target) -> list[Instance[GemmProblem]]:
    """Hopper's own kernel, then the tiled one, then the general instance that takes any strides.

    Operands that the fastest kernel cannot read are repacked for it, by default where that pays.
    """
    first, *others = _in_place(problem, target)
    others += _rank(_tiled(problem, target, "ab"), problem, target)
    copying = _copying(problem, target)
    pays = copying and _copy_pays(problem, target, copying[0].operands)
    return list(dict.fromkeys([*copying, first, *others] if pays else [first, *copying, *others]))


def _copying(problem: GemmProblem, target: Target) -> list[Repacked]:
    if target.platform == "cpu" or 0 in (problem.m, problem.n, problem.k, problem.batches):
        return []
    operands, dtype = {"a": problem.a, "b": problem.b}, problem.a.dtype
    has_hoppers_types = dtype is problem.b.dtype and dtype in sm90.OPERAND_TYPES
    unreadable = [name for name, each in operands.items() if not loads_vectors(each)]
    to_turn = []
    if target.name == "sm_90" and has_hoppers_types and len(problem.batch_sizes) == 1:
        unreadable = [name for name, each in operands.items() if not copy_engine_reads(each)]
        if dtype.itemsize == 1:  # Hopper transposes only 16-bit types.
            to_turn = [name for name, each in operands.items() if not each.along_rows]
    names = "".join(sorted({*unreadable, *to_turn}))
    if not names:
        return []
    ranked = _in_place(repacked(problem, names, bool(to_turn)), target)
    return [
        Repacked(each, names, bool(to_turn)) for each in ranked if type(each) is type(ranked[0])
    ]


def _copy_pays(problem: GemmProblem, target: Target, operands: str) -> bool:
    def is_cheap(name: str) -> bool:
        copied, other = (problem.a, problem.b) if name == "a" else (problem.b, problem.a)
        nbytes = problem.batches * copied.rows * copied.length * copied.dtype.itemsize
        return other.rows >= _USES_TO_REPAY_A_COPY or nbytes <= _SMALL_COPY_BYTES

    is_deep = problem.k >= _DEPTH_TO_REPAY_A_LAUNCH[target.platform]
    return is_deep and all(map(is_cheap, operands))


def _in_place(problem: GemmProblem, target: Target) -> list[TiledGemm | Sm90Gemm]:
    strided = "a" * (not loads_vectors(problem.a)) + "b" * (not loads_vectors(problem.b))
    hopper, tiled = (
        _hopper(problem, target),
        _rank(_tiled(problem, target, strided), problem, target),
    )
    is_narrow = any(
        not each.along_rows and each.rows * each.dtype.itemsize <= _SHORT_LINE_BYTES
        for each in (problem.a, problem.b)
    )
    return [*tiled, *hopper] if is_narrow and not strided else [*hopper, *tiled]


def _hopper(problem: GemmProblem, target: Target) -> list[Sm90Gemm]:
    if target.name != "sm_90":
        return []
    signature, direct = problem.signature, not copy_engine_writes(problem)
    every = [
        Sm90Gemm(signature, *shape, direct)
        for shape in (_SM90_DIRECT if direct and signature.a.itemsize == 2 else _SM90)
    ]
    usable = [each for each in every if each.obstacle(problem, target) is None]
    return sorted(usable, key=lambda each: each.rank(problem, target))


def _tiled(problem: GemmProblem, target: Target, strided: str) -> list[TiledGemm]:
    signature = problem.signature
    warps = matrix_warps(target, signature)
    element = multiplied_type(signature.a, signature.b, target) if warps else signature.sum
    # Transposing single bytes takes the registers of a further stage.
    is_turned = not (signature.a_along_k or signature.b_along_k)
    most_stages = 2 if target.matrix_cores == "mfma" and element.itemsize == 1 and is_turned else 8
    found = []
    for tiling in _tilings(target, bool(warps), bool(strided), element.itemsize):
        warp = next((warp for warp in warps if warp[0] == tiling.warp_m), FMA_WARP)
        tile = (tiling.m, tiling.n, max(16, tiling.k_bytes // element.itemsize))
        wave = (tiling.waves_m, tiling.waves_n, 1)
        found.append(
            TiledGemm(
                signature,
                tile,
                wave,
                warp,
                tiling.pipeline,
                stages=min(tiling.stages, most_stages),
                strided=strided,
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
        return _FMA[1:] if itemsize == 8 else _NVIDIA_FMA if target.platform == "cuda" else _FMA
    if itemsize == 8:
        return _FP64
    if target.matrix_cores == "mfma":
        return _CDNA4 if target.name == "gfx950" else _CDNA
    return _WAVE32


def _rank(family: Sequence[TiledGemm], problem: GemmProblem, target: Target) -> list[TiledGemm]:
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

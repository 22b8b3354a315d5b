"""The tiled kernel's instances on each architecture."""

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

from ckjit.arrays.dtypes import BF16, FP16, FP64, DType
from ckjit.products.problem import GemmProblem, Signature
from ckjit.products.tiled import FMA_WARP, TiledGemm, matrix_warps
from ckjit.products.tiled_ranking import rank_tiled
from ckjit.products.types import multiplied_type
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


# Every entry that a stream of shapes reaches costs a compile. Tilings run from the largest to the
# smallest, and one that is too large for a type or a chip is left out.
_CDNA_THIN = (Tiling(16, 64, 256, 1, 4, "mem", 3), Tiling(64, 16, 256, 4, 1, "mem", 3))
_CDNA = (
    Tiling(256, 224, 128, 2, 2, "compv3"),  # LLVM 22 spills 256x256.
    Tiling(224, 256, 128, 2, 2, "compv3"),
    *(Tiling(256, n, 128, 2, 2, "compv3") for n in (192, 160)),
    Tiling(256, 128, 128, 4, 2, "compv3"),
    *(Tiling(m, 128, 128, 2, 2, "compv3") for m in (224, 192, 160, 128, 96)),
    *(Tiling(m, 64, 128, 2, 2, "compv3") for m in (128, 96)),
    Tiling(64, 64, 128, 2, 2, "compv4"),
    Tiling(48, 64, 256, 1, 4, "mem"),
    *(Tiling(m, n, 256, 2, 2, "mem") for m, n in ((96, 32), (32, 64))),
    Tiling(48, 32, 256, 1, 2, "mem"),
    Tiling(32, 32, 256, 2, 2, "mem"),
    *_CDNA_THIN,
    Tiling(16, 32, 256, 1, 2, "mem"),
)
_CDNA4_ASYNC = (
    Tiling(256, 256, 128, 2, 4, "async", 2),
    Tiling(192, 256, 128, 2, 4, "async", 2),
    Tiling(256, 128, 128, 4, 2, "async", 3),
    Tiling(128, 128, 128, 2, 2, "async", 4),
    Tiling(128, 64, 128, 2, 2, "async", 3),
    Tiling(64, 64, 128, 2, 2, "async", 4),
    Tiling(32, 64, 256, 2, 2, "async", 3),
    *_CDNA_THIN,
)
_WAVE32 = (
    Tiling(128, 128, 64, 2, 4, "compv4"),
    Tiling(64, 64, 128, 2, 2, "compv4"),
    Tiling(16, 64, 128, 1, 4, "mem", 4),
    Tiling(64, 16, 128, 4, 1, "mem", 4),
)
_NVIDIA_STAGED = (Tiling(128, 128, 128, 2, 4, "compv4"), *_WAVE32[1:])
_NVIDIA_ASYNC = (
    Tiling(128, 256, 128, 2, 4, "async", 3),
    Tiling(128, 128, 128, 2, 2, "async", 3),
    Tiling(64, 64, 128, 2, 2, "async", 4),
    *_WAVE32[2:],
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
    Tiling(64, 64, 128, 2, 2, "compv4"),
    Tiling(16, 64, 128, 1, 4, "mem"),
    Tiling(64, 16, 128, 4, 1, "mem"),
)
_NVIDIA_FP64_ASYNC = (*(Tiling(m, 64, 128, 2, 2, "async", 3) for m in (96, 64)), *_NVIDIA_FP64[1:])
# The tile for many tiny matrices, and the k from which they have enough work for a larger one.
_ONE_WAVE, _ONE_WAVE_DEPTH = (32, 32, 32), 128
# An unaligned vector takes twice the registers on its way.
_UNALIGNED = (
    Tiling(64, 64, 128, 2, 2, "mem"),
    Tiling(16, 64, 128, 1, 4, "mem"),
    Tiling(64, 16, 128, 4, 1, "mem"),
)
_CDNA_UNALIGNED = (
    Tiling(128, 128, 128, 4, 2, "mem"),
    *_UNALIGNED,
    Tiling(32, 32, 128, 2, 2, "mem"),
)
_STRIDED = (Tiling(128, 64, 64, 4, 2, "compv4"), Tiling(64, 64, 64, 4, 2, "compv4"))
_STRIDED_SMALL = (Tiling(64, 64, 64, 4, 2, "mem"),)
# Scaled sums take a second set of accumulators.
_CDNA_SCALED = (
    Tiling(128, 128, 128, 4, 2, "compv3"),
    Tiling(64, 64, 128, 2, 2, "compv4"),
    Tiling(32, 64, 256, 1, 4, "mem", 3),
    Tiling(64, 32, 256, 4, 1, "mem", 3),
)
_WAVE32_SCALED = (
    Tiling(128, 64, 128, 4, 2, "compv4"),
    Tiling(64, 64, 128, 2, 4, "compv4"),
    Tiling(32, 64, 128, 1, 4, "mem", 3),
    Tiling(64, 32, 128, 4, 1, "mem", 3),
)
_NVIDIA_SCALED = (
    Tiling(128, 128, 128, 2, 4, "compv4"),
    Tiling(64, 64, 128, 2, 2, "compv4"),
    *_WAVE32_SCALED[2:],
)
_NVIDIA_SCALED_ASYNC = tuple(
    Tiling(m, n, 128, down, across, "async", 4)
    for m, n, down, across in ((128, 64, 4, 2), (64, 64, 2, 2), (32, 64, 1, 4), (64, 32, 4, 1))
)
_CPU = (Tiling(64, 64, 128, 2, 1, "mem"),)


def tiled_instances(
    problem: GemmProblem, target: Target, unaligned: str, strided: str
) -> list[TiledGemm]:
    """The fastest first, of those that load these operands in these ways."""
    family = tiled_family(problem.signature, target, unaligned, strided)
    if family[0].unaligned:
        # The thin ones would shift the same vectors again and again for a wider result.
        family = [each for each in family if _is_square_or_snug(each, problem)]
    if problem.b.gate:
        family = list(dict.fromkeys(filter(None, (for_a_gate(it, target) for it in family))))
    # What a call needs of them beyond its signature is the same for all.
    if not family or family[0].unsupported_reason(problem, target):
        return []
    return rank_tiled(family, problem, target)


def one_wave_instances(problem: GemmProblem, target: Target) -> list[TiledGemm]:
    """For many tiny matrices, whose time is that of starting their waves."""
    is_tiny = max(problem.m, problem.n) <= _ONE_WAVE[0] and problem.k < _ONE_WAVE_DEPTH
    if not (is_tiny and problem.batches >= target.compute_units and target.platform == "cuda"):
        return []
    warps = matrix_warps(target, problem.signature)[:1]
    found = (TiledGemm(problem.signature, _ONE_WAVE, (1, 1, 1), warp) for warp in warps)
    is_light = problem.a.dtype.itemsize == problem.b.dtype.itemsize == 2
    return [each for each in found if is_light and not each.unsupported_reason(problem, target)]


def _is_square_or_snug(instance: TiledGemm, problem: GemmProblem) -> bool:
    m, n, _ = instance.tile
    return m == n or (problem.m if m < n else problem.n) <= 32


@lru_cache(maxsize=1024)
def for_a_gate(plain: TiledGemm, target: Target) -> TiledGemm | None:
    """Half as wide, it has the same sums and loads. A thin tile has room to stay as it is."""
    m, n, k = plain.tile
    halved = replace(plain, tile=(m, n // 2, k))
    if not halved.rejection(target, products=2):
        return halved
    is_thin = min(m, n) == plain.warp[0]
    shallow = replace(plain, stages=2)
    is_too_large = shallow.rejection(target, products=2) or shallow.spilling(target, products=2)
    return shallow if is_thin and not is_too_large else None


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
        is_light = target.matrix_cores == "mfma" and signature.a is signature.b in (FP16, BF16)
        tilings = _CDNA_UNALIGNED if is_light else _UNALIGNED
    elif unaligned:
        unaligned, strided = "", "".join(sorted(unaligned + strided))
        tilings = _tilings(target, bool(warps), True, element.itemsize)

    def built(tiling: Tiling) -> TiledGemm:
        stages = min(tiling.stages, most_stages) if tiling.pipeline == "mem" else tiling.stages
        return _built(tiling._replace(stages=stages), signature, target, unaligned, strided)

    copying = _NVIDIA_ASYNC if target.platform == "cuda" else _CDNA4_ASYNC
    if warps and element.itemsize <= 2 and not built(copying[1]).async_rejection(target):
        tilings = copying
    elif tilings is _NVIDIA_FP64 and element is FP64:
        if not built(_NVIDIA_FP64_ASYNC[0]).async_rejection(target):
            tilings = _NVIDIA_FP64_ASYNC
    elif tilings is _CDNA:
        tilings = _staged_on_cdna(signature, element)
    found = map(built, tilings)
    return [each for each in found if not (each.rejection(target) or each.spilling(target))]


@lru_cache(maxsize=1024)
def scaled_family(
    signature: Signature, target: Target, unaligned: str, strided: str, depth: int, is_copied: bool
) -> Sequence[TiledGemm]:
    """The same for quantised operands, with no tile deeper than `depth`.

    `is_copied` says that both go to shared memory as they are.
    """
    tilings: Sequence[Tiling] = _CDNA_SCALED if target.matrix_cores == "mfma" else _WAVE32_SCALED
    is_light = matrix_warps(target, signature) and signature.a.itemsize <= 2
    if target.platform == "cpu":
        tilings = _CPU
    elif unaligned or strided or not is_light or not all(signature[3:]):
        tilings = _STRIDED_SMALL
    elif target.platform == "cuda":
        tilings = _NVIDIA_SCALED_ASYNC if is_copied and depth >= 128 else _NVIDIA_SCALED
    found = (_built(each, signature, target, unaligned, strided, depth) for each in tilings)
    return [each for each in found if not each.rejection(target)]


def _built(
    tiling: Tiling,
    signature: Signature,
    target: Target,
    unaligned: str,
    strided: str,
    most_depth: int = 2**16,
) -> TiledGemm:
    warps = matrix_warps(target, signature)
    element = multiplied_type(signature.a, signature.b, target) if warps else signature.sum
    tile = (tiling.m, tiling.n, max(16, min(most_depth, tiling.k_bytes // element.itemsize)))
    wave = (tiling.waves_m, tiling.waves_n, 1)
    warp = next((each for each in warps if each[0] == 16 and each[2] <= tile[2]), FMA_WARP)
    order = tiling.pipeline, TiledGemm.scheduler, tiling.stages
    return TiledGemm(signature, tile, wave, warp, *order, unaligned, strided)


def _staged_on_cdna(signature: Signature, element: DType) -> Sequence[Tiling]:
    a, b, _, *along_k = signature
    is_light = element.itemsize == 2 or (element.itemsize == 1 and all(along_k))
    if a is b is element and is_light:
        return _CDNA
    # The other loaders take more registers, and their writes conflict in uneven tiles.
    return [it for it in _CDNA if it.m * it.n <= 256 * 128 and it.m.bit_count() == 1]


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
    if target.platform == "cuda":
        return _NVIDIA_STAGED
    return _CDNA if target.matrix_cores == "mfma" else _WAVE32

"""The tiled kernel's and Hopper's configurations, as an Algorithm's fields."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

from ckjit.core.configurations import Filled, Space, Values
from ckjit.core.instance import Rejection
from ckjit.ops.gemm import sm90
from ckjit.ops.gemm.sm90 import Sm90Gemm
from ckjit.ops.gemm.sm90_block import Block
from ckjit.products.problem import Signature
from ckjit.products.split import MAX_SPLITS
from ckjit.products.tiled import FMA_WARP, PIPELINES_WITH_STAGES, TiledGemm, matrix_warps
from ckjit.products.tilings import tiled_family
from ckjit.targets import Dim3, Target

TILED_PIPELINES, HOPPER_PIPELINES = ("compv4", "compv3", "mem", "async"), ("tma", "tma_pingpong")
_SIDES, _DEPTHS = (16, 32, 64, 96, 128, 192, 256), (16, 32, 64, 128, 256)
_TILES = tuple(itertools.product(_SIDES, _SIDES, _DEPTHS))
# The most usual first.
_WAVES = (
    *((2, 2, 1), (4, 2, 1), (2, 4, 1), (1, 4, 1), (4, 1, 1), (2, 1, 1), (1, 2, 1), (1, 1, 1)),
    *((4, 4, 1), (1, 8, 1), (8, 1, 1), (2, 8, 1), (8, 2, 1)),
)
_FALLBACKS = {
    "async": ("compv4", "the async pipeline cannot copy this tile"),
    "compv4": ("compv3", "two buffers do not fit in shared memory"),
}
_TILED_ONLY = ("wave", "warp", "scheduler")


class GemmSpace(Space):
    def __init__(self, signature: Signature, target: Target) -> None:
        self.signature, self.target = signature, target
        a, b, *_ = signature
        self._has_hoppers = target.name == "sm_90" and a is b and a in sm90.OPERAND_TYPES
        self._warps = matrix_warps(target, signature) or (FMA_WARP,)

    def choices(self) -> Mapping[str, Sequence[Any]]:
        return {
            "tile": _TILES,
            "wave": _WAVES,
            "warp": self._warps,
            "pipeline": TILED_PIPELINES + HOPPER_PIPELINES,
            "scheduler": ("intrawave", "interwave"),
            "stages": range(2, 9),
            "cluster": ((1, 1), (2, 1), (1, 2), (2, 2)),
            "split_k": (1, 2, 4, 8, 16),
        }

    def applies(self, field: str, values: Values) -> bool:
        """While the pipeline is open, any that the chip has may yet be chosen."""
        pipeline = values.get("pipeline")
        if isinstance(pipeline, str):
            return _has_field(pipeline, field)
        pipelines = TILED_PIPELINES + HOPPER_PIPELINES * self._has_hoppers
        return any(_has_field(each, field) for each in pipelines)

    def completions(self, values: Values) -> Iterator[Mapping[str, Filled]]:
        pipeline = values.get("pipeline")
        is_open = pipeline is None and self._has_hoppers and not any(map(values.get, _TILED_ONLY))
        if pipeline in HOPPER_PIPELINES or is_open:
            yield from self._hopper_completions(values)
        if pipeline not in HOPPER_PIPELINES:
            yield from self._tiled_completions(values)

    def build(self, values: Values, sparing: bool) -> TiledGemm | Sm90Gemm | Rejection:
        pipeline, split_k = values["pipeline"], values.get("split_k")
        if pipeline in HOPPER_PIPELINES and not self._has_hoppers:
            reason = "the tma pipelines need sm_90, and one type: fp16, bf16, int8 or OCP's fp8"
            return Rejection("pipeline", "pipeline", reason)
        for name in values:
            if not _has_field(pipeline, name):
                return Rejection(name, "pipeline", f"the {pipeline} pipeline has no {name}")
        if split_k is not None and not 1 <= split_k <= MAX_SPLITS:
            return Rejection("split_k", "splits", f"k is split 1 to {MAX_SPLITS} ways")
        if pipeline in HOPPER_PIPELINES:
            return self._hopper(values)
        tile, wave, warp = (values[name] for name in ("tile", "wave", "warp"))
        order = pipeline, values["scheduler"], values.get("stages", TiledGemm.stages)
        built = TiledGemm(self.signature, tile, wave, warp, *order, split_k=split_k)
        return built.rejection(self.target) or (sparing and built.spilling(self.target)) or built

    def _hopper(self, values: Values) -> Sm90Gemm | Rejection:
        (m, n, k), (down, across) = values["tile"], values["cluster"]
        is_ping_pong, direct = values["pipeline"] == "tma_pingpong", self.signature.c.itemsize != 2
        block = Block(m, n, down, across, 1, values["stages"], is_ping_pong, direct=direct)
        built = Sm90Gemm(self.signature, block, values.get("split_k"))
        if k != built.tile_k:
            reason = f"the tma pipelines' k is {built.tile_k} for this type"
            return Rejection("tile", "divisibility", reason)
        if m not in (64, 128) or n not in (64, 128, 192, 256):
            return Rejection("tile", "divisibility", "a tile is 64 or 128 by 64, 128, 192 or 256")
        # A declared kernel must serve any result.
        return block._replace(direct=True).rejection(self.signature) or built

    def _hopper_completions(self, values: Values) -> Iterator[Mapping[str, Filled]]:
        depth = 128 // self.signature.a.itemsize
        tiles = [(128, side, depth) for side in (256, 128, 64)]
        return _products(
            values,
            pipeline=(["tma"], "Hopper's own kernel is the fastest on sm_90"),
            tile=(tiles, "the largest that the registers hold"),
            cluster=([(2, 1), (1, 1)], "two blocks share their loads where they can"),
            stages=(range(8, 1, -1), "as many as shared memory holds"),
        )

    @cached_property
    def _defaults(self) -> Sequence[TiledGemm]:
        return tiled_family(self.signature, self.target, "", "")

    def _tiled_completions(self, values: Values) -> Iterator[Mapping[str, Filled]]:
        tile = values.get("tile")
        reason = f"as in the nearest of {self.target.name}'s own instances"
        area = math.prod(tile[:2]) if tile else None
        defaults = sorted(self._defaults, key=lambda it: _apart(area, math.prod(it.tile[:2])))
        usual = defaults[0]
        needs_mem = values.get("scheduler") == "interwave" or "stages" in values
        pipeline = values.get("pipeline", "mem" if needs_mem else usual.pipeline)
        warps = [usual.warp, *self._warps]
        why_warp = "the chip's matrix instruction" if self._warps[0] != FMA_WARP else reason
        options: dict[str, tuple[Sequence[Any], str]] = {
            "tile": ([*(each.tile for each in defaults), *self._tiles_of(values)], reason),
            "warp": (warps, why_warp),
            "wave": ([usual.wave, *_WAVES], "the most usual that divides the tile"),
            "pipeline": (
                [pipeline],
                "mem has stages and interwave" if needs_mem else reason,
            ),
            "scheduler": (["intrawave"], "every pipeline has it"),
        }
        if pipeline == "mem":
            options["stages"] = ([2], "the fewest, which leave the most registers")
        elif pipeline == "async":
            options["stages"] = ([3, 2], "a third buffer where shared memory holds it")
        yield from _products(values, **options)
        options.pop("stages", None)
        while "pipeline" not in values and pipeline in _FALLBACKS:
            pipeline, why = _FALLBACKS[pipeline]
            options["pipeline"] = ([pipeline], why)
            yield from _products(values, **options)

    def _tiles_of(self, values: Values) -> list[Dim3]:
        """For a given wave or warp that divides none of the usual tiles."""
        waves_m, waves_n, _ = values.get("wave", _WAVES[0])
        m, n, k = values.get("warp", self._warps[0])
        return [(waves_m * m * each, waves_n * n * each, max(16, k)) for each in (2, 1)]


def _has_field(pipeline: str, field: str) -> bool:
    if pipeline in HOPPER_PIPELINES:
        return field not in _TILED_ONLY
    return field != "cluster" and (field != "stages" or pipeline in PIPELINES_WITH_STAGES)


def _apart(area: int | None, other: int) -> float:
    return 0 if area is None else abs(math.log2(max(area, 1)) - math.log2(other))


def _products(
    values: Values, **options: tuple[Sequence[Any], str]
) -> Iterator[Mapping[str, Filled]]:
    """Each option is a field's candidates, the best first, and the reason to give."""
    missing = {
        name: [Filled(each, reason) for each in dict.fromkeys(candidates)]
        for name, (candidates, reason) in options.items()
        if name not in values
    }
    for drawn in itertools.product(*missing.values()):
        yield dict(zip(missing, drawn, strict=True))

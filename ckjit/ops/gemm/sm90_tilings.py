"""Hopper's instances for a product, the fastest first."""

from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

from ckjit.ops.gemm.sm90 import Sm90Gemm, unsupported_operands
from ckjit.ops.gemm.sm90_block import FP8_TYPES, Block
from ckjit.ops.gemm.sm90_cost import Blocks
from ckjit.ops.gemm.sm90_layer_tiles import large_tiles, layer_tiles
from ckjit.products.problem import GemmProblem, Signature
from ckjit.products.tensor_maps import copy_engine_writes
from ckjit.targets import Dim3, Target


def _blocks(cluster: Dim3, tiles: str, **switches: bool) -> Iterator[Block]:
    """Their stages are yet to be filled in."""
    for tile in tiles.split():
        m, n = map(int, tile.split("x"))
        yield Block(m, n, *cluster, stages=0, **switches)


# Each that a stream of shapes reaches costs a compile. Of some hundreds, these together come
# nearest to the best for random products. A layout is offered those that it can take.
_SMALL = (
    *_blocks((1, 1, 1), "64x80 64x96 64x112 64x128 64x144"),
    *_blocks((1, 1, 1), "16x64 32x64 48x64 80x64 96x64 112x64 16x128", transposed=True),
    *_blocks((1, 1, 1), "64x64 64x128 64x192 64x256", ping_pong=True),
    *_blocks((1, 1, 1), "128x64 176x128", ping_pong=True, transposed=True),
)
_CLUSTERS = (
    *_blocks((1, 2, 1), "128x64"),
    *_blocks((1, 2, 1), "128x128", ping_pong=True),
    *_blocks((2, 1, 1), "128x256"),
    *_blocks((2, 2, 1), "64x64 128x64 128x128"),
    *_blocks((1, 1, 2), "64x64"),
    *_blocks((1, 1, 4), "64x64"),
    *_blocks((1, 1, 2), "16x64", transposed=True),
)
# With both operands across k no tile has fine steps, and these fill the chip instead.
_FOR_COARSE_STEPS = (*_blocks((1, 1, 2), "128x128 128x192 192x192 128x256"),)
# A layer has others in their place.
_LARGE = (
    *_blocks((1, 1, 1), "128x144 128x192 128x224 128x256 192x160"),
    *_blocks((1, 1, 1), "80x128 88x128 96x128 104x128 120x128", transposed=True),
    *_blocks((1, 1, 1), "136x128 152x128 168x128 192x128 200x128 232x128", transposed=True),
    *_blocks((1, 1, 1), "104x192 120x192 136x192 176x192 192x192 104x256", transposed=True),
    *_blocks((1, 1, 1), "136x256", transposed=True),
    *_blocks((1, 1, 1), "128x128 128x160 128x176", ping_pong=True),
    *_blocks((1, 1, 1), "192x64 112x128 144x128 160x128", ping_pong=True, transposed=True),
    *_blocks((1, 2, 1), "192x192"),
)
_GATED = (
    *_blocks((1, 1, 1), "64x64 64x128 128x64 128x80 128x96 128x112 128x128 192x64"),
    *_blocks((1, 1, 1), "192x80 192x96"),
    *_blocks((1, 1, 1), "128x64", ping_pong=True),
    *_blocks((2, 1, 1), "64x64"),
    *_blocks((1, 1, 2), "64x64"),
)
_FP8 = (
    *_blocks((1, 1, 1), "64x64 128x64 128x80 128x128"),
    *_blocks((1, 1, 1), "48x64 80x128 96x128 112x128", transposed=True),
    *_blocks((2, 1, 1), "128x112"),
    *_blocks((1, 1, 2), "64x64"),
    *_blocks((1, 1, 2), "32x64", transposed=True),
)
_DIRECT = (
    *_blocks((1, 1, 1), "64x64 64x128 128x64 128x128 128x192 128x256 192x192 256x128"),
    *_blocks((1, 1, 1), "64x256 128x128", ping_pong=True),
    *_blocks((1, 2, 1), "128x128", ping_pong=True),
    *_blocks((2, 1, 1), "64x256", ping_pong=True),
    *_blocks((2, 1, 1), "128x128"),
    *_blocks((1, 1, 2), "64x64"),
)
# Models' widths are multiples of this, while most sizes that vary are not.
_LAYER_STEP = 64


def hopper_instances(problem: GemmProblem, target: Target) -> Iterable[Sm90Gemm]:
    if target.name != "sm_90" or unsupported_operands(problem):
        return ()
    kind = _Kind.of(problem)
    is_layer = kind.is_plain and problem.n % _LAYER_STEP == 0 and problem.batches == 1
    offered, blocks = _offered(kind, problem.n * is_layer, target.compute_units)
    return map(offered.__getitem__, blocks.ranked(problem)) if offered else ()


def every_hopper_instance(problem: GemmProblem) -> list[Sm90Gemm]:
    """Those that a product of its kind is offered at any size."""
    kind = _Kind.of(problem)
    return kind.instances(
        [*kind.listed, *kind.further, *(kind.large_tiles if kind.is_plain else ())]
    )


class _Kind(NamedTuple):
    signature: Signature
    products: int
    direct: bool

    @classmethod
    def of(cls, problem: GemmProblem) -> "_Kind":
        return cls(problem.signature, problem.products, not copy_engine_writes(problem))

    @property
    def is_plain(self) -> bool:
        return self.products == 1 and not self.direct and self.signature.a.itemsize == 2

    @property
    def listed(self) -> Sequence[Block]:
        if self.signature.a in FP8_TYPES:
            return _FP8
        return (
            _GATED if self.products > 1 else _DIRECT if self.direct else _SMALL + _LARGE + _CLUSTERS
        )

    @property
    def further(self) -> Sequence[Block]:
        has_fine_steps = self.signature.a_along_k or self.signature.b_along_k
        return _FOR_COARSE_STEPS if self.is_plain and not has_fine_steps else ()

    @property
    def large_tiles(self) -> list[Block]:
        return large_tiles(self.signature.a_along_k, self.signature.b_along_k)

    def instances(self, blocks: Iterable[Block]) -> list[Sm90Gemm]:
        return list(filter(None, (_instance(self, each) for each in dict.fromkeys(blocks))))


@lru_cache(maxsize=4096)
def _instance(kind: _Kind, block: Block) -> Sm90Gemm | None:
    fitted = block.deepened(kind.direct, kind.products)
    return (
        None if fitted.rejection(kind.signature) else Sm90Gemm(kind.signature, Block(*fitted[:-1]))
    )


@lru_cache(maxsize=256)
def _offered(kind: _Kind, width: int, compute_units: int) -> tuple[Sequence[Sm90Gemm], Blocks]:
    """To a layer of that width, or with 0 to any product."""
    listed = kind.listed
    if width:
        listed = (*_SMALL, *layer_tiles(kind.large_tiles, width, compute_units), *_CLUSTERS)
    offered = kind.instances((*listed, *kind.further))
    blocks = [each.block._replace(products=kind.products) for each in offered]
    return offered, Blocks(blocks, compute_units)

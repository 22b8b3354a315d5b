"""Hopper's instances for a product, the fastest first."""

from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache

from ckjit.ops.gemm.problem import GemmProblem, Signature
from ckjit.ops.gemm.sm90 import Sm90Gemm, unsupported_operands
from ckjit.ops.gemm.sm90_block import FP8_TYPES, Block
from ckjit.ops.gemm.sm90_cost import Blocks
from ckjit.ops.gemm.tensor_maps import copy_engine_writes
from ckjit.targets import Dim3, Target


def _blocks(cluster: Dim3, tiles: str, **switches: bool) -> Iterator[Block]:
    """Their stages are yet to be filled in."""
    for tile in tiles.split():
        m, n = map(int, tile.split("x"))
        yield Block(m, n, *cluster, stages=0, **switches)


# Each that a stream of shapes reaches costs a compile. Of some hundreds, these together come
# nearest to the best for random products. A layout is offered those that it can take.
_PLAIN = (
    *_blocks((1, 1, 1), "64x80 64x96 64x112 64x128 64x144 128x144 128x192 128x224"),
    *_blocks((1, 1, 1), "128x256 192x160"),
    *_blocks((1, 1, 1), "16x64 32x64 48x64 80x64 96x64 112x64", transposed=True),
    *_blocks((1, 1, 1), "16x128 80x128 88x128 96x128 104x128 120x128", transposed=True),
    *_blocks((1, 1, 1), "136x128 152x128 168x128 192x128 200x128 232x128", transposed=True),
    *_blocks((1, 1, 1), "104x192 120x192 136x192 176x192 192x192 104x256", transposed=True),
    *_blocks((1, 1, 1), "136x256", transposed=True),
    *_blocks((1, 1, 1), "64x64 64x128 64x192 64x256 128x128 128x160", ping_pong=True),
    *_blocks((1, 1, 1), "128x176", ping_pong=True),
    *_blocks((1, 1, 1), "128x64 192x64 112x128 144x128", ping_pong=True, transposed=True),
    *_blocks((1, 1, 1), "160x128 176x128", ping_pong=True, transposed=True),
    *_blocks((1, 2, 1), "128x64 192x192"),
    *_blocks((2, 1, 1), "128x256"),
    *_blocks((2, 2, 1), "64x64 128x64 128x128"),
    *_blocks((1, 1, 2), "64x64"),
    *_blocks((1, 1, 4), "64x64"),
    *_blocks((2, 1, 1), "128x128", transposed=True),
    *_blocks((1, 1, 2), "16x64", transposed=True),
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
    *_blocks((1, 1, 1), "64x64 64x128 128x64 128x128 128x192 128x256 192x192"),
    *_blocks((1, 1, 1), "128x128", ping_pong=True),
    *_blocks((2, 1, 1), "128x128"),
    *_blocks((1, 1, 2), "64x64"),
)


def hopper_instances(problem: GemmProblem, target: Target) -> Iterable[Sm90Gemm]:
    if target.name != "sm_90" or unsupported_operands(problem):
        return ()
    direct = not copy_engine_writes(problem)
    offered, blocks = _offered(problem.signature, problem.products, direct, target.compute_units)
    return map(offered.__getitem__, blocks.ranked(problem)) if offered else ()


@lru_cache(maxsize=256)
def _offered(
    signature: Signature, products: int, direct: bool, compute_units: int
) -> tuple[Sequence[Sm90Gemm], Blocks]:
    listed = _GATED if products > 1 else _DIRECT if direct else _PLAIN
    if signature.a in FP8_TYPES:
        listed = _FP8
    fitted = (it.deepened(direct, products) for it in listed)
    valid = [it for it in fitted if not it.rejection(signature)]
    offered = [Sm90Gemm(signature, Block(*each[:-1])) for each in valid]
    return offered, Blocks(valid, compute_units)

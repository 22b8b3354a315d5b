"""Hopper's instances for a product, the fastest first."""

from collections.abc import Iterator, Sequence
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
    *_blocks((1, 1, 1), "64x80 64x96 128x64"),
    *_blocks((1, 2, 1), "128x64 128x192 128x256 192x128 192x192"),
    *_blocks((2, 1, 1), "64x64 64x96 64x160 128x80 128x112 128x144"),
    *_blocks((2, 1, 1), "128x256 192x112"),
    *_blocks((2, 2, 1), "64x64 128x64 128x128"),
    *_blocks((1, 1, 2), "64x64"),
    *_blocks((1, 2, 2), "128x128"),
    *_blocks((1, 1, 4), "64x64"),
    *_blocks((1, 1, 1), "16x64 32x64 48x64 80x128 80x192 96x128", transposed=True),
    *_blocks((1, 1, 1), "96x192 160x64", transposed=True),
    *_blocks((1, 2, 1), "96x64 112x256 144x192 144x256 160x256 176x128", transposed=True),
    *_blocks((1, 2, 1), "208x128", transposed=True),
    *_blocks((2, 1, 1), "96x64 96x128 96x192 112x192 128x64 128x128", transposed=True),
    *_blocks((2, 1, 1), "128x192 144x128 160x128 176x192 192x192 240x128", transposed=True),
    *_blocks((1, 1, 2), "16x64 32x64 48x64", transposed=True),
    *_blocks((2, 1, 2), "144x128", transposed=True),
    *_blocks((1, 1, 1), "64x64 64x128 128x128", ping_pong=True),
    *_blocks((1, 2, 1), "128x128", ping_pong=True),
    *_blocks((2, 1, 1), "128x160", ping_pong=True),
    *_blocks((1, 2, 1), "64x128 96x128 160x128", ping_pong=True, transposed=True),
)
_GATED = (
    *_blocks((1, 1, 1), "64x64 128x64"),
    *_blocks((1, 2, 1), "128x128 192x80 256x80"),
    *_blocks((2, 1, 1), "64x64 128x96 128x112 192x64"),
    *_blocks((1, 1, 2), "64x64"),
    *_blocks((1, 2, 1), "128x64", ping_pong=True),
    *_blocks((2, 1, 1), "128x64", ping_pong=True),
)
_FP8 = (
    *_blocks((1, 1, 1), "64x64 64x128 128x64"),
    *_blocks((1, 2, 1), "128x128"),
    *_blocks((2, 1, 1), "128x96 128x112 128x128"),
    *_blocks((1, 1, 2), "64x64"),
    *_blocks((2, 1, 1), "96x128", transposed=True),
    *_blocks((1, 1, 2), "32x64", transposed=True),
)
_DIRECT = (
    *_blocks((1, 1, 1), "64x64 64x128 128x64"),
    *_blocks((1, 2, 1), "128x192"),
    *_blocks((2, 1, 1), "128x128 128x256"),
    *_blocks((1, 1, 2), "64x64"),
    *_blocks((1, 2, 1), "128x128", ping_pong=True),
)


def hopper_instances(problem: GemmProblem, target: Target) -> list[Sm90Gemm]:
    if target.name != "sm_90" or unsupported_operands(problem):
        return []
    direct = not copy_engine_writes(problem)
    offered, blocks = _offered(problem.signature, problem.products, direct, target.compute_units)
    return [offered[at] for at in blocks.ranked(problem)] if offered else []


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

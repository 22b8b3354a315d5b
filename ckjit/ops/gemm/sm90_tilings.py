"""Hopper's instances for a product, the fastest first."""

from functools import lru_cache

from ckjit.ops.gemm.problem import GemmProblem, Signature
from ckjit.ops.gemm.sm90 import Sm90Gemm, copy_engine_writes
from ckjit.targets import Target

_Shape = tuple[int, int, int, int, int, bool]
# Tile, cluster, stages and ping-pong. Every entry that a stream of shapes reaches costs a compile,
# so a product is offered only those that often win for its kind.
_EVERYWHERE = ((128, 128, 1, 2, 6, True), (64, 64, 1, 1, 8, False))
_LARGEST, _THREE_QUARTERS = (128, 256, 2, 1, 4, False), (128, 192, 1, 2, 4, False)
_IN_BETWEEN = (
    (128, 128, 2, 2, 6, False),
    (128, 128, 2, 1, 6, False),
    (64, 128, 1, 1, 8, False),
    (128, 64, 1, 1, 8, False),
)
# Small tiles repay a cluster only over a long k, where they need few splits to fill the chip.
_DEEP, _DEEP_K = ((64, 128, 2, 1, 8, False), (128, 64, 2, 2, 8, False)), 2048


def hopper_instances(problem: GemmProblem, target: Target) -> list[Sm90Gemm]:
    if target.name != "sm_90":
        return []
    signature, direct = problem.signature, not copy_engine_writes(problem)
    # Where B lies across k, a changing n reaches the direct kernels too.
    shapes = [_LARGEST] * (signature.b_along_k or problem.n >= 256) + [*_EVERYWHERE]
    if not direct or signature.a.itemsize == 1:
        shapes += [_THREE_QUARTERS] * (signature.b_along_k or problem.m > 256) + [*_IN_BETWEEN]
        shapes += _DEEP * (problem.k >= _DEEP_K)
    valid = _valid(signature, direct, tuple(shapes), target)
    # What a call needs of them beyond its signature is the same for all.
    if not valid or valid[0].unsupported_reason(problem, target):
        return []
    return sorted(valid, key=lambda each: each.rank(problem, target))


@lru_cache(maxsize=256)
def _valid(
    signature: Signature, direct: bool, shapes: tuple[_Shape, ...], target: Target
) -> list[Sm90Gemm]:
    every = (Sm90Gemm(signature, *shape, direct) for shape in shapes)
    return [each for each in every if each.rejection(target) is None]

"""The order of the tiled kernel's instances for a product."""

import math
from collections.abc import Sequence

from ckjit.products.problem import GemmProblem
from ckjit.products.tiled import TiledGemm, is_bound_by_mfma
from ckjit.support.arithmetic import ceil_div
from ckjit.targets import Target

# A tile may pad the result to this many times what the tightest tile would.
_TOLERATED_PADDING = 1.4
# In a compute unit's multiplies. tools/check_tile_choice.py says how these were fitted.
_LOAD_COST, _STORE_COST = 384, 256
_PARTIAL_COST, _SPLIT_SUM_COST = 4096, 32_000_000


def rank_tiled(
    usable: Sequence[TiledGemm], problem: GemmProblem, target: Target
) -> list[TiledGemm]:
    """The fastest first. `usable` runs from the largest tile to the smallest."""
    if is_bound_by_mfma(problem, target):
        return sorted(usable, key=lambda each: _cost(each, problem, target))
    return _by_filling(usable, problem, target)


def rank_grouped(
    usable: Sequence[TiledGemm], problem: GemmProblem, target: Target
) -> list[TiledGemm]:
    """The same where the batches share the rows. On average each wastes half a tile."""
    groups = min(problem.m, problem.batches)

    def cost(instance: TiledGemm) -> float:
        m, n, _ = instance.tile
        tiles = max(groups, problem.m / m + groups / 2) * ceil_div(problem.n, n)
        n *= problem.products
        return max(1, tiles / target.compute_units) * (m * n + _LOAD_COST * (m + n))

    return sorted(usable, key=cost)


def _cost(instance: TiledGemm, problem: GemmProblem, target: Target) -> int:
    """The multiplies, loads and stores of the busiest compute unit, over its rounds of blocks."""
    (m, n, _), split = instance.tile, instance.split(problem, target)
    rounds = ceil_div(math.prod(problem.tiles(instance.tile)) * split.count, target.compute_units)
    depth = ceil_div(problem.k, split.count)
    main_loops = rounds * depth * (m * n + _LOAD_COST * (m + n))
    splitting = rounds * m * n * _PARTIAL_COST + _SPLIT_SUM_COST
    # Nothing overlaps the last tile's store.
    return main_loops + splitting * (split.count > 1) + m * n * _STORE_COST


def _by_filling(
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

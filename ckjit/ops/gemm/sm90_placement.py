"""The order of the tiles in Hopper's kernel, and which multiprocessor takes each.

L2 answers at once the multiprocessors of a GPC that ask for one line. That saves more than
multicast within a cluster does, if each GPC has a compact patch of tiles.
"""

import math
import struct
from functools import lru_cache
from typing import Any

from ckjit.core.plan import CLAIM_BYTES, MARK
from ckjit.ops.gemm.sm90_block import Block
from ckjit.support.arithmetic import ceil_div

PLACED_BLOCKS = 132
CLAIMS_BYTES = CLAIM_BYTES * (PLACED_BLOCKS + 1)
_PLACEMENT = struct.Struct(f"<Q{PLACED_BLOCKS}s4x")
UNUSED_PLACEMENT = bytes(_PLACEMENT.size)

# The pairs of multiprocessors in each GPC of a card that has 132. They are numbered in rounds, one
# from each GPC. The last four pairs lie in GPCs that differ from card to card.
_PAIRS_IN_GPCS, _USUAL_GPC = (4, 8, 8, 8, 8, 8, 9, 9), 16
_BAND_ROWS = 16
# With fewer tiles L2 has room to serve each on its own, and fewer steps of k do not repay a claim.
_FEWEST_TILES, _FEWEST_STEPS = 80, 6
# A band up to this much higher than a square patch is walked column by column.
_NEARLY_SQUARE = 1.4


def placement_pays(rows: Any, columns: Any, work: Any, steps: Any) -> Any:
    """Of `work` tiles, in matrices of so many rows and columns of them. Each may be an array."""
    return (rows > 1) & (columns > 1) & (work >= _FEWEST_TILES) & (steps >= _FEWEST_STEPS)


def walk(block: Block, rows: int, columns: int, in_patches: bool) -> tuple[int, ...]:
    """The bands and the strips of kernel_src/gemm/sm90_scheduler.h."""
    bands, strips = ceil_div(rows, _BAND_ROWS // block.cluster_m), columns
    if in_patches:
        square_height = math.sqrt(_USUAL_GPC * block.products * block.tile_n / block.tile_m)
        if ceil_div(rows, bands) > _NEARLY_SQUARE * square_height:
            strips = max(1, round(columns * min(square_height, 8) / _USUAL_GPC))
    return (*divmod(rows, bands), *divmod(columns, min(strips, columns)))


@lru_cache(maxsize=PLACED_BLOCKS)
def placement(at_work: int) -> bytes:
    """Gives each GPC a run of the first `at_work` numbers."""
    gpcs: list[list[int]] = [[] for _ in _PAIRS_IN_GPCS]
    ids = iter(range(PLACED_BLOCKS))
    for round in range(max(_PAIRS_IN_GPCS)):
        for gpc, pairs in zip(gpcs, _PAIRS_IN_GPCS, strict=True):
            gpc += [next(ids), next(ids)] if round < pairs else []
    # Every GPC has a port to L2, so they fill evenly, and one of each pair before the other.
    turns = {id: at for gpc in gpcs for at, id in enumerate(gpc[::2] + gpc[1::2])}
    in_order = [*(id for gpc in (*gpcs[1:], gpcs[0]) for id in gpc), *ids]
    working = set(sorted(in_order, key=lambda id: turns.get(id, PLACED_BLOCKS + id % 2))[:at_work])
    in_order.sort(key=lambda id: id not in working)
    return _PLACEMENT.pack(MARK, bytes(map(in_order.index, range(PLACED_BLOCKS))))

"""The large tiles that a layer is offered: those that best fill the waves at its width.

Every tile that fits would make over 60 kernels of one layer's stream of M, and one short list for
all layers leaves a tenth of the chip idle at some M of each.
"""

from collections.abc import Iterator
from functools import cache
from itertools import product

import numpy as np

from ckjit.ops.gemm.sm90_block import FINE_STEP, MAX_SIDE, Block
from ckjit.products.tensor_maps import BOX_ROWS

_MOST_TILES = 24
_HEIGHTS, _SHORTEST = (128, 192, 256), 80
_TOKENS = np.r_[128:1024:8, 1024:2048:16, 2048:8192:96].astype(np.float32)
# These are fitted to the cost model, at random widths. Loads are the lines for each result, which
# cost a little, and past a limit are waited for.
_TIME_PER_LOAD, _LOADS_IN_TIME, _TIME_PER_LATE_LOAD = 3, 1 / 66, 33
# Ping-pong hides every store but the last, which takes twice as long.
_PING_PONG, _LAST_STORE = 0.97, 0.062
# A product of one wave is short, so that an idle multiprocessor costs it the most.
_WEIGHT_OF_ONE_WAVE = 4


@cache
def large_tiles(a_along_k: bool, b_along_k: bool) -> list[Block]:
    """Their stages are yet to be filled in. Only an operand along k has fine steps."""
    found = []
    lengths, switch = range(_SHORTEST, MAX_SIDE + 1, FINE_STEP), (False, True)
    for transposed, ping_pong, height, length in product(switch, switch, _HEIGHTS, lengths):
        if length % BOX_ROWS == 0 or (a_along_k if transposed else b_along_k):
            m, n = (length, height) if transposed else (height, length)
            found.append(Block(m, n, 1, 1, 1, 0, ping_pong, transposed))
    return [each for each in found if each.sums <= each.most_sums]


def layer_tiles(tiles: list[Block], n: int, compute_units: int) -> Iterator[Block]:
    """Chosen greedily, by the busiest multiprocessor's work, after the largest products' tile."""
    sides = np.array([(it.tile_m, it.tile_n, it.ping_pong) for it in tiles], np.float32)
    tile_m, tile_n, ping_pong = sides.T[:, :, None]
    waves = np.ceil(np.ceil(_TOKENS / tile_m) * np.ceil(n / tile_n) / compute_units)
    loads = 1 / tile_m + 1 / tile_n
    waits = loads * _TIME_PER_LOAD + np.maximum(loads - _LOADS_IN_TIME, 0) * _TIME_PER_LATE_LOAD
    times = np.where(ping_pong, waves * _PING_PONG + _LAST_STORE, waves)
    times *= tile_m * tile_n * (1 + waits)
    losses = (times / times.min(0)) ** 2
    losses[:, waves.min(0) == 1] *= _WEIGHT_OF_ONE_WAVE
    best = [(it.tile_m, it.tile_n) for it in tiles].index((128, 256))
    least = losses[best]
    for _ in range(_MOST_TILES):
        yield tiles[best]
        best = int(np.minimum(losses, least).sum(1).argmin())
        least = np.minimum(least, losses[best])

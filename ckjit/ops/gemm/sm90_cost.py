"""About how long Hopper's kernel takes, to choose its block and its split.

An estimate counts the busiest multiprocessor's steps, and the bytes from memory. It is blind to
what L2 does, which is worth up to a third, so a small neural network corrects it. The weights are
in sm90_cost.json, which tools/fit_hopper.py makes from timings of random products.
"""

import math
from collections.abc import Sequence
from functools import cache, cached_property, lru_cache
from typing import Any, NamedTuple

import numpy as np

from ckjit.core.matrix import Matrix
from ckjit.ops.gemm.sm90_block import FINE_STEP, FP8_TYPES, Block
from ckjit.ops.gemm.sm90_placement import placement_pays
from ckjit.products.problem import GemmProblem
from ckjit.products.split import Split
from ckjit.products.tensor_maps import BOX_ROWS, LINE_BYTES
from ckjit.support.arithmetic import ceil_div, round_up
from ckjit.targets import Target

Numbers = Any
"""A NumPy array of float64."""
WEIGHTS_FILE = "sm90_cost.json"
MOST_CORRECTION = 1.0
"""Of the time's logarithm."""
MOST_MULTIPLIES = 2**37
"""Of the products that the network is fitted to."""
# In shrinking a product, a batch counts as so many rows.
_BATCH_WEIGHT = 64
_LINE_ELEMENTS, _REMEMBERED_RANKINGS = 64, 2**14
# In microseconds. A step multiplies one line of k.
_LAUNCH, _STEP_PER_SUM, _STEP_PER_LINE, _STORE_PER_RESULT = 2.0, 1.65e-5, 0.9e-3, 3e-5
_SPLIT_SUM_LAUNCH, _PER_PARTIAL_SUM, _PER_BYTE = 1.0, 2e-6, 1 / 3.1e6
_MIN_STEPS_PER_SPLIT, _SECTOR_BYTES, _INPUTS_AT_WORK = 2, 32, 9
# A product larger than those that were timed throttles the card, and then pays for what it loads.
# No tile gains on 128x256 by that: a squarer one reads shared memory more.
_POWER_PER_LOAD, _FEWEST_LOADS = 28, 1 / 128 + 1 / 256
# A cluster that splits k starts afresh for each tile, which in many waves costs this much.
_NOT_PERSISTENT = 1.15
# With so long a k, such a product is bound by its multiplies, which the count alone gets right.
_LINES_OF_LONG_K = 32
_BLOCKS_AT_WORK = 5
"""Among the inputs at work: the logarithm of those in an average wave."""
# Few tiles were timed that are a whole slab larger than the result, and none can gain by it.
_OVERSIZED = 1.1
# Of the splits that would fill the chip.
_SHARES_OF_ROOM = np.array([[0], [0.5], [1]])


class Network(NamedTuple):
    """Its inputs are those of a block at work, then the block's own, then the product's."""

    highest: Numbers
    """Of each input that it was fitted to. Larger ones are cut off."""
    layers: list[tuple[Numbers, Numbers]]


class Estimates(NamedTuple):
    """Each has a row for each choice of splits, and a column for each block."""

    splits: Numbers
    microseconds: Numbers
    inputs: Numbers
    """For the network, along a further first axis."""


class Product(NamedTuple):
    """All that the model sees of a problem."""

    m: int
    """Rounded up to the finest step of a tile, so that neighbouring sizes share one ranking."""
    n: int
    lines: int
    """Of k."""
    batches: int
    products: int
    result_itemsize: int
    fewest_splits: int
    most_splits: int
    switches: tuple[bool, ...]
    loads_at_full_rate: bool
    """Its operands have 16 bits, and their lines start on those of L2."""

    @classmethod
    def of(cls, problem: GemmProblem) -> "Product":
        a, b = problem.a, problem.b
        lines = ceil_div(problem.k * a.dtype.itemsize, LINE_BYTES)
        sizes = round_up(problem.m, FINE_STEP), problem.n, lines, problem.batches or 1
        splits = Split.fewest(problem), min(lines // _MIN_STEPS_PER_SPLIT, Split.most(problem))
        is_fused = bool(problem.activation or problem.epilogue)
        switches = is_fused, a.dtype in FP8_TYPES, *_inputs_of_operand(a), *_inputs_of_operand(b)
        is_full = a.dtype.itemsize == 2 and not (
            _inputs_of_operand(a)[1] or _inputs_of_operand(b)[1]
        )
        return cls(*sizes, problem.products, problem.c.dtype.itemsize, *splits, switches, is_full)

    @property
    def memory_microseconds(self) -> float:
        read = (self.m + self.products * self.n) * self.lines * LINE_BYTES
        return self.batches * (read + self.m * self.n * self.result_itemsize) * _PER_BYTE

    @property
    def inputs(self) -> list[float]:
        """For the network."""
        sizes = *self[:4], self.result_itemsize, 1 + self.memory_microseconds
        return [*map(math.log, sizes), *self.switches]

    def shrunk(self) -> "Product":
        """One of the same kind, of a size that the network has seen."""
        sizes = [self.m, self.n, self.lines * _LINE_ELEMENTS, self.batches * _BATCH_WEIGHT]
        if math.prod(sizes) <= MOST_MULTIPLIES * _BATCH_WEIGHT:
            return self
        while math.prod(sizes) > MOST_MULTIPLIES * _BATCH_WEIGHT:
            sizes[sizes.index(max(sizes))] //= 2
        m, n, k, batches = sizes
        return Product(m, n, k // _LINE_ELEMENTS, batches // _BATCH_WEIGHT, *self[4:])


class Blocks:
    """Some blocks, as arrays, so that a call times them all at once."""

    def __init__(self, blocks: Sequence[Block], compute_units: int) -> None:
        def column(of: Any) -> Numbers:
            return np.array([of(each) for each in blocks], float)

        self._blocks, self._compute_units = blocks, compute_units
        self._down = column(lambda it: it.tile_m * it.cluster_m)
        self._across = column(lambda it: it.tile_n * it.cluster_n)
        self._deep, self._cluster = column(lambda it: it.cluster_k), column(lambda it: it.cluster)
        self._at_once = column(lambda it: it.clusters_at_once(compute_units))
        self._splitting_room = self._at_once * (self._deep == 1)
        self._step = column(_step_microseconds)
        self._store = column(lambda it: it.tile_m * it.tile_n * _STORE_PER_RESULT)
        self._longest_side = np.maximum(self._down, self._across).max(initial=0)
        self._power = column(_power_drawn)
        self._is_lone = self._cluster == 1
        self.inputs = column(_inputs_of_block)

    def estimates(self, product: Product, splits: Numbers = None) -> Estimates:
        """With `splits`, of those alone."""
        down, across = np.ceil(product.m / self._down), np.ceil(product.n / self._across)
        tiles = down * across * product.batches
        if splits is None:
            splits = self._splits_to_try(product, tiles)
        steps = np.ceil(product.lines / (splits * self._deep))
        work = tiles * splits
        waves = np.ceil(work / self._at_once)
        on_chip = waves * (steps * self._step + self._store)
        total = np.maximum(on_chip, product.memory_microseconds) + _LAUNCH
        if splits.max() > 1:
            sums = product.products * product.batches * product.m * product.n
            total += (splits > 1) * (_SPLIT_SUM_LAUNCH + splits * (sums * _PER_PARTIAL_SUM))
        placed = 1 + (self._is_lone & placement_pays(down, across, work, steps))
        inputs = np.empty((_INPUTS_AT_WORK, *steps.shape))
        inputs[0], inputs[1] = down, across
        inputs[2:] = splits, steps, waves, work / waves * self._cluster, on_chip, total, placed
        return Estimates(splits, total, np.log(inputs))

    def _splits_to_try(self, product: Product, tiles: Numbers) -> Numbers:
        """One; and where tiles are few, enough to fill half the chip, or all of it."""
        room = np.minimum(self._splitting_room // tiles, product.most_splits)
        if room.max() < 2:
            return np.full((1, len(tiles)), float(product.fewest_splits))
        wanted = np.maximum(np.floor(room * _SHARES_OF_ROOM), product.fewest_splits)
        return np.ceil(product.lines / np.ceil(product.lines / wanted))

    @cached_property
    def _first_layer(self) -> Numbers:
        """What the blocks' own inputs add to it."""
        weights, bias = _network().layers[0]
        return self.inputs @ weights[_INPUTS_AT_WORK:][: self.inputs.shape[1]] + bias

    def corrected(self, product: Product) -> tuple[Numbers, Numbers]:
        """For each choice of splits and each block, the splits and the microseconds."""
        splits, microseconds, at_work = self.estimates(product)
        if (seen := product.shrunk()) is not product:
            at_work = self.estimates(seen, splits).inputs
        highest, ((weights, _), *further) = _network()
        first, own = _INPUTS_AT_WORK, _INPUTS_AT_WORK + self.inputs.shape[1]
        of_product = np.minimum(seen.inputs, highest[own:]) @ weights[own:]
        values = np.minimum(at_work.reshape(first, -1).T, highest[:first]) @ weights[:first]
        values.reshape(*splits.shape, -1)[:] += self._first_layer + of_product
        for weights, bias in further:
            values = np.maximum(values, 0.0, out=values) @ weights
            values += bias
        correction = np.tanh(values.reshape(splits.shape)) * MOST_CORRECTION
        return splits, microseconds * np.exp(correction)

    def ranked(self, problem: GemmProblem) -> Sequence[int]:
        """Their numbers, the fastest first."""
        return _ranked(self, Product.of(problem))

    def rank(self, product: Product) -> Sequence[int]:
        """It notes the best splits of the fastest, which is about to be planned."""
        throttles = product.shrunk() is not product
        if throttles and product.lines >= _LINES_OF_LONG_K and product.loads_at_full_rate:
            splits, microseconds, at_work = self.estimates(product)
            # Multiprocessors that idle in the last wave leave their power to the others.
            microseconds = microseconds * np.exp(at_work[_BLOCKS_AT_WORK] / 2)
        else:
            splits, microseconds = self.corrected(product)
        best = microseconds.min(0)
        if throttles and product.lines >= _LINES_OF_LONG_K:
            best *= self._power
        if min(product.m, product.n) < self._longest_side:
            excess = np.maximum(self._down - product.m, self._across - product.n)
            best[excess >= BOX_ROWS] *= _OVERSIZED
        order = best.argsort(kind="stable")
        if len(_best_splits) >= _REMEMBERED_RANKINGS:
            _best_splits.clear()
        key = self._blocks[order[0]], product, self._compute_units
        _best_splits[key] = int(splits[microseconds[:, order[0]].argmin(), order[0]])
        return bytes(order.tolist())


_ranked = lru_cache(maxsize=_REMEMBERED_RANKINGS)(Blocks.rank)
_best_splits: dict[tuple[Block, Product, int], int] = {}


def best_splits(block: Block, problem: GemmProblem, target: Target) -> int:
    tile = block.tile_m * block.cluster_m, block.tile_n * block.cluster_n, 1
    units = target.compute_units
    if block.cluster_k > 1 or 2 * math.prod(problem.tiles(tile)) > block.clusters_at_once(units):
        return 1
    if known := _best_splits.get((block, product := Product.of(problem), units)):
        return known
    splits, microseconds = _alone(block, units).corrected(product)
    return int(splits[microseconds.argmin(), 0])


def _inputs_of_operand(operand: Matrix) -> tuple[bool, ...]:
    """Lines load more slowly if they start off a line of L2, or off a sector, or are short."""
    pitch, is_short = operand.pitch_bytes, operand.line_length < BOX_ROWS
    return operand.along_rows, pitch % LINE_BYTES > 0, pitch % _SECTOR_BYTES > 0, is_short


def _inputs_of_block(block: Block) -> list[float]:
    *sizes, ping_pong, transposed, direct, products = block
    sizes += [products, block.consumers, block.slabs, block.buffers]
    return [*map(math.log, sizes), ping_pong, transposed, direct]


def _power_drawn(block: Block) -> float:
    loads = 1 / block.tile_m + 1 / (block.products * block.tile_n)
    drawn = 1 + _POWER_PER_LOAD * max(loads, _FEWEST_LOADS)
    return drawn * (_NOT_PERSISTENT if block.cluster_k > 1 else 1)


def _step_microseconds(block: Block) -> float:
    sums = block.products * block.tile_m * block.tile_n
    return max(sums * _STEP_PER_SUM, block.stage_bytes // LINE_BYTES * _STEP_PER_LINE)


@lru_cache(maxsize=256)
def _alone(block: Block, compute_units: int) -> Blocks:
    return Blocks([block], compute_units)


@cache
def _network() -> Network:
    import json
    from pathlib import Path

    stored = json.loads(Path(__file__).with_name(WEIGHTS_FILE).read_bytes())
    layers = [(np.array(weights), np.array(bias)) for weights, bias in stored["layers"]]
    return Network(np.array(stored["highest"]), layers)

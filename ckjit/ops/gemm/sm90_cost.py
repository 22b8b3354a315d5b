"""About how long Hopper's kernel takes, to choose its block and its split.

An estimate counts the busiest multiprocessor's steps, and the bytes from memory. It is blind to
what L2 does, which is worth up to a third, so a small neural network corrects it. The weights are
in sm90_cost.json, which tools/fit_hopper.py makes from timings of random products.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cache, cached_property, lru_cache
from typing import Any, NamedTuple

import numpy as np

from ckjit.ops.gemm.problem import GemmProblem, Matrix
from ckjit.ops.gemm.sm90_block import FP8_TYPES, Block
from ckjit.ops.gemm.split import Split
from ckjit.ops.gemm.tensor_maps import BOX_ROWS, LINE_BYTES
from ckjit.support.arithmetic import ceil_div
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
# In microseconds. A step multiplies one line of k.
_LAUNCH, _STEP_PER_SUM, _STEP_PER_LINE, _STORE_PER_RESULT = 2.0, 1.65e-5, 0.9e-3, 3e-5
_SPLIT_SUM_LAUNCH, _PER_PARTIAL_SUM, _PER_BYTE = 1.0, 2e-6, 1 / 3.1e6
_MIN_STEPS_PER_SPLIT, _SECTOR_BYTES, _INPUTS_AT_WORK = 2, 32, 8
# Of the splits that would fill the chip.
_SHARES_OF_ROOM = np.array([[0], [0.5], [1]])


class Network(NamedTuple):
    """Its inputs are those of a block at work, then the block's own, then the problem's."""

    highest: Numbers
    """Of each input that it was fitted to. Larger ones are cut off."""
    layers: list[tuple[Numbers, Numbers]]


class Estimates(NamedTuple):
    """Each has a row for each choice of splits, and a column for each block."""

    splits: Numbers
    microseconds: Numbers
    inputs: Numbers
    """For the network, along a further first axis."""


class Blocks:
    """Some blocks, as arrays, so that a call times them all at once."""

    def __init__(self, blocks: Sequence[Block], compute_units: int) -> None:
        def column(of: Any) -> Numbers:
            return np.array([of(each) for each in blocks], float)

        self._down = column(lambda it: it.tile_m * it.cluster_m)
        self._across = column(lambda it: it.tile_n * it.cluster_n)
        self._deep, self._cluster = column(lambda it: it.cluster_k), column(lambda it: it.cluster)
        self._at_once = column(lambda it: it.clusters_at_once(compute_units))
        self._splitting_room = self._at_once * (self._deep == 1)
        self._step = column(_step_microseconds)
        self._store = column(lambda it: it.tile_m * it.tile_n * _STORE_PER_RESULT)
        self.inputs = column(_inputs_of_block)

    def estimates(self, problem: GemmProblem, splits: Numbers = None) -> Estimates:
        """With `splits`, of those alone."""
        down, across = np.ceil(problem.m / self._down), np.ceil(problem.n / self._across)
        tiles, lines = down * across * problem.batches, _lines_of_k(problem)
        if splits is None:
            splits = self._splits_to_try(problem, tiles, lines)
        steps = np.ceil(lines / (splits * self._deep))
        work = tiles * splits
        waves = np.ceil(work / self._at_once)
        on_chip = waves * (steps * self._step + self._store)
        total = np.maximum(on_chip, _memory_microseconds(problem)) + _LAUNCH
        if len(splits) > 1 or splits.max() > 1:
            sums = problem.products * problem.batches * problem.m * problem.n
            total += (splits > 1) * (_SPLIT_SUM_LAUNCH + splits * (sums * _PER_PARTIAL_SUM))
        inputs = np.empty((_INPUTS_AT_WORK, *steps.shape))
        busy = work / waves * self._cluster
        for at, each in enumerate((down, across, splits, steps, waves, busy, on_chip, total)):
            inputs[at] = each
        return Estimates(splits, total, np.log(inputs))

    def _splits_to_try(self, problem: GemmProblem, tiles: Numbers, lines: int) -> Numbers:
        """One; and where tiles are few, enough to fill half the chip, or all of it."""
        fewest, room = Split.fewest(problem), self._splitting_room // tiles
        if room.max() < 2:
            return np.full((1, len(tiles)), float(fewest))
        room = np.minimum(room, min(lines // _MIN_STEPS_PER_SPLIT, Split.most(problem)))
        wanted = np.maximum(np.floor(room * _SHARES_OF_ROOM), fewest)
        return np.ceil(lines / np.ceil(lines / wanted))

    @cached_property
    def _first_layer(self) -> Numbers:
        """What the blocks' own inputs add to it."""
        weights, bias = _network().layers[0]
        return self.inputs @ weights[_INPUTS_AT_WORK:][: self.inputs.shape[1]] + bias

    def corrected(self, problem: GemmProblem) -> tuple[Numbers, Numbers]:
        """For each choice of splits and each block, the splits and the microseconds."""
        if not problem.batches:
            problem = replace(problem, batch_sizes=(1,))
        splits, microseconds, at_work = self.estimates(problem)
        if problem.batches * problem.m * problem.n * problem.k > MOST_MULTIPLIES:
            at_work = self.estimates(problem := _shrunk(problem), splits).inputs
        highest, ((weights, _), *further) = _network()
        first, own = _INPUTS_AT_WORK, _INPUTS_AT_WORK + self.inputs.shape[1]
        of_problem = np.minimum(inputs_of_problem(problem), highest[own:]) @ weights[own:]
        values = np.minimum(at_work.reshape(first, -1).T, highest[:first]) @ weights[:first]
        values.reshape(*splits.shape, -1)[:] += self._first_layer + of_problem
        for weights, bias in further:
            values = np.maximum(values, 0.0, out=values) @ weights
            values += bias
        correction = np.tanh(values.reshape(splits.shape)) * MOST_CORRECTION
        return splits, microseconds * np.exp(correction)

    def ranked(self, problem: GemmProblem) -> list[int]:
        """Their numbers, the fastest first."""
        order: list[int] = self.corrected(problem)[1].min(0).argsort(kind="stable").tolist()
        return order


def best_splits(block: Block, problem: GemmProblem, target: Target) -> int:
    tile = block.tile_m * block.cluster_m, block.tile_n * block.cluster_n, 1
    has_room = 2 * math.prod(problem.tiles(tile)) <= block.clusters_at_once(target.compute_units)
    if block.cluster_k > 1 or not has_room:
        return 1
    splits, microseconds = _alone(block, target.compute_units).corrected(problem)
    return int(splits[microseconds.argmin(), 0])


def _shrunk(problem: GemmProblem) -> GemmProblem:
    """A product of the same kind, of a size that the network has seen."""
    sizes = [problem.batches * _BATCH_WEIGHT, problem.m, problem.n, problem.k]
    while math.prod(sizes) > MOST_MULTIPLIES * _BATCH_WEIGHT:
        sizes[sizes.index(max(sizes))] //= 2
    batches, m, n, k = sizes
    a, b = replace(problem.a, rows=m, length=k), replace(problem.b, rows=n, length=k)
    return replace(problem, a=a, b=b, batch_sizes=(batches // _BATCH_WEIGHT,))


def inputs_of_problem(problem: GemmProblem) -> list[float]:
    a, b = problem.a, problem.b
    sizes = problem.m, problem.n, _lines_of_k(problem), problem.batches, problem.c.dtype.itemsize
    is_fused = bool(problem.activation or problem.epilogue)
    return [
        *map(math.log, (*sizes, 1 + _memory_microseconds(problem))),
        *(is_fused, a.dtype in FP8_TYPES, *_inputs_of_operand(a), *_inputs_of_operand(b)),
    ]


def _inputs_of_operand(operand: Matrix) -> tuple[bool, ...]:
    """Lines load more slowly if they start off a line of L2, or off a sector, or are short."""
    pitch, is_short = operand.pitch_bytes, operand.line_length < BOX_ROWS
    return operand.along_rows, pitch % LINE_BYTES > 0, pitch % _SECTOR_BYTES > 0, is_short


def _inputs_of_block(block: Block) -> list[float]:
    *sizes, ping_pong, transposed, direct, products = block
    sizes += [products, block.consumers, block.slabs, block.buffers]
    return [*map(math.log, sizes), ping_pong, transposed, direct]


def _step_microseconds(block: Block) -> float:
    sums = block.products * block.tile_m * block.tile_n
    return max(sums * _STEP_PER_SUM, block.stage_bytes // LINE_BYTES * _STEP_PER_LINE)


def _lines_of_k(problem: GemmProblem) -> int:
    return ceil_div(problem.k * problem.a.dtype.itemsize, LINE_BYTES)


def _memory_microseconds(problem: GemmProblem) -> float:
    m, n, k = problem.m, problem.n, problem.k
    read = (m + problem.products * n) * k * problem.a.dtype.itemsize
    return problem.batches * (read + m * n * problem.c.dtype.itemsize) * _PER_BYTE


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

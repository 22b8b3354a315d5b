"""About how long Hopper's kernel takes, to choose its tile and its split.

The constants are a fit to timings of 16-bit products on an H100; see docs/benchmarks.md.
"""

import math
from typing import Any

from ckjit.ops.gemm.problem import GemmProblem, Matrix
from ckjit.support.arithmetic import ceil_div
from ckjit.targets import Target

_LINE_BYTES, _SECTOR_BYTES = 128, 32
# In microseconds. A step multiplies one line of k.
_STEP_PER_RESULT, _STEP_PER_LINE, _MEMORY_LATENCY = 1.98e-5, 1.0e-3, 0.289
_STORE_PER_RESULT, _STORE_PER_PARTIAL = 3.86e-5, 10.0e-5
_TILE_START, _CLUSTER_LAUNCH, _SPLIT_SUM_LAUNCH = 0.295, 0.34, 0.853
# In bytes a microsecond.
_L2_RATE, _MEMORY_RATE, _PARTIALS_RATE = 11.6e6, 3.44e6, 2.16e6
# In plain stores of a tile by two warpgroups.
_DIRECT_STORE, _FUSED_ARITHMETIC, _LONE_WARPGROUP, _PING_PONG_LAST_STORE = 2.72, 1.8, 1.2, 1.13
# In aligned lines, for a line that starts off a multiple of 128 bytes, or even of 32.
_OFF_A_LINE, _OFF_A_SECTOR = 1.6, 2.2
# Every block asks for the same few sectors of a narrow operand, which crowds L2 besides.
_NARROW_LINE, _NARROW_CROWDING = 1.77, 3.32
# The matrix cores and L2 overlap, but not perfectly when they take about as long.
_OVERLAP = 8
# The share of L2's time that memory's is longer by.
_L2_IN_MEMORY = 0.256


def microseconds(instance: Any, problem: GemmProblem, target: Target, splits: int) -> float:
    """Returns the time of an Sm90Gemm, beyond a launch."""
    work_tiles = max(1, math.prod(problem.tiles(instance.tile)) * splits)
    waves: int = ceil_div(work_tiles, instance.clusters_at_once(target.compute_units))
    multiplying = _multiplying(instance, problem, work_tiles, waves, splits)

    a_store = min(instance.tile_m, problem.m) * min(instance.tile_n, problem.n)
    extra: float = _CLUSTER_LAUNCH * (instance.cluster > 1)
    if splits > 1:
        sums = splits * problem.batches * problem.m * problem.n
        extra += _SPLIT_SUM_LAUNCH + sums * problem.signature.sum.itemsize / _PARTIALS_RATE
        storing: float = a_store * _STORE_PER_PARTIAL
    else:
        arithmetic = _FUSED_ARITHMETIC * bool(problem.activation or problem.epilogue)
        direct = _DIRECT_STORE * (_LONE_WARPGROUP if instance.consumers == 1 else 1)
        storing = a_store * _STORE_PER_RESULT * (arithmetic + (direct if instance.direct else 1))
    if instance.ping_pong:
        return extra + max(multiplying, waves * storing) + _PING_PONG_LAST_STORE * storing
    return extra + multiplying + waves * storing + (waves - 1) * _TILE_START


def _multiplying(instance: Any, problem: GemmProblem, tiles: int, waves: int, splits: int) -> float:
    a, b, c = problem.a, problem.b, problem.c
    steps = ceil_div(problem.k, splits * instance.tile_k)
    shares = ((a, instance.tile_m, instance.cluster_n), (b, instance.tile_n, instance.cluster_m))
    lines = sum(_lines(operand, rows) / sharers for operand, rows, sharers in shares)
    narrow = [sharers for operand, _, sharers in shares if _is_narrow(operand)]
    crowding = sum(_NARROW_CROWDING * instance.tile_k / sharers for sharers in narrow)

    step = max(instance.tile_m * instance.tile_n * _STEP_PER_RESULT, lines * _STEP_PER_LINE)
    in_turn = waves * steps * step
    from_l2 = tiles * instance.cluster * steps * (lines + crowding) * _LINE_BYTES / _L2_RATE
    moved = problem.batches * sum(it.rows * it.length * it.dtype.itemsize for it in (a, b, c))
    waiting = waves * steps * _MEMORY_LATENCY / instance.stages
    from_memory = moved / _MEMORY_RATE + waiting + _L2_IN_MEMORY * from_l2
    on_chip = math.pow(in_turn**_OVERLAP + from_l2**_OVERLAP, 1 / _OVERLAP)
    return max(on_chip, from_memory)


def _is_narrow(operand: Matrix) -> bool:
    return not operand.along_rows and operand.rows * operand.dtype.itemsize < _LINE_BYTES


def _lines(operand: Matrix, tile_rows: int) -> float:
    """What a step's loads of it cost, in aligned lines."""
    if _is_narrow(operand):
        return _NARROW_LINE * _LINE_BYTES / operand.dtype.itemsize
    rows = min(tile_rows, operand.rows)
    if operand.pitch_bytes % _SECTOR_BYTES:
        return rows * _OFF_A_SECTOR
    return rows * _OFF_A_LINE if operand.pitch_bytes % _LINE_BYTES else rows

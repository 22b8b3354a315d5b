"""About how long Hopper's kernel takes, to choose its tile and its split.

The constants are a fit to timings of 16-bit products on an H100, by docs/benchmarks.md's method.
"""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from ckjit.dispatch.plan import ceil_div
from ckjit.ops.gemm.problem import GemmProblem
from ckjit.targets import Target

if TYPE_CHECKING:
    from ckjit.ops.gemm.sm90 import Sm90Gemm

# In microseconds. A step multiplies 128 bytes of k.
_STEP_PER_RESULT, _STEP_PER_LOADED_LINE = 1.84e-5, 0.93e-3
_MEMORY_LATENCY = 0.48
_STORE_PER_RESULT, _DIRECT_STORE_COST = 4.79e-5, 4.04
_TILE_START, _CLUSTER_LAUNCH, _SPLIT_SUM_LAUNCH = 0.09, 0.15, 1.63
# In bytes a microsecond.
_L2_RATE, _MEMORY_RATE, _PARTIALS_RATE = 10.91e6, 3.02e6, 1.62e6
# The matrix cores, L2 and memory overlap, but not perfectly when they take about as long.
_OVERLAP = 4


def microseconds(instance: Sm90Gemm, problem: GemmProblem, target: Target, splits: int) -> float:
    """Beyond a launch."""
    tile, cluster = instance.tile, instance.cluster
    m, n, k, itemsize = problem.m, problem.n, problem.k, problem.a.dtype.itemsize
    rows, columns, depth = instance.tile_m, instance.tile_n, instance.tile_k
    jobs = max(1, math.prod(problem.tiles(tile)) * splits)
    waves, steps = (
        ceil_div(jobs, max(1, target.compute_units // cluster)),
        ceil_div(k, splits * depth),
    )

    step = max(rows * columns * _STEP_PER_RESULT, (rows + columns) * _STEP_PER_LOADED_LINE)
    from_l2 = jobs * steps * (min(tile[0], m) + min(columns, n)) * depth * itemsize / _L2_RATE
    operand_bytes = problem.batches * (m + n) * k * itemsize
    from_memory = operand_bytes / _MEMORY_RATE + waves * steps * _MEMORY_LATENCY / instance.stages
    limits = (waves * steps * step, from_l2, from_memory)
    multiplying = math.pow(sum(limit**_OVERLAP for limit in limits), 1 / _OVERLAP)

    if splits > 1:
        storing = (
            _SPLIT_SUM_LAUNCH
            + splits * problem.batches * m * n * problem.signature.sum.itemsize / _PARTIALS_RATE
        )
    else:
        a_tile = min(rows, m) * min(columns, n) * _STORE_PER_RESULT
        storing = waves * a_tile * (_DIRECT_STORE_COST if instance.direct else 1)
    return multiplying + storing + waves * _TILE_START + _CLUSTER_LAUNCH * (cluster > 1)

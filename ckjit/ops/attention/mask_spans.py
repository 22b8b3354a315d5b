"""The launches that find what a mask leaves to each token: kernel_src/attention/list_*_spans.hip.

Each function returns its launch, if that pays, and the MaskSpans that later kernels take.
"""

import math

from ckjit.arrays.layout import VECTOR_BYTES
from ckjit.core.matrix_walk import THREADS, MatrixWalk
from ckjit.core.plan import Plan, Slot, Struct
from ckjit.jit.template import Kernel
from ckjit.ops.attention.problem import AttentionProblem
from ckjit.support.arithmetic import ceil_div
from ckjit.targets import Target

_OF_ROWS, _OF_KEYS, _SPAN_BYTES = Slot("row spans"), Slot("key spans"), 16
# A smaller mask is read sooner than a launch starts.
_LEAST_KEYS, _LEAST_ROWS = 1024, 64
_KEYS_TO_A_BLOCK = 32


def row_spans(op: str, problem: AttentionProblem, target: Target) -> tuple[Plan, Struct]:
    if not _pays(problem):
        return Plan(), problem.heads(_OF_ROWS.name)
    (head, query, _), whole = problem.own_strides("mask"), problem.row_walk
    walk = MatrixWalk(_batch_sizes(problem), whole.rows if head else 1, whole.runs if query else 1)
    arguments = problem.heads("mask"), _OF_ROWS, problem.shapes.keys
    launch = walk.launch(_kernel(op, problem, walk, "row"), *arguments, parts=target.wave_size)
    workspace = {_OF_ROWS: _SPAN_BYTES * walk.size}
    return Plan((launch,), workspace), problem.dense_heads(_OF_ROWS, 1, walk)


def key_spans(op: str, problem: AttentionProblem) -> tuple[Plan, Struct]:
    if not _pays(problem):
        return Plan(), problem.heads(_OF_KEYS.name)
    (head, query, _), keys = problem.own_strides("mask"), problem.shapes.keys
    table = MatrixWalk(_batch_sizes(problem), problem.key_heads if head else 1, keys)
    walk = table._replace(runs=ceil_div(keys, _KEYS_TO_A_BLOCK))
    heads = problem.group if head else 1
    queries, rows_to_a_query = (problem.queries, problem.group) if query else (1, problem.rows)
    kernel = _kernel(op, problem, walk, "key", KEYS=_KEYS_TO_A_BLOCK)
    arguments = problem.heads("mask"), _OF_KEYS, keys, heads, queries, rows_to_a_query
    launch = walk.launch(kernel, *arguments, parts=THREADS)
    workspace = {_OF_KEYS: _SPAN_BYTES * table.size}
    return Plan((launch,), workspace), problem.dense_heads(_OF_KEYS, 1, table)


def _pays(problem: AttentionProblem) -> bool:
    is_large = problem.shapes.keys >= _LEAST_KEYS or problem.rows >= _LEAST_ROWS
    return "mask" in problem.layouts and is_large and not problem.is_general


def _batch_sizes(problem: AttentionProblem) -> tuple[int, ...]:
    """Those of the mask, where an axis that it broadcasts has 1."""
    sizes, strides = problem.batch_axes
    return tuple(size if it else 1 for size, it in zip(sizes, strides["mask"], strict=True))


def _kernel(
    op: str, problem: AttentionProblem, walk: MatrixWalk, token: str, **parameters: object
) -> Kernel:
    mask, (head, query, step) = problem.layouts["mask"], problem.own_strides("mask")
    steps = math.gcd(problem.shapes.keys, head, query, *problem.batch_axes[1]["mask"])
    width = min(8, VECTOR_BYTES // mask.dtype.itemsize)
    width = width if mask.aligned and step == 1 and steps % width == 0 else 1
    return walk.kernel(
        op,
        f"attention/list_{token}_spans.hip",
        f"{token}_spans_{mask.dtype.name}_vector{width}",
        MASK_TYPE=mask.dtype,
        WIDTH=width,
        **parameters,
    )

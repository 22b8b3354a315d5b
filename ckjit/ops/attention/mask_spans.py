"""The launch that finds what a mask leaves to each row: kernel_src/attention/list_spans.hip."""

import math

from ckjit.arrays.layout import VECTOR_BYTES
from ckjit.core.matrix_walk import MatrixWalk
from ckjit.core.plan import Plan, Slot, Struct
from ckjit.ops.attention.problem import AttentionProblem
from ckjit.targets import Target

_SPANS, _SPAN_BYTES = Slot("mask spans"), 16
# A smaller mask is read sooner than a launch starts.
_LEAST_KEYS, _LEAST_ROWS = 1024, 64


def mask_spans(op: str, problem: AttentionProblem, target: Target) -> tuple[Plan, Struct]:
    """Returns that launch, if it pays, and the kernels' MaskSpans."""
    mask, keys = problem.layouts.get("mask"), problem.shapes.keys
    if not mask or problem.is_general or (keys < _LEAST_KEYS and problem.rows < _LEAST_ROWS):
        return Plan(), problem.heads(_SPANS.name)
    (head, query, step), whole = problem.own_strides("mask"), problem.row_walk
    batch = problem.batch_axes[1]["mask"]
    sizes = tuple(size if it else 1 for size, it in zip(whole.batch_sizes, batch, strict=True))
    walk = MatrixWalk(sizes, whole.rows if head else 1, whole.runs if query else 1)
    width = min(8, VECTOR_BYTES // mask.dtype.itemsize)
    has_runs = mask.aligned and step == 1 and math.gcd(keys, head, query, *batch) % width == 0
    width = width if has_runs else 1
    kernel = walk.kernel(
        op,
        "attention/list_spans.hip",
        f"spans_{mask.dtype.name}_vector{width}",
        MASK_TYPE=mask.dtype,
        WIDTH=width,
    )
    launch = walk.launch(kernel, problem.heads("mask"), _SPANS, keys, parts=target.wave_size)
    return Plan((launch,), {_SPANS: _SPAN_BYTES * walk.size}), problem.dense_heads(_SPANS, 1, walk)

"""The gradient of a sum or a mean."""

import math
from collections.abc import Collection, Sequence
from types import SimpleNamespace
from typing import Any

from ckjit.arrays.views import integers
from ckjit.core.gradient import Gradient, Gradients, Saved
from ckjit.ops.reduce import reduced_axes
from ckjit.ops.reduce.reducers import canonical_op


class ReduceGradient(Gradient):
    covers = "x, for sum and mean"

    def save(self, call: SimpleNamespace, results: Sequence[Any]) -> Saved | None:
        op, shape = canonical_op(call.op), call.x.shape
        if op not in ("sum", "mean") or not call.propagate_nan:
            return None
        reduced = reduced_axes(None if call.axis is None else integers(call.axis, "axis"), shape)
        kept = [1 if axis in reduced else size for axis, size in enumerate(shape)]
        count = math.prod(shape[axis] for axis in reduced) if op == "mean" else 1
        return (), (shape, kept, call.alpha, count)

    def backward(self, ops: Any, saved: Saved, needs: Collection[str], gradient: Any) -> Gradients:
        shape, kept, alpha, count = saved[1]
        return {"x": (gradient * alpha / count).reshape(kept).expand(shape)}

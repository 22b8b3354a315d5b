"""softmax's gradient."""

from collections.abc import Collection, Sequence
from types import SimpleNamespace
from typing import Any

from ckjit.core.gradient import Gradient, Gradients, Saved


class SoftmaxGradient(Gradient):
    covers = "x, without a prologue"

    def save(self, call: SimpleNamespace, results: Sequence[Any]) -> Saved | None:
        if call.prologue is not None:
            return None
        return results[:1], (call.axis, call.log, call.x.dtype)

    def backward(self, ops: Any, saved: Saved, needs: Collection[str], gradient: Any) -> Gradients:
        (y,), (axis, log, dtype) = saved
        return {"x": ops.softmax_backward(gradient, y, axis, log=log, dtype=dtype)}

"""cross_entropy's gradient."""

from collections.abc import Collection, Sequence
from types import SimpleNamespace
from typing import Any

from ckjit.core.gradient import Gradient, Gradients, Saved


class CrossEntropyGradient(Gradient):
    covers, statistics_switch = "logits", "return_lse"

    def save(self, call: SimpleNamespace, results: Sequence[Any]) -> Saved:
        names = ("ignore_index", "label_smoothing", "reduction")
        arrays = (call.logits, call.target, results[1], call.weight)
        return arrays, {name: getattr(call, name) for name in names}

    def backward(self, ops: Any, saved: Saved, needs: Collection[str], gradient: Any) -> Gradients:
        (*arrays, weight), options = saved
        return {"logits": ops.cross_entropy_backward(gradient, *arrays, weight=weight, **options)}

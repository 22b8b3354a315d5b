"""groupnorm's gradients."""

from collections.abc import Collection, Sequence
from types import SimpleNamespace
from typing import Any

from ckjit.core.gradient import Gradient, Gradients, Saved


class GroupnormGradient(Gradient):
    covers, statistics_switch = "x, weight and bias", "return_stats"

    def save(self, call: SimpleNamespace, results: Sequence[Any]) -> Saved:
        arrays = (call.x, call.weight, call.bias if call.activation else None, *results[1:])
        return arrays, {it: getattr(call, it) for it in ("groups", "channel_axis", "activation")}

    def backward(self, ops: Any, saved: Saved, needs: Collection[str], gradient: Any) -> Gradients:
        arrays = dict(zip(("x", "weight", "bias", "mean", "inv_std"), saved[0], strict=True))
        results = ops.groupnorm_backward(gradient, **arrays, **saved[1])
        return dict(zip(arrays, results, strict=False))

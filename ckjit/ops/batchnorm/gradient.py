"""batchnorm's gradients."""

from collections.abc import Collection, Mapping, Sequence
from types import SimpleNamespace
from typing import Any

import torch

from ckjit.core.gradient import Gradient, Gradients, Saved


class BatchnormGradient(Gradient):
    covers = "x, weight and bias, in training and inference"
    statistics_switch = "return_stats"

    def has_statistics(self, arguments: Mapping[str, Any]) -> bool:
        return arguments["training"] is None or bool(arguments["training"])

    def save(self, call: SimpleNamespace, results: Sequence[Any]) -> Saved:
        is_training = len(results) > 1
        statistics = results[1:3] if is_training else (call.running_mean, call.running_var)
        return (call.x, call.weight, *statistics), (is_training, call.eps, call.channel_axis)

    def backward(self, ops: Any, saved: Saved, needs: Collection[str], gradient: Any) -> Gradients:
        (x, weight, mean, spread), (is_training, eps, channel_axis) = saved
        found: Gradients = {}
        if is_training or "weight" in needs or "bias" in needs:
            inv_std = spread if is_training else _inverse_deviation(spread, eps, x, gradient)
            found["x"], found["weight"], found["bias"] = ops.batchnorm_backward(
                gradient,
                x,
                weight,
                mean=mean,
                inv_std=inv_std,
                eps=eps,
                channel_axis=channel_axis,
                dtype=x.dtype,
            )
        if not is_training and "x" in needs:
            # The statistics do not depend on x, so the gradient is only scaled as x was.
            running = {"running_mean": torch.zeros_like(mean), "running_var": spread}
            settings = {"eps": eps, "channel_axis": channel_axis, "dtype": x.dtype}
            found["x"] = ops.batchnorm(gradient, weight, **running, training=False, **settings)
        return found


def _inverse_deviation(variance: Any, eps: float, *data: Any) -> Any:
    is_wide = any(each.dtype == torch.float64 for each in data)
    return (variance.to(torch.float64 if is_wide else torch.float32) + eps).rsqrt()

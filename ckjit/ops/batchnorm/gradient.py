"""batchnorm's gradients."""

from collections.abc import Collection, Mapping, Sequence
from types import SimpleNamespace
from typing import Any

import torch

from ckjit.core.fusion import slope_of
from ckjit.core.gradient import Gradient, Gradients, Saved


class BatchnormGradient(Gradient):
    covers = "x, weight, bias and residual, in training and inference"
    statistics_switch = "return_stats"

    def has_statistics(self, arguments: Mapping[str, Any]) -> bool:
        return arguments["training"] is None or bool(arguments["training"])

    def save(self, call: SimpleNamespace, results: Sequence[Any]) -> Saved:
        is_training = len(results) > 1
        statistics = results[1:3] if is_training else (call.running_mean, call.running_var)
        inner = (call.bias, call.residual) if call.activation else (None, None)
        facts = (is_training, call.eps, call.channel_axis, call.activation)
        return (call.x, call.weight, *statistics, *inner), facts

    def backward(self, ops: Any, saved: Saved, needs: Collection[str], gradient: Any) -> Gradients:
        (x, weight, mean, spread, bias, residual), (is_training, eps, axis, activation) = saved
        if is_training:
            dx, dweight, dbias, *dresidual = ops.batchnorm_backward(
                gradient,
                x,
                weight,
                mean=mean,
                inv_std=spread,
                eps=eps,
                channel_axis=axis,
                dtype=x.dtype,
                bias=bias,
                residual=residual,
                activation=activation,
            )
            added = dresidual[0] if dresidual else gradient
            return {"x": dx, "weight": dweight, "bias": dbias, "residual": added}

        # The statistics do not depend on x, so the gradient is only scaled as x was.
        shared = {"eps": eps, "channel_axis": axis, "dtype": x.dtype}
        running = {"running_mean": mean, "running_var": spread, "training": False}
        if activation:
            before = ops.batchnorm(x, weight, bias, residual=residual, **running, **shared)
            expression = f"g * {slope_of(activation, 'z')}"
            gradient = ops.elementwise(expression, {"g": gradient, "z": before})
        found = {"residual": gradient}
        if "weight" in needs or "bias" in needs:
            inv_std = _inverse_deviation(spread, eps, x, gradient)
            results = ops.batchnorm_backward(gradient, x, mean=mean, inv_std=inv_std, **shared)
            found["weight"], found["bias"] = results[1:]
        if "x" in needs:
            running["running_mean"] = torch.zeros_like(mean)
            found["x"] = ops.batchnorm(gradient, weight, **running, **shared)
        return found


def _inverse_deviation(variance: Any, eps: float, *data: Any) -> Any:
    is_wide = any(each.dtype == torch.float64 for each in data)
    return (variance.to(torch.float64 if is_wide else torch.float32) + eps).rsqrt()

"""batchnorm and its backward pass as custom ops."""

from types import SimpleNamespace
from typing import Any

import torch

from ckjit.errors import ArgumentError
from ckjit.ops import batchnorm as plain
from ckjit.ops.batchnorm.problem import TRAINING, Options
from ckjit.torch import arguments
from ckjit.torch.definition import Gradients, define

_RUNNING = ("running_mean", "running_var")


def batchnorm(
    x: Any,
    weight: Any = None,
    bias: Any = None,
    *,
    running_mean: Any = None,
    running_var: Any = None,
    training: bool | None = None,
    momentum: float = 0.1,
    eps: float = 1e-5,
    channel_axis: int | None = None,
    unbiased_running_var: bool = True,
    return_stats: bool = False,
    dtype: Any = None,
    instance: Any = None,
) -> Any:
    """As ckjit.batchnorm, with the gradients of x, weight and bias in training and inference."""
    running = {"running_mean": running_mean, "running_var": running_var}
    arguments.check_tensors(x=x, weight=weight, bias=bias, **running)
    arguments.check_numbers(momentum=momentum, eps=eps)
    for name, statistic in running.items():
        if training and statistic is not None and statistic.requires_grad:
            raise ArgumentError(
                f"{name} requires a gradient, but training overwrites it; detach it"
            )
    settings = training, momentum, eps, channel_axis, unbiased_running_var
    y, *others = _BATCHNORM(
        x, weight, bias, *running.values(), *settings, *arguments.common(dtype, instance)
    )
    if return_stats and not others:
        raise ArgumentError("return_stats is for training; inference measures no statistics")
    # An op with a gradient may write to none of its arguments, so this one returns the new values.
    if others[2:]:
        running_mean.copy_(others[2])
        running_var.copy_(others[3])
    return (y, *others[:2]) if return_stats else y


def batchnorm_backward(
    dy: Any,
    x: Any,
    weight: Any = None,
    *,
    mean: Any = None,
    inv_std: Any = None,
    eps: float = 1e-5,
    channel_axis: int | None = None,
    dtype: Any = None,
    instance: Any = None,
) -> Any:
    """As ckjit.batchnorm_backward."""
    arguments.check_tensors(dy=dy, x=x, weight=weight, mean=mean, inv_std=inv_std)
    arguments.check_numbers(eps=eps)
    settings = eps, channel_axis, *arguments.common(dtype, instance)
    return tuple(_BACKWARD(dy, x, weight, mean, inv_std, *settings))


def _run(call: SimpleNamespace) -> list[Any]:
    given = vars(call) | {"out": torch.empty_like(call.x, dtype=call.dtype)}
    if call.training is False:
        return [plain.batchnorm(**given)]
    running = {name: given[name].clone() for name in _RUNNING if given[name] is not None}
    return [*plain.batchnorm(**given | running, return_stats=True), *running.values()]


def _per_channel(call: SimpleNamespace, *data: Any) -> list[Any]:
    x = call.x
    axis = Options(TRAINING, call.channel_axis, False, None).channel_axis_of(x.shape)
    return [x.new_empty(x.shape[axis], dtype=arguments.real_type(x, *data)) for _ in range(2)]


def _fake(call: SimpleNamespace) -> list[Any]:
    y = torch.empty_like(call.x, dtype=call.dtype)
    running = [each.clone() for each in (call.running_mean, call.running_var) if each is not None]
    return [y] if call.training is False else [y, *_per_channel(call, y), *running]


def _keep(call: SimpleNamespace, results: list[Any]) -> dict[str, Any]:
    kept = {name: getattr(call, name) for name in ("x", "weight", "eps", "channel_axis")}
    if call.training is False:
        return kept | {"mean": call.running_mean, "variance": call.running_var}
    return kept | {"mean": results[1], "inv_std": results[2], "variance": None}


def _rule(kept: SimpleNamespace, dy: Any) -> Gradients:
    x, weight, mean, variance = kept.x, kept.weight, kept.mean, kept.variance
    settings = {"eps": kept.eps, "channel_axis": kept.channel_axis, "dtype": x.dtype}
    found: Gradients = {}
    if variance is None or kept.needs - {"x"}:
        real = arguments.real_type(x, dy)
        inv_std = kept.inv_std if variance is None else (variance.to(real) + kept.eps).rsqrt()
        gradients = batchnorm_backward(dy, x, weight, mean=mean, inv_std=inv_std, **settings)
        found |= zip(("x", "weight", "bias"), gradients, strict=True)
    if variance is not None and "x" in kept.needs:
        # The statistics do not depend on x, so the gradient is only scaled as x was.
        running = {"running_mean": torch.zeros_like(mean), "running_var": variance}
        found["x"] = batchnorm(dy, weight, **running, training=False, **settings)
    return found


def _input_gradient(call: SimpleNamespace) -> Any:
    return torch.empty_like(call.x, dtype=call.dtype or call.dy.dtype)


def _run_backward(call: SimpleNamespace) -> list[Any]:
    return list(plain.batchnorm_backward(**vars(call), out=_input_gradient(call)))


def _fake_backward(call: SimpleNamespace) -> list[Any]:
    dx = _input_gradient(call)
    return [dx, *_per_channel(call, dx, call.dy)]


_BATCHNORM = define(
    "batchnorm",
    "(Tensor x, Tensor? weight=None, Tensor? bias=None, Tensor? running_mean=None, "
    "Tensor? running_var=None, bool? training=None, float momentum=0.1, float eps=1e-05, "
    f"int? channel_axis=None, bool unbiased_running_var=True, {arguments.COMMON}) -> Tensor[]",
    _run,
    _fake,
    _keep,
    _rule,
)
_BACKWARD = define(
    "batchnorm_backward",
    "(Tensor dy, Tensor x, Tensor? weight=None, Tensor? mean=None, Tensor? inv_std=None, "
    f"float eps=1e-05, int? channel_axis=None, {arguments.COMMON}) -> Tensor[]",
    _run_backward,
    _fake_backward,
)

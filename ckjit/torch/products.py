"""gemm as a custom op, and its gradients."""

from collections.abc import Mapping
from types import SimpleNamespace
from typing import Any

import torch

from ckjit.arrays.libraries.pytorch import torch_dtype
from ckjit.ops import gemm as plain
from ckjit.ops.fusion import canonical_activation
from ckjit.ops.gemm.types import natural_result
from ckjit.torch import arguments
from ckjit.torch.definition import Gradients, define
from ckjit.torch.reductions import reduce


def gemm(
    a: Any,
    b: Any,
    *,
    alpha: float = 1,
    scale_a: Any = None,
    scale_b: Any = None,
    bias: Any = None,
    activation: str | None = None,
    epilogue: str | None = None,
    inputs: Mapping[str, Any] | None = None,
    dtype: Any = None,
    instance: Any = None,
) -> Any:
    """As ckjit.gemm. Without scales or an epilogue, it has the gradients of a, b and bias."""
    arguments.check_tensors(a=a, b=b, scale_a=scale_a, scale_b=scale_b, bias=bias)
    arguments.check_numbers(alpha=alpha)
    fused = alpha, scale_a, scale_b, bias, activation, epilogue, *arguments.split_inputs(inputs)
    return _GEMM(a, b, *fused, *arguments.common(dtype, instance))


def _run(call: SimpleNamespace) -> Any:
    return plain.gemm(**arguments.with_inputs_joined(call))


def _fake(call: SimpleNamespace) -> Any:
    a, b = call.a, call.b
    batch = torch.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    shape = (*batch, *a.shape[-2:-1], *(b.shape[-1:] if b.ndim > 1 else ()))
    has_scales = call.scale_a is not None or call.scale_b is not None
    natural = natural_result(arguments.own_type(a), arguments.own_type(b), has_scales)
    return a.new_empty(shape, dtype=call.dtype or torch_dtype(natural))


def _keep(call: SimpleNamespace, result: Any) -> dict[str, Any] | None:
    if any(each is not None for each in (call.scale_a, call.scale_b, call.epilogue)):
        return None
    return {name: getattr(call, name) for name in ("a", "b", "bias", "alpha", "activation")}


def _rule(kept: SimpleNamespace, gradient: Any) -> Gradients:
    a, b, alpha, found = kept.a, kept.b, kept.alpha, {}
    if activation := canonical_activation(kept.activation):
        # The activation's argument was never stored, so the product is computed again.
        slope = f"g * ckjit::slope::{activation}(acc)"
        gradient = gemm(
            a, b, alpha=alpha, bias=kept.bias, epilogue=slope, inputs={"g": gradient},
            dtype=gradient.dtype,
        )  # fmt: skip
    if "bias" in kept.needs:
        found["bias"] = _summed_like(gradient, kept.bias)
    if b.ndim == 1:
        b, gradient = b.unsqueeze(-1), gradient.unsqueeze(-1)
    if a.ndim == 1:
        a, gradient = a.unsqueeze(0), gradient.unsqueeze(-2)
    if "a" in kept.needs:
        found["a"] = _product_like(a, gradient, b.mT, alpha).reshape(kept.a.shape)
    if "b" in kept.needs:
        if b.ndim == 2:  # As one product, a weight's gradient needs no room for each batch.
            a, gradient = a.flatten(0, -2), gradient.flatten(0, -2)
        found["b"] = _product_like(b, a.mT, gradient, alpha).reshape(kept.b.shape)
    return found


def _product_like(like: Any, left: Any, right: Any, alpha: float) -> Any:
    """In the layout of `like`, which spares autograd a copy."""
    if like.stride(-2) < like.stride(-1):
        return _product_like(like.mT, right.mT, left.mT, alpha).mT
    is_summed = torch.broadcast_shapes(left.shape[:-2], right.shape[:-2]) != like.shape[:-2]
    dtype = arguments.real_type(like) if is_summed else like.dtype
    return _summed_like(gemm(left, right, alpha=alpha, dtype=dtype), like)


def _summed_like(gradient: Any, like: Any) -> Any:
    """Over the axes along which `like` was broadcast."""
    sizes = [1] * (gradient.ndim - like.ndim) + list(like.shape)
    if axes := [axis for axis, size in enumerate(sizes) if size != gradient.shape[axis]]:
        gradient = reduce(gradient, "sum", axes, dtype=like.dtype)
    return gradient.reshape(like.shape)


_GEMM = define(
    "gemm",
    "(Tensor a, Tensor b, float alpha=1., Tensor? scale_a=None, Tensor? scale_b=None, "
    "Tensor? bias=None, str? activation=None, str? epilogue=None, "
    f"{arguments.INPUTS}, {arguments.COMMON}) -> Tensor",
    _run,
    _fake,
    _keep,
    _rule,
)

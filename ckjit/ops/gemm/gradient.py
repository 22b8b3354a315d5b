"""The gradients of gemm's operands and bias."""

from collections.abc import Collection, Sequence
from types import SimpleNamespace
from typing import Any

import torch

from ckjit.core.fusion import canonical_activation
from ckjit.core.gradient import Gradient, Gradients, Saved


class GemmGradient(Gradient):
    covers = "a, b and bias, without scales or an epilogue"

    def save(self, call: SimpleNamespace, results: Sequence[Any]) -> Saved | None:
        if call.scale_a is not None or call.scale_b is not None or call.epilogue is not None:
            return None
        return (call.a, call.b, call.bias), (call.alpha, call.activation)

    def backward(self, ops: Any, saved: Saved, needs: Collection[str], gradient: Any) -> Gradients:
        (a, b, bias), (alpha, activation) = saved
        if activation is not None:
            # The activation's argument was never stored, so the product is computed again.
            slope = f"g * ckjit::slope::{canonical_activation(activation)}(acc)"
            fused = {"bias": bias, "epilogue": slope, "inputs": {"g": gradient}}
            gradient = ops.gemm(a, b, alpha=alpha, **fused, dtype=gradient.dtype)
        found = {"bias": _summed(ops, gradient, bias.shape, bias.dtype)} if "bias" in needs else {}
        left, right = a, b
        if b.ndim == 1:
            right, gradient = b.unsqueeze(-1), gradient.unsqueeze(-1)
        if a.ndim == 1:
            left, gradient = a.unsqueeze(0), gradient.unsqueeze(-2)
        # Each is made in its operand's layout, which spares autograd a copy.
        if "a" in needs and _is_turned(left):
            found["a"] = _product(ops, right, gradient.mT, alpha, left).mT
        elif "a" in needs:
            found["a"] = _product(ops, gradient, right.mT, alpha, left)
        if "b" in needs and right.ndim == 2 < left.ndim:  # One product needs no room for batches.
            left, gradient = left.flatten(0, -2), gradient.flatten(0, -2)
        if "b" in needs and _is_turned(right):
            found["b"] = _product(ops, gradient.mT, left, alpha, right).mT
        elif "b" in needs:
            found["b"] = _product(ops, left.mT, gradient, alpha, right)
        for name, operand in (("a", a), ("b", b)):
            if name in needs and operand.ndim == 1:
                found[name] = found[name].flatten()
        return found


def _is_turned(matrices: Any) -> bool:
    *_, down, across = matrices.stride()
    return bool(down < across)


def _product(ops: Any, left: Any, right: Any, alpha: float, like: Any) -> Any:
    """Returns it with the type and the batch axes of `like`."""
    is_batched = left.ndim > 2 or right.ndim > 2
    batch = like.shape[:-2] if is_batched else ()
    if not is_batched or torch.broadcast_shapes(left.shape[:-2], right.shape[:-2]) == batch:
        return ops.gemm(left, right, alpha=alpha, dtype=like.dtype)
    wide = torch.float64 if like.dtype == torch.float64 else torch.float32
    product = ops.gemm(left, right, alpha=alpha, dtype=wide)
    return _summed(ops, product, (*batch, *product.shape[-2:]), like.dtype)


def _summed(ops: Any, gradient: Any, shape: Sequence[int], dtype: Any) -> Any:
    """Returns the sum over the axes along which an array of `shape` was broadcast."""
    whole = gradient.shape
    sizes = (1,) * (len(whole) - len(shape)) + tuple(shape)
    if summed := tuple(axis for axis, size in enumerate(sizes) if size != whole[axis]):
        gradient = ops.reduce(gradient, "sum", summed, dtype=dtype)
    return gradient if gradient.ndim == len(shape) else gradient.reshape(shape)

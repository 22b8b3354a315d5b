"""The gradients of gemm's operands, gate and bias."""

from collections.abc import Collection, Sequence
from types import SimpleNamespace
from typing import Any

import torch

from ckjit.core.fusion import slope_of
from ckjit.core.gradient import Gradient, Gradients, Saved, summed_to


class GemmGradient(Gradient):
    covers = "a, b, gate and bias, without scales or an epilogue"

    def save(self, call: SimpleNamespace, results: Sequence[Any]) -> Saved | None:
        if call.scale_a is not None or call.scale_b is not None or call.epilogue is not None:
            return None
        return (call.a, call.b, call.bias, call.gate), (call.alpha, call.activation)

    def backward(self, ops: Any, saved: Saved, needs: Collection[str], gradient: Any) -> Gradients:
        (a, b, bias, gate), (alpha, activation) = saved

        def weighted(right: Any, factor: Any, expression: str, **others: Any) -> Any:
            """No product was stored, so it is computed again."""
            fused = {"epilogue": f"g * {expression}", "inputs": {"g": factor}}
            return ops.gemm(a, right, alpha=alpha, **fused, **others, dtype=gradient.dtype)

        slope = activation and slope_of(activation, "acc")
        of_gate: Gradients = {}
        if gate is None:
            gradient = weighted(b, gradient, slope, bias=bias) if slope else gradient
        else:
            if "a" in needs or "gate" in needs:
                inner = weighted(b, gradient, "acc", bias=bias)
                inner = weighted(gate, inner, slope) if slope else inner
                of_gate = _of_operands(ops, a, gate, inner, alpha, "a" in needs, "gate" in needs)
            gradient = weighted(gate, gradient, "acc", activation=activation)
        found = _of_operands(ops, a, b, gradient, alpha, "a" in needs, "b" in needs)
        if "a" in of_gate:
            found["a"] = found["a"] + of_gate["a"]
        if "b" in of_gate:
            found["gate"] = of_gate["b"]
        if "bias" in needs:
            found["bias"] = summed_to(ops, gradient, bias.shape, bias.dtype)
        return found


def _of_operands(
    ops: Any, a: Any, b: Any, gradient: Any, alpha: float, needs_a: bool, needs_b: bool
) -> Gradients:
    """Returns those of alpha * a @ b."""
    left, right, found = a, b, {}
    if b.ndim == 1:
        right, gradient = b.unsqueeze(-1), gradient.unsqueeze(-1)
    if a.ndim == 1:
        left, gradient = a.unsqueeze(0), gradient.unsqueeze(-2)
    # Each is made in its operand's layout, which spares autograd a copy.
    if needs_a and _is_turned(left):
        found["a"] = _product(ops, right, gradient.mT, alpha, left).mT
    elif needs_a:
        found["a"] = _product(ops, gradient, right.mT, alpha, left)
    # One product needs no room for batches.
    if needs_b and right.ndim == 2 < left.ndim and isinstance(left, torch.Tensor):
        left, gradient = left.flatten(0, -2), gradient.flatten(0, -2)
    if needs_b and _is_turned(right):
        found["b"] = _product(ops, gradient.mT, left, alpha, right).mT
    elif needs_b:
        found["b"] = _product(ops, left.mT, gradient, alpha, right)
    for name, operand in (("a", a), ("b", b)):
        if name in found and operand.ndim == 1:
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
    return summed_to(ops, product, (*batch, *product.shape[-2:]), like.dtype)

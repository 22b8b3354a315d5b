"""The gradients of grouped_gemm. Each form's are products of both forms."""

from collections.abc import Collection, Sequence
from types import SimpleNamespace
from typing import Any

from ckjit.core.fusion import slope_of
from ckjit.core.gradient import Gradient, Gradients, Saved, summed_to


class GroupedGemmGradient(Gradient):
    covers = "a, b, gate and bias"

    def save(self, call: SimpleNamespace, results: Sequence[Any]) -> Saved | None:
        return (call.a, call.b, call.ends, call.bias, call.gate), call.activation

    def backward(self, ops: Any, saved: Saved, needs: Collection[str], gradient: Any) -> Gradients:
        (a, b, ends, bias, gate), activation = saved

        def again(right: Any, **others: Any) -> Any:
            """No product was stored."""
            return ops.grouped_gemm(a, right, ends, **others, dtype=gradient.dtype)

        def times(expression: str, **inputs: Any) -> Any:
            return ops.elementwise(f"g * {expression}", {"g": gradient, **inputs})

        slope = slope_of(activation, "z") if activation else ""
        of_sums = {"b": gradient}
        if gate is not None:
            of_sums["b"] = times("z", z=again(gate, activation=activation))
            if "a" in needs or "gate" in needs:
                inputs = {"z": again(gate)} if slope else {}
                of_sums["gate"] = times(f"y * {slope or 1}", y=again(b, bias=bias), **inputs)
        elif slope:
            of_sums["b"] = times(slope, z=again(b, bias=bias))

        found, rights = {}, {"b": b, "gate": gate}
        for name, of_sum in of_sums.items():
            if name in needs:
                found[name] = _of_b(ops, a, rights[name], ends, of_sum)
            if "a" in needs:
                term = _of_a(ops, a, rights[name], ends, of_sum)
                found["a"] = found["a"] + term if "a" in found else term
        if "bias" in needs:
            found["bias"] = _of_bias(ops, bias, ends, of_sums["b"])
        return found


def _of_a(ops: Any, a: Any, b: Any, ends: Any, gradient: Any) -> Any:
    if b.ndim == 3:
        return ops.grouped_gemm(gradient, b.mT, ends, dtype=a.dtype)
    return ops.grouped_gemm(b, gradient.mT, ends, dtype=a.dtype).mT


def _of_b(ops: Any, a: Any, b: Any, ends: Any, gradient: Any) -> Any:
    """A stack's is made in its own layout, which spares autograd a copy."""
    if b.ndim == 3 and b.stride(-2) < b.stride(-1):
        return ops.grouped_gemm(gradient.mT, a, ends, dtype=b.dtype).mT
    return ops.grouped_gemm(a.mT, gradient, ends, dtype=b.dtype)


def _of_bias(ops: Any, bias: Any, ends: Any, gradient: Any) -> Any:
    if gradient.ndim == 3:
        return summed_to(ops, gradient, bias.shape, bias.dtype)
    ones = gradient.new_ones(()).expand(1, gradient.shape[0])
    wide = "fp64" if gradient.dtype.itemsize == 8 else "fp32"
    of_groups = ops.grouped_gemm(ones, gradient, ends, dtype=wide)
    return summed_to(ops, of_groups[:, 0] if bias.ndim < 3 else of_groups, bias.shape, bias.dtype)

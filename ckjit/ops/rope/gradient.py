"""rope's gradients."""

from collections.abc import Collection, Sequence
from types import SimpleNamespace
from typing import Any

from ckjit.core.gradient import Gradient, Gradients, Saved, summed_to
from ckjit.ops.rope.pairs import is_whole, pairs_of


class RopeGradient(Gradient):
    covers = "x, cos and sin"

    def save(self, call: SimpleNamespace, results: Sequence[Any]) -> Saved:
        x = call.x if call.cos.requires_grad or call.sin.requires_grad else None
        return (x, call.cos, call.sin), (call.interleaved, call.inverse, call.x.dtype)

    def backward(self, ops: Any, saved: Saved, needs: Collection[str], gradient: Any) -> Gradients:
        (x, cos, sin), (interleaved, inverse, dtype) = saved
        found = {}
        if "x" in needs:
            options = {"interleaved": interleaved, "inverse": not inverse, "dtype": dtype}
            found["x"] = ops.rope(gradient, cos, sin, **options)
        of_sin = "da * b - db * a" if inverse else "db * a - da * b"
        for name, angles, expression in (("cos", cos, "da * a + db * b"), ("sin", sin, of_sin)):
            if name not in needs:
                continue
            if is_whole(gradient.shape, cos.shape):
                kept, other = (x, gradient) if inverse else (gradient, x)
                if name == "sin":  # By a quarter turn.
                    zeros, ones = sin.new_zeros(sin.shape[-1]), sin.new_ones(sin.shape[-1])
                    other = ops.rope(other, zeros, ones, interleaved=interleaved)
                terms = ops.elementwise("a * b", {"a": kept, "b": other}, dtype=angles.dtype)
            else:
                first, second = pairs_of(cos.shape[-1], interleaved)
                inputs = {
                    "a": x[first],
                    "b": x[second],
                    "da": gradient[first],
                    "db": gradient[second],
                }
                terms = ops.elementwise(expression, inputs, dtype=angles.dtype)
            found[name] = summed_to(ops, terms, angles.shape, angles.dtype)
        return found

"""The gradients of the reductions."""

import math
from collections.abc import Callable, Collection, Sequence
from functools import partial
from types import SimpleNamespace
from typing import Any

import torch

from ckjit.arrays.views import integers
from ckjit.core.checks import reduced_axes
from ckjit.core.gradient import Gradient, Gradients, Saved
from ckjit.jit.source import words_in
from ckjit.ops.reduce.reducers import INDEX_OPS, canonical_op

_SIGN = "((x > 0) - (x < 0))"
# Each result's derivative by one of its elements. At a corner it is PyTorch's.
_SLOPES = {
    "sum": "1",
    "mean": "1 / count",
    "prod": "x == 0 ? (zeros == 1 ? others : 0) : zeros == 0 ? others / x : 0",
    "min": "chosen / ties",
    "max": "chosen / ties",
    "absmax": f"{_SIGN} * chosen / ties",
    "norm1": _SIGN,
    "norm2": "result == 0 ? 0 : x / result",
    "var": "2 * (x - mean) / fmax(count - ddof, Real(0))",
    "std": "result == 0 ? 0 : (x - mean) / (fmax(count - ddof, Real(0)) * result)",
    "logsumexp": "exp(x - result)",
}


class ReduceGradient(Gradient):
    covers = "x"

    def save(self, call: SimpleNamespace, results: Sequence[Any]) -> Saved | None:
        op, shape = canonical_op(call.op), call.x.shape
        if op in INDEX_OPS:
            return None
        reduced = reduced_axes(None if call.axis is None else integers(call.axis, "axis"), shape)
        x = None if op in ("sum", "mean") and call.propagate_nan else call.x
        facts = (op, shape, sorted(reduced), call.alpha, call.ddof, call.propagate_nan)
        return (x, results[1] if call.indices else None), facts

    def backward(self, ops: Any, saved: Saved, needs: Collection[str], gradient: Any) -> Gradients:
        (x, indices), (op, shape, reduced, alpha, ddof, propagate_nan) = saved
        kept = [1 if axis in reduced else size for axis, size in enumerate(shape)]
        count = math.prod(shape[axis] for axis in reduced)
        if x is None:
            return {
                "x": (gradient * alpha / (count if op == "mean" else 1)).reshape(kept).expand(shape)
            }

        real = torch.float64 if x.dtype == torch.float64 else torch.float32
        over = partial(
            ops.reduce, axis=reduced, keepdims=True, propagate_nan=propagate_nan, dtype=real
        )

        def of_x(expression: str, dtype: Any = torch.bool, **others: Any) -> Any:
            return ops.elementwise(expression, {"x": x, **others}, dtype=dtype)

        def chosen() -> Any:
            """Equal extremes share the gradient, unless the call gave one's index."""
            if indices is None:
                value = "fabs(x)" if op == "absmax" else "x"
                return of_x(f"{value} == result", result=over(x, op))
            row = [size if axis in reduced else 1 for axis, size in enumerate(shape)]
            places = torch.arange(count, device=x.device).reshape(row)
            pair = {"place": places, "index": indices.reshape(kept)}
            return ops.elementwise("place == index", pair, dtype=torch.bool)

        inputs: dict[str, Any] = {"g": gradient.reshape(kept), "alpha": alpha}
        statistics: dict[str, Callable[[], Any]] = {
            "result": lambda: over(x, op, ddof=ddof),
            "mean": lambda: over(x, "mean"),
            "count": lambda: count if propagate_nan else over(of_x("x == x")),
            "ddof": lambda: ddof,
            "zeros": lambda: over(of_x("x == 0")),
            "others": lambda: over(of_x("x == 0 ? 1 : x", x.dtype), "prod"),
            "chosen": chosen,
            "ties": lambda: over(inputs["chosen"]),
        }
        expression = f"g * alpha * ({_SLOPES[op]})"
        for name in filter(words_in(expression).__contains__, statistics):
            inputs[name] = statistics[name]()
        expression = expression if propagate_nan else f"x != x ? 0 : {expression}"
        inputs = {"x": x, **inputs} if "x" in words_in(expression) else inputs
        return {"x": ops.elementwise(expression, inputs, dtype=x.dtype)}

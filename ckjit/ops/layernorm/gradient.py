"""The gradients of layernorm and rmsnorm."""

from collections.abc import Collection, Sequence
from types import SimpleNamespace
from typing import Any

from ckjit.arrays.views import integers
from ckjit.core import checks
from ckjit.core.fusion import slope_of
from ckjit.core.gradient import Gradient, Gradients, Saved, summed_to


class LayernormGradient(Gradient):
    covers = "x, weight, bias and residual, without a prologue, an epilogue or quantize"

    def save(self, call: SimpleNamespace, results: Sequence[Any]) -> Saved | None:
        if call.prologue is not None or call.epilogue is not None or call.quantize is not None:
            return None
        # The sum, if there is one, is half as much to keep and to read.
        terms = (results[1], None) if call.return_sum else (call.x, call.residual)
        residual = None if call.residual is None else (call.residual.shape, call.residual.dtype)
        facts = (call.eps, call.axis, call.activation, call.x.dtype, residual)
        return (*terms, call.weight, call.bias if call.activation else None), facts

    def backward_of_outputs(
        self, ops: Any, saved: Saved, needs: Collection[str], gradients: Sequence[Any]
    ) -> Gradients:
        (x, residual, weight, bias), (eps, axis, activation, dtype, of_residual) = saved
        dy, dsum = (*gradients, None)[:2]
        name, shared = self.operation.name, {"residual": residual, "eps": eps, "axis": axis}
        found = {"x": dsum, "weight": None, "bias": None}
        if dy is not None:
            if activation:  # What it was applied to is not stored, so that is computed again.
                fused = {"epilogue": f"g * {slope_of(activation, 'y')}", "inputs": {"g": dy}}
                dy = getattr(ops, name)(x, weight, bias=bias, **fused, **shared, dtype=dy.dtype)
            shared["dtype"] = x.dtype if of_residual and of_residual[1] == x.dtype else dtype
            results = getattr(ops, f"{name}_backward")(dy, x, weight, dresidual=dsum, **shared)
            found.update(zip(found, results, strict=False))
            if "bias" in needs and found["bias"] is None:
                along = checks.reduced_axes(integers(axis, "axis"), x.shape)
                found["bias"] = ops.reduce(dy, "sum", sorted(set(range(x.ndim)) - along))
        if "residual" in needs:
            found["residual"] = summed_to(ops, found["x"], *of_residual)
        return found


RmsnormGradient = LayernormGradient

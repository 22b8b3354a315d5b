"""moe's float64 reference, sample calls and flags."""

from typing import Annotated

import numpy as np
import typer

from ckjit.core.reference import Comparison, Expected, HostCall, Reference, Workload
from ckjit.products.reference import (
    GroupSize,
    WeightFormat,
    error_share,
    gated,
    on_host,
    quantized_weights,
)
from ckjit.quantization.reference import operand

_SIZES = {"tokens": 9, "hidden": 72, "intermediate": 40, "groups": 3, "top": 2}
_INT8, _MXFP4 = {"format": "int8", "block": [32, 32]}, {"format": "mxfp4", "block": [1, 32]}
# The steepest that either activation is.
_SLOPE = 1.1


class MoeReference(Reference):
    activations = ("silu", "relu")
    samples = (
        _SIZES,
        _SIZES
        | {
            "activation": "relu",
            "out_dtype": "fp32",
            "quantized": {"gate_up": _INT8, "down": _MXFP4},
        },
    )

    def workload(
        self,
        tokens: Annotated[int, typer.Option(min=1, help="Rows of x.")] = 512,
        hidden: Annotated[int, typer.Option(min=1, help="Columns of x.")] = 1024,
        intermediate: Annotated[int, typer.Option(min=1, help="An expert's width.")] = 384,
        groups: Annotated[int, typer.Option(min=1, help="The count of experts.")] = 32,
        top: Annotated[int, typer.Option(min=1, help="Experts to a token.")] = 4,
        weights: WeightFormat = "",
        group_size: GroupSize = 128,
    ) -> Workload:
        """A mixture of experts, routed at random."""
        words, quantized = quantized_weights(weights, group_size, ["gate_up", "down"], k_axis=1)
        sizes = zip(_SIZES, (tokens, hidden, intermediate, groups, top), strict=True)
        title = f"moe {tokens}x{hidden}x{intermediate} {{}}, {top} of {groups}{words}"
        return Workload(title, dict(sizes) | quantized)

    def comparisons(self, side: int) -> list[Comparison]:
        return [Comparison(self.workload(side // 4, side // 2, side // 4, 8, 2), "bf16", None)]

    def expected(self, call: HostCall) -> list[Expected]:
        x, gate_up, down = (operand(call, name) for name in ("x", "gate_up", "down"))
        weights, share = call.arrays["weights"].astype(np.float64), error_share(call, "x")
        # Each product's results are rounded to x's type.
        is_plain = "x" not in dict(call.options.quantized)
        rounding = float(np.spacing(np.ones((), x.dtype))) / 2 if is_plain else 2.0**-8

        exact, error = np.zeros((2, *x.shape))
        for expert, (both, lowering) in enumerate(zip(gate_up, down, strict=True)):
            tokens, choices = np.nonzero(call.arrays["experts"] == expert)
            if len(tokens):
                (gate, size), up = (on_host(call, x[tokens], it.T) for it in np.split(both, 2))
                is_relu = call.options.activation == "relu"
                factor = gate > 0 if is_relu else (1 + np.tanh(gate / 2)) / 2
                hidden, size = gated(up, (gate * factor, _SLOPE * size))
                result, result_size = on_host(call, hidden, lowering.T)
                stray = (share * size + rounding * abs(hidden)) @ abs(lowering.T.astype(np.float64))
                stray += share * result_size + rounding * abs(result)
                weight = weights[tokens, choices, None]
                np.add.at(exact, tokens, weight * result)
                np.add.at(error, tokens, abs(weight) * stray)
        return [Expected(exact, error)]

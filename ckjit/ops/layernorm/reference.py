"""The float64 references, sample calls and flags of layernorm and rmsnorm, both ways."""

from typing import Annotated, Any

import numpy as np
import typer

from ckjit.arrays.dtypes import FP8_TYPES
from ckjit.core import checks
from ckjit.core.reference import (
    Comparison,
    Expected,
    HostCall,
    Lengths,
    Reference,
    Workload,
    integer_list,
)
from ckjit.quantization.reference import near_quantized
from ckjit.rows.standardised import Standardised

RowAxes = Annotated[str, typer.Option("-R", help="The axes to normalise over.")]
Residual = Annotated[bool, typer.Option(help="Add a residual first.")]
_FUSED = {"prologue": "x * s", "epilogue": "y + r", "inputs": {"s": 2.0, "r": True}}


class LayernormReference(Reference):
    is_centred = True
    samples = (
        {"shape": [12, 200], "weight": True, "bias": True},
        {"shape": [6, 5, 16], "axis": [0, 2], "eps": 0.5, "return_stats": True},
        {"shape": [12, 200], "residual": True, "residual_out": True, "out_dtype": "fp32"},
        {"shape": [12, 200], "activation": "relu", **_FUSED},
        {"shape": [12, 200], "quantize": "e4m3fn", "block": [1, 64]},
    )

    def workload(
        self, lengths: Lengths = "12288,1024", axes: RowAxes = "-1", residual: Residual = False
    ) -> Workload:
        """Rows normalised with a weight, and for layernorm a bias."""
        shape, along = integer_list(lengths, "-D"), integer_list(axes, "-R")
        arrays = {"weight": True, "bias": self.is_centred, "residual": residual}
        title = "add + " * residual + self.operation.name
        return Workload.over(title, shape, along, axis=along, **arrays)

    def comparisons(self, side: int) -> list[Comparison]:
        def normalise(torch: Any, x: Any, **parameters: Any) -> Any:
            peer = getattr(torch.nn.functional, "layer_norm" if self.is_centred else "rms_norm")
            return peer(x, [side], **parameters)

        return [Comparison(self.workload(f"{side},{side}"), "fp16", normalise)]

    def expected(self, call: HostCall) -> list[Expected]:
        arrays, widen = call.arrays, call.widen
        x = widen(arrays["x"]) + (widen(arrays["residual"]) if "residual" in arrays else 0)
        along = tuple(sorted(checks.reduced_axes(call.options.axis, x.shape)))
        kept = [axis for axis in range(len(x.shape)) if axis not in along]
        weight = widen(np.expand_dims(arrays["weight"], kept)) if "weight" in arrays else 1
        bias = widen(np.expand_dims(arrays["bias"], kept)) if "bias" in arrays else 0
        rows = Standardised.of(call, x, along, self.is_centred)
        statistics = rows.statistics() if call.options.return_stats else []
        results = [rows.scaled(weight, bias)]
        if call.options.quantize:
            results = near_quantized(
                results[0], call.options.quantize, call.options.block, arrays["x"].dtype
            )
        return [*results, *statistics[not self.is_centred :]]

    def knows(self, options: Any) -> bool:
        """Integer codes of an inexact result could be either of two."""
        is_fp8 = options.quantize in [each.name for each in FP8_TYPES]
        return super().knows(options) and (is_fp8 or not options.quantize)


class RmsnormReference(LayernormReference):
    is_centred = False


class LayernormBackwardReference(Reference):
    is_centred = True
    samples = (
        {"shape": [12, 200], "weight": True},
        {"shape": [6, 5, 16], "axis": [0, 2], "mean": True, "inv_std": True, "out_dtype": "fp32"},
        {"shape": [12, 200], "residual": True, "dresidual": True, "eps": 0.5},
    )

    def workload(self, lengths: Lengths = "12288,1024", axes: RowAxes = "-1") -> Workload:
        """A norm's gradients, with the statistics recomputed."""
        shape, along = integer_list(lengths, "-D"), integer_list(axes, "-R")
        return Workload.over(self.operation.name, shape, along, axis=along, weight=True)

    def comparisons(self, side: int) -> list[Comparison]:
        """PyTorch has no call that recomputes the statistics."""
        return [Comparison(self.workload(f"{side},{side}"), "fp16", None)]

    def expected(self, call: HostCall) -> list[Expected]:
        arrays, shape = dict(call.arrays), call.arrays["x"].shape
        along = tuple(sorted(checks.reduced_axes(call.options.axis, shape)))
        kept = tuple(axis for axis in range(len(shape)) if axis not in along)
        for name in arrays.keys() & {"weight", "mean", "inv_std", "inv_rms"}:
            arrays[name] = np.expand_dims(arrays[name], kept if name == "weight" else along)
        given = {name: call.widen(each) for name, each in arrays.items()}
        rows = Standardised.of(call, given["x"] + given.get("residual", 0), along, self.is_centred)
        inverse = given.get("inv_std", given.get("inv_rms", rows.inverse))
        rows = rows._replace(mean=given.get("mean", rows.mean), inverse=inverse)
        dx = rows.input_gradient(given["dy"] * given.get("weight", 1), self.is_centred)
        passed = given.get("dresidual", 0)
        dx = Expected(dx.exact + passed, dx.error + rows.share * abs(passed))
        return [dx, *rows.parameter_gradients(given["dy"], kept)[: 1 + self.is_centred]]


class RmsnormBackwardReference(LayernormBackwardReference):
    is_centred = False
    samples = (
        LayernormBackwardReference.samples[0],
        {"shape": [6, 5, 16], "axis": [0, 2], "inv_rms": True, "out_dtype": "fp32"},
        LayernormBackwardReference.samples[2],
    )

"""The references, sample calls and flags of quantize and dequantize."""

from typing import Annotated, Any

import numpy as np
import typer

from ckjit.core.reference import (
    Comparison,
    Expected,
    HostCall,
    Lengths,
    Reference,
    Workload,
    integer_list,
)
from ckjit.quantization.formats import canonical_format, coding_of
from ckjit.quantization.reference import operand, quantized

Format = Annotated[str, typer.Option(help="An fp8 type, int8, int4 or mxfp4.")]
Block = Annotated[str, typer.Option(help="A block's rows and columns; -1 is a whole axis.")]


class QuantizeReference(Reference):
    samples = (
        {"shape": [12, 200], "out_format": "e4m3fn", "block": [1, 128]},
        {"shape": [2, 40, 24], "out_format": "int4", "block": [32, 1], "out_dtype": "fp16"},
    )

    def workload(
        self, lengths: Lengths = "4096,4096", format: Format = "e4m3fn", block: Block = "1,128"
    ) -> Workload:
        """Values and scales from a matrix."""
        entry = {"out_format": format, "block": list(integer_list(block, "--block"))}
        title = f"quantize to {canonical_format(format, '--format')} in blocks of {block}"
        return Workload.over(title, integer_list(lengths, "-D"), (), **entry)

    def comparisons(self, side: int) -> list[Comparison]:
        return [Comparison(self.workload(f"{side},{side}"), "bf16", None)]

    def expected(self, call: HostCall) -> list[Expected]:
        x, options = call.arrays["x"], call.options
        usual = np.float64 if x.dtype == np.float64 else np.float32
        coding = coding_of(x.shape, options.format, options.block)
        results = quantized(
            x, options.format, coding, options.dtype.numpy if options.dtype else usual
        )
        return [Expected(each.astype(np.float64), 0) for each in results]


def _stored(format: str, block: list[int], **more: Any) -> dict[str, Any]:
    return {"quantized": {"q": {"format": format, "block": block, **more}}}


class DequantizeReference(Reference):
    samples = (
        {"shape": [12, 200], **_stored("int8", [8, 32], zero=True)},
        {"shape": [2, 40, 24], "out_dtype": "fp32", **_stored("mxfp4", [32, 1], transposed=True)},
    )

    def workload(
        self, lengths: Lengths = "4096,4096", format: Format = "int4", block: Block = "1,128"
    ) -> Workload:
        """A matrix from values and scales."""
        format = canonical_format(format, "--format")
        entry = _stored(format, list(integer_list(block, "--block")))
        title = f"dequantize {format} in blocks of {block}"
        return Workload.over(title, integer_list(lengths, "-D"), (), **entry)

    def comparisons(self, side: int) -> list[Comparison]:
        return [Comparison(self.workload(f"{side},{side}"), "bf16", None)]

    def expected(self, call: HostCall) -> list[Expected]:
        exact = operand(call, "q")
        return [Expected(exact, 2.0**-23 * np.abs(exact))]

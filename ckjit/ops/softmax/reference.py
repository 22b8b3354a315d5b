"""The float64 references, sample calls and flags of softmax and its backward pass."""

from collections.abc import Sequence
from typing import Annotated, Any, ClassVar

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
from ckjit.storage.lines import Table

RowAxes = Annotated[str, typer.Option("-R", help="The axes that make a row.")]
Log = Annotated[bool, typer.Option("--log", help="Its logarithm.")]


class SoftmaxReference(Reference):
    samples: ClassVar[Sequence[Table]] = (
        {"shape": [12, 200]},
        {"shape": [6, 5, 16], "axis": [0, 2], "log": True, "out_dtype": "fp32"},
        {"shape": [12, 200], "prologue": "x * s + mask", "inputs": {"s": 2.0, "mask": True}},
    )

    def workload(
        self, lengths: Lengths = "12288,1024", axes: RowAxes = "-1", log: Log = False
    ) -> Workload:
        """softmax along some axes."""
        shape, along = integer_list(lengths, "-D"), integer_list(axes, "-R")
        return Workload.over("log-" * log + self.operation.name, shape, along, axis=along, log=log)

    def comparisons(self, side: int) -> list[Comparison]:
        return [Comparison(self.workload(f"{side},{side}"), "fp16", lambda _, x: x.softmax(-1))]

    def expected(self, call: HostCall) -> list[Expected]:
        x, along = call.widen(call.arrays["x"]), call.options.axis
        shifted = x - x.max(along, keepdims=True)
        logs = shifted - np.log(np.exp(shifted).sum(along, keepdims=True))
        error = call.error_share("x") * (1 + np.abs(logs))
        if call.options.log:
            return [Expected(logs, error)]
        return [Expected(np.exp(logs), error * np.exp(logs))]


class SoftmaxBackwardReference(SoftmaxReference):
    samples = SoftmaxReference.samples[:2]

    def comparisons(self, side: int) -> list[Comparison]:
        def gradient(torch: Any, dy: Any, y: Any) -> Any:
            return torch.ops.aten._softmax_backward_data(dy, y, -1, y.dtype)

        return [Comparison(self.workload(f"{side},{side}"), "fp16", gradient)]

    def expected(self, call: HostCall) -> list[Expected]:
        dy, y, along = (
            call.widen(call.arrays["dy"]),
            call.widen(call.arrays["y"]),
            call.options.axis,
        )
        terms, factor, first = (dy, np.exp(y), dy) if call.options.log else (dy * y, y, dy * y)
        size = np.abs(first) + np.abs(factor) * np.abs(terms).sum(along, keepdims=True)
        exact = first - factor * terms.sum(along, keepdims=True)
        return [Expected(exact, call.error_share("y") * size)]

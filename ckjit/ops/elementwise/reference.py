"""elementwise's float64 reference, sample calls and flags."""

from typing import Annotated, Any

import numpy as np
import typer

from ckjit.arrays.dtypes import FP32
from ckjit.arrays.layout import Layout
from ckjit.core.fusion import slot_name
from ckjit.core.reference import (
    Comparison,
    Expected,
    HostCall,
    Lengths,
    Reference,
    Workload,
    integer_list,
)
from ckjit.errors import ArgumentError

Order = Annotated[
    str | None, typer.Option("--permute", help="Copy an array with its axes in this order.")
]
_COPY, _SCALED_SUM = "x", "x * s + y"


class ElementwiseReference(Reference):
    samples = (
        {"shape": [12, 200], "expression": _SCALED_SUM, "inputs": {"x": True, "s": 2.0, "y": True}},
        {"shape": [6, 5, 16], "expression": _COPY, "inputs": {"x": True}, "out_dtype": "fp16"},
    )

    def workload(self, lengths: Lengths = "4096,4096", order: Order = None) -> Workload:
        """x * s + y, or a permute."""
        shape = integer_list(lengths, "-D")
        if order is None:
            entry = {key: self.samples[0][key] for key in ("expression", "inputs")}
            return Workload.over(f"elementwise {_SCALED_SUM}", shape, (), **entry)
        if sorted(axes := integer_list(order, "--permute")) != list(range(len(shape))):
            raise ArgumentError(f"--permute is {order!r}; name each axis once, counting from 0")
        dense, permuted = Layout.row_major(shape, FP32).strides, [shape[at] for at in axes]
        x = {"strides": [dense[at] for at in axes]}
        out = {"strides": list(Layout.row_major(permuted, FP32).strides)}
        entry = {"expression": _COPY, "inputs": {"x": x}, "out": out, "shape": permuted}
        return Workload(Workload.over("permute", shape, axes).title, entry)

    def comparisons(self, side: int) -> list[Comparison]:
        def add(torch: Any, **arrays: Any) -> Any:
            return torch.add(arrays[slot_name("y")], arrays[slot_name("x")], alpha=2)

        def permute(torch: Any, **arrays: Any) -> Any:
            return arrays[slot_name("x")].contiguous()

        square = f"{side},{side}"
        workloads = {add: self.workload(square), permute: self.workload(square, "1,0")}
        return [Comparison(workload, "fp16", peer) for peer, workload in workloads.items()]

    def knows(self, options: Any) -> bool:
        return options.expression.text in (_COPY, _SCALED_SUM)

    def expected(self, call: HostCall) -> list[Expected]:
        x = call.widen(call.arrays[slot_name("x")])
        if call.options.expression.text == _COPY:
            return [Expected(x, 0)]
        scaled, y = x * call.scalars[slot_name("s")], call.widen(call.arrays[slot_name("y")])
        return [
            Expected(scaled + y, call.error_share(slot_name("x")) * (np.abs(scaled) + np.abs(y)))
        ]

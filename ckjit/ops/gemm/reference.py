"""gemm's float64 reference, sample calls and flags."""

from typing import Annotated, Any

import numpy as np
import typer

from ckjit.core.reference import Comparison, Expected, HostCall, Reference, Workload
from ckjit.errors import ArgumentError, suggestion
from ckjit.ops.gemm.configurations import LAYOUTS
from ckjit.products.reference import (
    GroupSize,
    WeightFormat,
    bounded_product,
    error_share,
    gated,
    quantized_weights,
)
from ckjit.quantization.reference import operand

_SCALE_SHAPES = {"scale_a": (-1, 1), "scale_b": (1, -1)}
_SIZES = {"m": 24, "n": 40, "k": 72}


class GemmReference(Reference):
    samples = (
        _SIZES,
        _SIZES | {"layout": "crc", "batch": 2, "alpha": 0.5, "beta": 2, "bias": True},
        _SIZES | {"scale_a": True, "scale_b": {"shape": ["n"]}, "out_dtype": "fp32"},
        _SIZES | {"activation": "relu", "epilogue": "acc * s + r", "inputs": {"s": 2.0, "r": True}},
        _SIZES | {"gate": True, "alpha": 0.5, "bias": True},
        _SIZES | {"quantized": {"b": {"format": "int4", "block": [32, 1], "transposed": True}}},
    )

    def workload(
        self,
        m: Annotated[int, typer.Option("-M", "-m", min=1, help="Rows of A and C.")] = 512,
        n: Annotated[int, typer.Option("-N", "-n", min=1, help="Columns of B and C.")] = 512,
        k: Annotated[int, typer.Option("-K", "-k", min=0, help="Columns of A, rows of B.")] = 512,
        layout: Annotated[str, typer.Option(help="Row- or column-major, for A, B and C.")] = "rcr",
        gate: Annotated[bool, typer.Option("--gate", help="Times A @ G, with G like B.")] = False,
        weights: WeightFormat = "",
        group_size: GroupSize = 128,
    ) -> Workload:
        """C = A @ B."""
        if (layout := layout.strip().lower()) not in LAYOUTS:
            advice = "give r or c for each of A, B and C, as in rcr" + suggestion(layout, LAYOUTS)
            raise ArgumentError(f"layout is {layout!r}; {advice}")
        entry = {"m": m, "n": n, "k": k, "layout": layout} | ({"gate": True} if gate else {})
        words, quantized = quantized_weights(weights, group_size, ["b", *["gate"] * gate], k_axis=0)
        return Workload(
            f"{'gated ' * gate}gemm {m}x{n}x{k} {{}} {layout}{words}", entry | quantized
        )

    def comparisons(self, side: int) -> list[Comparison]:
        square, ragged = (side, side, side), (side - 1, side + 1, side - 3)
        floats = [(square, layout, "bf16") for layout in ("rcr", "rrr", "crr")]
        floats += [(shape, "rcr", "fp16") for shape in (ragged, (1, side, side))]
        floats += [((side // 8, side, side), "rcr", "fp16"), (square, "rcr", "fp32")]
        products = [
            Comparison(self.workload(*shape, layout), dtype, lambda _, a, b: a @ b)
            for shape, layout, dtype in floats
        ]
        return products + [Comparison(self.workload(*square), it, None) for it in ("int8", "fp8")]

    def expected(self, call: HostCall) -> list[Expected]:
        arrays, scalars, _, widen = call
        a, share = widen(operand(call, "a")), error_share(call, "a")

        def product(name: str, *scales: str) -> tuple[Any, Any]:
            """Returns it, and a bound on its size."""
            factor = scalars["alpha"]
            for scale in (each for each in scales if each in arrays):
                factor = factor * widen(arrays[scale].reshape(_SCALE_SHAPES[scale]))
            exact, largest = bounded_product(a, widen(operand(call, name)))
            return exact * factor, largest * abs(factor)

        (value, size), bias = product("b", *_SCALE_SHAPES), widen(arrays.get("bias", np.zeros(())))
        value, size = value + bias, size + abs(bias)
        if "gate" in arrays:
            value, size = gated((value, size), product("gate", "scale_a"))
        if scalars["beta"]:
            previous = scalars["beta"] * widen(arrays["out"])
            value, size = value + previous, size + abs(previous)
        return [Expected(value, share * size)]

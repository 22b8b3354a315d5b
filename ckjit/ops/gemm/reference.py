"""gemm's float64 reference, sample calls and flags."""

from typing import Annotated

import numpy as np
import typer

from ckjit.arrays.dtypes import FP8_TYPES, to_dtype
from ckjit.core.reference import Comparison, Expected, HostCall, Reference, Workload
from ckjit.errors import ArgumentError, suggestion
from ckjit.ops.gemm.configurations import LAYOUTS

# NVIDIA's matrix cores keep about 14 bits of a sum of fp8 products.
_FP8_ERROR = 2.0**-12
_SIZES = {"m": 24, "n": 40, "k": 72}


class GemmReference(Reference):
    samples = (
        _SIZES,
        _SIZES | {"layout": "crc", "batch": 2, "alpha": 0.5, "beta": 2, "bias": True},
        _SIZES | {"scale_a": True, "scale_b": {"shape": ["n"]}, "out_dtype": "fp32"},
        _SIZES | {"activation": "relu", "epilogue": "acc * s + r", "inputs": {"s": 2.0, "r": True}},
    )

    def workload(
        self,
        m: Annotated[int, typer.Option("-M", "-m", min=1, help="Rows of A and C.")] = 512,
        n: Annotated[int, typer.Option("-N", "-n", min=1, help="Columns of B and C.")] = 512,
        k: Annotated[int, typer.Option("-K", "-k", min=0, help="Columns of A, rows of B.")] = 512,
        layout: Annotated[str, typer.Option(help="Row- or column-major, for A, B and C.")] = "rcr",
    ) -> Workload:
        """C = A @ B."""
        if (layout := layout.strip().lower()) not in LAYOUTS:
            advice = "give r or c for each of A, B and C, as in rcr" + suggestion(layout, LAYOUTS)
            raise ArgumentError(f"layout is {layout!r}; {advice}")
        entry = {"m": m, "n": n, "k": k, "layout": layout}
        return Workload(f"gemm {m}x{n}x{k} {{}} {layout}", entry)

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
        a, b = widen(arrays["a"]), widen(arrays["b"])
        factor, added = scalars["alpha"], widen(arrays.get("bias", np.zeros(())))
        for name, shape in (("scale_a", (-1, 1)), ("scale_b", (1, -1))):
            factor = factor * widen(arrays[name].reshape(shape)) if name in arrays else factor
        added = added + scalars["beta"] * widen(arrays["out"]) if scalars["beta"] else added
        largest = np.sqrt((a * a).sum(-1, keepdims=True) * (b * b).sum(-2, keepdims=True))
        dtype = to_dtype(call.arrays["a"].dtype, "a")
        share = _FP8_ERROR if dtype in FP8_TYPES else call.error_share("a")
        return [Expected(a @ b * factor + added, share * (largest * abs(factor) + abs(added)))]

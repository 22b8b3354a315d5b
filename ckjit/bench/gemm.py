"""The workload of `ckjit bench gemm`."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ckjit.arrays.dtypes import FP8_TYPES, DType
from ckjit.arrays.layout import Layout
from ckjit.bench.workload import Array, Expected, Widen, Workload, accumulation_error
from ckjit.dispatch.operation import Request
from ckjit.errors import ArgumentError, suggestion
from ckjit.ops.gemm import gemm_request
from ckjit.ops.gemm.declarable import LAYOUTS
from ckjit.ops.gemm.types import natural_result

# NVIDIA's matrix cores keep about 14 bits of a sum of fp8 products.
_FP8_ERROR = 2.0**-12


@dataclass(frozen=True)
class GemmWorkload(Workload):
    counts_flops = True

    m: int
    n: int
    k: int
    dtype: DType
    layout: str

    def __post_init__(self) -> None:
        if len(self.layout) != 3 or set(self.layout) - {"r", "c"}:
            raise ArgumentError(
                f"layout is {self.layout!r}; give r or c for each of A, B and C, as in rcr"
                + suggestion(self.layout, LAYOUTS)
            )

    def __str__(self) -> str:
        return f"gemm {self.m}x{self.n}x{self.k} {self.dtype.name} {self.layout}"

    def layouts(self) -> dict[str, Layout]:
        shapes = {"a": (self.m, self.k), "b": (self.k, self.n), "out": (self.m, self.n)}
        types = (self.dtype, self.dtype, natural_result(self.dtype, self.dtype, has_scales=False))
        return {
            name: Layout(shape, (shape[1], 1) if order == "r" else (1, shape[0]), dtype)
            for (name, shape), order, dtype in zip(shapes.items(), self.layout, types, strict=True)
        }

    def request(self, arrays: dict[str, Any]) -> Request:
        return gemm_request(**arrays)

    def reference(self, inputs: dict[str, Array], widen: Widen) -> list[Expected]:
        a, b = widen(inputs["a"]), widen(inputs["b"])
        largest_total = np.sqrt((a * a).sum(1, keepdims=True) * (b * b).sum(0, keepdims=True))
        share = _FP8_ERROR if self.dtype in FP8_TYPES else accumulation_error(self.dtype)
        return [Expected(a @ b, share * largest_total)]

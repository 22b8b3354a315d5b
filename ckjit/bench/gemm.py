"""The workload of `ckjit bench gemm`."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ckjit.arrays.dtypes import FP8_TYPES, DType
from ckjit.arrays.layout import Layout
from ckjit.bench.workload import Array, Expected, Workload, accumulation_error
from ckjit.dispatch.execute import Request
from ckjit.errors import ArgumentError, suggestion
from ckjit.ops.gemm import gemm_request
from ckjit.ops.gemm.declarable import LAYOUTS
from ckjit.ops.gemm.types import natural_result

# NVIDIA's matrix cores keep about 14 bits of a sum of fp8 products.
_FP8_ERROR = 2.0**-12


@dataclass(frozen=True)
class GemmWorkload(Workload):
    rate_unit = "TFLOPS"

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

    def reference(self, inputs: dict[str, Array]) -> list[Expected]:
        a, b = (inputs[name].astype(np.float64) for name in "ab")
        largest_total = np.outer(np.linalg.norm(a, axis=1), np.linalg.norm(b, axis=0))
        share = _FP8_ERROR if self.dtype in FP8_TYPES else accumulation_error(self.dtype)
        return [Expected(a @ b, share * largest_total)]

    def work(self, bytes_in_and_out: int) -> float:
        return 2 * self.m * self.n * self.k / 1e12

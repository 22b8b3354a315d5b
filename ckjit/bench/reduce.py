"""The workload of `ckjit bench reduce`."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ckjit.arrays.layout import Layout
from ckjit.bench.workload import Array, Expected, OverAxes, accumulation_error
from ckjit.dispatch.execute import Request
from ckjit.ops.reduce import reduce_request
from ckjit.ops.reduce.reducers import EXTREMES, INDEX_OPS


@dataclass(frozen=True)
class ReduceWorkload(OverAxes):
    indices: bool = False

    def __str__(self) -> str:
        return f"reduce {super().__str__()}"

    def layouts(self) -> dict[str, Layout]:
        return {"x": self.data}

    def request(self, arrays: dict[str, Any]) -> Request:
        return reduce_request(op=self.op, axis=self.axes, indices=self.indices, **arrays)

    def adjust(self, inputs: dict[str, Array]) -> None:
        """A long product of any other factors overflows, at a point that depends on their order."""
        if self.op == "prod" and self.dtype.is_float:
            inputs["x"][...] = np.where(inputs["x"] < 0, -1, 1)

    def reference(self, inputs: dict[str, Array]) -> list[Expected]:
        reduced = sorted(axis % len(self.shape) for axis in self.axes)
        rows = np.moveaxis(inputs["x"], reduced, range(-len(reduced), 0))
        is_exact = self.op == "prod" and not self.dtype.is_float
        x = rows.astype(np.int64 if is_exact else np.float64, order="C")
        x = x.reshape(*x.shape[: x.ndim - len(reduced)], -1)
        share = accumulation_error(self.dtype)

        if self.op in EXTREMES + INDEX_OPS:
            x = np.abs(x) if self.op == "absmax" else x
            which = "min" if self.op.endswith("min") else "max"
            values, places = (Expected(getattr(x, each)(-1), 0) for each in (which, f"arg{which}"))
            return [places] if self.op in INDEX_OPS else [values, places][: 1 + self.indices]
        if self.op in ("sum", "mean"):
            total = getattr(np, self.op)
            return [Expected(total(x, -1), share * total(np.abs(x, out=x), -1))]
        if self.op == "prod":
            return [Expected(x.prod(-1), 0)]
        if self.op in ("norm1", "norm2"):
            exact = np.linalg.norm(x, int(self.op[-1]), -1)
            return [Expected(exact, share * exact)]
        size = np.square(x).mean(-1)
        return [
            Expected(getattr(x, self.op)(-1), share * (size if self.op == "var" else size**0.5))
        ]

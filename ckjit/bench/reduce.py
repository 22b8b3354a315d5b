"""The workload of `ckjit bench reduce`."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ckjit.arrays.layout import Layout
from ckjit.bench.workload import Array, Expected, OverAxes, Widen, accumulation_error
from ckjit.dispatch.operation import Request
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
        if self.op == "prod":
            inputs["x"][...] = np.where(inputs["x"] < 0, -1, 1)

    def reference(self, inputs: dict[str, Array], widen: Widen) -> list[Expected]:
        reduced = sorted(axis % len(self.shape) for axis in self.axes)
        rows = np.moveaxis(inputs["x"], reduced, range(-len(reduced), 0))
        x = widen(rows.reshape(*rows.shape[: rows.ndim - len(reduced)], -1))
        share = accumulation_error(self.dtype)

        if self.op in EXTREMES + INDEX_OPS:
            x = np.abs(x) if self.op == "absmax" else x
            which = "min" if self.op.endswith("min") else "max"
            values, places = (Expected(getattr(x, each)(-1), 0) for each in (which, f"arg{which}"))
            return [places] if self.op in INDEX_OPS else [values, places][: 1 + self.indices]
        if self.op in ("sum", "mean"):
            exact, size = (getattr(each, self.op)(-1) for each in (x, np.abs(x)))
            return [Expected(exact, share * size)]
        if self.op == "prod":
            return [Expected(x.prod(-1), 0)]
        if self.op in ("norm1", "norm2"):
            exact = np.abs(x).sum(-1) if self.op == "norm1" else np.sqrt(np.square(x).sum(-1))
            return [Expected(exact, share * exact)]
        exact, size = (np.square(each).mean(-1) for each in (x - x.mean(-1, keepdims=True), x))
        if self.op == "std":
            exact, size = np.sqrt(exact), np.sqrt(size)
        return [Expected(exact, share * size)]

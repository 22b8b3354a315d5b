"""The workloads of `ckjit bench` for layernorm, rmsnorm and batchnorm."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ckjit.arrays.layout import Layout
from ckjit.bench.workload import Array, Expected, OverAxes, Widen, accumulation_error
from ckjit.dispatch.operation import Request
from ckjit.errors import ArgumentError
from ckjit.ops import checks
from ckjit.ops.batchnorm import backward_request, batchnorm_request
from ckjit.ops.layernorm import LAYERNORM, RMSNORM, norm_request

_EPS = 1e-5


@dataclass(frozen=True)
class NormWorkload(OverAxes):
    @property
    def reduced(self) -> tuple[int, ...]:
        return tuple(sorted(checks.distinct_axes(self.axes, self.shape)))

    @property
    def kept(self) -> tuple[int, ...]:
        return tuple(axis for axis in range(len(self.shape)) if axis not in self.reduced)

    def _standardised(self, x: Array, centred: bool = True) -> tuple[Array, Array]:
        """With the inverse deviation."""
        x = x - x.mean(self.reduced, keepdims=True) * centred
        inverse = 1 / np.sqrt(np.square(x).mean(self.reduced, keepdims=True) + _EPS)
        return x * inverse, inverse

    def _scaled(
        self, x: Array, standard: Array, inverse: Array, weight: Array, bias: Any
    ) -> Expected:
        """An error in the mean grows with the values, and is magnified where they hardly vary."""
        size = (np.abs(standard) + np.abs(x).max(self.reduced, keepdims=True) * inverse) * abs(
            weight
        )
        return Expected(
            standard * weight + bias, accumulation_error(self.dtype) * (size + abs(bias))
        )


@dataclass(frozen=True)
class LayernormWorkload(NormWorkload):
    residual: bool = False

    def __str__(self) -> str:
        return "add + " * self.residual + super().__str__()

    def layouts(self) -> dict[str, Layout]:
        row = Layout.row_major([self.shape[axis] for axis in self.reduced], self.dtype)
        parameters = ("weight", "bias") if self.op == "layernorm" else ("weight",)
        streams = ("x", "residual") if self.residual else ("x",)
        return dict.fromkeys(streams, self.data) | dict.fromkeys(parameters, row)

    def request(self, arrays: dict[str, Any]) -> Request:
        operation = LAYERNORM if self.op == "layernorm" else RMSNORM
        return norm_request(operation, axis=self.axes, eps=_EPS, **arrays)

    def reference(self, inputs: dict[str, Array], widen: Widen) -> list[Expected]:
        x = widen(inputs["x"]) + (widen(inputs["residual"]) if self.residual else 0)
        weight = widen(np.expand_dims(inputs["weight"], self.kept))
        bias = widen(np.expand_dims(inputs["bias"], self.kept)) if "bias" in inputs else 0
        return [self._scaled(x, *self._standardised(x, self.op == "layernorm"), weight, bias)]


@dataclass(frozen=True)
class BatchnormWorkload(NormWorkload):
    """`op` is batchnorm, batchnorm inference or batchnorm_backward."""

    def layouts(self) -> dict[str, Layout]:
        if len(self.kept) != 1:
            raise ArgumentError(f"the axes are {self.axes}; name every one but the channels'")
        channels = Layout.row_major([self.shape[self.kept[0]]], checks.real_type(self.dtype))
        if self.op == "batchnorm_backward":
            return {"dy": self.data, "x": self.data, "weight": channels}
        parameters = ("weight", "bias", "running_mean", "running_var")
        return {"x": self.data} | dict.fromkeys(parameters, channels)

    def adjust(self, inputs: dict[str, Array]) -> None:
        if "running_var" in inputs:
            inputs["running_var"][...] = np.abs(inputs["running_var"]) + 0.5

    def request(self, arrays: dict[str, Any]) -> Request:
        common: dict[str, Any] = {"channel_axis": self.kept[0], "eps": _EPS, **arrays}
        if self.op == "batchnorm_backward":
            return backward_request(**common)
        return batchnorm_request(training=self.op == "batchnorm", **common)

    def reference(self, inputs: dict[str, Array], widen: Widen) -> list[Expected]:
        exact = {
            name: widen(values if values.ndim > 1 else np.expand_dims(values, self.reduced))
            for name, values in inputs.items()
        }
        x, weight = exact["x"], exact["weight"]
        if self.op == "batchnorm inference":
            inverse = 1 / np.sqrt(exact["running_var"] + _EPS)
            standard = (x - exact["running_mean"]) * inverse
        else:
            standard, inverse = self._standardised(x)
        if self.op != "batchnorm_backward":
            return [self._scaled(x, standard, inverse, weight, exact["bias"])]

        dy, axes, share = exact["dy"], self.reduced, accumulation_error(self.dtype)
        along = (dy * standard).mean(axes, keepdims=True)
        dx = (dy - dy.mean(axes, keepdims=True) - standard * along) * inverse * weight
        spread = 1 + np.abs(standard) + np.abs(x).max(axes, keepdims=True) * inverse
        return [
            Expected(dx, share * np.abs(dy).max() * spread * inverse * np.abs(weight)),
            Expected((dy * standard).sum(axes), share * (np.abs(dy) * spread).sum(axes)),
            Expected(dy.sum(axes), share * np.abs(dy).sum(axes)),
        ]

"""The float64 references, sample calls and flags of batchnorm and its backward pass."""

from typing import Annotated, Any

import numpy as np
import typer

from ckjit.core import checks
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
from ckjit.rows.channels import channel_axis_of
from ckjit.rows.standardised import Standardised, activated, slope

BatchAxes = Annotated[
    str | None, typer.Option("-R", help="Every axis but the channels'; else all but the last.")
]
_NHWC = {"shape": [4, 9, 16], "channel_axis": 2}
_PARAMETERS = dict.fromkeys(("weight", "bias", "running_mean", "running_var"), True)
_FUSED = {"weight": True, "bias": True, "residual": True, "activation": "silu"}


class BatchnormReference(Reference):
    activations = ("silu",)
    samples = (
        {"shape": [4, 6, 24], "channel_axis": 1, "eps": 0.5, "return_stats": True},
        _NHWC | _PARAMETERS | {"training": True, "momentum": 0.3, "unbiased_running_var": False},
        _NHWC | _PARAMETERS | {"training": False, "out_dtype": "fp32"},
        _NHWC | _FUSED,
    )

    def workload(
        self,
        lengths: Lengths = "16,8,128,256",
        axes: BatchAxes = None,
        training: Annotated[bool, typer.Option("--training/--inference")] = True,
    ) -> Workload:
        """batchnorm with a weight, a bias and running statistics."""
        title = "batchnorm" if training else "batchnorm inference"
        return _over_channels(title, lengths, axes, training=training, **_PARAMETERS)

    def comparisons(self, side: int) -> list[Comparison]:
        def train(torch: Any, x: Any, **parameters: Any) -> Any:
            return torch.nn.functional.batch_norm(x.movedim(-1, 1), **parameters, training=True)

        return [Comparison(self.workload(_images(side)), "fp32", train)]

    def expected(self, call: HostCall) -> list[Expected]:
        given, channels = _standardised(call)
        if call.options.training is False:
            inverse = 1 / np.sqrt(given["running_var"] + call.scalars["eps"])
            channels = channels._replace(mean=given["running_mean"], inverse=inverse)
        statistics = channels.statistics() if call.options.return_stats else []
        return [
            activated(_before_activation(given, channels), call.options.activation),
            *statistics,
        ]


class BatchnormBackwardReference(Reference):
    activations = ("silu",)
    samples = (
        {"shape": [4, 6, 24], "channel_axis": 1, "eps": 0.5},
        _NHWC | {"weight": True, "mean": True, "inv_std": True, "out_dtype": "fp32"},
        _NHWC | _FUSED,
    )

    def workload(self, lengths: Lengths = "16,8,128,256", axes: BatchAxes = None) -> Workload:
        """batchnorm's gradients, with the statistics recomputed."""
        return _over_channels("batchnorm_backward", lengths, axes, weight=True)

    def comparisons(self, side: int) -> list[Comparison]:
        """PyTorch has no call that recomputes the statistics."""
        return [Comparison(self.workload(_images(side)), "fp32", None)]

    def expected(self, call: HostCall) -> list[Expected]:
        given, channels = _standardised(call)
        if "mean" in given:
            channels = channels._replace(mean=given["mean"], inverse=given["inv_std"])
        before = _before_activation(given, channels)
        dy = given["dy"] * slope(before, call.options.activation)
        dx = channels.input_gradient(dy * given.get("weight", 1))
        dresidual = [Expected(dy, np.abs(given["dy"]) * before.error)] * ("residual" in given)
        return [dx, *channels.parameter_gradients(dy, channels.along), *dresidual]


def _before_activation(given: dict[str, Any], channels: Standardised) -> Expected:
    return channels.scaled(given.get("weight", 1), given.get("bias", 0) + given.get("residual", 0))


def _images(side: int) -> str:
    return f"{side // 64},{side // 16},16,64"


def _over_channels(title: str, lengths: str, axes: str | None, **entry: Any) -> Workload:
    shape = integer_list(lengths, "-D")
    reduced = tuple(range(len(shape) - 1)) if axes is None else integer_list(axes, "-R")
    if len(kept := set(range(len(shape))) - checks.distinct_axes(reduced, shape)) != 1:
        raise ArgumentError(f"the axes are {reduced}; name every one but the channels'")
    return Workload.over(title, shape, reduced, channel_axis=kept.pop(), **entry)


def _standardised(call: HostCall) -> tuple[dict[str, Any], Standardised]:
    """Returns the inputs, each with every axis of x, and x by the batch's own statistics."""
    x = call.arrays["x"]
    channel_axis = channel_axis_of(call.options.channel_axis, x.shape)
    along = tuple(axis for axis in range(x.ndim) if axis != channel_axis)
    given = {
        name: call.widen(it if it.ndim > 1 else np.expand_dims(it, along))
        for name, it in call.arrays.items()
    }
    return given, Standardised.of(call, given["x"], along)

"""Batch normalisation: training, inference and backward."""

from typing import Any

import numpy as np

from ckjit.arrays.layout import Layout
from ckjit.dispatch.entrance import Entrance
from ckjit.dispatch.operation import Data, Instance, Layouts, Operation, Request
from ckjit.errors import ArgumentError, ArgumentTypeError
from ckjit.ops import checks
from ckjit.ops.batchnorm.instances import ranked_instances
from ckjit.ops.batchnorm.problem import BACKWARD, INFERENCE, TRAINING, BatchnormProblem, Options
from ckjit.targets import Target

_RUNNING = ("running_mean", "running_var")


def batchnorm(
    x: Any,
    weight: Any = None,
    bias: Any = None,
    *,
    running_mean: Any = None,
    running_var: Any = None,
    training: bool | None = None,
    momentum: float = 0.1,
    eps: float = 1e-5,
    channel_axis: int | None = None,
    unbiased_running_var: bool = True,
    return_stats: bool = False,
    out: Any = None,
    dtype: Any = None,
    instance: Any = None,
    stream: Any = None,
) -> Any:
    """(x - mean) / sqrt(variance + eps) * weight + bias, for each channel.

    `channel_axis` is required above rank 2, and `training` whenever running statistics are given.
    Training uses the batch's statistics, and moves the running ones towards them by `momentum`, in
    place; with `return_stats` it returns (y, mean, inv_std). Inference uses the running ones.
    """
    arrays = x, weight, bias, running_mean, running_var, out
    settings = training, momentum, eps, channel_axis, unbiased_running_var, return_stats, dtype
    return _ENTRANCE.enter(arrays, (*settings, instance), stream)


def batchnorm_backward(
    dy: Any,
    x: Any,
    weight: Any = None,
    *,
    mean: Any = None,
    inv_std: Any = None,
    eps: float = 1e-5,
    channel_axis: int | None = None,
    out: Any = None,
    dtype: Any = None,
    instance: Any = None,
    stream: Any = None,
) -> Any:
    """(dx, dweight, dbias) of batchnorm in training, given the gradient dy of its result.

    `mean` and `inv_std` are those that it returned; without them they are recomputed, with `eps`.
    dx has dy's type. dweight and dbias are fp32, or fp64 for fp64 data.
    """
    arrays = dy, x, weight, mean, inv_std, out
    settings = eps, channel_axis, dtype, instance
    return _BACKWARD_ENTRANCE.enter(arrays, settings, stream)


def batchnorm_request(
    x: Any,
    weight: Any = None,
    bias: Any = None,
    running_mean: Any = None,
    running_var: Any = None,
    training: Any = None,
    momentum: Any = 0.1,
    eps: Any = 1e-5,
    channel_axis: Any = None,
    unbiased_running_var: Any = True,
    return_stats: Any = False,
    out: Any = None,
    dtype: Any = None,
) -> Request:
    running = _both_or_neither(running_mean=running_mean, running_var=running_var)
    if running and training is None:
        raise ArgumentError(
            "running statistics are given, so say what to do with them: "
            "training=True updates them, and training=False normalises by them"
        )
    is_training = training is None or checks.switch(training, "training")
    if not is_training and not running:
        raise ArgumentError("training is False, which needs running_mean and running_var")
    if checks.switch(return_stats, "return_stats") and not is_training:
        raise ArgumentError("return_stats is for training; inference measures no statistics")
    scalars = {
        "eps": checks.not_negative(eps, "eps"),
        "momentum": checks.real_number(momentum, "momentum"),
        "running_ddof": float(checks.switch(unbiased_running_var, "unbiased_running_var")),
    }
    if not 0 <= scalars["momentum"] <= 1:
        raise ArgumentError(f"momentum is {momentum}; give the new batch's share, from 0 to 1")
    mode = TRAINING if is_training else INFERENCE
    options = Options(mode, _axis(channel_axis), bool(return_stats), checks.optional_dtype(dtype))
    arrays = {"x": x, **checks.given(weight=weight, bias=bias, out=out), **running}
    return Request(BATCHNORM, arrays, scalars, options)


def backward_request(
    dy: Any,
    x: Any,
    weight: Any = None,
    mean: Any = None,
    inv_std: Any = None,
    eps: Any = 1e-5,
    channel_axis: Any = None,
    out: Any = None,
    dtype: Any = None,
) -> Request:
    saved = _both_or_neither(mean=mean, inv_std=inv_std)
    options = Options(BACKWARD, _axis(channel_axis), False, checks.optional_dtype(dtype))
    arrays = {"dy": dy, "x": x, **checks.given(weight=weight, out=out), **saved}
    return Request(BATCHNORM_BACKWARD, arrays, {"eps": checks.not_negative(eps, "eps")}, options)


def _both_or_neither(**pair: Any) -> dict[str, Any]:
    found = checks.given(**pair)
    if len(found) == 1:
        raise ArgumentError(
            f"only {next(iter(found))} is given; give {' and '.join(pair)}, or neither"
        )
    return found


def _axis(channel_axis: Any) -> int | None:
    if channel_axis is None:
        return None
    if not isinstance(channel_axis, int | np.integer) or isinstance(channel_axis, bool):
        raise ArgumentTypeError(f"channel_axis is {channel_axis!r}; give one integer")
    return int(channel_axis)


class Batchnorm(Operation[BatchnormProblem]):
    name = "batchnorm"
    works_in_place = frozenset({("out", "x"), ("out", "dy")})

    def written(self, options: Options) -> tuple[str, ...]:
        return ("out", *_RUNNING) if options.mode == TRAINING else ("out",)

    def results(self, layouts: Layouts, options: Options) -> Layouts:
        x = layouts["x"]
        channels = (x.shape[options.channel_axis_of(x.shape)],)
        for name, layout in layouts.items():
            checks.require_type(layout.dtype, name)
            if name == "dy":
                checks.require_shape(layout, name, x.shape, "that of x")
            elif name not in ("x", "out"):
                checks.require_shape(layout, name, channels, "one value for each channel")
            if name in self.written(options):
                checks.require_own_elements(layout, name)

        natural = x.dense_like(layouts.get("dy", x).dtype)
        out = checks.result_layout(natural, options.dtype, layouts.get("out"))
        per_channel = Layout.row_major(
            channels, checks.real_type(x.dtype, natural.dtype, out.dtype)
        )
        statistics = ("batch_mean", "batch_inv_std") * options.return_stats
        others = ("dweight", "dbias") if options.mode == BACKWARD else statistics
        return {"out": out} | dict.fromkeys(others, per_channel)

    def describe(self, layouts: Layouts, options: Options) -> BatchnormProblem:
        return BatchnormProblem(options.mode, layouts, options.channel_axis_of(layouts["x"].shape))

    def instances(
        self, problem: BatchnormProblem, target: Target
    ) -> list[Instance[BatchnormProblem]]:
        return list(ranked_instances(problem, target))

    def telling_data(self, name: str, options: Options) -> Data:
        return Data.POSITIVE if name in ("running_var", "inv_std") else Data.NORMAL


class BatchnormBackward(Batchnorm):
    name = "batchnorm_backward"


BATCHNORM, BATCHNORM_BACKWARD = Batchnorm(), BatchnormBackward()
_ENTRANCE = Entrance(
    batchnorm_request,
    ("x", "weight", "bias", *_RUNNING, "out"),
    (
        "training",
        "momentum",
        "eps",
        "channel_axis",
        "unbiased_running_var",
        "return_stats",
        "dtype",
    ),
)
_BACKWARD_ENTRANCE = Entrance(
    backward_request,
    ("dy", "x", "weight", "mean", "inv_std", "out"),
    ("eps", "channel_axis", "dtype"),
)

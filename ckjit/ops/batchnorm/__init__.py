"""Batch normalisation: training, inference and backward."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Annotated, Any

import numpy as np

from ckjit.arrays.dtypes import DType
from ckjit.arrays.layout import Layouts
from ckjit.core import checks
from ckjit.core import parameters as takes
from ckjit.core.instance import Instance
from ckjit.core.operation import Operation, Request, Result
from ckjit.core.plan import Plan
from ckjit.errors import ArgumentError
from ckjit.launch.function import declares
from ckjit.ops.batchnorm.instances import general_instances, ranked_instances
from ckjit.ops.batchnorm.problem import BatchnormProblem
from ckjit.rows.channels import ChannelAxis, channel_axis_of
from ckjit.rows.strategies import BLOCKWISE, THREADWISE, TWO_CALL, fields_with
from ckjit.targets import Target


def _one_if_on(switch: Any, argument: str) -> float:
    return float(checks.switch(switch, argument))


Momentum = Annotated[float, takes.Scalar(partial(checks.share, "the new batch's share"))]
Running = Annotated[Any, takes.Updated(checks.FLOAT_TYPES, switch="training")]


class Batchnorm(Operation[BatchnormProblem]):
    works_in_place = frozenset({("out", "x"), ("out", "dy"), ("out", "residual")})
    algorithm_fields = fields_with(TWO_CALL, BLOCKWISE, THREADWISE, "fused")
    id_differences = (
        r"_(twocall|blockwise|threadwise)_.*(?=_sweep)|_cascade|_large"
        r"|_(running_mean|running_var|mean|inv_std)(-[a-z0-9]+)?(?=_.*sweep)"
    )

    def check_arguments(self, request: Request) -> None:
        training = request.options.training
        has_running = checks.both_or_neither(request.arrays, "running_mean", "running_var")
        if has_running and training is None:
            raise ArgumentError(
                "running statistics are given, so say what to do with them: "
                "training=True updates them, and training=False normalises by them"
            )
        if training is False and not has_running:
            raise ArgumentError("training is False, which needs running_mean and running_var")
        if training is False and request.options.return_stats:
            raise ArgumentError("return_stats is for training; inference measures no statistics")

    def check_layouts(self, layouts: Layouts, options: Any) -> None:
        shape = layouts["x"].shape
        channels = (shape[channel_axis_of(options.channel_axis, shape)],)
        for name, layout in layouts.items():
            if name in ("dy", "residual"):
                checks.require_shape(layout, name, shape, "that of x")
            elif name not in ("x", "out"):
                checks.require_shape(layout, name, channels, "one value for each channel")

    def results(self, layouts: Layouts, options: Any, dtype: DType | None) -> dict[str, Result]:
        x, natural = layouts["x"], layouts[self.required[0]].dtype
        channels = (x.shape[channel_axis_of(options.channel_axis, x.shape)],)
        per_channel = Result(channels, checks.real_type(x.dtype, natural, dtype or natural))
        others = dict.fromkeys(self.per_channel_results(options), per_channel)
        return {"out": Result(x.shape, dtype or natural, like="x"), **others}

    def per_channel_results(self, options: Any) -> tuple[str, ...]:
        return ("batch_mean", "batch_inv_std") if options.return_stats else ()

    def describe(self, layouts: Layouts, options: Any) -> BatchnormProblem:
        axis = channel_axis_of(options.channel_axis, layouts["x"].shape)
        is_inference = getattr(options, "training", None) is False
        return BatchnormProblem(layouts, axis, is_inference, options.activation)

    def instances(self, problem: BatchnormProblem, target: Target) -> Sequence[Instance[Any]]:
        return ranked_instances(self, problem, target)

    def general_plans(
        self, layouts: Layouts, options: Any, target: Target, compute_units: int
    ) -> Iterator[Plan]:
        problem = replace(self.describe(layouts, options), is_general=True)
        return (it.plan(problem, target, compute_units) for it in general_instances(self, problem))

    def valid_values(self, name: str, drawn: Any, layouts: Layouts, options: Any) -> Any:
        return np.abs(drawn) + 0.5 if name in ("running_var", "inv_std") else drawn


class BatchnormBackward(Batchnorm):
    algorithm_fields = fields_with(TWO_CALL, BLOCKWISE, THREADWISE)

    def check_arguments(self, request: Request) -> None:
        checks.both_or_neither(request.arrays, "mean", "inv_std")
        for name in ("bias", "residual") if not request.options.activation else ():
            if name in request.arrays:
                raise ArgumentError(
                    f"{name} is given, but with no activation no gradient depends on it; "
                    "leave it out"
                )

    def results(self, layouts: Layouts, options: Any, dtype: DType | None) -> dict[str, Result]:
        results = super().results(layouts, options, dtype)
        if residual := layouts.get("residual"):
            results["dresidual"] = Result(residual.shape, residual.dtype, like="x")
        return results

    def per_channel_results(self, options: Any) -> tuple[str, ...]:
        return ("dweight", "dbias")


@declares(Batchnorm)
def batchnorm(
    x: takes.FloatArray,
    weight: takes.FloatArray = None,
    bias: takes.FloatArray = None,
    *,
    running_mean: Running = None,
    running_var: Running = None,
    training: Annotated[bool | None, takes.Option(checks.switch, "bool?")] = None,
    momentum: Momentum = 0.1,
    eps: takes.NotNegative = 1e-5,
    channel_axis: ChannelAxis = None,
    unbiased_running_var: Annotated[bool, takes.Scalar(_one_if_on, "bool")] = True,
    return_stats: takes.Switch = False,
    out: takes.FloatOutput = None,
    dtype: takes.ResultType = None,
    instance: Any = None,
    stream: Any = None,
    residual: takes.FloatArray = None,
    activation: takes.Activation = None,
) -> Any:
    """activation((x - mean) / sqrt(variance + eps) * weight + bias + residual), for each channel.

    `channel_axis` is required above rank 2, and `training` whenever running statistics are given.
    Training uses the batch's statistics, and moves the running ones towards them by `momentum`, in
    place; with `return_stats` it returns (y, mean, inv_std). Inference uses the running ones.
    """


@declares(BatchnormBackward)
def batchnorm_backward(
    dy: takes.FloatArray,
    x: takes.FloatArray,
    weight: takes.FloatArray = None,
    *,
    mean: takes.FloatArray = None,
    inv_std: takes.FloatArray = None,
    eps: takes.NotNegative = 1e-5,
    channel_axis: ChannelAxis = None,
    out: takes.FloatOutput = None,
    dtype: takes.ResultType = None,
    instance: Any = None,
    stream: Any = None,
    bias: takes.FloatArray = None,
    residual: takes.FloatArray = None,
    activation: takes.Activation = None,
) -> Any:
    """(dx, dweight, dbias) of batchnorm in training, given the gradient dy of its result.

    `mean` and `inv_std` are those that it returned; without them they are recomputed, with `eps`.
    dx has dy's type. dweight and dbias are fp32, or fp64 for fp64 data.

    With an `activation`, give the forward call's `bias` and `residual` too. The residual's gradient
    is then a fourth result.
    """

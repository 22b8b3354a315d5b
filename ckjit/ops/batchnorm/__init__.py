"""Batch normalisation: training, inference and backward."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Annotated, Any

import numpy as np

from ckjit.arrays.dtypes import DType
from ckjit.arrays.layout import Layouts
from ckjit.core import checks
from ckjit.core import parameters as takes
from ckjit.core.instance import Instance
from ckjit.core.operation import Operation, Request, Result
from ckjit.core.plan import Plan
from ckjit.errors import ArgumentError, ArgumentTypeError
from ckjit.launch.function import declares
from ckjit.ops.batchnorm.instances import general_instances, ranked_instances
from ckjit.ops.batchnorm.problem import BatchnormProblem, channel_axis_of
from ckjit.rows.strategies import BLOCKWISE, THREADWISE, TWO_CALL, fields_with
from ckjit.targets import Target


def _one_axis(axis: Any, argument: str) -> int:
    if not isinstance(axis, int | np.integer) or isinstance(axis, bool):
        raise ArgumentTypeError(f"{argument} is {axis!r}; give one integer")
    return int(axis)


def _share(momentum: Any, argument: str) -> float:
    if not 0 <= (share := checks.real_number(momentum, argument)) <= 1:
        raise ArgumentError(f"{argument} is {momentum}; give the new batch's share, from 0 to 1")
    return share


def _one_if_on(switch: Any, argument: str) -> float:
    return float(checks.switch(switch, argument))


ChannelAxis = Annotated[int | None, takes.Option(_one_axis, "int?")]
Running = Annotated[Any, takes.Updated(checks.FLOAT_TYPES, switch="training")]


class Batchnorm(Operation[BatchnormProblem]):
    works_in_place = frozenset({("out", "x"), ("out", "dy")})
    algorithm_fields = fields_with(TWO_CALL, BLOCKWISE, THREADWISE, "fused")
    id_differences = (
        r"_(twocall|blockwise|threadwise)_.*(?=_sweep)|_cascade|_large"
        r"|_(running_mean|running_var|mean|inv_std)(-[a-z0-9]+)?(?=_.*sweep)"
    )

    def check_arguments(self, request: Request) -> None:
        training = request.options.training
        has_running = _has_both_or_neither(request, "running_mean", "running_var")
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
            if name == "dy":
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
        return BatchnormProblem(layouts, axis, getattr(options, "training", None) is False)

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
        _has_both_or_neither(request, "mean", "inv_std")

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
    momentum: Annotated[float, takes.Scalar(_share)] = 0.1,
    eps: takes.NotNegative = 1e-5,
    channel_axis: ChannelAxis = None,
    unbiased_running_var: Annotated[bool, takes.Scalar(_one_if_on, "bool")] = True,
    return_stats: takes.Switch = False,
    out: takes.FloatOutput = None,
    dtype: takes.ResultType = None,
    instance: Any = None,
    stream: Any = None,
) -> Any:
    """(x - mean) / sqrt(variance + eps) * weight + bias, for each channel.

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
) -> Any:
    """(dx, dweight, dbias) of batchnorm in training, given the gradient dy of its result.

    `mean` and `inv_std` are those that it returned; without them they are recomputed, with `eps`.
    dx has dy's type. dweight and dbias are fp32, or fp64 for fp64 data.
    """


def _has_both_or_neither(request: Request, *pair: str) -> bool:
    found = [name for name in pair if name in request.arrays]
    if len(found) == 1:
        raise ArgumentError(f"only {found[0]} is given; give {' and '.join(pair)}, or neither")
    return bool(found)

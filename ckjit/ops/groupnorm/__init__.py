"""Group normalisation, forward and backward."""

from collections.abc import Iterator
from typing import Annotated, Any, ClassVar

import numpy as np

from ckjit.arrays.dtypes import DType
from ckjit.arrays.layout import Layouts
from ckjit.core import checks
from ckjit.core import parameters as takes
from ckjit.core.instance import Instance
from ckjit.core.operation import Choices, Request, Result
from ckjit.core.plan import Plan, Slot
from ckjit.core.sharding import Sharding
from ckjit.errors import ArgumentError
from ckjit.launch.function import declares
from ckjit.ops.groupnorm import groups as grouping
from ckjit.ops.groupnorm.instances import general_instances, is_best_held, swept_instances
from ckjit.rows.channels import ChannelAxis, channel_axis_of
from ckjit.rows.operation import RowOperation
from ckjit.rows.problem import RowProblem, Traits
from ckjit.rows.strategies import BLOCKWISE, THREADWISE, TWO_CALL
from ckjit.targets import Target

_MAX_CHANNELS = 2**30
_SWEPT = (TWO_CALL, BLOCKWISE, THREADWISE)

Groups = Annotated[int, takes.Option(checks.integer, "int")]


class Groupnorm(RowOperation):
    """A group of a sample is a row. One that no block or cluster can hold is read twice."""

    template, state_reals = "groupnorm/resident.hip", 3
    arrays, one_for_each_row = ("x", "weight", "bias", "out", "inv_std"), ("inv_std",)
    traits = Traits(gathers=("weight", "bias"))
    works_in_place = frozenset({("out", "x"), ("out", "dy")})
    algorithm_fields: ClassVar[Choices] = {"algorithm": ("resident", "cluster", *_SWEPT)}
    id_differences = rf"_({'|'.join(_SWEPT)})_.*(?=_sweep)|_gathering|_repeating|_cascade|_large"

    def check_layouts(self, layouts: Layouts, options: Any) -> None:
        shape, groups = layouts["x"].shape, options.groups
        if (axis := channel_axis_of(options.channel_axis, shape)) == 0:
            raise ArgumentError("channel_axis names the first axis, which is the batch's")
        if groups < 1 or shape[axis] % groups:
            raise ArgumentError(f"groups is {groups}; give a divisor of the {shape[axis]} channels")
        if max(groups, shape[axis]) > _MAX_CHANNELS:
            raise ArgumentError(
                f"x has {shape[axis]} channels in {groups} groups; the limit is 2^30"
            )
        for names, own, whose in (
            (("dy",), shape, "that of x"),
            (("weight", "bias"), (shape[axis],), "one value for each channel"),
            (("mean", "inv_std"), (shape[0], groups), "one value for each group of each sample"),
        ):
            for name in filter(layouts.get, names):
                checks.require_shape(layouts[name], name, own, whose)

    def results(self, layouts: Layouts, options: Any, dtype: DType | None) -> dict[str, Result]:
        x, results = layouts["x"], super().results(layouts, options, dtype)
        real = checks.real_type(x.dtype, results["out"].dtype)
        statistic = Result((x.shape[0], options.groups), real)
        return results | dict.fromkeys(("mean", "inv_std") * options.return_stats, statistic)

    def row_axes(self, shape: tuple[int, ...], options: Any) -> list[int]:
        return list(range(2, len(shape)))

    def describe(self, layouts: Layouts, options: Any) -> RowProblem:
        axis = channel_axis_of(options.channel_axis, layouts["x"].shape)
        grouped = grouping.by_group(layouts, axis, options.groups)
        return super().describe(grouped, options._replace(channel_axis=axis))

    def variant(self, problem: RowProblem) -> tuple[str | None, dict[str, Any]]:
        activation = problem.options.activation
        return activation, {"ACTIVATION": activation or "identity"}

    def kernel_arguments(self, problem: RowProblem) -> tuple[Any, ...]:
        return tuple(map(Slot, (*self.arrays, "mean", "eps")))

    def shardings(self, layouts: Layouts, options: Any) -> Iterator[Sharding]:
        yield {name: 0 for name in layouts if name not in ("weight", "bias")}

    def instances(self, problem: RowProblem, target: Target) -> list[Instance[RowProblem]]:
        every, swept = super().instances(problem, target), swept_instances(self, problem, target)
        held = [each for each in every if each.algorithm in ("resident", "cluster")]
        is_held = is_best_held(problem) and not target.has_vector_loops
        return held + swept if is_held else swept + held

    def general_plans(
        self, layouts: Layouts, options: Any, target: Target, compute_units: int
    ) -> Iterator[Plan]:
        problem = self.describe(layouts, options)
        return (it.plan(problem, target, compute_units) for it in general_instances(self, problem))


class GroupnormBackward(Groupnorm):
    algorithm_fields: ClassVar[Choices] = {"algorithm": _SWEPT}

    def check_arguments(self, request: Request) -> None:
        checks.both_or_neither(request.arrays, "mean", "inv_std")
        if "bias" in request.arrays and not request.options.activation:
            raise ArgumentError(
                "bias is given, but with no activation no gradient depends on it; leave it out"
            )

    def results(self, layouts: Layouts, options: Any, dtype: DType | None) -> dict[str, Result]:
        x = layouts["x"]
        channels = (x.shape[channel_axis_of(options.channel_axis, x.shape)],)
        parameter = Result(channels, checks.real_type(x.dtype, dtype or x.dtype))
        out = Result(x.shape, dtype or x.dtype, like="x")
        return {"out": out, "dweight": parameter, "dbias": parameter}

    def instances(self, problem: RowProblem, target: Target) -> list[Instance[RowProblem]]:
        return swept_instances(self, problem, target)

    def valid_values(self, name: str, drawn: Any, layouts: Layouts, options: Any) -> Any:
        return np.abs(drawn) + 0.5 if name == "inv_std" else drawn


@declares(Groupnorm)
def groupnorm(
    x: takes.FloatArray,
    groups: Groups,
    weight: takes.FloatArray = None,
    bias: takes.FloatArray = None,
    *,
    channel_axis: ChannelAxis = None,
    eps: takes.NotNegative = 1e-5,
    activation: takes.Activation = None,
    return_stats: takes.Switch = False,
    out: takes.FloatOutput = None,
    dtype: takes.ResultType = None,
    instance: Any = None,
    stream: Any = None,
) -> Any:
    """activation((x - mean) / sqrt(variance + eps) * weight + bias), by groups of channels.

    The first axis counts samples, and each has its own statistics for each of the `groups`. weight
    and bias have a value for each channel. `channel_axis` is required above rank 2. With
    `return_stats` the result is (y, mean, inv_std). `out` may be x itself.
    """


@declares(GroupnormBackward)
def groupnorm_backward(
    dy: takes.FloatArray,
    x: takes.FloatArray,
    groups: Groups,
    weight: takes.FloatArray = None,
    bias: takes.FloatArray = None,
    *,
    channel_axis: ChannelAxis = None,
    mean: takes.FloatArray = None,
    inv_std: takes.FloatArray = None,
    eps: takes.NotNegative = 1e-5,
    activation: takes.Activation = None,
    out: takes.FloatOutput = None,
    dtype: takes.ResultType = None,
    instance: Any = None,
    stream: Any = None,
) -> Any:
    """(dx, dweight, dbias) of groupnorm, given the gradient dy of its result.

    `mean` and `inv_std` are those that it returned; without them they are recomputed, with `eps`.
    `bias` goes with an `activation`. dx has x's type, and `out` may be dy or x itself. dweight and
    dbias are fp32, or fp64 for fp64 data, and have the same bits on every run.
    """

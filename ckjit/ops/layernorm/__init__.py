"""layernorm and rmsnorm, fused with what comes before and after."""

import itertools
from typing import Annotated, Any

from ckjit.arrays.dtypes import DType
from ckjit.arrays.layout import Layouts
from ckjit.core import checks
from ckjit.core import parameters as takes
from ckjit.core.operation import Result
from ckjit.core.plan import Slot
from ckjit.launch.function import declares
from ckjit.rows.operation import RowOperation
from ckjit.rows.problem import RowProblem

Sum = Annotated[Any, takes.Output(checks.FLOAT_TYPES, switch="return_sum", holds=("x", "residual"))]


class Layernorm(RowOperation):
    template = "layernorm/layernorm.hip"
    arrays = ("x", "residual", "weight", "bias", "out", "residual_out", "inverse")
    shared_by_rows, one_for_each_row = ("weight", "bias"), ("inverse",)
    works_in_place = frozenset(itertools.product(("out", "residual_out"), ("x", "residual")))
    measure, state_reals = "Centred", 3
    statistics: tuple[str, ...] = ("mean", "inverse")

    def results(self, layouts: Layouts, options: Any, dtype: DType | None) -> dict[str, Result]:
        x, results = layouts["x"], super().results(layouts, options, dtype)
        normalised = checks.distinct_axes(options.axis, x.shape)
        kept = tuple(size for axis, size in enumerate(x.shape) if axis not in normalised)
        statistic = Result(kept, checks.real_type(x.dtype, results["out"].dtype))
        return results | dict.fromkeys(self.statistics * options.return_stats, statistic)

    def variant(self, options: Any) -> tuple[str | None, dict[str, Any]]:
        activation = options.activation
        return activation, {"MEASURE": self.measure, "ACTIVATION": activation or "identity"}

    def further_arguments(self, problem: RowProblem) -> tuple[Any, ...]:
        return Slot("mean"), 1 / problem.length if problem.length else float("nan"), Slot("eps")


class Rmsnorm(Layernorm):
    measure, state_reals, statistics = "Uncentred", 1, ("inverse",)


@declares(Layernorm)
def layernorm(
    x: takes.FloatArray,
    weight: takes.FloatArray = None,
    bias: takes.FloatArray = None,
    *,
    residual: takes.FloatArray = None,
    residual_out: Sum = None,
    eps: takes.NotNegative = 1e-5,
    axis: takes.AxisList = -1,
    prologue: Annotated[str | None, takes.ExpressionIn("x")] = None,
    epilogue: Annotated[str | None, takes.ExpressionIn("y")] = None,
    activation: takes.Activation = None,
    inputs: takes.Inputs = None,
    return_stats: takes.Switch = False,
    out: takes.FloatOutput = None,
    dtype: takes.ResultType = None,
    instance: Any = None,
    stream: Any = None,
) -> Any:
    """(s - mean) / sqrt(variance + eps) * weight + bias over `axis`, where s = x + residual.

    `prologue` is a C++ expression in x, whose value takes x's place in the sum. `residual_out`
    receives the sum. `activation` is applied to the result, and then `epilogue`, an expression in
    y. `inputs` gives the expressions' other names: numbers, or arrays that broadcast to x's shape.

    With `return_stats`, the result is (y, mean, inv_std). `out` and `residual_out` may be x or
    `residual` themselves.
    """


@declares(Rmsnorm)
def rmsnorm(
    x: takes.FloatArray,
    weight: takes.FloatArray = None,
    *,
    bias: takes.FloatArray = None,
    residual: takes.FloatArray = None,
    residual_out: Sum = None,
    eps: takes.NotNegative = 1e-5,
    axis: takes.AxisList = -1,
    prologue: Annotated[str | None, takes.ExpressionIn("x")] = None,
    epilogue: Annotated[str | None, takes.ExpressionIn("y")] = None,
    activation: takes.Activation = None,
    inputs: takes.Inputs = None,
    return_stats: takes.Switch = False,
    out: takes.FloatOutput = None,
    dtype: takes.ResultType = None,
    instance: Any = None,
    stream: Any = None,
) -> Any:
    """s / sqrt(mean(s * s) + eps) * weight + bias over `axis`, where s = x + residual.

    The other arguments are layernorm's. With `return_stats`, the result is (y, inv_rms).
    """

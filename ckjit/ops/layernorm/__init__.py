"""layernorm and rmsnorm, fused with what comes before and after, and their gradients."""

import itertools
from typing import Annotated, Any

import numpy as np

from ckjit.arrays.dtypes import DType
from ckjit.arrays.layout import Layouts
from ckjit.core import checks
from ckjit.core import parameters as takes
from ckjit.core.operation import Request, Result
from ckjit.core.plan import Slot
from ckjit.launch.function import declares
from ckjit.rows.operation import RowOperation, kept
from ckjit.rows.problem import RowProblem, Traits
from ckjit.rows.sums import COLUMN_PARTS

Sum = Annotated[Any, takes.Output(checks.FLOAT_TYPES, switch="return_sum", holds=("x", "residual"))]
_OPERANDS = ("x", "residual", "dy", "weight", "dresidual", "out")


class Layernorm(RowOperation):
    template = "layernorm/layernorm.hip"
    arrays = ("x", "residual", "weight", "bias", "out", "residual_out", "inverse")
    shared_by_rows, one_for_each_row = ("weight", "bias"), ("inverse",)
    works_in_place = frozenset(itertools.product(("out", "residual_out"), ("x", "residual")))
    measure, state_reals = "Centred", 3
    statistics: tuple[str, ...] = ("mean", "inverse")

    def results(self, layouts: Layouts, options: Any, dtype: DType | None) -> dict[str, Result]:
        x, results = layouts["x"], super().results(layouts, options, dtype)
        rows = kept(x.shape, self.row_axes(x.shape, options))
        statistic = Result(rows, checks.real_type(x.dtype, results["out"].dtype))
        return results | dict.fromkeys(self.statistics * options.return_stats, statistic)

    def variant(self, options: Any) -> tuple[str | None, dict[str, Any]]:
        activation = options.activation
        return activation, {"MEASURE": self.measure, "ACTIVATION": activation or "identity"}

    def kernel_arguments(self, problem: RowProblem) -> tuple[Any, ...]:
        return *map(Slot, (*self.arrays, "mean")), _inverse_length(problem), Slot("eps")


class Rmsnorm(Layernorm):
    measure, state_reals, statistics = "Uncentred", 1, ("inverse",)


class LayernormBackward(RowOperation):
    template, state_reals = "layernorm/backward.hip", 5
    arrays = (*_OPERANDS, "mean", "inv_std", "dweight")
    shared_by_rows, one_for_each_row = ("weight", "dweight"), ("mean", "inv_std")
    traits = Traits(
        also_holds=("residual", "dy"),
        gathers=("dweight",),
        best_items=4,
        column_sums=("dweight", "dbias"),
    )
    works_in_place = frozenset(("out", name) for name in ("x", "dy", "dresidual"))

    def check_arguments(self, request: Request) -> None:
        checks.both_or_neither(request.arrays, "mean", "inv_std")

    def results(self, layouts: Layouts, options: Any, dtype: DType | None) -> dict[str, Result]:
        x, results = layouts["x"], super().results(layouts, options, dtype)
        row = tuple(x.shape[axis] for axis in self.row_axes(x.shape, options))
        parameter = Result(row, checks.real_type(x.dtype, results["out"].dtype))
        return results | dict.fromkeys(self.traits.column_sums, parameter)

    def typed_arrays(self) -> list[str]:
        return list(self.arrays[:-1])

    def variant(self, options: Any) -> tuple[str | None, dict[str, Any]]:
        return None, {"IS_CENTRED": "dbias" in self.traits.column_sums}

    def type_parameter(self, name: str) -> str:
        return super().type_parameter("inverse" if name.startswith("inv_") else name)

    def kernel_arguments(self, problem: RowProblem) -> tuple[Any, ...]:
        return *map(Slot, self.arrays[:-1]), COLUMN_PARTS, _inverse_length(problem), Slot("eps")

    def valid_values(self, name: str, drawn: Any, layouts: Layouts, options: Any) -> Any:
        return np.abs(drawn) + 0.5 if name.startswith("inv_") else drawn


class RmsnormBackward(LayernormBackward):
    state_reals, traits = 2, LayernormBackward.traits._replace(column_sums=("dweight",))
    arrays, one_for_each_row = (*_OPERANDS, "mean", "inv_rms", "dweight"), ("mean", "inv_rms")


def _inverse_length(problem: RowProblem) -> float:
    return 1 / problem.length if problem.length else float("nan")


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


@declares(LayernormBackward)
def layernorm_backward(
    dy: takes.FloatArray,
    x: takes.FloatArray,
    weight: takes.FloatArray = None,
    *,
    mean: takes.FloatArray = None,
    inv_std: takes.FloatArray = None,
    dresidual: takes.FloatArray = None,
    residual: takes.FloatArray = None,
    eps: takes.NotNegative = 1e-5,
    axis: takes.AxisList = -1,
    out: takes.FloatOutput = None,
    dtype: takes.ResultType = None,
    instance: Any = None,
    stream: Any = None,
) -> Any:
    """(dx, dweight, dbias) of layernorm, given the gradient dy of its result.

    x + `residual` is what was normalised, and dx is the gradient of each. `dresidual`, the gradient
    of `residual_out`, is added to dx. `mean` and `inv_std` are those that layernorm returned;
    without them they are recomputed in the same pass, with `eps`.

    dx has x's type, and `out` may be dy, x or `dresidual` itself. dweight and dbias are fp32, or
    fp64 for fp64 data, and have the same bits on every run.
    """


@declares(RmsnormBackward)
def rmsnorm_backward(
    dy: takes.FloatArray,
    x: takes.FloatArray,
    weight: takes.FloatArray = None,
    *,
    inv_rms: takes.FloatArray = None,
    dresidual: takes.FloatArray = None,
    residual: takes.FloatArray = None,
    eps: takes.NotNegative = 1e-5,
    axis: takes.AxisList = -1,
    out: takes.FloatOutput = None,
    dtype: takes.ResultType = None,
    instance: Any = None,
    stream: Any = None,
) -> Any:
    """(dx, dweight) of rmsnorm, given the gradient dy of its result.

    `inv_rms` is what rmsnorm returned. The other arguments are layernorm_backward's.
    """

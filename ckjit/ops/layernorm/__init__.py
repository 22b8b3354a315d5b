"""layernorm and rmsnorm, fused with what comes before and after, and their gradients."""

import itertools
from collections.abc import Iterator
from typing import Annotated, Any

import numpy as np

from ckjit.arrays.dtypes import DType
from ckjit.arrays.layout import Layouts
from ckjit.core import checks
from ckjit.core import parameters as takes
from ckjit.core.instance import Instance
from ckjit.core.operation import Request, Result
from ckjit.core.plan import Plan, Slot
from ckjit.core.quantized import OUT_SCALE, FloatOrQuantizedOutput
from ckjit.launch.function import declares
from ckjit.ops.layernorm.quantizing import (
    ThenQuantized,
    as_normalised,
    can_fuse,
    quantizer,
    then_quantized,
    without_quantizer,
)
from ckjit.quantization.formats import OptionalBlock, OptionalFormat, coding_of, quantized_results
from ckjit.rows.operation import RowOperation, kept
from ckjit.rows.problem import RowProblem, Traits
from ckjit.rows.sums import COLUMN_PARTS
from ckjit.targets import Target

Sum = Annotated[Any, takes.Output(checks.FLOAT_TYPES, switch="return_sum", holds=("x", "residual"))]
_OPERANDS = ("x", "residual", "dy", "weight", "dresidual", "out")


class Layernorm(RowOperation):
    template = "layernorm/layernorm.hip"
    arrays = ("x", "residual", "weight", "bias", "out", "residual_out", "inverse")
    shared_by_rows, one_for_each_row = ("weight", "bias"), ("inverse",)
    works_in_place = frozenset(itertools.product(("out", "residual_out"), ("x", "residual")))
    measure, state_reals = "Centred", 3
    statistics: tuple[str, ...] = ("mean", "inverse")
    id_differences = RowOperation.id_differences + "|_then-quantized"
    coding_options, result_coding = ("quantize", "block"), staticmethod(coding_of)

    def check_arguments(self, request: Request) -> None:
        given = [name for name in self.coding_options if getattr(request.options, name)]
        checks.both_or_neither(given, *self.coding_options)

    def check_layouts(self, layouts: Layouts, options: Any) -> None:
        super().check_layouts({it: layouts[it] for it in layouts if it != OUT_SCALE}, options)

    def results(self, layouts: Layouts, options: Any, dtype: DType | None) -> dict[str, Result]:
        x, results = layouts["x"], super().results(layouts, options, dtype)
        real = checks.real_type(x.dtype, results["out"].dtype)
        if options.quantize:
            results = quantized_results(x, options.quantize, options.block, dtype)
            real = checks.real_type(x.dtype)
        statistic = Result(kept(x.shape, self.row_axes(x.shape, options)), real)
        return results | dict.fromkeys(self.statistics * options.return_stats, statistic)

    def describe(self, layouts: Layouts, options: Any) -> RowProblem:
        return super().describe(as_normalised(layouts) if options.quantize else layouts, options)

    def instances(self, problem: RowProblem, target: Target) -> list[Instance[RowProblem]]:
        if not problem.options.quantize:
            return super().instances(problem, target)
        fused = [it for it in self.row_instances(problem, target) if can_fuse(it, problem)]
        plain = self.row_instances(without_quantizer(problem), target)
        apart = [ThenQuantized(self, f"{it.id}_then-quantized", it) for it in plain]
        return [*apart, *fused] if target.has_vector_loops else [*fused, *apart]

    def general_plans(
        self, layouts: Layouts, options: Any, target: Target, compute_units: int
    ) -> Iterator[Plan]:
        if not options.quantize:
            yield from super().general_plans(layouts, options, target, compute_units)
            return
        plain = as_normalised(layouts), options._replace(quantize=None)
        for plan in super().general_plans(*plain, target, compute_units):
            yield then_quantized(plan, self.describe(layouts, options), target, is_general=True)

    def variant(self, problem: RowProblem) -> tuple[str | None, dict[str, Any]]:
        activation = problem.options.activation
        words, kind = quantizer(problem) if problem.options.quantize else (None, "NoQuantizer")
        parameters = {
            "MEASURE": self.measure,
            "ACTIVATION": activation or "identity",
            "QUANTIZER": kind,
        }
        return "_".join(filter(None, [activation, words])), parameters

    def kernel_arguments(self, problem: RowProblem) -> tuple[Any, ...]:
        return *map(Slot, (*self.arrays, "mean", OUT_SCALE)), _inverse_length(problem), Slot("eps")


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

    def variant(self, problem: RowProblem) -> tuple[str | None, dict[str, Any]]:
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
    out: FloatOrQuantizedOutput = None,
    dtype: takes.ResultType = None,
    instance: Any = None,
    stream: Any = None,
    quantize: OptionalFormat = None,
    block: OptionalBlock = None,
) -> Any:
    """(s - mean) / sqrt(variance + eps) * weight + bias over `axis`, where s = x + residual.

    `prologue` is a C++ expression in x, whose value takes x's place in the sum. `residual_out`
    receives the sum. `activation` is applied to the result, and then `epilogue`, an expression in
    y. `inputs` gives the expressions' other names: numbers, or arrays that broadcast to x's shape.

    With `return_stats`, the result is (y, mean, inv_std). `out` and `residual_out` may be x or
    `residual` themselves.

    With `quantize` and `block`, y is the Quantized that ckjit.quantize would make of it, and `out`
    and `dtype` are as there.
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
    out: FloatOrQuantizedOutput = None,
    dtype: takes.ResultType = None,
    instance: Any = None,
    stream: Any = None,
    quantize: OptionalFormat = None,
    block: OptionalBlock = None,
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

"""layernorm and rmsnorm, fused with what comes before and after."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from ckjit.arrays.layout import Layout
from ckjit.arrays.views import integers
from ckjit.dispatch.entrance import Entrance
from ckjit.dispatch.operation import Instance, Layouts, Operation, Request
from ckjit.errors import ArgumentError
from ckjit.ops import checks, fusion
from ckjit.ops.layernorm.instances import ranked_instances
from ckjit.ops.layernorm.problem import LayernormProblem, Options
from ckjit.targets import Target


def layernorm(
    x: Any,
    weight: Any = None,
    bias: Any = None,
    *,
    residual: Any = None,
    residual_out: Any = None,
    eps: float = 1e-5,
    axis: int | Sequence[int] = -1,
    prologue: str | None = None,
    epilogue: str | None = None,
    activation: str | None = None,
    inputs: Mapping[str, Any] | None = None,
    return_stats: bool = False,
    out: Any = None,
    dtype: Any = None,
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
    arrays = x, weight, bias, residual, residual_out, out
    settings = (eps, axis, prologue, epilogue, activation, inputs, return_stats, dtype, instance)
    return _LAYERNORM_ENTRANCE.enter(arrays, settings, stream)


def rmsnorm(
    x: Any,
    weight: Any = None,
    *,
    bias: Any = None,
    residual: Any = None,
    residual_out: Any = None,
    eps: float = 1e-5,
    axis: int | Sequence[int] = -1,
    prologue: str | None = None,
    epilogue: str | None = None,
    activation: str | None = None,
    inputs: Mapping[str, Any] | None = None,
    return_stats: bool = False,
    out: Any = None,
    dtype: Any = None,
    instance: Any = None,
    stream: Any = None,
) -> Any:
    """s / sqrt(mean(s * s) + eps) * weight + bias over `axis`, where s = x + residual.

    The other arguments are layernorm's. With `return_stats`, the result is (y, inv_rms).
    """
    arrays = x, weight, bias, residual, residual_out, out
    settings = (eps, axis, prologue, epilogue, activation, inputs, return_stats, dtype, instance)
    return _RMSNORM_ENTRANCE.enter(arrays, settings, stream)


def norm_request(
    operation: "Layernorm",
    x: Any,
    weight: Any = None,
    bias: Any = None,
    residual: Any = None,
    residual_out: Any = None,
    eps: Any = 1e-5,
    axis: Any = -1,
    prologue: Any = None,
    epilogue: Any = None,
    activation: Any = None,
    inputs: Any = None,
    return_stats: Any = False,
    out: Any = None,
    dtype: Any = None,
) -> Request:
    expressions, extra = fusion.parse(
        {("prologue", "x"): prologue, ("epilogue", "y"): epilogue}, inputs
    )
    options = Options(
        integers(axis, "axis"),
        expressions,
        fusion.canonical_activation(activation),
        checks.switch(return_stats, "return_stats"),
        checks.optional_dtype(dtype),
    )
    optional = checks.given(
        weight=weight, bias=bias, residual=residual, residual_out=residual_out, out=out
    )
    scalars = {"eps": checks.not_negative(eps, "eps"), **extra.scalars}
    return Request(operation, {"x": x, **optional, **extra.arrays}, scalars, options)


class Layernorm(Operation[LayernormProblem]):
    name = "layernorm"
    statistics: tuple[str, ...] = ("mean", "inverse")
    works_in_place = frozenset(
        (written, read) for written in ("out", "residual_out") for read in ("x", "residual")
    )

    def written(self, options: Options) -> tuple[str, ...]:
        return ("out", "residual_out")

    def results(self, layouts: Layouts, options: Options) -> Layouts:
        x = layouts["x"]
        checks.require_type(x.dtype, "x")
        axes = checks.distinct_axes(options.axes, x.shape)
        if not axes:
            raise ArgumentError("axis is empty; name the axes to normalise over")
        row_shape = tuple(x.shape[axis] for axis in sorted(axes))
        for name, layout in layouts.items():
            if name in ("weight", "bias"):
                checks.require_type(layout.dtype, name)
                checks.require_shape(layout, name, row_shape, "that of the normalised axes")
            elif name == "residual_out":
                checks.require_type(layout.dtype, name)
                checks.require_shape(layout, name, x.shape, "that of x")
                checks.require_own_elements(layout, name)
            elif name != "out":
                checks.require_broadcast(layout, name, x.shape, "that of x")
        if "residual" in layouts:
            checks.require_type(layouts["residual"].dtype, "residual")

        out = checks.result_layout(x.dense_like(x.dtype), options.dtype, layouts.get("out"))
        kept_shape = [size for axis, size in enumerate(x.shape) if axis not in axes]
        statistic = Layout.row_major(kept_shape, checks.real_type(x.dtype, out.dtype))
        return {"out": out} | dict.fromkeys(self.statistics * options.return_stats, statistic)

    def describe(self, layouts: Layouts, options: Options) -> LayernormProblem:
        return LayernormProblem.of(self.name, layouts, options)

    def instances(
        self, problem: LayernormProblem, target: Target
    ) -> list[Instance[LayernormProblem]]:
        return list(ranked_instances(problem, target))


class Rmsnorm(Layernorm):
    name = "rmsnorm"
    statistics = ("inverse",)


LAYERNORM, RMSNORM = Layernorm(), Rmsnorm()
_ARRAYS = ("x", "weight", "bias", "residual", "residual_out", "out")
_SETTINGS = ("eps", "axis", "prologue", "epilogue", "activation", "inputs", "return_stats", "dtype")
_LAYERNORM_ENTRANCE = Entrance(partial(norm_request, LAYERNORM), _ARRAYS, _SETTINGS)
_RMSNORM_ENTRANCE = Entrance(partial(norm_request, RMSNORM), _ARRAYS, _SETTINGS)

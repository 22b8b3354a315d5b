"""Reductions over any set of axes."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from ckjit.arrays.dtypes import DType
from ckjit.arrays.layout import Layout
from ckjit.arrays.views import integers
from ckjit.dispatch.execute import execute
from ckjit.dispatch.operation import Instance, Operation
from ckjit.errors import ArgumentError, unknown_choice
from ckjit.ops import checks
from ckjit.ops.reduce.instances import ranked_instances
from ckjit.ops.reduce.problem import ReduceProblem
from ckjit.targets import Target

OPS = ("sum", "mean", "min", "max", "norm2")
_ALIASES = {"add": "sum", "avg": "mean"}
_NEED_AN_ELEMENT = ("min", "max")


def reduce(
    x: Any,
    op: str = "sum",
    axis: int | Sequence[int] | None = None,
    *,
    keepdims: bool = False,
    alpha: float = 1,
    beta: float = 0,
    out: Any = None,
    dtype: Any = None,
    instance: Any = None,
    stream: Any = None,
) -> Any:
    """alpha * op(x over axis) + beta * out, for op sum, mean, min, max or norm2.

    `axis` is one axis, several, or None for all. x is fp16, bf16 or fp32, with any strides; it is
    accumulated in fp32, in the same order on every run, and a NaN propagates. The result is an
    array of x's kind, or `out`. Its type is `dtype`, else that of `out`, else that of x.
    """
    alpha, beta = checks.scaling(alpha, beta, out)
    axes = None if axis is None else integers(axis, "axis")
    options = Options(canonical_op(op), axes, bool(keepdims), checks.optional_dtype(dtype))
    return execute(
        REDUCE, {"x": x}, options, alpha=alpha, beta=beta, out=out, instance=instance, stream=stream
    )


def canonical_op(op: str) -> str:
    name = op.strip().lower() if isinstance(op, str) else ""
    if name == "amax":
        raise ArgumentError(
            "op 'amax' is ambiguous: NumPy means max by it, and Composable Kernel absmax; "
            "say 'max' for the largest value"
        )
    if name not in OPS and name not in _ALIASES:
        raise unknown_choice("op", op, OPS)
    return _ALIASES.get(name, name)


class Options(NamedTuple):
    op: str
    axes: tuple[int, ...] | None = None
    keepdims: bool = False
    dtype: DType | None = None

    def reduced_axes(self, shape: tuple[int, ...]) -> set[int]:
        rank = len(shape)
        if self.axes is None:
            return set(range(rank))
        for axis in self.axes:
            if not -rank <= axis < rank:
                valid = f"use {-rank} to {rank - 1}" if rank else "leave axis out"
                raise ArgumentError(f"axis {axis} is out of range for the shape {shape}; {valid}")
        distinct = {axis % rank for axis in self.axes}
        if len(distinct) < len(self.axes):
            raise ArgumentError(f"axis is {self.axes}, which repeats an axis; name each once")
        return distinct


class Reduce(Operation[ReduceProblem]):
    name = "reduce"

    def result(self, inputs: Sequence[Layout], out: Layout | None, options: Options) -> Layout:
        (x,) = inputs
        checks.require_float(x.dtype, "x")
        reduced = options.reduced_axes(x.shape)
        if options.op in _NEED_AN_ELEMENT and any(x.shape[axis] == 0 for axis in reduced):
            raise ArgumentError(
                f"x has the shape {x.shape}, and an empty axis has no {options.op}; "
                "reduce only axes that have elements"
            )
        shape = tuple(
            1 if axis in reduced else size
            for axis, size in enumerate(x.shape)
            if options.keepdims or axis not in reduced
        )
        return checks.result_layout(shape, x.dtype, options.dtype, out)

    def describe(self, inputs: Sequence[Layout], result: Layout, options: Options) -> ReduceProblem:
        (x,) = inputs
        return ReduceProblem.of(options.op, x, options.reduced_axes(x.shape), result)

    def instances(self, problem: ReduceProblem, target: Target) -> list[Instance[ReduceProblem]]:
        return list(ranked_instances(problem))


REDUCE = Reduce()

"""Reductions over any set of axes."""

import math
from collections.abc import Iterator, Sequence
from typing import Annotated, Any

import numpy as np

from ckjit.arrays.dtypes import DType
from ckjit.arrays.layout import Layout, Layouts
from ckjit.arrays.views import integers
from ckjit.core import checks
from ckjit.core import parameters as takes
from ckjit.core.instance import Instance as Instance
from ckjit.core.operation import Operation, Request, Result
from ckjit.core.plan import Plan
from ckjit.core.sharding import Sharding
from ckjit.errors import ArgumentError, ArgumentTypeError
from ckjit.launch.function import declares
from ckjit.ops.reduce import reducers
from ckjit.ops.reduce.instances import ReduceInstance, ReduceProblem
from ckjit.ops.reduce.reducers import EXTREMES, INDEX_OPS, Reducer, canonical_op, natural_dtype
from ckjit.rows import strategies
from ckjit.rows.walk import Walk
from ckjit.targets import Target


class Reduce(Operation[ReduceProblem]):
    algorithm_fields = strategies.fields_with(*strategies.ALGORITHMS)
    id_differences = "_repeating|_cascade|_large|_regrouped"

    def check_arguments(self, request: Request) -> None:
        op, scalars = request.options.op, request.scalars
        if scalars["ddof"] and op not in reducers.SPREADS:
            raise ArgumentError(f"ddof is for var and std, not {op}; leave it out")
        if op in INDEX_OPS and (scalars["alpha"], scalars["beta"]) != (1, 0):
            raise ArgumentError(f"{op} gives indices, which cannot be scaled; drop alpha and beta")
        if request.options.indices and op not in EXTREMES:
            raise ArgumentError(f"indices=True is for min, max and absmax, not {op}; leave it out")

    def check_layouts(self, layouts: Layouts, options: Any) -> None:
        shape, op = layouts["x"].shape, options.op
        length = math.prod(shape[axis] for axis in checks.reduced_axes(options.axis, shape))
        if length == 0 and op in EXTREMES + INDEX_OPS:
            raise ArgumentError(
                f"x has the shape {shape}, and an empty axis has no {op}; "
                "reduce only axes that have elements"
            )
        dtype = layouts["out"].dtype if "out" in layouts else options.dtype
        if op in INDEX_OPS and dtype:
            _require_room_for_indices(dtype, length)

    def results(self, layouts: Layouts, options: Any, dtype: DType | None) -> dict[str, Result]:
        x = layouts["x"]
        reduced = checks.reduced_axes(options.axis, x.shape)
        kept = [axis for axis in range(len(x.shape)) if options.keepdims or axis not in reduced]
        shape = tuple(1 if axis in reduced else x.shape[axis] for axis in kept)
        results = {"out": Result(shape, dtype or natural_dtype(options.op, x.dtype))}
        return results | {"indices": Result(shape, DType.int64)} if options.indices else results

    def shardings(self, layouts: Layouts, options: Any) -> Iterator[Sharding]:
        shape = layouts["x"].shape
        reduced = () if options.op == "sum" else checks.reduced_axes(options.axis, shape)
        return ({"x": axis} for axis in range(len(shape)) if axis not in reduced)

    def describe(self, layouts: Layouts, options: Any) -> ReduceProblem:
        x, out = layouts["x"], layouts["out"]
        skips_nan = x.dtype.is_float and not options.propagate_nan
        reducer = Reducer(options.op, x.dtype, out.dtype, options.indices, skips_nan)
        reduced = checks.reduced_axes(options.axis, x.shape)
        kept = [axis for axis in range(len(x.shape)) if axis not in reduced]

        out_strides, index_strides = [0] * len(x.shape), [0] * len(x.shape)
        for at, axis in enumerate(kept):
            out_strides[axis] = out.strides[axis if options.keepdims else at]
        # Along kept axes the places are those in `indices`, and along the others what it holds.
        for group in [kept] * options.indices + [sorted(reduced)] * reducer.tracks_index:
            places = Layout.row_major([x.shape[axis] for axis in group], DType.int64).strides
            for axis, stride in zip(group, places, strict=True):
                index_strides[axis] = stride
        return ReduceProblem(reducer, Walk.of([x], reduced, out_strides, index_strides))

    def instances(self, problem: ReduceProblem, target: Target) -> list[ReduceInstance]:
        (reducer, walk), state_bytes = problem, problem.state_bytes
        ranked = strategies.ranked_strategies(walk, state_bytes, target, reducer.can_be_atomic)
        front = f"reduce_{reducer.name}"
        return [ReduceInstance(self, f"{front}_{it.name(walk, state_bytes)}", it) for it in ranked]

    def general_plans(
        self, layouts: Layouts, options: Any, target: Target, compute_units: int
    ) -> Iterator[Plan]:
        (reducer, walk), shape = self.describe(layouts, options), layouts["x"].shape
        rank = len(checks.reduced_axes(options.axis, shape))
        problem = ReduceProblem(reducer, walk.generalised(len(shape) - rank, rank))
        for each in strategies.general_strategies(walk):
            yield ReduceInstance(self, "", each).plan(problem, target, compute_units)

    def valid_values(self, name: str, drawn: Any, layouts: Layouts, options: Any) -> Any:
        """A long product of any other factors overflows, at a point that depends on their order."""
        return np.where(drawn < 0, -1, 1) if options.op == "prod" else drawn

    def is_exact_on_integers(self, options: Any) -> bool:
        return options.op in ("sum", "mean")


@declares(Reduce)
def reduce(
    x: Annotated[Any, takes.ArrayKind(reducers.INPUT_TYPES)],
    op: Annotated[str, takes.Option(canonical_op, "str")] = "sum",
    axis: Annotated[int | Sequence[int] | None, takes.Option(integers, "int[]?")] = None,
    *,
    keepdims: takes.Switch = False,
    alpha: takes.Real = 1,
    beta: takes.OutScale = 0,
    indices: takes.Switch = False,
    propagate_nan: takes.Switch = True,
    ddof: takes.NotNegative = 0,
    out: Annotated[Any, takes.Output(tuple(DType))] = None,
    dtype: takes.ResultType = None,
    instance: Any = None,
    stream: Any = None,
) -> Any:
    """alpha * op(x over axis) + beta * out, where `axis` is one axis, several, or None for all.

    op is sum, prod, mean, min, max, absmax, norm1, norm2, var, std, logsumexp, argmin or argmax.
    With `indices`, min, max and absmax return (values, int64 indices); an index is flat over the
    reduced axes, and the lowest of equals. Without `propagate_nan`, a NaN counts as missing.

    The result's type is `dtype`, else that of `out`, else NumPy's. `instance` may name an
    algorithm: threadwise, blockwise, twocall or atomic. All but the last give the same bits on
    every run.
    """


def _require_room_for_indices(dtype: DType, length: int) -> None:
    if dtype.kind not in "iu" or np.iinfo(dtype.numpy).max < length - 1:
        misfit = f"{dtype.name}, which is no type for indices up to {length - 1}"
        raise ArgumentTypeError(f"the result is {misfit}; use int64")

"""Reductions over any set of axes."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ckjit.arrays.dtypes import DType
from ckjit.arrays.layout import Layout
from ckjit.arrays.views import integers
from ckjit.dispatch.entrance import Entrance
from ckjit.dispatch.operation import Data, Instance, Layouts, Operation, Request
from ckjit.errors import ArgumentError, ArgumentTypeError
from ckjit.ops import checks
from ckjit.ops.reduce.instances import ReduceProblem, ranked_instances
from ckjit.ops.reduce.reducers import (
    EXTREMES,
    INDEX_OPS,
    SPREADS,
    Reducer,
    canonical_op,
    natural_dtype,
)
from ckjit.ops.reduce.walk import Walk
from ckjit.targets import Target


def reduce(
    x: Any,
    op: str = "sum",
    axis: int | Sequence[int] | None = None,
    *,
    keepdims: bool = False,
    alpha: float = 1,
    beta: float = 0,
    indices: bool = False,
    propagate_nan: bool = True,
    ddof: float = 0,
    out: Any = None,
    dtype: Any = None,
    instance: Any = None,
    stream: Any = None,
) -> Any:
    """alpha * op(x over axis) + beta * out, where `axis` is one axis, several, or None for all.

    op is sum, prod, mean, min, max, absmax, norm1, norm2, var, std, argmin or argmax. With
    `indices`, min, max and absmax return (values, int64 indices); an index is flat over the reduced
    axes, and the lowest of equals. Without `propagate_nan`, a NaN counts as a missing element.

    The result's type is `dtype`, else that of `out`, else NumPy's. `instance` may name an
    algorithm: threadwise, blockwise, twocall or atomic. All but the last give the same bits on
    every run.
    """
    settings = (
        op, axis, keepdims, alpha, beta, indices, propagate_nan, ddof, dtype, instance
    )  # fmt: skip
    # Entrance.enter, written out: the smallest calls are reductions, and it would add a twentieth.
    try:
        way = _SHORTCUTS[x.shape, settings]
    except Exception:
        way = _ENTRANCE.general_way
    return way((x, out), settings, stream)


def reduce_request(
    x: Any,
    op: str = "sum",
    axis: Any = None,
    keepdims: Any = False,
    alpha: Any = 1,
    beta: Any = 0,
    indices: Any = False,
    propagate_nan: Any = True,
    ddof: Any = 0,
    out: Any = None,
    dtype: Any = None,
) -> Request:
    op = canonical_op(op)
    scalars = checks.scaling(alpha, beta, out)
    scalars["ddof"] = checks.not_negative(ddof, "ddof")
    if scalars["ddof"] and op not in SPREADS:
        raise ArgumentError(f"ddof is for var and std, not {op}; leave it out")
    if op in INDEX_OPS and (scalars["alpha"], scalars["beta"]) != (1, 0):
        raise ArgumentError(f"{op} gives indices, which cannot be scaled; leave alpha and beta out")
    if checks.switch(indices, "indices") and op not in EXTREMES:
        raise ArgumentError(f"indices=True is for min, max and absmax, not {op}; leave it out")
    options = Options(
        op,
        None if axis is None else integers(axis, "axis"),
        checks.switch(keepdims, "keepdims"),
        checks.optional_dtype(dtype),
        bool(indices),
        checks.switch(propagate_nan, "propagate_nan"),
    )
    return Request(REDUCE, {"x": x} if out is None else {"x": x, "out": out}, scalars, options)


class Options(NamedTuple):
    op: str
    axes: tuple[int, ...] | None = None
    keepdims: bool = False
    dtype: DType | None = None
    indices: bool = False
    propagate_nan: bool = True

    def reduced_axes(self, shape: tuple[int, ...]) -> set[int]:
        if not shape and self.axes in ((0,), (-1,)):  # As NumPy and PyTorch allow.
            return set()
        return checks.distinct_axes(range(len(shape)) if self.axes is None else self.axes, shape)


class Reduce(Operation[ReduceProblem]):
    name = "reduce"

    def results(self, layouts: Layouts, options: Options) -> Layouts:
        x, op = layouts["x"], options.op
        reduced = options.reduced_axes(x.shape)
        length = math.prod(x.shape[axis] for axis in reduced)
        if length == 0 and op in EXTREMES + INDEX_OPS:
            raise ArgumentError(
                f"x has the shape {x.shape}, and an empty axis has no {op}; "
                "reduce only axes that have elements"
            )
        shape = tuple(
            1 if axis in reduced else size
            for axis, size in enumerate(x.shape)
            if options.keepdims or axis not in reduced
        )
        natural = Layout.row_major(shape, natural_dtype(op, x.dtype))
        out = checks.result_layout(natural, options.dtype, layouts.get("out"), list(DType))
        if op in INDEX_OPS:
            _require_room_for_indices(out.dtype, length)
        if options.indices:
            return {"out": out, "indices": natural._replace(dtype=DType.int64)}
        return {"out": out}

    def describe(self, layouts: Layouts, options: Options) -> ReduceProblem:
        x, out = layouts["x"], layouts["out"]
        skips_nan = x.dtype.is_float and not options.propagate_nan
        reducer = Reducer(options.op, x.dtype, out.dtype, options.indices, skips_nan)
        reduced = options.reduced_axes(x.shape)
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

    def instances(self, problem: ReduceProblem, target: Target) -> list[Instance[ReduceProblem]]:
        return list(ranked_instances(problem, target))

    def telling_data(self, name: str, options: Options) -> Data:
        """A long product overflows at a point that depends on the order. Small sums are exact."""
        exact = {"prod": Data.SIGNS, "sum": Data.SMALL_INTEGERS, "mean": Data.SMALL_INTEGERS}
        return exact.get(options.op, Data.NORMAL)


def _require_room_for_indices(dtype: DType, length: int) -> None:
    if dtype.kind not in "iu" or np.iinfo(dtype.numpy).max < length - 1:
        raise ArgumentTypeError(
            f"the result is {dtype.name}, which is no type for indices up to {length - 1}; "
            "use int64"
        )


REDUCE = Reduce()
_ENTRANCE = Entrance(
    reduce_request,
    ("x", "out"),
    ("op", "axis", "keepdims", "alpha", "beta", "indices", "propagate_nan", "ddof", "dtype"),
)
_SHORTCUTS = _ENTRANCE.shortcuts

"""fp64 arrays on the device, with as much of NumPy as the workloads' references use."""

import math
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin
from numpy.typing import NDArray

from ckjit.arrays.creation import empty, tensor
from ckjit.arrays.tensor import Tensor
from ckjit.jit.template import built_in_kernel
from ckjit.support.arithmetic import ceil_div

# In the order of kernel_src/bench/reference.hip.
_ARITHMETIC = ("add", "subtract", "multiply", "divide", "absolute", "sqrt", "exp", "log")
_TERMS = ("first", *_ARITHMETIC, "place_if_equal")
_FOLDS = ("sum", "prod", "min", "max")
_THREADS, _MOST_BLOCKS = 256, 2**16
# A fold with fewer results than this is shared out, in runs of at least so many terms.
_ENOUGH_THREADS, _SHORTEST_RUN = 2**18, 64
Axes = int | tuple[int, ...] | None


class OnDevice(NDArrayOperatorsMixin):
    def __init__(self, values: Any) -> None:
        is_there = isinstance(values, Tensor)
        self._tensor = values if is_there else tensor(np.array(values, np.float64, order="C"))
        self.shape = self._tensor.shape

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        return np.asarray(self._tensor, dtype)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any) -> "OnDevice":
        operands = [(it if isinstance(it, OnDevice) else OnDevice(it))._tensor for it in inputs]
        x, y = operands[0], operands[-1]
        if ufunc is np.matmul:
            return OnDevice(_fold("sum", "multiply", x[:, None, :], y.T[None], 2)[..., 0])
        term = "multiply" if ufunc is np.square else ufunc.__name__
        return OnDevice(_fold("sum", term, x[..., None], y[..., None], -1)[..., 0])

    def sum(self, axis: Axes = None, keepdims: bool = False) -> "OnDevice":
        return self._folded("sum", axis, keepdims)

    def prod(self, axis: Axes = None) -> "OnDevice":
        return self._folded("prod", axis, False)

    def min(self, axis: Axes = None, keepdims: bool = False) -> "OnDevice":
        return self._folded("min", axis, keepdims)

    def max(self, axis: Axes = None, keepdims: bool = False) -> "OnDevice":
        return self._folded("max", axis, keepdims)

    def mean(self, axis: Axes = None, keepdims: bool = False) -> "OnDevice":
        count = math.prod(self.shape[each] for each in self._axes(axis))
        return np.divide(self.sum(axis, keepdims), count)  # type: ignore[return-value]

    def argmin(self, axis: int) -> "OnDevice":
        return self._first_place_of(self.min(axis, keepdims=True), axis)

    def argmax(self, axis: int) -> "OnDevice":
        return self._first_place_of(self.max(axis, keepdims=True), axis)

    def _first_place_of(self, values: "OnDevice", axis: int) -> "OnDevice":
        places = _fold("min", "place_if_equal", self._tensor, values._tensor, axis)
        return self._without(places, self._axes(axis))

    def _folded(self, fold: str, axis: Axes, keepdims: bool) -> "OnDevice":
        result = self._tensor
        for each in (axes := self._axes(axis)):
            result = _fold(fold, "first", result, result, each)
        return OnDevice(result) if keepdims else self._without(result, axes)

    def _axes(self, axis: Axes) -> list[int]:
        rank = len(self.shape)
        return [*range(rank)] if axis is None else [it % rank for it in np.atleast_1d(axis)]

    @staticmethod
    def _without(result: Tensor, axes: list[int]) -> "OnDevice":
        index = tuple(0 if at in axes else slice(None) for at in range(result.ndim))
        return OnDevice(result[index])


def _fold(fold: str, term: str, x: Tensor, y: Tensor, axis: int) -> Tensor:
    """Of term(x, y), broadcast together, along one axis, which is kept with one element."""
    shape = np.broadcast_shapes(x.shape, y.shape)
    padded = (each[(None,) * (len(shape) - each.ndim)] for each in (x, y))
    steps = [each.layout.broadcast_to(shape).strides for each in padded]
    kept = list(zip(shape, *steps, strict=True))
    along = kept.pop(axis := axis % len(shape))
    results = math.prod(size for size, _, _ in kept)
    parts = max(1, min(_ENOUGH_THREADS // max(1, results), along[0] // _SHORTEST_RUN))
    out = empty((*(size for size, _, _ in kept), parts), np.float64, x.device)
    built_in_kernel("bench/reference.hip", "bench_reference").launch(
        min(ceil_div(out.size, _THREADS), _MOST_BLOCKS),
        _THREADS,
        *(x, y, out, np.array([along, *reversed(kept)], np.int64)),
        *(len(shape), out.size, parts, _TERMS.index(term), _FOLDS.index(fold)),
    )
    if parts > 1:
        out = _fold(fold, "first", out, out, -1)
    return out.reshape((*shape[:axis], 1, *shape[axis + 1 :]))

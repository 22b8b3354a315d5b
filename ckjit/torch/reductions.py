"""reduce as a custom op."""

import math
from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

import torch

from ckjit.arrays.libraries.pytorch import torch_dtype
from ckjit.ops import reduce as plain
from ckjit.ops.reduce.reducers import canonical_op, natural_dtype
from ckjit.torch import arguments
from ckjit.torch.definition import Gradients, define


def reduce(
    x: Any,
    op: str = "sum",
    axis: int | Sequence[int] | None = None,
    *,
    keepdims: bool = False,
    alpha: float = 1,
    indices: bool = False,
    propagate_nan: bool = True,
    ddof: float = 0,
    dtype: Any = None,
    instance: Any = None,
) -> Any:
    """As ckjit.reduce. sum and mean have a gradient."""
    arguments.check_tensors(x=x)
    arguments.check_numbers(alpha=alpha, ddof=ddof)
    settings = op, arguments.as_axes(axis), keepdims, alpha, indices, propagate_nan, ddof
    results = _REDUCE(x, *settings, *arguments.common(dtype, instance))
    return tuple(results) if indices else results[0]


def _run(call: SimpleNamespace) -> list[Any]:
    call.axis = arguments.from_axes(call.axis)
    results = plain.reduce(**vars(call))
    return list(results) if call.indices else [results]


def _reduced_axes(call: SimpleNamespace) -> set[int]:
    return plain.Options(call.op, arguments.from_axes(call.axis)).reduced_axes(call.x.shape)


def _fake(call: SimpleNamespace) -> list[Any]:
    x, reduced = call.x, _reduced_axes(call)
    shape = [
        1 if axis in reduced else size
        for axis, size in enumerate(x.shape)
        if call.keepdims or axis not in reduced
    ]
    natural = torch_dtype(natural_dtype(canonical_op(call.op), arguments.own_type(x)))
    dtypes = [call.dtype or natural, *[torch.int64] * call.indices]
    return [x.new_empty(shape, dtype=dtype) for dtype in dtypes]


def _keep(call: SimpleNamespace, results: list[Any]) -> dict[str, Any] | None:
    op, shape, reduced = canonical_op(call.op), call.x.shape, _reduced_axes(call)
    if op not in ("sum", "mean") or not call.propagate_nan:
        return None
    return {
        "shape": shape,
        "kept": [1 if axis in reduced else size for axis, size in enumerate(shape)],
        "alpha": call.alpha,
        "count": math.prod(shape[axis] for axis in reduced) if op == "mean" else 1,
    }


def _rule(kept: SimpleNamespace, gradient: Any) -> Gradients:
    return {"x": (gradient * kept.alpha / kept.count).reshape(kept.kept).expand(kept.shape)}


_REDUCE = define(
    "reduce",
    '(Tensor x, str op="sum", int[]? axis=None, bool keepdims=False, float alpha=1., '
    f"bool indices=False, bool propagate_nan=True, float ddof=0., {arguments.COMMON}) -> Tensor[]",
    _run,
    _fake,
    _keep,
    _rule,
)

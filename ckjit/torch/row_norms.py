"""layernorm and rmsnorm as custom ops."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from types import SimpleNamespace
from typing import Any

import torch

from ckjit.ops import layernorm as plain
from ckjit.ops.checks import distinct_axes
from ckjit.torch import arguments
from ckjit.torch.definition import define


def layernorm(
    x: Any,
    weight: Any = None,
    bias: Any = None,
    *,
    residual: Any = None,
    eps: float = 1e-5,
    axis: int | Sequence[int] = -1,
    prologue: str | None = None,
    epilogue: str | None = None,
    activation: str | None = None,
    inputs: Mapping[str, Any] | None = None,
    return_sum: bool = False,
    return_stats: bool = False,
    dtype: Any = None,
    instance: Any = None,
) -> Any:
    """As ckjit.layernorm. With `return_sum`, x + residual follows y, before any statistics."""
    settings = eps, arguments.as_axes(axis), prologue, epilogue, activation
    rest = return_sum, return_stats, *arguments.common(dtype, instance)
    return _call(_LAYERNORM, x, weight, bias, residual, settings, inputs, rest)


def rmsnorm(
    x: Any,
    weight: Any = None,
    *,
    bias: Any = None,
    residual: Any = None,
    eps: float = 1e-5,
    axis: int | Sequence[int] = -1,
    prologue: str | None = None,
    epilogue: str | None = None,
    activation: str | None = None,
    inputs: Mapping[str, Any] | None = None,
    return_sum: bool = False,
    return_stats: bool = False,
    dtype: Any = None,
    instance: Any = None,
) -> Any:
    """As ckjit.rmsnorm. With `return_sum`, x + residual follows y, before any statistic."""
    settings = eps, arguments.as_axes(axis), prologue, epilogue, activation
    rest = return_sum, return_stats, *arguments.common(dtype, instance)
    return _call(_RMSNORM, x, weight, bias, residual, settings, inputs, rest)


def _call(
    op: Any, x: Any, weight: Any, bias: Any, residual: Any, settings: Any, inputs: Any, rest: Any
) -> Any:
    arguments.check_tensors(x=x, weight=weight, bias=bias, residual=residual)
    arguments.check_numbers(eps=settings[0])
    results = op(x, weight, bias, residual, *settings, *arguments.split_inputs(inputs), *rest)
    return tuple(results) if len(results) > 1 else results[0]


def _outputs(call: SimpleNamespace) -> list[Any]:
    """y, and the sum if it is wanted. Made here, so that real and fake ones have one layout."""
    x, residual = call.x, call.x if call.residual is None else call.residual
    dtypes = [call.dtype, *[torch.promote_types(x.dtype, residual.dtype)] * call.return_sum]
    return [torch.empty_like(x, dtype=dtype) for dtype in dtypes]


def _run(function: Callable[..., Any], call: SimpleNamespace) -> list[Any]:
    outputs, given = _outputs(call), arguments.with_inputs_joined(call)
    given["residual_out"] = outputs[1] if given.pop("return_sum") else None
    results = function(**given | {"axis": arguments.from_axes(call.axis)}, out=outputs[0])
    return [*outputs, *results[1:]] if call.return_stats else outputs


def _fake(statistics: int, call: SimpleNamespace) -> list[Any]:
    x, outputs = call.x, _outputs(call)
    axes = distinct_axes(call.axis, x.shape)
    shape = [size for axis, size in enumerate(x.shape) if axis not in axes]
    dtypes = [arguments.real_type(x, outputs[0])] * statistics * call.return_stats
    return outputs + [x.new_empty(shape, dtype=dtype) for dtype in dtypes]


_SCHEMA = (
    "(Tensor x, Tensor? weight=None, Tensor? bias=None, Tensor? residual=None, float eps=1e-05, "
    "int[] axis=[-1], str? prologue=None, str? epilogue=None, str? activation=None, "
    f"{arguments.INPUTS}, bool return_sum=False, bool return_stats=False, {arguments.COMMON}) "
    "-> Tensor[]"
)
_LAYERNORM = define("layernorm", _SCHEMA, partial(_run, plain.layernorm), partial(_fake, 2))
_RMSNORM = define("rmsnorm", _SCHEMA, partial(_run, plain.rmsnorm), partial(_fake, 1))

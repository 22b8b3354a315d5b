"""Functions in the manner of torch.nn.functional."""

from collections.abc import Sequence
from typing import Any

import torch

import ckjit
from ckjit.arrays.quantized import Quantized
from ckjit.errors import ArgumentError
from ckjit.torch import autocast, autograd
from ckjit.torch.eligibility import FLOATS, have_type, takes
from ckjit.torch.functions import FUNCTIONS, PLAIN_TENSORS, REFUSALS, is_watched
from ckjit.torch.schema import check_tensors

_NARROWED = (torch.float32, torch.bfloat16, torch.float16)


def linear(x: Any, weight: Any, bias: Any = None, *, activation: str | None = None) -> Any:
    """activation(x @ weight.T + bias), with gradients. It follows autocast as F.linear does.

    `weight` may be a Quantized, which has no gradient.
    """
    is_quantized = isinstance(weight, Quantized)
    if not (isinstance(x, torch.Tensor) and isinstance(weight, torch.Tensor)):
        check_tensors({"x": x, "weight": None if is_quantized else weight})
    if weight.ndim > 2 or x.shape[-1:] != weight.shape[-1:]:
        raise ArgumentError(
            f"x is {tuple(x.shape)} and weight is {tuple(weight.shape)}; "
            "give a weight with a row for each output, as long as those of x"
        )
    is_trained = weight.requires_grad and torch.is_grad_enabled()
    if is_trained and activation is None and (result := _as_one_node(x, weight, bias)) is not None:
        return result
    x, weight, bias = autocast.narrowed(x, weight, bias)
    return FUNCTIONS.gemm(
        x, weight.mT if is_quantized else weight.t(), bias=bias, activation=activation
    )


def _as_one_node(x: Any, weight: Any, bias: Any) -> Any:
    """Returns None unless it is the usual layer, and nothing watches."""
    if torch.compiler.is_dynamo_compiling():
        return None
    is_plain = type(x) in PLAIN_TENSORS and type(weight) in PLAIN_TENSORS and weight.ndim == 2
    if bias is not None:
        is_plain = is_plain and type(bias) in PLAIN_TENSORS and bias.shape == weight.shape[:1]
    try:
        return (
            _apply_linear(*autocast.narrowed(x), weight, bias)
            if is_plain and not is_watched()
            else None
        )
    except REFUSALS:
        return None


def operands_if_taken(x: Any, *parameters: Any) -> Sequence[Any] | None:
    """Returns a layer's input, weight and other parameters as autocast leaves them, if they fit."""
    dense = [each for each in parameters if type(each) is not Quantized]
    if not (takes(x, *dense) and x.shape[-1:] == parameters[0].shape[-1:]):
        return None
    x, *others = operands = autocast.narrowed(x, *parameters)
    for each in others:
        if type(each) is Quantized:
            if x.dtype == torch.float64 or each.arrays[0].device != x.device:
                return None
        elif each is not None and each.dtype != x.dtype:
            return None
    return operands


def is_plain_inference(x: Any, *parameters: Any) -> bool:
    """Whether ckjit's own function is all that a layer needs. It refuses what else is wrong."""
    if torch.compiler.is_dynamo_compiling() or torch.is_grad_enabled() or autocast.is_on():
        return False
    if type(x) is not torch.Tensor or x.is_nested or (dtype := x.dtype) not in FLOATS:
        return False
    for each in parameters:
        if each is not None and not (type(each) in PLAIN_TENSORS and each.dtype is dtype):
            return False
    return not is_watched()


def linear_if_taken(x: Any, weight: Any, bias: Any) -> Any:
    if is_plain_inference(x, weight, bias) and weight.ndim == 2:
        try:
            return ckjit.gemm(x, weight.t(), bias=bias)
        except REFUSALS:
            pass
    if autocast.is_on() and type(weight) is not Quantized and takes(x, weight, bias):
        narrows = autocast.is_on_for(x) and have_type(_NARROWED, x, weight, bias)
        if narrows and x.shape[-1:] == weight.shape[-1:]:
            return linear(x, weight, bias)
    operands = operands_if_taken(x, weight, bias)
    return linear(*operands) if operands else None


class _Linear(torch.autograd.Function):  # type: ignore[misc]
    """The usual layer as one node. With gemm's, the transposing takes a fifth of a small step.

    So do autocast's conversions of the parameters, whose gradients it gives in their own types.
    """

    @staticmethod
    def forward(ctx: Any, x: Any, weight: Any, bias: Any) -> Any:
        (narrow,) = autocast.narrowed(weight)
        ctx.save_for_backward(x, weight, narrow)
        ctx.types = weight.dtype, None if bias is None else bias.dtype
        return ckjit.gemm(x, narrow.t(), bias=bias)

    @staticmethod
    def backward(ctx: Any, gradient: Any) -> Any:
        x, weight, narrow = ctx.saved_tensors
        if torch.is_grad_enabled():  # A second derivative must reach the weight.
            narrow = weight.to(narrow.dtype)
        saved = (x, narrow, ctx.types, ctx.needs_input_grad)
        is_traced = torch.compiler.is_dynamo_compiling() or torch.is_grad_enabled()
        if not is_traced and type(gradient) is torch.Tensor and not is_watched():
            try:
                return _gradients(ckjit, gradient, *saved)
            except REFUSALS:
                pass
        return _gradients(FUNCTIONS, gradient, *saved)


def _gradients(ops: Any, gradient: Any, x: Any, weight: Any, types: Any, needs: Any) -> Any:
    rows, (of_x, of_weight, of_bias) = gradient, needs
    if x.ndim != 2:
        rows, x = (each[None].flatten(0, -2) for each in (gradient, x))
    return (
        ops.gemm(gradient, weight, dtype=x.dtype) if of_x else None,
        ops.gemm(rows.t(), x, dtype=types[0]) if of_weight else None,
        ops.reduce(rows, "sum", 0, dtype=types[1]) if of_bias else None,
    )


_apply_linear = autograd.applier(_Linear)
_SCHEMA = "(Tensor x, Tensor weight, Tensor? bias=None, *, str? activation=None) -> Tensor"
torch.library.define("ckjit::linear", _SCHEMA)
torch.library.impl("ckjit::linear", "CompositeImplicitAutograd", linear)

"""Hands an operation's Gradient to autograd. One that it lacks is refused when it is needed."""

from collections.abc import Collection, Sequence
from types import SimpleNamespace
from typing import Any

import torch

from ckjit.arrays.quantized import Quantized
from ckjit.core.gradient import Gradient, Gradients
from ckjit.core.operation import Arguments
from ckjit.errors import ArgumentError
from ckjit.torch.quantized import flattened, unflattened

_SCHEMA = "(Tensor gradient, SymInt[] size, ScalarType dtype, str what) -> Tensor"


class NoGradient(ArgumentError, NotImplementedError):
    """Also the error that PyTorch raises for a derivative that it lacks."""


def applier(function: Any) -> Any:
    """Returns an autograd.Function's `apply`, less the checks that only torch.func needs."""
    return vars(torch._C._FunctionBase)["apply"].__get__(None, function)


def set_up(ctx: Any, rule: Gradient, arguments: Arguments, results: Sequence[Any]) -> bool:
    """Returns whether the call has a gradient."""
    saved = rule.save(SimpleNamespace(**arguments), results)
    ctx.facts = saved and saved[1:]
    if saved:
        ctx.codings = None
        if Quantized in map(type, tensors := saved[0]):
            ctx.codings = [getattr(each, "coding", None) for each in tensors]
            tensors = flattened(tensors)
        ctx.save_for_backward(*tensors)
    return bool(saved)


def gradients(
    ctx: Any, rule: Gradient, ops: Any, needs: Collection[str], given: Sequence[Any]
) -> Gradients:
    """Returns those that there are of `needs`, given the results'."""
    if not (ctx.facts and needs):
        return {}
    tensors = unflattened(ctx.saved_tensors, ctx.codings) if ctx.codings else ctx.saved_tensors
    saved = (tensors, ctx.facts[0])
    return rule.backward_of_outputs(ops, saved, needs, given[: ctx.outputs])


def first_given(gradients: Sequence[Any]) -> Any:
    """A result that nothing used has None."""
    for each in gradients:
        if each is not None:
            return each
    return None


def wanted(argument: Any) -> Any:
    """Returns the shape and type of its gradient, if it needs one. A list gives a list."""
    if isinstance(argument, list) and all(isinstance(each, torch.Tensor) for each in argument):
        return list(map(wanted, argument))
    needs = isinstance(argument, torch.Tensor) and argument.requires_grad
    return (argument.shape, argument.dtype) if needs else None


def refusal(gradient: Any, needed: Any, rule: Gradient, argument: str) -> Any:
    """Goes through an op, since torch.compile traces the backward pass even if it is never run."""
    if isinstance(needed, list):
        return [refusal(gradient, each, rule, argument) for each in needed]
    if gradient is None:
        return None
    what = f"{rule.operation.name}'s {argument}"
    what += f". It has those of {rule.covers}" * bool(rule.covers)
    return needed and torch.ops.ckjit.no_gradient(gradient, *needed, what)


@torch.library.custom_op("ckjit::no_gradient", mutates_args=(), schema=_SCHEMA)  # type: ignore[untyped-decorator]
def _no_gradient(gradient: Any, size: Any, dtype: Any, what: str) -> Any:
    raise NoGradient(
        f"ckjit.torch has no gradient for this call of {what}; detach the arguments, "
        "or use PyTorch's own operation here"
    )


_no_gradient.register_fake(lambda gradient, size, dtype, _: gradient.new_empty(size, dtype=dtype))

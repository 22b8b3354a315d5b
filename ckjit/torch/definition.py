"""Defines an op, so that a gradient is either computed or refused when it is needed."""

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import torch
from torch._library.autograd import Info, make_autograd_impl
from torch.autograd import forward_ad

from ckjit.arrays.libraries.pytorch import refuse_tangent
from ckjit.errors import ArgumentError
from ckjit.torch.compile_cache import tag_compile_cache

Gradients = dict[str, Any]
Rule = Callable[[SimpleNamespace, Any], Gradients]
"""Takes what `keep` gave, and the first result's gradient. Gives gradients by argument."""
_LIBRARY = torch.library.Library("ckjit", "FRAGMENT")


class NoGradient(ArgumentError, NotImplementedError):
    """Also the error that PyTorch raises for a derivative that it lacks."""


def define(
    name: str,
    schema: str,
    run: Callable[[SimpleNamespace], Any],
    fake: Callable[[SimpleNamespace], Any],
    keep: Callable[[SimpleNamespace, Any], dict[str, Any] | None] = lambda call, results: None,
    rule: Rule | None = None,
) -> Any:
    """Each function gets the call's arguments by name.

    `keep` picks from them and the results what `rule` needs, or gives None if it does not apply.
    """
    torch.library.define(qualified := f"ckjit::{name}", schema, tags=torch.Tag.pt2_compliant_tag)
    op = getattr(torch.ops.ckjit, name).default
    defaults = {each.name: each.default_value for each in op._schema.arguments}

    def named(arguments: tuple[Any, ...]) -> SimpleNamespace:
        """PyTorch leaves out the last ones if they have their default values."""
        return SimpleNamespace(**defaults | dict(zip(defaults, arguments, strict=False)))

    def set_up(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        ctx.wanted = [_wanted(each) for each in inputs]
        ctx.kept = kept = keep(named(inputs), output)
        if kept is not None:
            ctx.saved = [key for key, each in kept.items() if isinstance(each, torch.Tensor)]
            ctx.save_for_backward(*(kept.pop(key) for key in ctx.saved))
            if isinstance(output, list):
                ctx.mark_non_differentiable(*output[1:])

    def backward(ctx: Any, gradient: Any) -> tuple[Any, ...]:
        first = gradient[0] if isinstance(gradient, list) else gradient
        wanted = dict(zip(defaults, ctx.wanted[: len(ctx.needs_input_grad)], strict=False))
        if rule is None or ctx.kept is None:
            return tuple(_refusal(first, each, name) for each in wanted.values())
        saved = dict(zip(ctx.saved, ctx.saved_tensors, strict=True))
        needs = {key for key, each in wanted.items() if each}
        found = rule(SimpleNamespace(**ctx.kept, **saved, needs=needs), first)
        return tuple(
            found[key] if each and key in found else _refusal(first, each, f"{name}'s {key}")
            for key, each in wanted.items()
        )

    differentiated = make_autograd_impl(op, Info(backward, set_up))

    def at_autograd(keys: Any, *arguments: Any) -> Any:
        """Every call comes by here: an exported one too, and once for each level of torch.func."""
        if forward_ad._current_level >= 0:
            for key, given in zip(defaults, arguments, strict=False):
                for each in given if isinstance(given, list) else [given]:
                    refuse_tangent(each, key)
        return differentiated(keys, *arguments)

    def traced(*arguments: Any) -> Any:
        tag_compile_cache()
        return fake(named(arguments))

    torch.library.impl(qualified, "default", lambda *arguments: run(named(arguments)))
    torch.library.register_fake(qualified, traced)
    # What register_autograd would register gives a forward-mode gradient of zero.
    _LIBRARY.impl(name, at_autograd, "Autograd", with_keyset=True)
    return op


def _wanted(argument: Any) -> Any:
    """The shape and type of its gradient, if it needs one. A list of tensors gives a list."""
    if isinstance(argument, list) and all(isinstance(each, torch.Tensor) for each in argument):
        return [_wanted(each) for each in argument]
    needs = isinstance(argument, torch.Tensor) and argument.requires_grad
    return (argument.shape, argument.dtype) if needs else None


def _refusal(gradient: Any, wanted: Any, what: str) -> Any:
    """Through an op, since torch.compile traces the backward pass even if it is never run."""
    if isinstance(wanted, list):
        return [_refusal(gradient, each, what) for each in wanted]
    return wanted and _REFUSE(gradient, *wanted, what)


def _refuse(call: SimpleNamespace) -> None:
    raise NoGradient(
        f"ckjit.torch has no gradient for this call of {call.what}. It has those of gemm without "
        "scales or an epilogue, of batchnorm, and of reduce's sum and mean; detach the arguments, "
        "or use PyTorch's own operation here"
    )


_REFUSE = define(
    "no_gradient",
    "(Tensor gradient, SymInt[] size, ScalarType dtype, str what) -> Tensor",
    _refuse,
    lambda call: call.gradient.new_empty(call.size, dtype=call.dtype),
)

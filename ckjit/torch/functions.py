"""The functions of ckjit.torch. They use PyTorch's dispatcher only if something watches it."""

import inspect
from collections.abc import Callable, Sequence
from functools import cache
from types import SimpleNamespace
from typing import Any

import torch
from torch.autograd import forward_ad

from ckjit.arrays.quantized import Quantized
from ckjit.core.operation import Arguments, Operation
from ckjit.core.parameters import Option
from ckjit.core.quantized import with_quantized_first
from ckjit.errors import ArgumentError, ArgumentTypeError
from ckjit.ops import FOLDERS
from ckjit.ops.catalogue import find_operation
from ckjit.support.generated import forwarder
from ckjit.torch import autocast, autograd
from ckjit.torch.custom_op import CustomOp, overwritten
from ckjit.torch.flops import register_flops
from ckjit.torch.schema import to_values
from ckjit.torch.sharding import register_sharding

FUNCTIONS = SimpleNamespace()
PLAIN_TENSORS = frozenset({torch.Tensor, torch.nn.Parameter})
REFUSALS = (ArgumentError, ArgumentTypeError)
"""After one of these, the op is tried. It takes more, such as meta tensors, or says why not."""


def is_watched() -> bool:
    """Whether a mode, a transform, a tracer or the profiler would miss a call that is no op."""
    return bool(
        torch._C._len_torch_dispatch_stack()
        or torch._C._is_torch_function_mode_enabled()
        or torch._C._are_functorch_transforms_active()
        or torch._C._is_tracing()
        or torch._C._autograd._profiler_enabled()
        or forward_ad._current_level >= 0
    )


def _are_plain(inputs: Any) -> bool:
    return type(inputs) is dict and all(
        not each.requires_grad if type(each) in PLAIN_TENSORS else type(each) in (int, float)
        for each in inputs.values()
    )


def _is_plain_quantized(given: Any) -> bool:
    return type(given) is Quantized and all(
        type(each) in PLAIN_TENSORS and not each.requires_grad for each in given.arrays
    )


class _Paths:
    """Two ways to run an operation that give the same results: as its op, and directly."""

    def __init__(self, custom: CustomOp) -> None:
        self.custom, self.op, self.kinds = custom, custom.op, custom.schema.kinds
        self.updated, self.statistics_switch = custom.updated, custom.gradient.statistics_switch
        self.arrays = [name for name, kind in self.kinds if kind.schema == "Tensor"]
        self.operation, options = custom.operation, custom.operation.kinds(Option)
        self.coding_kinds = [(name, options[name]) for name in self.operation.coding_options]
        self.directly = autograd.applier(_node_of(self))

    def as_op(self, arguments: Arguments) -> Any:
        values, written = to_values(self.kinds, arguments), self._written(arguments)
        results = self.op(*values)
        if isinstance(results, torch.Tensor):
            return results
        count = len(results) - len(written)
        for name, value in zip(written, results[count:], strict=True):
            arguments[name].copy_(value)
        return self.returned(results[:count], arguments)

    def assembled(self, results: Any, arguments: Arguments) -> Any:
        """Returns them with the first two as a Quantized."""
        options = [kind.convert(arguments[name], name) for name, kind in self.coding_kinds]
        coding = self.operation.result_coding(tuple(arguments[self.operation.data].shape), *options)
        return with_quantized_first(coding, None, *results)

    def _written(self, arguments: Arguments) -> list[str]:
        names = overwritten(self.updated, arguments)
        for name in names:
            if arguments[name].requires_grad:
                raise ArgumentError(f"{name} requires a gradient, but is overwritten; detach it")
        return names

    def returned(self, results: Sequence[Any], arguments: Arguments) -> Any:
        if self.statistics_switch and not arguments[self.statistics_switch]:
            return results[0]
        if self.statistics_switch and len(results) == 1:
            self.custom.operation.bind(arguments)  # It says why this call has no statistics.
        return results[0] if len(results) == 1 else tuple(results)


def _node_of(paths: _Paths) -> Any:
    """An autograd.Function of a call's arguments, and then of its arrays again."""
    run, set_up, rule = paths.custom.run, paths.custom.set_up, paths.custom.gradient
    names = ("arguments", *paths.arrays)

    def forward(ctx: Any, arguments: Arguments, *arrays: Any) -> Any:
        results = run(arguments)
        returned = paths.returned(results, arguments)
        set_up(ctx, arguments, results)
        return returned

    @cache
    def needed(wanted: tuple[bool, ...]) -> tuple[list[str], list[str]]:
        in_order = [
            name if is_wanted else "" for name, is_wanted in zip(names, wanted, strict=True)
        ]
        return [*filter(None, in_order)], in_order

    def backward(ctx: Any, *given: Any) -> Any:
        if (gradient := autograd.first_given(given)) is None:
            return (None,) * len(names)
        needs, in_order = needed(ctx.needs_input_grad)
        found = autograd.gradients(ctx, rule, FUNCTIONS, needs, given)
        for name in needs:
            if name not in found:
                autograd.refusal(gradient, ((), gradient.dtype), rule, name)
        return (*map(found.get, in_order),)

    methods = {"forward": staticmethod(forward), "backward": staticmethod(backward)}
    return type(f"ckjit_{paths.custom.operation.name}", (torch.autograd.Function,), methods)


def function_of(operation: Operation[Any]) -> Callable[..., Any]:
    paths = _Paths(custom := CustomOp(operation, FUNCTIONS))
    register_flops(custom)
    register_sharding(custom)
    names = [each.name for each in custom.schema.parameters]
    switches = [kind.switch for kind in custom.schema.outputs.values()]
    arguments = f"{{{', '.join(f'{name!r}: {name}' for name in names)}}}"
    keywords = ", ".join(f"{name}={name}" for name in names if name not in switches)
    others = {name: f" or _is_plain_quantized({name})" for name in operation.quantizable}
    is_plain = [
        f"({it} is None or type({it}) in _plain{others.get(it, '')})" for it in paths.arrays
    ]
    is_plain += [f"({it} is None or _are_plain({it}))" for it, kind in paths.kinds if kind.members]
    has_gradient = " or ".join(f"{it} is not None and {it}.requires_grad" for it in paths.arrays)
    has_gradient = has_gradient or "False"
    # The op refuses a number that has a gradient, and an array with one that is overwritten.
    numbers = [name for name, kind in paths.kinds if kind.schema == "float"]
    is_usual = [f"type({name}) in _numbers" for name in numbers]
    is_usual += [f"({name} is None or not {name}.requires_grad)" for name, _ in paths.updated]
    required = ", ".join(operation.required)
    narrowed = ", ".join(operation.narrowed)
    widen = f"if dtype is None: dtype = _autocast.widened_type({operation.data})"
    warn = f"        if _autocast.is_on(): _autocast.warn_if_wide({operation.name!r}, {required})"
    directly, as_op = (
        f"_paths.directly({arguments}, {', '.join(paths.arrays)})",
        f"_paths.as_op({arguments})",
    )
    if operation.coding_options:
        is_usual_call = f" if {operation.coding_options[0]} is None else "
        directly, as_op = (
            f"{it}{is_usual_call}_paths.assembled({it}, {arguments})" for it in (directly, as_op)
        )
    body = [
        *[widen] * (operation.autocast == "widens"),
        *[f"{narrowed} = _autocast.narrowed({narrowed})"] * bool(narrowed),
        f"if not _is_compiling() and {' and '.join(is_plain)} and not _is_watched():",
        "    try:",
        *[warn] * (operation.autocast == "warns"),
        f"        if {' or '.join([*switches, f'({has_gradient}) and _is_grad_enabled()'])}:",
        f"            if {' and '.join(is_usual) or True}:",
        f"                return {directly}",
        f"        else: return _run({keywords})",
        "    except _refusals: pass",
        f"return {as_op}",
    ]
    constants = {
        **{"_plain": PLAIN_TENSORS, "_are_plain": _are_plain, "_is_watched": is_watched},
        **{"_is_compiling": torch.compiler.is_dynamo_compiling, "_autocast": autocast},
        **{"_is_grad_enabled": torch.is_grad_enabled, "_paths": paths, "_run": operation.function},
        **{
            "_numbers": (float, int),
            "_refusals": REFUSALS,
            "_is_plain_quantized": _is_plain_quantized,
        },
    }
    kinds = (inspect.Parameter.KEYWORD_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)
    kept = [(it.name, kinds[it.is_positional], it.default) for it in custom.schema.parameters]
    signature = inspect.Signature([inspect.Parameter(*it[:2], default=it[2]) for it in kept])
    function = forwarder(operation.name, signature, body, constants)
    function.__module__, function.__qualname__ = "ckjit.torch", operation.name
    annotations = operation.function.__annotations__
    function.__annotations__ = {name: annotations.get(name, bool) for name in [*names, "return"]}
    function.__doc__ = _description(custom)
    return function


def _description(custom: CustomOp) -> str:
    covers = custom.gradient.covers
    sentences = [f"As ckjit.{custom.operation.name}."]
    for name, kind in custom.schema.outputs.items():
        sentences.append(f"With `{kind.switch}`, `{name}` is made, and follows the first result.")
    gradients = f"It has the gradients of {covers}." if covers else "It has no gradient."
    return " ".join([*sentences, gradients])


vars(FUNCTIONS).update({name: function_of(find_operation(name)) for name in FOLDERS})

"""A user's own kernel as a custom op."""

import re
from collections.abc import Callable, Sequence
from typing import Any

import torch

from ckjit.errors import ArgumentError, ArgumentTypeError
from ckjit.jit.signature import Parameter
from ckjit.jit.template import Kernel, Template

_NUMBERS = {"b": "bool", "i": "SymInt", "u": "SymInt", "f": "float"}


def template_op(name: str, template: Any, /, **parameters: object) -> Callable[..., None]:
    """Makes a Template with these parameters, or a Kernel, the custom op "library::name".

    It returns a function like Kernel.launch, without `stream`, that torch.compile can trace. The
    kernel may write to any tensor that it takes by a pointer that is not const. It has no gradient.
    """
    if not (isinstance(name, str) and re.fullmatch(r"[A-Za-z_]\w*::[A-Za-z_]\w*", name, re.ASCII)):
        raise ArgumentError(f"name is {name!r}; give one such as 'my_library::scale'")
    if name.startswith("ckjit::"):
        raise ArgumentError(f"name is {name!r}; give a library of your own in place of ckjit")
    if not isinstance(template, Template) and (parameters or not isinstance(template, Kernel)):
        raise ArgumentTypeError("give a Template and its parameters, or a Kernel alone")
    kernel = template.specialize(**parameters) if isinstance(template, Template) else template
    entry = kernel.compile()
    taken = {f"argument{at + 1}": Parameter(*it) for at, it in enumerate(entry.arguments)}
    declared = ["SymInt[] grid", "SymInt[] block", "SymInt shared_bytes"]
    declared += [f"{_schema_type(*each)} {each[0]}" for each in taken.items()]

    def run(grid: Any, block: Any, shared_bytes: int, *arguments: Any) -> None:
        kernel.launch(tuple(grid), tuple(block), *arguments, shared_bytes=shared_bytes)

    written = [name for name, each in taken.items() if each.passing == "w"]
    schema, symbol, count = f"({', '.join(declared)}) -> ()", entry.symbol, len(taken)
    op = torch.library.custom_op(name, run, mutates_args=written, schema=schema)

    def launch(grid: Any, block: Any, *arguments: Any, shared_bytes: int = 0) -> None:
        if len(arguments) != count:
            raise ArgumentTypeError(f"{symbol} takes {count} arguments, but got {len(arguments)}")
        for at, each in enumerate(arguments):
            if isinstance(each, torch.Tensor) and each.requires_grad and torch.is_grad_enabled():
                raise ArgumentError(
                    f"argument {at + 1} requires a gradient, which {name} has not; "
                    "call it in an autograd.Function, or detach the tensor"
                )
        op(_sizes(grid), _sizes(block), shared_bytes, *arguments)

    return launch


def _schema_type(name: str, parameter: Parameter) -> str:
    if parameter.passing != "v":
        return f"Tensor({name}!)?" if parameter.passing == "w" else "Tensor?"
    if parameter.kind == "V":
        raise ArgumentTypeError(
            f"the kernel's {name} is a struct; an op takes pointers and numbers"
        )
    return _NUMBERS.get(parameter.kind, "float")


def _sizes(given: Any) -> list[Any]:
    return list(given) if isinstance(given, Sequence) else [given]

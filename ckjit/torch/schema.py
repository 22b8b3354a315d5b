"""From an operation's parameters to those that PyTorch's schema can hold, and back."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

import torch

from ckjit.arrays.dtypes import is_dtype, to_dtype
from ckjit.arrays.libraries.pytorch import refuse_tangent, torch_dtype
from ckjit.arrays.quantized import Quantized
from ckjit.core import checks
from ckjit.core.gradient import gradient_of
from ckjit.core.instance import Instance
from ckjit.core.operation import Arguments, Operation, Parameter
from ckjit.core.parameters import SCALES_OUT, Kind, Option, Output
from ckjit.core.quantized import Quantizable
from ckjit.errors import ArgumentTypeError
from ckjit.torch import quantized


class Schema:
    def __init__(self, operation: Operation[Any]) -> None:
        self.outputs = {name: it for name, it in operation.kinds(Output).items() if it.switch}
        """Those that are made for the caller, and follow the first result."""
        kept = [it for it in operation.parameters.values() if not isinstance(it.kind, Output)]
        kept = [each for each in kept if each.kind is not SCALES_OUT]
        at = next(at for at, it in enumerate(kept) if it.name.startswith(("return_", "dtype")))
        switch = Option(checks.switch, "bool")
        kept[at:at] = [Parameter(it.switch, switch, False, False) for it in self.outputs.values()]
        # An op takes its arguments by position, so those of a later release come after `stream`.
        order = list(operation.signature.parameters)
        later = [each for each in kept if each.name in order[order.index("instance") :]]
        instance = Parameter("instance", Option(format, "str?"), None, False)
        self.parameters = [*kept[: len(kept) - len(later)], instance, *later]
        """Of the function."""
        statistics_switch = gradient_of(operation).statistics_switch
        of_op = [each for each in self.parameters if each.name != statistics_switch]
        self.kinds = tuple((each.name, each.kind) for each in of_op)
        result = "Tensor" if operation.has_one_result else "Tensor[]"
        takes_quantized = any(isinstance(each.kind, Quantizable) for each in of_op)
        declared = [*map(_declaration, of_op), *[quantized.DECLARATION] * takes_quantized]
        self.text = f"({', '.join(declared)}) -> {result}"


def _declaration(parameter: Parameter) -> str:
    name, schema, default = parameter.name, parameter.kind.schema, parameter.default
    members = parameter.kind.members
    if members and parameter.is_required:  # PyTorch does not dispatch on an optional list.
        return ", ".join(f"{each} {member}" for member, each in members.items())
    if members:
        return ", ".join(f"{each}? {member}=None" for member, each in members.items())
    if parameter.is_required:
        return f"{schema} {name}"
    if default is None or (default is False and schema.endswith("?")):
        return f"{schema.removesuffix('?')}? {name}=None"
    spellings: dict[str, Any] = {"float": float, "int[]": lambda it: [it], "str": json.dumps}
    return f"{schema} {name}={spellings.get(schema, repr)(default)}"


def to_values(kinds: Sequence[tuple[str, Kind]], arguments: Arguments) -> list[Any]:
    """Returns the op's arguments, in order. torch.compile traces this."""
    values: list[Any] = []
    arrays: list[Any] = []
    forms: list[Any] = []
    for position, (name, kind) in enumerate(kinds):
        value, schema = arguments[name], kind.schema
        if isinstance(value, Quantized) and isinstance(kind, Quantizable):
            for each in value.arrays[1:]:
                check_tensors({name: each})
                arrays.append(each)
            forms += quantized.form_of(position, value.coding)
            value = value.arrays[0]
        if not schema:
            values += [None] * len(kind.members) if value is None else kind.to_members(value)
            continue
        if schema == "Tensor":
            check_tensors({name: value})
        elif schema == "float" or (schema == "float?" and value is not None):
            check_number(value, name)
        elif schema.startswith("int[]") and value is not None:
            value = list(value) if isinstance(value, Sequence) else [value]
            if isinstance(kind, Option) and any(each is None for each in value):
                value = list(kind.convert(value, name))
        elif schema == "ScalarType?" and value is not None and not isinstance(value, torch.dtype):
            value = torch_dtype(to_dtype(value, name))
        elif name == "instance" and isinstance(value, Instance):
            value = value.id
        elif (
            isinstance(kind, Option)
            and schema.startswith("str")
            and (is_dtype(value) or type(value) is bool)
        ):
            value = kind.convert(value, name)
            value = value and str(value)
        values.append(value)
    return [*values, arrays, forms] if forms else values


def to_arguments(kinds: Sequence[tuple[str, Kind]], named: Mapping[str, Any]) -> Arguments:
    """Returns the function's arguments, from the op's."""
    arguments = {}
    for name, kind in kinds:
        if kind.members:
            values = [named[member] for member in kind.members]
            arguments[name] = None if values[0] is None else kind.from_members(*values)
        else:
            arguments[name] = tuple(named[name]) if isinstance(named[name], list) else named[name]
    if forms := named.get("quantized_forms"):
        return quantized.with_quantized(arguments, named["quantized_arrays"], forms)
    return arguments


def check_tensors(given: Mapping[str, Any]) -> None:
    for name, tensor in given.items():
        if isinstance(tensor, torch.Tensor):
            refuse_tangent(tensor, name)
        elif tensor is not None:
            raise ArgumentTypeError(
                f"{name} is a {type(tensor).__name__}; ckjit.torch takes PyTorch's tensors"
            )


def check_number(number: Any, name: str) -> None:
    """PyTorch would take a tensor's value, and drop its gradient."""
    if not isinstance(number, (int, float)):  # Before 2.10, PyTorch cannot trace a union.
        checks.real_number(number, name)

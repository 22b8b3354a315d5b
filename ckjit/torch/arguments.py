"""From ckjit's arguments to those that an op's schema can hold, and back."""

from collections.abc import Mapping, Sequence
from types import SimpleNamespace
from typing import Any

import torch

from ckjit.arrays.dtypes import DType, to_dtype
from ckjit.arrays.libraries.pytorch import refuse_tangent, torch_dtype
from ckjit.dispatch.operation import Instance
from ckjit.errors import ArgumentTypeError
from ckjit.ops.checks import real_number

INPUTS = "str[]? input_names=None, Tensor[]? input_arrays=None, float[]? input_numbers=None"
"""The arrays' names come first."""
COMMON = "ScalarType? dtype=None, str? instance=None"


def check_tensors(**given: Any) -> None:
    for name, tensor in given.items():
        if isinstance(tensor, torch.Tensor):
            refuse_tangent(tensor, name)
        elif tensor is not None:
            raise ArgumentTypeError(
                f"{name} is a {type(tensor).__name__}; ckjit.torch takes PyTorch's tensors"
            )


def check_numbers(**given: Any) -> None:
    """PyTorch would take a tensor's value, and drop its gradient."""
    for name, number in given.items():
        if not isinstance(number, (int, float)):  # Before 2.10, PyTorch cannot trace a union.
            real_number(number, name)


def common(dtype: Any, instance: Any) -> tuple[Any, str | None]:
    if dtype is not None and not isinstance(dtype, torch.dtype):
        dtype = torch_dtype(to_dtype(dtype, "dtype"))
    return dtype, instance.id if isinstance(instance, Instance) else instance


def as_axes(axis: int | Sequence[int] | None) -> list[int] | None:
    return None if axis is None else list(axis) if isinstance(axis, Sequence) else [axis]


def from_axes(axes: list[int] | None) -> tuple[int, ...] | None:
    """A list would keep the call from being remembered."""
    return None if axes is None else tuple(axes)


def split_inputs(inputs: Mapping[str, Any] | None) -> tuple[Any, Any, Any]:
    if not inputs:
        return None, None, None
    arrays = {name: each for name, each in inputs.items() if isinstance(each, torch.Tensor)}
    numbers = {name: each for name, each in inputs.items() if name not in arrays}
    check_tensors(**arrays)
    return [*arrays, *numbers], list(arrays.values()) or None, list(numbers.values()) or None


def with_inputs_joined(call: SimpleNamespace) -> dict[str, Any]:
    given = vars(call).copy()
    names, arrays, numbers = (
        given.pop(f"input_{it}") or () for it in ("names", "arrays", "numbers")
    )
    return given | {"inputs": dict(zip(names, [*arrays, *numbers], strict=True)) or None}


def own_type(tensor: Any) -> DType:
    return to_dtype(tensor.dtype, "a tensor")


def real_type(*tensors: Any) -> Any:
    """That of statistics."""
    return torch.float64 if any(it.dtype == torch.float64 for it in tensors) else torch.float32

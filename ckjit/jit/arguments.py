"""Checks what a caller passes to Kernel.launch against what the kernel takes."""

import math
import operator
import struct
from collections.abc import Sequence
from typing import Any

import numpy as np

from ckjit.arrays.call import Call
from ckjit.arrays.dtypes import dtype_of_kind, to_dtype
from ckjit.errors import ArgumentError, ArgumentTypeError
from ckjit.jit.signature import Parameter
from ckjit.storage.entry import Entry
from ckjit.targets import MAX_BLOCK_THREADS, MAX_GRID_YZ, Dim3, Target, max_grid_x


def is_array(argument: object) -> bool:
    return hasattr(argument, "__dlpack__") and not isinstance(argument, np.generic)


def find_arrays(arguments: Sequence[Any]) -> dict[str, Any]:
    return {_name(at): each for at, each in enumerate(arguments) if is_array(each)}


def check_geometry(grid: Any, block: Any, shared: Any, target: Target) -> tuple[Dim3, Dim3, int]:
    """Holds every platform to both vendors' limits, so that what runs on one runs on all."""
    grid, block = _three_sizes("grid", grid), _three_sizes("block", block)
    if not 1 <= math.prod(block) <= MAX_BLOCK_THREADS:
        raise ArgumentError(f"block is {block}; it needs 1 to {MAX_BLOCK_THREADS} threads")
    limits = (max_grid_x(block[0]), MAX_GRID_YZ, MAX_GRID_YZ)
    if any(map(operator.gt, grid, limits)):
        raise ArgumentError(f"grid is {grid}; with this block the limit is {limits}")
    if not isinstance(shared, int | np.integer) or not 0 <= shared <= target.shared_bytes:
        limit = f"{target.name} allows 0 to {target.shared_bytes}"
        raise ArgumentError(f"shared_bytes is {shared!r}; {limit}")
    return grid, block, int(shared)


def bind_arguments(entry: Entry, arguments: Sequence[Any], call: Call) -> list[Any]:
    """The values to pack: an address for each array."""
    if len(arguments) != len(entry.arguments):
        raise ArgumentTypeError(
            f"{entry.symbol} takes {len(entry.arguments)} arguments, but got {len(arguments)}"
        )
    values = []
    for position, parameter in enumerate(map(Parameter._make, entry.arguments)):
        name, argument = _name(position), arguments[position]
        if parameter.passing == "v":
            values.append(checked_value(name, argument, parameter))
        else:
            values.append(0 if argument is None else _address(name, parameter, call))
    return values


def _name(position: int) -> str:
    return f"argument {position + 1}"


def _three_sizes(name: str, given: Any) -> Dim3:
    if type(given) is int and given >= 0:
        return given, 1, 1
    try:
        sizes = [operator.index(size) for size in (given if np.ndim(given) else [given])]
    except (TypeError, ValueError):
        raise ArgumentTypeError(f"{name} is {given!r}; give one to three integers") from None
    if not 1 <= len(sizes) <= 3 or min(sizes) < 0:
        raise ArgumentError(f"{name} is {given!r}; give one to three sizes, none negative")
    x, y, z, *_ = *sizes, 1, 1
    return x, y, z


def _address(name: str, parameter: Parameter, call: Call) -> int:
    if name not in call.arrays:
        raise ArgumentTypeError(f"{name} is a pointer in the kernel; give an array or None")
    tensor = call.view(name, writes=parameter.passing == "w", row_major=True)
    expected = dtype_of_kind(parameter.kind, parameter.size)
    if expected is not None and tensor.layout.dtype != expected:
        raise ArgumentTypeError(
            f"{name} holds {tensor.layout.dtype.name}, but the kernel takes {expected.name}"
        )
    return tensor.pointer


def checked_value(name: str, argument: Any, parameter: Parameter) -> Any:
    if parameter.kind == "V":
        if isinstance(argument, bytes) and len(argument) == parameter.size:
            return argument
        raise ArgumentTypeError(f"{name} is a struct in the kernel; give {parameter.size} bytes")
    dtype = to_dtype(dtype_of_kind(parameter.kind, parameter.size), name)
    wanted = dtype.name
    if not isinstance(argument, int | float | np.generic):
        raise ArgumentTypeError(f"{name} is {wanted} in the kernel; give a number")
    try:
        if not dtype.is_numpys:
            return np.array(argument, dtype.numpy).tobytes()
        struct.pack(f"<{parameter.code}", argument)
    except (struct.error, OverflowError, ValueError):
        raise ArgumentError(f"{name} is {argument!r}, which does not fit {wanted}") from None
    return argument

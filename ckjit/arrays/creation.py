"""The public ways to make a Tensor."""

from typing import Any

import numpy as np

from ckjit.arrays import transfer
from ckjit.arrays.dtypes import to_dtype
from ckjit.arrays.layout import Layout
from ckjit.arrays.libraries import library_of
from ckjit.arrays.memory import Memory, PoolMemory
from ckjit.arrays.tensor import Tensor
from ckjit.arrays.views import integers
from ckjit.errors import ArgumentError, ArgumentTypeError
from ckjit.runtime.device import DEFAULT_STREAM, Device
from ckjit.runtime.discovery import find_device


def empty(shape: Any, dtype: Any, device: str | None = None) -> Tensor:
    """A row-major tensor with no values set."""
    sizes = integers(shape, "shape")
    if min(sizes, default=0) < 0:
        raise ArgumentError(f"shape is {sizes}; no size may be negative")
    return _allocate(Layout.row_major(sizes, to_dtype(dtype, "dtype")), find_device(device))


def tensor(array: Any, device: str | None = None) -> Tensor:
    """A copy of an array, or of nested lists, on a device. Its axes keep their order in memory."""
    place = find_device(device)
    if isinstance(array, list | tuple | int | float):
        try:
            array = np.array(array)
        except ValueError as error:
            raise ArgumentError(f"array is not rectangular: {error}") from None
    if library_of(array, "array").device(array, "array") is not None:
        array = from_dlpack(array).numpy()
    dtype = to_dtype(array.dtype, "array")
    dense = transfer.packed(np.asarray(array), dtype)
    copy = _allocate(transfer.host_layout(dense, dtype), place)
    transfer.upload(place, copy.pointer, dense, DEFAULT_STREAM)
    return copy


def from_dlpack(x: Any) -> Tensor:
    """A tensor that shares the memory of another library's array."""
    if isinstance(x, Tensor):
        return x
    library = library_of(x, "x")
    if device := library.device(x, "x"):
        return library.borrow(x, "x", device)
    # NumPy's own export refuses the types of ml_dtypes.
    array, dtype = np.asarray(x), to_dtype(x.dtype, "x")
    if not transfer.is_plain(array):
        raise ArgumentTypeError("x is byte-swapped or unaligned; copy it with ckjit.tensor")
    memory = Memory(find_device("cpu"), array, not array.flags.writeable)
    return Tensor(memory, transfer.host_address(array), transfer.host_layout(array, dtype))


def _allocate(layout: Layout, device: Device) -> Tensor:
    memory = PoolMemory(device, layout.nbytes, DEFAULT_STREAM)
    return Tensor(memory, memory.pointer, layout)

"""DLPack capsules, in and out."""

import ctypes
from functools import cache
from typing import Any

import numpy as np

from ckjit.arrays.dtypes import dtype_of_kind
from ckjit.arrays.layout import Layout
from ckjit.arrays.memory import BorrowedMemory, Memory
from ckjit.arrays.transfer import StandIn
from ckjit.errors import ArgumentError, ArgumentTypeError
from ckjit.runtime.device import DEFAULT_STREAM, Device
from ckjit.runtime.discovery import open_device

_DEVICE_TYPES = {"cpu": 1, "cuda": 2, "hip": 10}
# Pinned host memory is the cpu's, and managed memory the GPU's.
_PLATFORMS = {1: "cpu", 2: "cuda", 3: "cpu", 10: "hip", 11: "cpu", 13: "cuda"}
_TYPE_CODES = {"i": 0, "u": 1, "f": 2, "B": 4, "b": 6, "4": 10, "6": 11, "5": 12, "7": 13}
_KINDS = {code: kind for kind, code in _TYPE_CODES.items()}
_CUDA_DEFAULT_STREAM = 1
_NO_ORDERING = -1
_READ_ONLY_FLAG = 1


class _DLTensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_size_t),
        ("device_type", ctypes.c_int32),
        ("device_index", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("type_code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


class _VersionedTensor(ctypes.Structure):
    _fields_ = (
        ("version", ctypes.c_uint32 * 2),
        ("context", ctypes.c_void_p),
        ("deleter", ctypes.c_void_p),
        ("flags", ctypes.c_uint64),
        ("tensor", _DLTensor),
    )


def device_code(device: Device) -> tuple[int, int]:
    return _DEVICE_TYPES[device.target.platform], device.index


def device_of(producer: Any, name: str) -> Device:
    try:
        device_type, index = producer.__dlpack_device__()
    except BufferError as error:
        raise _not_shared(name, error) from None
    if device_type not in _PLATFORMS:
        raise ArgumentError(f"{name} is on DLPack device type {device_type}; move it to the cpu")
    platform = _PLATFORMS[device_type]
    return open_device(platform, 0 if platform == "cpu" else index)


def borrow(
    producer: Any, name: str, device: Device, stream: int, stream_owner: Any = None
) -> tuple[Memory, int, Layout]:
    """The producer's memory, ready for use on `stream`."""
    platform = device.target.platform
    code = None if platform == "cpu" else stream or (_CUDA_DEFAULT_STREAM * (platform == "cuda"))
    try:
        try:
            capsule = producer.__dlpack__(stream=code, max_version=(1, 0))
        except TypeError:  # The protocol's own way to meet a producer from before version 1.
            capsule = producer.__dlpack__(stream=code)
    except BufferError as error:
        raise _not_shared(name, error) from None

    tensor, flags = _open(capsule)
    dtype = dtype_of_kind(_KINDS.get(tensor.type_code, ""), tensor.bits // 8)
    if dtype is None or tensor.lanes != 1:
        given = getattr(producer, "dtype", f"DLPack type {tensor.type_code}")
        raise ArgumentTypeError(f"{name} has the dtype {given}, which ckjit does not know")
    layout = Layout.row_major(tensor.shape[: tensor.ndim], dtype)
    if tensor.strides:
        layout = layout._replace(strides=tuple(tensor.strides[: tensor.ndim]))
    # The capsule is kept unconsumed, so its own destructor tells the producer when we are done.
    memory = BorrowedMemory(device, stream, stream_owner, capsule, bool(flags & _READ_ONLY_FLAG))
    return memory, tensor.data + tensor.byte_offset, layout


def export(
    memory: Memory, pointer: int, layout: Layout, stream: int | None, max_version: Any
) -> Any:
    """NumPy builds the capsule, over an array that is never read, and we correct its labels.

    That gives it a deleter written in C, which is safe from any thread and at exit.
    """
    if layout.dtype.kind not in _TYPE_CODES:
        raise BufferError(f"DLPack has no {layout.dtype.name} that takes a byte; use .numpy()")
    is_default = stream is None or stream == _CUDA_DEFAULT_STREAM
    memory.export(None if stream == _NO_ORDERING else DEFAULT_STREAM if is_default else stream)
    stand_in = StandIn(pointer, layout, memory.read_only, memory)
    capsule = np.asarray(stand_in).__dlpack__(max_version=max_version)
    tensor, _ = _open(capsule)
    tensor.device_type, tensor.device_index = device_code(memory.device)
    tensor.type_code = _TYPE_CODES[layout.dtype.kind]
    return capsule


def _not_shared(name: str, error: BufferError) -> ArgumentError:
    return ArgumentError(f"{name} cannot be shared through DLPack: {error}")


def _open(capsule: Any) -> tuple[_DLTensor, int]:
    """The description inside a capsule, in place, and its flags."""
    get_name, get_pointer = _capsule_functions()
    name = get_name(capsule)
    address = get_pointer(capsule, name)
    if name == b"dltensor":
        return _DLTensor.from_address(address), 0
    versioned = _VersionedTensor.from_address(address)
    return versioned.tensor, versioned.flags


@cache
def _capsule_functions() -> tuple[Any, Any]:
    # Prototypes of our own, since those on ctypes.pythonapi are shared with every other library.
    get_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)
    get_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    name, pointer = (("PyCapsule_Get" + each, ctypes.pythonapi) for each in ("Name", "Pointer"))
    return get_name(name), get_pointer(pointer)

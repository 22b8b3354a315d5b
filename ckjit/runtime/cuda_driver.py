"""The parts of NVIDIA's driver that ckjit calls.

They are bound here because importing cuda-bindings' own takes longer than all else in a first call.
"""

import ctypes
from ctypes import c_int, c_uint, c_void_p
from enum import IntEnum
from functools import cache
from typing import Any

from ckjit.errors import DeviceError
from ckjit.runtime import gpu
from ckjit.runtime.gpu import RuntimeFailure


class Constant(IntEnum):
    """Each as cuda.h names it, without its CU_."""

    DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT = 16
    DEVICE_ATTRIBUTE_L2_CACHE_SIZE = 38
    DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR = 75
    DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR = 76
    FUNC_ATTRIBUTE_SHARED_SIZE_BYTES = 1
    FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES = 8
    LAUNCH_ATTRIBUTE_COOPERATIVE = 2
    LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION = 6
    TENSOR_MAP_DATA_TYPE_UINT8 = 0
    TENSOR_MAP_DATA_TYPE_UINT16 = 1
    TENSOR_MAP_INTERLEAVE_NONE = 0
    TENSOR_MAP_SWIZZLE_64B = 2
    TENSOR_MAP_SWIZZLE_128B = 3
    TENSOR_MAP_L2_PROMOTION_L2_128B = 2
    TENSOR_MAP_FLOAT_OOB_FILL_NONE = 0


class LaunchAttribute(ctypes.Structure):
    _fields_ = (("id", c_int), ("padding", c_int), ("value", c_int), ("unused", c_int * 15))


class LaunchConfig(ctypes.Structure):
    _fields_ = (
        ("grid", c_uint * 3),
        ("block", c_uint * 3),
        ("shared_bytes", c_uint),
        ("stream", c_void_p),
        ("attributes", ctypes.POINTER(LaunchAttribute)),
        ("attribute_count", c_uint),
    )

    @classmethod
    def having(cls, switched_on: tuple[int, ...]) -> "LaunchConfig":
        attributes = (LaunchAttribute(id, value=1) for id in switched_on)
        count = len(switched_on)
        return cls(attributes=(LaunchAttribute * count)(*attributes), attribute_count=count)


def call(name: str, *arguments: Any) -> None:
    """Every argument is an integer, bytes or a ctypes object that is passed by its address."""
    gpu.refuse_after_fork()
    if status := _function(name, len(arguments))(*arguments):
        text = ctypes.c_char_p()
        _function("cuGetErrorName", 2)(status, ctypes.byref(text))
        cause = text.value.decode() if text.value else f"error {status}"
        raise RuntimeFailure(f"{name.removesuffix('_v2')} failed: {cause}", status)


def fetch(name: str, *arguments: Any, kind: Any = ctypes.c_uint64) -> Any:
    """Of a function whose first parameter receives its result."""
    result = kind()
    call(name, ctypes.byref(result), *arguments)
    return result.value


@cache
def start() -> None:
    try:
        call("cuInit", 0)
    except (OSError, RuntimeFailure) as error:
        raise DeviceError(
            f"cannot start NVIDIA's driver ({error}); install it, check CUDA_VISIBLE_DEVICES, "
            "or run the container with --gpus all"
        ) from None
    gpu.watch_for_fork()


@cache
def bare_function(name: str, *, may_block: bool) -> Any:
    """For what every call needs. It returns its status, and takes ctypes objects alone."""
    return (ctypes.CFUNCTYPE if may_block else ctypes.PYFUNCTYPE)(c_int)((name, _library()))


@cache
def _function(name: str, count: int) -> Any:
    # On the 64-bit platforms that CUDA has, every integer argument takes the place of a pointer.
    signature = ctypes.CFUNCTYPE(c_int, *[c_void_p] * count)
    try:
        return signature((name, _library()))
    except AttributeError:
        raise DeviceError(f"NVIDIA's driver has no {name}; it must support CUDA 12") from None


@cache
def _library() -> ctypes.CDLL:
    return ctypes.CDLL("libcuda.so.1")

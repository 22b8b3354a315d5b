"""Versions, devices and errors."""

import ctypes
import os
import re
import struct
from functools import cache
from pathlib import Path

from amdsim.hip import captures, state
from amdsim.hip.errors import DESCRIPTIONS, Code, require
from amdsim.hip.exports import Int, Pointer, Unsigned, export, host_address, store

MAX_BLOCK_SIZE = 1024
MAX_GRID = (2**31 - 1, 65535, 65535)
PROPERTIES_BYTES = 1472
OLDEST_VERSION = 6_03_00000


@cache
def _version() -> int:
    """That of the real hiprtc, which ships with the runtime that this one stands in for."""
    for library in Path(os.environ.get("ROCM_PATH", ""), "lib").glob("libhiprtc.so*"):
        if match := re.search(r"\.so\.(\d+)\.(\d+)\.(\d+)", library.resolve().name):
            major, minor, patch = map(int, match.groups())
            return major * 10_000_000 + minor * 100_000 + patch
    return OLDEST_VERSION


@cache
def _c_string(text: str) -> ctypes.Array[ctypes.c_char]:
    """Cached, because the caller keeps the pointer."""
    return ctypes.create_string_buffer(text.encode())


def _known(code: int) -> Code:
    return Code(code) if code in DESCRIPTIONS else Code.hipErrorUnknown


@export
def hipInit(flags: Unsigned) -> None:
    require(flags == 0, "the flags must be 0")
    state.devices()


@export
def hipRuntimeGetVersion(version: Pointer) -> None:
    store(version, _version(), ctypes.c_int)


@export
def hipDriverGetVersion(version: Pointer) -> None:
    store(version, _version(), ctypes.c_int)


@export
def hipGetDeviceCount(count: Pointer) -> None:
    store(count, 0, ctypes.c_int)
    store(count, len(state.devices()), ctypes.c_int)


@export
def hipGetDevice(ordinal: Pointer) -> None:
    store(ordinal, state.current_device().ordinal, ctypes.c_int)


@export
def hipSetDevice(ordinal: Int) -> None:
    state.THREAD.ordinal = state.device_at(ordinal).ordinal


@export
def hipDeviceSynchronize() -> None:
    device = state.current_device()
    captures.refuse_wait([it for it in captures.ACTIVE.values() if it.device is device])
    device.timeline.finish_all()


@export
def hipGetDevicePropertiesR0600(properties: Pointer, ordinal: Int) -> None:
    card = state.device_at(ordinal).card
    architecture = card.architecture
    # Each field of hipDeviceProp_tR0600 that is filled: its offset, its format and its values.
    fields: dict[str, tuple[int, str, list[int | bytes]]] = {
        "name": (0, "256s", [f"{architecture.product} (simulated)".encode()]),
        "uuid": (256, "16s", [f"{ordinal:016x}".encode()]),
        "totalGlobalMem": (288, "Q", [card.memory]),
        "sharedMemPerBlock": (296, "Q", [architecture.lds_bytes]),
        "regsPerBlock": (304, "i", [65536]),
        "warpSize": (308, "i", [architecture.wave_size]),
        "maxThreadsPerBlock": (320, "i", [MAX_BLOCK_SIZE]),
        "maxThreadsDim": (324, "3i", [MAX_BLOCK_SIZE] * 3),
        "maxGridSize": (336, "3i", [*MAX_GRID]),
        "major": (360, "i", [architecture.generation]),
        "minor": (364, "i", [int(architecture.name[-2])]),
        "multiProcessorCount": (388, "i", [card.multiprocessors]),
        "concurrentKernels": (576, "i", [1]),
        "pciBusID": (584, "i", [ordinal + 1]),
        "l2CacheSize": (616, "i", [architecture.l2_bytes]),
        "maxThreadsPerMultiProcessor": (624, "i", [2048]),
        "sharedMemPerMultiprocessor": (640, "Q", [architecture.lds_bytes]),
        "sharedMemPerBlockOptin": (696, "Q", [architecture.lds_bytes]),
        "memoryPoolsSupported": (744, "i", [0]),
        "gcnArchName": (1160, "256s", [architecture.target_id.encode()]),
        "maxSharedMemoryPerMultiProcessor": (1416, "Q", [architecture.lds_bytes]),
    }
    contents = bytearray(PROPERTIES_BYTES)
    for offset, layout, values in fields.values():
        struct.pack_into(layout, contents, offset, *values)
    ctypes.memmove(host_address(properties), bytes(contents), PROPERTIES_BYTES)


@export
def hipGetLastError() -> Int:
    code, state.THREAD.last_error = state.THREAD.last_error, Code.hipSuccess
    return code


@export
def hipPeekAtLastError() -> Int:
    return state.THREAD.last_error


@export
def hipGetErrorName(code: Int) -> Pointer:
    return ctypes.addressof(_c_string(_known(code).name))


@export
def hipGetErrorString(code: Int) -> Pointer:
    return ctypes.addressof(_c_string(DESCRIPTIONS[_known(code)]))

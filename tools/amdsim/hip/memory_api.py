"""Allocation and copies. The stream-ordered pool, which is unsound on some cards, is refused."""

import ctypes

import numpy as np

from amdsim.elf import round_up
from amdsim.hip import captures, state
from amdsim.hip.errors import Code, HipError, require
from amdsim.hip.exports import (
    Int,
    Pointer,
    Size,
    export,
    host_address,
    is_device_address,
    store,
)
from amdsim.memory import Allocation, Array

GRANULE = 256
COPY_DEFAULT = 4
# Whether the source and the destination of each hipMemcpyKind are on a device.
COPY_SIDES = {
    0: (False, False),
    1: (False, True),
    2: (True, False),
    3: (True, True),
    1024: (True, True),
}


_owners: dict[int, tuple[Allocation, state.Device]] = {}


def _device_bytes(address: int, size: int) -> Array:
    owners = [device for device in state.devices() if device.memory.near(address)]
    memory = (owners[0] if owners else state.current_device()).memory
    view = memory.view(address, size)
    if view is None:
        raise HipError(Code.hipErrorInvalidValue, memory.describe(address, size))
    return view


def _bytes_at(address: int, size: int) -> Array:
    if is_device_address(address):
        return _device_bytes(address, size)
    host_bytes = (ctypes.c_char * size).from_address(host_address(address))
    return np.frombuffer(memoryview(host_bytes), np.uint8)


@export
def hipMemGetInfo(free: Pointer, total: Pointer) -> None:
    device = state.current_device()
    store(free, device.free_bytes)
    store(total, device.card.memory)


@export
def hipMalloc(pointer: Pointer, size: Size) -> None:
    captures.refuse_unless_relaxed()
    store(pointer, 0)
    if size == 0:
        return
    device, charged = state.current_device(), round_up(size, GRANULE)
    explanation = f"device {device.ordinal} has {device.free_bytes} bytes free, not {charged}"
    require(charged <= device.free_bytes, explanation, Code.hipErrorOutOfMemory)
    device.free_bytes -= charged
    allocation = device.memory.allocate(size)
    _owners[allocation.address] = allocation, device
    store(pointer, allocation.address)


@export
def hipFree(address: Pointer) -> None:
    captures.refuse_unless_relaxed()
    if address:
        require(address in _owners, f"{address:#x} is not the start of a live allocation")
        allocation, device = _owners.pop(address)
        device.timeline.finish_all()
        device.memory.free(allocation)
        device.free_bytes += round_up(allocation.size, GRANULE)


@export
def hipMemPoolCreate(pool: Pointer, properties: Pointer) -> None:
    hipMallocAsync(0, 0, 0)


@export
def hipMallocAsync(pointer: Pointer, size: Size, stream: Pointer) -> None:
    raise HipError(Code.hipErrorNotSupported, "the stream-ordered pool loses stores on some cards")


@export
def hipMemcpy(destination: Pointer, source: Pointer, size: Size, kind: Int) -> None:
    if size == 0:
        return
    sides = is_device_address(source), is_device_address(destination)
    require(
        kind == COPY_DEFAULT or COPY_SIDES.get(kind) == sides,
        f"copy kind {kind} does not describe a copy from {source:#x} to {destination:#x}",
        Code.hipErrorInvalidMemcpyDirection,
    )
    _bytes_at(destination, size)[:] = _bytes_at(source, size)


@export
def hipMemcpyAsync(
    destination: Pointer, source: Pointer, size: Size, kind: Int, stream: Pointer
) -> None:
    state.stream_device(stream)
    captures.submit(stream, lambda: hipMemcpy(destination, source, size, kind))


@export
def hipMemset(destination: Pointer, value: Int, size: Size) -> None:
    if size:
        _device_bytes(destination, size)[:] = value & 0xFF


@export
def hipMemsetAsync(destination: Pointer, value: Int, size: Size, stream: Pointer) -> None:
    state.stream_device(stream)
    captures.submit(stream, lambda: hipMemset(destination, value, size))

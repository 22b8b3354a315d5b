"""Allocation, memory pools and copies."""

import ctypes
import struct
from dataclasses import dataclass, field
from enum import IntEnum

import numpy as np

from amdsim.elf import round_up
from amdsim.hip import state
from amdsim.hip.errors import Code, HipError, require
from amdsim.hip.exports import (
    Int,
    Pointer,
    Size,
    export,
    host_address,
    is_device_address,
    load,
    load_bytes,
    store,
)
from amdsim.memory import Allocation, Array

GRANULE = 256
PINNED_ALLOCATION = DEVICE_LOCATION = 1
POOL_PROPERTIES = struct.Struct("<iiii8xQ")
COPY_DEFAULT = 4
# Whether the source and the destination of each hipMemcpyKind are on a device.
COPY_SIDES = {
    0: (False, False),
    1: (False, True),
    2: (True, False),
    3: (True, True),
    1024: (True, True),
}


class Attribute(IntEnum):
    FOLLOW_EVENT_DEPENDENCIES = 1
    ALLOW_OPPORTUNISTIC = 2
    ALLOW_INTERNAL_DEPENDENCIES = 3
    RELEASE_THRESHOLD = 4
    RESERVED = 5
    RESERVED_HIGH = 6
    USED = 7
    USED_HIGH = 8


def _initial_attributes() -> dict[int, int]:
    return {attribute: int(attribute < Attribute.RELEASE_THRESHOLD) for attribute in Attribute}


@dataclass(eq=False)
class Pool(state.Resource):
    """Keeps freed memory from the device until it is trimmed or over its release threshold."""

    max_size: int
    attributes: dict[int, int] = field(default_factory=_initial_attributes)

    def take(self, size: int) -> None:
        used = self.attributes[Attribute.USED] + size
        fits = not self.max_size or used <= self.max_size
        require(fits, f"the pool is limited to {self.max_size} bytes", Code.hipErrorOutOfMemory)
        self._reserve(max(used, self.attributes[Attribute.RESERVED]))
        self._set(Attribute.USED, Attribute.USED_HIGH, used)

    def give_back(self, size: int) -> None:
        self.attributes[Attribute.USED] -= size
        self.trim(self.attributes[Attribute.RELEASE_THRESHOLD])

    def trim(self, bytes_to_keep: int) -> None:
        kept = min(bytes_to_keep, self.attributes[Attribute.RESERVED])
        self._reserve(max(kept, self.attributes[Attribute.USED]))

    def _reserve(self, total: int) -> None:
        _charge(self.device, total - self.attributes[Attribute.RESERVED])
        self._set(Attribute.RESERVED, Attribute.RESERVED_HIGH, total)

    def _set(self, current: Attribute, high: Attribute, value: int) -> None:
        self.attributes[current] = value
        self.attributes[high] = max(self.attributes[high], value)


_owners: dict[int, tuple[Allocation, state.Device, Pool | None]] = {}


def _charge(device: state.Device, size: int) -> None:
    explanation = f"device {device.ordinal} has {device.free_bytes} bytes free, not {size}"
    require(size <= device.free_bytes, explanation, Code.hipErrorOutOfMemory)
    device.free_bytes -= size


def _allocate(pointer: int, size: int, device: state.Device, pool: Pool | None) -> None:
    store(pointer, 0)
    if size == 0:
        return
    if pool is None:
        _charge(device, round_up(size, GRANULE))
    else:
        pool.take(round_up(size, GRANULE))
    allocation = device.memory.allocate(size)
    _owners[allocation.address] = allocation, device, pool
    store(pointer, allocation.address)


def _free(address: int) -> None:
    require(address in _owners, f"{address:#x} is not the start of a live allocation")
    allocation, device, pool = _owners.pop(address)
    device.memory.free(allocation)
    if pool is None:
        device.free_bytes += round_up(allocation.size, GRANULE)
    else:
        pool.give_back(round_up(allocation.size, GRANULE))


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


def _attribute_type(attribute: int) -> type[ctypes.c_int] | type[ctypes.c_uint64]:
    require(attribute in list(Attribute), f"unknown pool attribute {attribute}")
    return ctypes.c_int if attribute < Attribute.RELEASE_THRESHOLD else ctypes.c_uint64


def _pool(handle: int) -> Pool:
    return state.look_up(handle, Pool, Code.hipErrorInvalidValue)


@export
def hipMemGetInfo(free: Pointer, total: Pointer) -> None:
    device = state.current_device()
    store(free, device.free_bytes)
    store(total, device.card.memory)


@export
def hipMalloc(pointer: Pointer, size: Size) -> None:
    _allocate(pointer, size, state.current_device(), None)


@export
def hipFree(address: Pointer) -> None:
    if address:
        _free(address)


@export
def hipMemPoolCreate(pool: Pointer, properties: Pointer) -> None:
    fields = POOL_PROPERTIES.unpack(load_bytes(properties, POOL_PROPERTIES.size))
    allocation_type, _, location_type, ordinal, max_size = fields
    require(allocation_type == PINNED_ALLOCATION, "allocType must be hipMemAllocationTypePinned")
    require(location_type == DEVICE_LOCATION, "location.type must be hipMemLocationTypeDevice")
    device = state.device_at(ordinal, Code.hipErrorInvalidValue)
    store(pool, state.register(Pool(device, max_size)))


@export
def hipMemPoolDestroy(pool: Pointer) -> None:
    _pool(pool).attributes[Attribute.RELEASE_THRESHOLD] = 0
    _pool(pool).trim(0)
    state.forget(pool)


@export
def hipMemPoolSetAttribute(pool: Pointer, attribute: Int, value: Pointer) -> None:
    number = load(value, _attribute_type(attribute))
    require(attribute not in (Attribute.RESERVED, Attribute.USED), "that attribute is read-only")
    if attribute in (Attribute.RESERVED_HIGH, Attribute.USED_HIGH):
        require(number == 0, "a high-water mark can only be reset to 0")
    _pool(pool).attributes[attribute] = number


@export
def hipMemPoolGetAttribute(pool: Pointer, attribute: Int, value: Pointer) -> None:
    c_type = _attribute_type(attribute)
    store(value, _pool(pool).attributes[attribute], c_type)


@export
def hipMemPoolTrimTo(pool: Pointer, bytes_to_keep: Size) -> None:
    _pool(pool).trim(bytes_to_keep)


@export
def hipMallocFromPoolAsync(pointer: Pointer, size: Size, pool: Pointer, stream: Pointer) -> None:
    source = _pool(pool)
    state.stream_device(stream, Code.hipErrorInvalidHandle)
    _allocate(pointer, size, source.device, source)


@export
def hipFreeAsync(address: Pointer, stream: Pointer) -> None:
    state.stream_device(stream, Code.hipErrorInvalidHandle)
    if stream not in state.CAPTURES:  # A graph keeps its memory for every replay.
        _free(address)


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
    state.submit(stream, lambda: hipMemcpy(destination, source, size, kind))


@export
def hipMemset(destination: Pointer, value: Int, size: Size) -> None:
    if size:
        _device_bytes(destination, size)[:] = value & 0xFF


@export
def hipMemsetAsync(destination: Pointer, value: Int, size: Size, stream: Pointer) -> None:
    state.stream_device(stream)
    state.submit(stream, lambda: hipMemset(destination, value, size))

"""A card's global memory: separate allocations, with wide gaps between them."""

import itertools
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from amdsim.elf import round_up

Array = NDArray[Any]

# A NaN as fp16, bf16, fp32 and fp64. Unlike all ones, it is not a plausible integer.
POISON = 0x7FFB7FFB

# The host maps nothing in this range, so reading a device pointer there is a crash.
FIRST_ADDRESS = 0x1000_0000_0000
END_ADDRESS = 0x5000_0000_0000
SLOT_BITS = 24
BACKING_MULTIPLE = 64

# One counter serves every card and never goes back, so a stale or foreign pointer finds nothing.
_slots = itertools.count(FIRST_ADDRESS >> SLOT_BITS)


def poisoned(size: int) -> Array:
    words = np.full(round_up(size, BACKING_MULTIPLE) // 4, POISON, np.uint32)
    return words.view(np.uint8)


def windows(data: Array, size: int) -> Array:
    """Element i is the `size` bytes from byte i on, so one index gathers at any alignment."""
    return np.ndarray((max(len(data) - size + 1, 0),), f"V{size}", data, strides=(1,))


def read_rows(data: Array, offsets: Array, size: int) -> Array:
    """A row of `size` bytes from each offset."""
    shift = size.bit_length() - 1
    if size == 1 << shift and np.bitwise_or.reduce(offsets) % size == 0:
        # Taking from a contiguous array is several times faster.
        return data.reshape(-1, size).take(offsets >> shift, axis=0)
    return windows(data, size)[offsets].view(np.uint8).reshape(-1, size)


@dataclass(frozen=True, eq=False)
class Allocation:
    address: int
    size: int
    data: Array
    slots: list[int]

    @property
    def end(self) -> int:
        return self.address + self.size


class Memory:
    def __init__(self) -> None:
        self._by_slot: dict[int, Allocation] = {}

    def allocate(self, size: int) -> Allocation:
        # The slots on either side are the gap. Owning them lets a fault name the near miss.
        slots = list(itertools.islice(_slots, (size >> SLOT_BITS) + 3))
        allocation = Allocation(slots[1] << SLOT_BITS, size, poisoned(size), slots)
        self._by_slot.update(dict.fromkeys(slots, allocation))
        return allocation

    def upload(self, contents: bytes | bytearray) -> Allocation:
        allocation = self.allocate(len(contents))
        allocation.data[: len(contents)] = np.frombuffer(contents, np.uint8)
        return allocation

    def free(self, allocation: Allocation) -> None:
        for slot in allocation.slots:
            del self._by_slot[slot]

    def near(self, address: int) -> Allocation | None:
        """The allocation in or beside which an address lies."""
        return self._by_slot.get(address >> SLOT_BITS)

    def view(self, address: int, size: int) -> Array | None:
        """Those bytes, if they lie within one allocation."""
        allocation = self.near(address)
        if allocation is None or not allocation.address <= address <= allocation.end - size:
            return None
        offset = address - allocation.address
        return allocation.data[offset : offset + size]

    def describe(self, address: int, size: int) -> str:
        access = f"{size} bytes at address {address:#x}"
        allocation = self.near(address)
        if allocation is None:
            return f"{access}, in no live allocation of this device"
        offset = address - allocation.address
        return f"{access}, which is offset {offset} of an allocation of {allocation.size} bytes"

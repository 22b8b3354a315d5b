"""How a library's arrays are taken in, and how results are made for it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from operator import attrgetter
from typing import TYPE_CHECKING, Any

from ckjit.arrays import dlpack
from ckjit.arrays.layout import Layout
from ckjit.arrays.memory import PoolMemory
from ckjit.arrays.tensor import Tensor
from ckjit.runtime.device import DEFAULT_STREAM, Device
from ckjit.runtime.stream import stream_handle

if TYPE_CHECKING:
    from ckjit.arrays.call import Call

Glance = tuple[tuple[Any, ...], list[int], int]
"""All that a plan depends on; each array's address, or 0 for None; and the stream's handle."""
Maker = Callable[[int, Any], Any]
"""Takes the stream's handle and its object, and allocates an array."""


class NeedsCare(Exception):
    """A call must go the general way."""


class Library:
    """The defaults: an array that is a Tensor already, and results from ckjit's pool."""

    def device(self, array: Any, name: str) -> Device | None:
        """None for an array that is copied to wherever the call runs."""
        device: Device = array.memory.device
        return device

    def current_stream(self, device: Device) -> int | None:
        """None if the library has no stream or allocator that a call must follow."""
        return None

    def view(self, array: Any, name: str, call: Call, writes: bool, row_major: bool) -> Tensor:
        tensor: Tensor = array
        return tensor

    def allocate(self, layout: Layout, call: Call) -> Tensor:
        return _from_pool(layout, call.device, call.stream, call.stream_owner)

    def result(self, tensor: Tensor, call: Call) -> Any:
        """What `allocate` made, as this library's array, once the work is queued."""
        return tensor

    def workspace(self, layout: Layout, call: Call) -> Tensor:
        return self.allocate(layout, call)

    def glance(self, arrays: Sequence[Any], stream: Any) -> Glance:
        """For a repeated call. It raises unless all are its own, and need no wait or check."""
        raise NeedsCare


class QuickLibrary(Library):
    """One whose `glance` may succeed. A call then needs only these."""

    address: Callable[[Any], int]

    def claim(self, array: Any, stream: int) -> bool:
        """Called before the array is written. False if it may not be."""
        return True

    def maker(self, layout: Layout, device: Device) -> Maker:
        raise NotImplementedError

    def workspace_maker(self, layout: Layout, device: Device) -> Maker:
        return self.maker(layout, device)


class Own(QuickLibrary):
    address = attrgetter("pointer")

    def glance(self, arrays: Sequence[Any], stream: Any) -> Glance:
        device = arrays[0].memory.device
        handle = DEFAULT_STREAM if stream is None else stream_handle(stream, device)
        seen, addresses = [device], []
        for array in arrays:
            if array is None:
                seen.append(None)
                addresses.append(0)
            elif (
                type(array) is Tensor
                and array.memory.device is device
                and handle in array.memory.streams
            ):
                seen.append(array.layout)
                addresses.append(array.pointer)
            else:
                raise NeedsCare
        return tuple(seen), addresses, handle

    def claim(self, array: Any, stream: int) -> bool:
        return len(array.memory.streams) == 1 and not array.memory.read_only

    def maker(self, layout: Layout, device: Device) -> Maker:
        return partial(_from_pool, layout, device)


class AnyProducer(Library):
    """A library of which only its DLPack is known."""

    def device(self, array: Any, name: str) -> Device:
        return dlpack.device_of(array, name)

    def view(self, array: Any, name: str, call: Call, writes: bool, row_major: bool) -> Tensor:
        if writes:  # DLPack has no way to make the producer's stream wait.
            call.at_finish.append(partial(call.device.synchronize, call.stream))
        return Tensor(*dlpack.borrow(array, name, call.device, call.stream, call.stream_owner))


def _from_pool(layout: Layout, device: Device, stream: int, stream_owner: Any) -> Tensor:
    memory = PoolMemory(device, layout.nbytes, stream, stream_owner)
    return Tensor(memory, memory.pointer, layout)


OWN = Own()

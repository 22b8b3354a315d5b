"""How a library's arrays are taken in, and how results are made for it."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

from ckjit.arrays.layout import Layout
from ckjit.arrays.memory import PoolMemory
from ckjit.arrays.tensor import Tensor
from ckjit.runtime.device import DEFAULT_STREAM, Device
from ckjit.support.deferred import Deferred

if TYPE_CHECKING:
    from ckjit.arrays import dlpack
else:
    dlpack = Deferred("ckjit.arrays.dlpack")

Maker = Callable[[int, Any], Any]
"""Takes the stream's handle and its object, and allocates an array."""


class CallState:
    """What a library sees of a call: its arrays, its device and its stream."""

    arrays: dict[str, Any]
    device: Device
    stream: int
    stream_owner: Any
    current_streams: dict[Library, int]
    at_finish: list[Callable[[], object]]

    def is_off_stream_of(self, library: Library) -> bool:
        """Whether the library must be kept from reusing memory that the call still needs."""
        return self.current_streams[library] != self.stream and self.device.name != "cpu"


class Library:
    """The defaults: an array that is a Tensor already, and results from ckjit's pool."""

    def device(self, array: Any, name: str) -> Device | None:
        """None for an array that is copied to wherever the call runs."""
        device: Device = array.memory.device
        return device

    def current_stream(self, device: Device) -> int | None:
        """None if the library has no stream or allocator that a call must follow."""
        return None

    def current_stream_owner(self, device: Device) -> Any:
        """What keeps that stream's handle valid, if it does not last for ever."""
        return None

    def view(self, array: Any, name: str, call: CallState, writes: bool, row_major: bool) -> Tensor:
        tensor: Tensor = array
        return tensor

    def allocate(self, layout: Layout, call: CallState) -> Tensor:
        return _from_pool(layout, call.device, call.stream, call.stream_owner)

    def result(self, tensor: Tensor, call: CallState) -> Any:
        """What `allocate` made, as this library's array, once the work is queued."""
        return tensor

    def workspace(self, layout: Layout, call: CallState) -> Tensor:
        return self.allocate(layout, call)

    def finish(self, call: CallState) -> None:
        """Called once the work is queued."""

    def borrow(self, array: Any, name: str, device: Device) -> Tensor:
        """A Tensor that outlasts any call, ready on the default stream."""
        return Tensor(*dlpack.borrow(array, name, device, DEFAULT_STREAM))


class FastPathText(NamedTuple):
    """A library's part of the Python of a fast path, in {array} and its {address}."""

    address: str
    kind: tuple[str, ...]
    """Expressions that tell the array's type and device."""
    layout: tuple[str, ...]
    """Expressions that tell those, and all else that a plan depends on."""
    handle: str
    """Of the stream to run on, given the argument `stream`."""
    is_other_stream: str = "stream is not None and stream_handle(stream, device) != handle"
    is_barred: str = ""
    is_refused: str = ""
    cannot_read: str = ""
    cannot_write: str = ""
    note_write: str = ""


class FastLibrary(Library):
    """A library on whose arrays a repeated call has a fast path."""

    text: FastPathText

    def names(self, device: Device) -> dict[str, Any]:
        """Those that `text` uses, beside `device` and `stream_handle`."""
        return {}

    def maker(self, layout: Layout, device: Device) -> Maker:
        raise NotImplementedError

    def workspace_maker(self, layout: Layout, device: Device) -> Maker:
        return self.maker(layout, device)


class Own(FastLibrary):
    text = FastPathText(
        address="{array}.pointer",
        kind=("{array}.layout.dtype", "{array}.memory.device"),
        layout=("{array}.layout", "{array}.memory.device"),
        handle="0 if stream is None else stream_handle(stream, device)",
        is_other_stream="",
        cannot_read="handle not in {array}.memory.streams",
        cannot_write=(
            "(it := {array}.memory).read_only or len(it.streams) > 1 or handle not in it.streams"
        ),
    )

    def maker(self, layout: Layout, device: Device) -> Maker:
        return partial(_from_pool, layout, device)


class AnyProducer(Library):
    """A library of which only its DLPack is known."""

    def device(self, array: Any, name: str) -> Device:
        return dlpack.device_of(array, name)

    def view(self, array: Any, name: str, call: CallState, writes: bool, row_major: bool) -> Tensor:
        if writes:  # DLPack has no way to make the producer's stream wait.
            call.at_finish.append(partial(call.device.synchronize, call.stream))
        return Tensor(*dlpack.borrow(array, name, call.device, call.stream, call.stream_owner))


def _from_pool(layout: Layout, device: Device, stream: int, stream_owner: Any) -> Tensor:
    memory = PoolMemory(device, layout.nbytes, stream, stream_owner)
    return Tensor(memory, memory.pointer, layout)


OWN = Own()

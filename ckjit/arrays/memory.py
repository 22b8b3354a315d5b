"""A piece of device memory, and the streams that have used it."""

import sys
from typing import Any

from ckjit.arrays import keeper
from ckjit.arrays.layout import VECTOR_BYTES
from ckjit.errors import DeviceError
from ckjit.runtime.device import DEFAULT_STREAM, Device

MAX_BYTES = 2**62


class Memory:
    """Memory that `owner` keeps alive and keeps in order."""

    __slots__ = ("__weakref__", "device", "owner", "read_only", "streams")

    def __init__(self, device: Device, owner: Any, read_only: bool = False) -> None:
        self.device = device
        self.owner = owner
        self.read_only = read_only
        self.streams: dict[int, Any] = {DEFAULT_STREAM: None}
        """Those that may read it with no further wait. Each one's object keeps its handle valid."""

    def use(self, stream: int, stream_owner: Any = None, *, writes: bool) -> None:
        """Called before work on this memory is put on a stream."""

    def export(self, stream: int | None) -> None:
        """Called before another library gets this memory, to use from `stream` on."""


class OrderedMemory(Memory):
    """Makes a read wait for the last write, and a write for every read, across streams."""

    __slots__ = ("_exported", "_writer")

    def __init__(
        self, device: Device, stream: int, stream_owner: Any, owner: Any, read_only: bool = False
    ) -> None:
        super().__init__(device, owner, read_only)
        self._writer = stream
        self.streams = {stream: stream_owner}
        self._exported = False

    def use(self, stream: int, stream_owner: Any = None, *, writes: bool) -> None:
        if stream not in self.streams:
            self.device.order(self._writer, stream)
            self.streams[stream] = stream_owner
        if writes and len(self.streams) > 1:
            for other in list(self.streams):
                self.device.order(other, stream)
            self._writer, self.streams = stream, {stream: self.streams[stream]}

    def export(self, stream: int | None) -> None:
        self._exported = True
        if stream is not None:
            for other in list(self.streams):
                self.device.order(other, stream)

    def __del__(self) -> None:
        # After exit, a fork or a device fault, there is nothing to give the memory back to.
        if not sys.is_finalizing():
            try:  # noqa: SIM105 (suppress would add a tenth to a call's host time)
                self._release()
            except DeviceError:
                pass

    def _release(self) -> None:
        raise NotImplementedError


class BorrowedMemory(OrderedMemory):
    """Another library's, which may reuse it at once, on a stream that we do not know."""

    __slots__ = ()

    def __init__(
        self, device: Device, stream: int, stream_owner: Any, owner: Any, read_only: bool = False
    ) -> None:
        super().__init__(device, stream, stream_owner, owner, read_only)
        keeper.start(device)

    def _release(self) -> None:
        keeper.keep((self.owner, self.streams), self.device, list(self.streams))


class PoolMemory(OrderedMemory):
    """Memory from the device's pool."""

    __slots__ = ("pointer",)

    def __init__(self, device: Device, nbytes: int, stream: int, stream_owner: Any = None) -> None:
        super().__init__(device, stream, stream_owner, None)
        self.pointer = 0
        if nbytes > MAX_BYTES:
            raise device.out_of_memory(nbytes)
        # A kernel may read the whole of the aligned vector in which an array ends.
        self.pointer = device.allocate(nbytes + -nbytes % VECTOR_BYTES or VECTOR_BYTES, stream)

    def _release(self) -> None:
        if not self.pointer:
            return
        if self._exported:
            self.device.synchronize()  # The other library's streams are unknown.
        self.device.free(self.pointer, self.streams)

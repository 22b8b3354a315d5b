"""The arrays of one call, brought to one device and one stream."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np

from ckjit.arrays.layout import VECTOR_BYTES, Layout
from ckjit.arrays.libraries import library_of
from ckjit.arrays.libraries.library import OWN, CallState, Library
from ckjit.arrays.overlap import overlap_on_host
from ckjit.arrays.tensor import Tensor
from ckjit.errors import ArgumentError
from ckjit.runtime.device import DEFAULT_STREAM, Device
from ckjit.runtime.discovery import default_device, find_device
from ckjit.runtime.stream import Stream, stream_handle


class Call(CallState):
    """Keeps every array, copy and workspace alive until the work on them is queued."""

    def __init__(self, arrays: dict[str, Any], stream: Any) -> None:
        self.arrays = arrays
        self._libraries = {name: library_of(array, name) for name, array in arrays.items()}
        self.device = self._common_device() or _device_for(stream)
        self.at_finish = []
        self.misaligned: list[str] = []
        """Those that do not start at a whole element, as weights mapped from a file may not."""
        self._held: list[Tensor] = []

        self.current_streams = {
            library: current
            for library in dict.fromkeys(self._libraries.values())
            if (current := library.current_stream(self.device)) is not None
        }
        self._allocator: Library = next(iter(self.current_streams), OWN)
        if stream is None:
            self.stream = self.current_streams.get(self._allocator, DEFAULT_STREAM)
            self.stream_owner = self._allocator.current_stream_owner(self.device)
        else:
            self.stream, self.stream_owner = stream_handle(stream, self.device), stream
        for current in self.current_streams.values():
            if current != self.stream:
                self.device.order(current, self.stream)
                if stream is None:  # The caller does not know that a second library must wait.
                    self.at_finish.append(partial(self.device.order, self.stream, current))

    def view(
        self, name: str, *, writes: bool = False, row_major: bool = False, realigns: bool = True
    ) -> Tensor:
        """With `row_major`, a NumPy array is shown in C order on every device."""
        tensor = self._libraries[name].view(self.arrays[name], name, self, writes, row_major)
        if writes and tensor.memory.read_only:
            raise ArgumentError(f"{name} is read-only; give an array that can be written")
        is_misaligned = tensor.pointer % tensor.layout.dtype.itemsize
        if writes and is_misaligned:
            raise ArgumentError(f"{name} does not start at a multiple of its element size; copy it")
        tensor.memory.use(self.stream, self.stream_owner, writes=writes)
        self._held.append(tensor)
        if is_misaligned:
            self.misaligned.append(name)
        return self.realigned(tensor) if is_misaligned and realigns else tensor

    def realigned(self, tensor: Tensor) -> Tensor:
        return self._copy(tensor, 0)

    def allocate_result(self, layout: Layout) -> Tensor:
        return self._first_library().allocate(layout, self)

    def workspace(self, nbytes: int) -> Tensor:
        self._held.append(self._allocator.workspace(Layout.of_bytes(nbytes), self))
        return self._held[-1]

    def private_copy(self, tensor: Tensor) -> Tensor:
        """The same layout and alignment, in workspace."""
        return self._copy(tensor, tensor.pointer)

    def _copy(self, tensor: Tensor, aligned_as: int) -> Tensor:
        low, high = tensor.layout.byte_range()
        lead = (aligned_as + low) % VECTOR_BYTES
        space = self.workspace(lead + high - low)
        start = space.pointer + lead
        self.device.copy(start, tensor.pointer + low, high - low, self.stream, "within")
        return Tensor(space.memory, start - low, tensor.layout)

    @contextmanager
    def briefly(self) -> Iterator[None]:
        """The workspace that is taken inside is given back at the end."""
        before = len(self._held)
        try:
            yield
        finally:
            del self._held[before:]

    def overlap_on_host(self, first: str, second: str) -> bool:
        """Whether NumPy arrays share memory, which their copies on a device do not show."""
        pair = self.arrays[first], self.arrays[second]
        return all(isinstance(each, np.ndarray) for each in pair) and overlap_on_host(*pair)

    def finish(self) -> None:
        for action in self.at_finish:
            action()
        for library in set(self._libraries.values()):
            library.finish(self)

    def hand_back(self, result: Tensor) -> Any:
        """What `allocate_result` made, as an array of the first argument's kind."""
        return self._first_library().result(result, self)

    def _first_library(self) -> Library:
        return next(iter(self._libraries.values()))

    def _common_device(self) -> Device | None:
        common, first = None, ""
        for name, library in self._libraries.items():
            device = library.device(self.arrays[name], name)
            if common is None:
                common, first = device, name
            elif device is not None and device is not common:
                raise ArgumentError(
                    f"{name} is on {device.name}, but {first} is on {common.name}; "
                    "move them to one device"
                )
        return common


def _device_for(stream: Any) -> Device:
    return find_device(stream.device) if isinstance(stream, Stream) else default_device()

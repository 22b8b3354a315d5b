"""A loaded kernel, and the buffers from which it is launched."""

import ctypes
import struct
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from ckjit.targets import Dim3

WORD_BYTES = 8
_ALIGNMENT = 128  # That of a tensor map, which the driver edits in place.
_NEVER = (1).__int__


class ArgumentLayout(NamedTuple):
    packing: struct.Struct
    offsets: tuple[int, ...]


class Frame(ABC):
    """All that a runtime reads for one launch. One thread at a time may use it."""

    def __init__(self, layout: ArgumentLayout) -> None:
        self._packing = layout.packing
        space = bytearray(_ALIGNMENT + layout.packing.size + WORD_BYTES)
        start = ctypes.addressof(ctypes.c_char.from_buffer(space))
        self.address = start + -start % _ALIGNMENT
        size = layout.packing.size + -layout.packing.size % WORD_BYTES
        self.words = memoryview(space)[self.address - start :][:size].cast("Q")
        """The arguments. Writing an address here is the quickest way to change one."""
        self.stream_word = memoryview(bytearray(WORD_BYTES)).cast("Q")
        self.try_launch: Callable[[], int] = _NEVER
        """On the stream in `stream_word`, with no Python run. Unless it gives 0, use `launch`."""

    def fill(self, grid: Dim3, block: Dim3, shared_bytes: int, values: Sequence[Any]) -> None:
        self._packing.pack_into(self.words, 0, *values)
        self._set_geometry(grid, block, shared_bytes)

    @abstractmethod
    def _set_geometry(self, grid: Dim3, block: Dim3, shared_bytes: int) -> None: ...

    @abstractmethod
    def launch(self, stream: int) -> None: ...


class Launcher:
    def __init__(self, layout: ArgumentLayout, new_frame: Callable[[], Frame]) -> None:
        self.layout = layout
        self.new_frame = new_frame
        self._idle: list[Frame] = []

    def __call__(
        self, grid: Dim3, block: Dim3, shared_bytes: int, stream: int, values: Sequence[Any]
    ) -> None:
        """A launch lets other threads run, so each takes a frame for itself."""
        try:
            frame = self._idle.pop()
        except IndexError:
            frame = self.new_frame()
        frame.fill(grid, block, shared_bytes, values)
        frame.launch(stream)
        self._idle.append(frame)

"""What every platform provides. Pointers, streams and events are integers."""

import ctypes
import struct
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from enum import Flag, auto
from typing import Any, NamedTuple

from ckjit.errors import DeviceError
from ckjit.targets import Dim3, Target

DEFAULT_STREAM = 0

Launcher = Callable[[Dim3, Dim3, int, int, Sequence[Any]], None]
"""Takes grid, block, bytes of dynamic shared memory, stream, and the values to pack."""


class Start(Flag):
    """What a kernel allows or needs of its launch."""

    IN_TURN = 0
    EARLY = auto()
    """It calls `await_earlier_kernels`, so where the chip can, it may start before they end."""
    TOGETHER = auto()
    """Its blocks wait for each other, so all must run at once. For NVIDIA's kernels only."""


class ArgumentLayout(NamedTuple):
    packing: struct.Struct
    offsets: tuple[int, ...]


class Device(ABC):
    """Every method works from any thread, and leaves the thread's current device as it was."""

    def __init__(self, name: str, index: int, product: str, target: Target, units: int) -> None:
        self.name = name
        self.index = index
        self.product = product
        self.target = target
        self.compute_units = units
        self.card = f"{product}, {units} compute units"
        """What tuning results are kept by."""
        self.cache_bytes = target.cache_bytes
        """At least that of the last cache before memory."""
        self.launchers: dict[tuple[str, Start], Launcher] = {}
        self.spare_streams: list[int] = []

    def __repr__(self) -> str:
        return self.name

    @abstractmethod
    def allocate(self, nbytes: int, stream: int) -> int:
        """Memory aligned to 16 bytes or more, usable by what `stream` runs from now on."""

    @abstractmethod
    def free(self, pointer: int, stream: int) -> None:
        """The memory is reused only after what `stream` holds now."""

    @abstractmethod
    def release_memory(self) -> None:
        """Hands the pool's unused memory back to the system."""

    @abstractmethod
    def copy(self, to: int, source: int, nbytes: int, stream: int, direction: str) -> None:
        """`direction` is upload, download or within. Host memory is in use until a synchronize."""

    @abstractmethod
    def create_stream(self) -> int: ...

    @abstractmethod
    def synchronize(self, stream: int | None = None) -> None:
        """Waits for one stream, or for all."""

    @abstractmethod
    def record_event(self, stream: int) -> int: ...

    @abstractmethod
    def wait_for_event(self, stream: int, event: int) -> None: ...

    @abstractmethod
    def seconds_between(self, start: int, end: int) -> float:
        """Waits for `end`."""

    @abstractmethod
    def destroy_event(self, event: int) -> None: ...

    @abstractmethod
    def pause(self, stream: int, seconds: float) -> None:
        """Holds back what the stream gets next, so that the host can queue it all."""

    @abstractmethod
    def load(self, code: bytes, symbol: str, layout: ArgumentLayout) -> Launcher: ...

    def load_to_start(
        self, code: bytes, symbol: str, layout: ArgumentLayout, start: Start
    ) -> Launcher:
        """A platform with one kind of launch starts every kernel in turn."""
        return self.load(code, symbol, layout)

    def order(self, first: int, then: int) -> None:
        """What stream `then` gets from now on runs after what stream `first` holds now."""
        if first != then:
            event = self.record_event(first)
            self.wait_for_event(then, event)
            self.destroy_event(event)

    def out_of_memory(self, nbytes: int) -> DeviceError:
        return DeviceError(
            f"{self.name} is out of memory: cannot allocate {nbytes:,} bytes; "
            "free some tensors, or work on smaller pieces"
        )


class ArgumentBuffers:
    """Packs a kernel's arguments. A launch lets other threads run, so each takes its own buffer."""

    def __init__(self, layout: ArgumentLayout, describe: Callable[[int], list[int]]) -> None:
        """`describe` gives, for a buffer's address, the pointers that the runtime reads."""
        self._packing = layout.packing
        self._describe = describe
        self._idle: list[tuple[int, Any, Any]] = []
        self.give_back = self._idle.append

    def pack(self, values: Sequence[Any]) -> tuple[int, Any, Any]:
        """The first item is the table's address; the rest keep it alive."""
        try:
            packed = self._idle.pop()
        except IndexError:
            buffer = ctypes.create_string_buffer(self._packing.size + 1)
            pointers = self._describe(ctypes.addressof(buffer))
            table = (ctypes.c_void_p * (len(pointers) + 1))(*pointers)
            packed = ctypes.addressof(table), buffer, table
        self._packing.pack_into(packed[1], 0, *values)
        return packed

"""What every platform provides. Pointers, streams and events are integers."""

from abc import ABC, abstractmethod
from collections.abc import Collection
from enum import Flag, auto
from typing import Any

from ckjit.errors import DeviceError
from ckjit.runtime.launching import ArgumentLayout, Launcher
from ckjit.targets import Target

DEFAULT_STREAM = 0


class Start(Flag):
    """What a kernel allows or needs of its launch."""

    IN_TURN = 0
    EARLY = auto()
    """It calls `await_earlier_kernels`, so where the chip can, it may start before they end."""
    TOGETHER = auto()
    """Its blocks wait for each other, so all must run at once. For NVIDIA's kernels only."""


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
    def free(self, pointer: int, streams: Collection[int]) -> None:
        """The memory is reused only after what these streams hold now."""

    @abstractmethod
    def release_memory(self) -> bool:
        """Hands the pool's unused memory back to the system. Returns whether it had any."""

    @abstractmethod
    def copy(self, to: int, source: int, nbytes: int, stream: int, direction: str) -> None:
        """`direction` is upload, download or within. Host memory is in use until a synchronize."""

    @abstractmethod
    def create_stream(self) -> int: ...

    @abstractmethod
    def synchronize(self, stream: int | None = None) -> None:
        """Waits for one stream, or for all."""

    @abstractmethod
    def is_capturing(self, stream: int) -> bool:
        """Whether what it gets goes into a graph, and does not run."""

    @abstractmethod
    def order(self, first: int, then: int) -> None:
        """What stream `then` gets from now on runs after what stream `first` holds now."""

    @abstractmethod
    def record_event(self, stream: int) -> int:
        """Returns a new event, for timing."""

    @abstractmethod
    def seconds_between(self, start: int, end: int) -> float:
        """Waits for `end`."""

    @abstractmethod
    def destroy_event(self, event: int) -> None: ...

    @abstractmethod
    def pause(self, stream: int, seconds: float) -> None:
        """Holds back what the stream gets next, so that the host can queue it all."""

    @abstractmethod
    def load(self, code: bytes, symbol: str, layout: ArgumentLayout, start: Start) -> Launcher:
        """A platform with one kind of launch starts every kernel in turn."""

    def out_of_memory(self, nbytes: int) -> DeviceError:
        return DeviceError(
            f"{self.name} is out of memory: cannot allocate {nbytes:,} bytes; "
            "free some tensors, or work on smaller pieces"
        )


class PooledDevice(Device):
    """What the allocator needs of a GPU."""

    spare_events: list[int]

    @abstractmethod
    def malloc(self, nbytes: int) -> int:
        """Returns 0 if there is no room."""

    @abstractmethod
    def free_now(self, pointer: int) -> None:
        """Frees, and so waits for the device."""

    @abstractmethod
    def fence(self, stream: int) -> int | None:
        """Returns an event, later for `spare_events`, or None if a capture is in the way."""

    @abstractmethod
    def has_passed(self, event: int) -> bool: ...

    @abstractmethod
    def capture_of(self, stream: int) -> tuple[int, int] | None:
        """Returns the id and the graph of the capture that the stream is in."""

    @abstractmethod
    def call_at_end_of(self, graph: int, function: Any, argument: Any) -> None:
        """Has it called once the graph and its executables are destroyed."""

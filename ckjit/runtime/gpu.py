"""What HIP and CUDA have in common."""

import ctypes
import os
from abc import abstractmethod
from collections.abc import Callable, Collection
from functools import cache
from typing import Any

from ckjit.errors import DeviceError
from ckjit.runtime.device import PooledDevice
from ckjit.runtime.pool import Pool
from ckjit.targets import Target

# These have the same values in both vendors' runtimes.
_OUT_OF_MEMORY, _NOT_READY, _LEGACY_STREAM_IN_CAPTURE = 2, 600, 906
CAPTURE_ACTIVE = 1
NO_DESTRUCTOR_SYNC = MOVE_TO_GRAPH = 1
NON_BLOCKING = 1
_UNTIMED_EVENT = 3
"""It is not timed, and a thread that waits for it sleeps."""
_RELAXED_CAPTURE = 2

forked = False


class RuntimeFailure(DeviceError):
    def __init__(self, message: str, status: int = 0) -> None:
        super().__init__(message)
        self.status = status


def refuse_after_fork() -> None:
    if forked:
        raise DeviceError(
            "this process was forked after a GPU was opened, and a GPU runtime does not survive "
            "that; start workers with multiprocessing's 'spawn' method"
        )


@cache
def watch_for_fork() -> None:
    def note_fork() -> None:
        global forked
        forked = True

    os.register_at_fork(after_in_child=note_fork)


def sleeper(seconds: float) -> tuple[int, int]:
    """A host function and its argument. It is C's own, so it runs without Python's lock."""
    address = ctypes.cast(ctypes.CDLL(None).usleep, ctypes.c_void_p).value
    return address or 0, int(seconds * 1e6)


class GpuDevice(PooledDevice):
    timing_flags = 0

    def __init__(self, name: str, index: int, product: str, target: Target, units: int) -> None:
        super().__init__(name, index, product, target, units)
        self.pool = Pool(self)
        self.spare_events = []

    @abstractmethod
    def _capture_status(self, stream: int) -> int: ...

    @abstractmethod
    def _exchange_capture_mode(self, mode: Any) -> None: ...

    @abstractmethod
    def _malloc(self, nbytes: int) -> int: ...

    @abstractmethod
    def _free(self, pointer: int) -> None: ...

    @abstractmethod
    def _create_event(self, flags: int) -> int: ...

    @abstractmethod
    def _record(self, event: int, stream: int) -> None: ...

    @abstractmethod
    def _wait_on(self, stream: int, event: int) -> None: ...

    @abstractmethod
    def _query(self, event: int) -> None: ...

    @abstractmethod
    def _await(self, event: int) -> None: ...

    def allocate(self, nbytes: int, stream: int) -> int:
        refuse_after_fork()
        return self.pool.allocate(nbytes, stream)

    def free(self, pointer: int, streams: Collection[int]) -> None:
        self.pool.free(pointer, streams)

    def release_memory(self) -> bool:
        refuse_after_fork()
        return self.pool.release()

    def malloc(self, nbytes: int) -> int:
        return int(_unless(_OUT_OF_MEMORY, 0, self._beside_captures, self._malloc, nbytes))

    def free_now(self, pointer: int) -> None:
        self._beside_captures(self._free, pointer)

    def is_capturing(self, stream: int) -> bool:
        return bool(stream and self._capture_status(stream))

    def order(self, first: int, then: int) -> None:
        """A graph cannot wait for work outside it. That is for whoever replays it."""
        if first != then and (not self.is_capturing(then) or self.is_capturing(first)):
            self._wait_on(then, event := self._record_untimed(first))
            self.spare_events.append(event)

    def record_event(self, stream: int) -> int:
        self._record(event := self._create_event(self.timing_flags), stream)
        return event

    def fence(self, stream: int) -> int | None:
        if self._is_in_a_captures_way(stream):
            return None
        event = self._record_untimed(stream)
        if stream and self._is_in_a_captures_way(stream):  # Another thread has just begun one.
            self.spare_events.append(event)
            return None
        return event

    def has_passed(self, event: int) -> bool:
        return _unless(_NOT_READY, False, self._beside_captures, self._query, event) is not False

    def sleep_until(self, event: int) -> None:
        self._beside_captures(self._await, event)

    def _is_in_a_captures_way(self, stream: int) -> bool:
        return bool(_unless(_LEGACY_STREAM_IN_CAPTURE, True, self._capture_status, stream))

    def _record_untimed(self, stream: int) -> int:
        try:
            event = self.spare_events.pop()
        except IndexError:
            event = self._create_event(_UNTIMED_EVENT)
        self._record(event, stream)
        return event

    def _beside_captures(self, action: Callable[..., Any], *arguments: int) -> Any:
        """By default the runtime takes these for mistakes, and ends any capture under way."""
        refuse_after_fork()
        self._exchange_capture_mode(mode := ctypes.byref(ctypes.c_int(_RELAXED_CAPTURE)))
        try:
            return action(*arguments)
        finally:
            self._exchange_capture_mode(mode)


def _unless(status: int, otherwise: object, action: Callable[..., Any], *arguments: Any) -> Any:
    try:
        return action(*arguments)
    except RuntimeFailure as failure:
        if failure.status != status:
            raise
        return otherwise

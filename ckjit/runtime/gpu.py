"""What HIP and CUDA have in common."""

import ctypes
import os
from abc import abstractmethod
from collections.abc import Callable
from functools import cache
from typing import Any

from ckjit.errors import DeviceError
from ckjit.runtime.device import Device

OUT_OF_MEMORY = 2
"""The same code in both vendors' runtimes."""
NON_BLOCKING = 1
UNTIMED_EVENT = 3
"""It is not timed, and a thread that waits for it sleeps."""
_RELAXED_CAPTURE = 2
KEEP_ALL_FREED_MEMORY = 2**64 - 1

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


class GpuDevice(Device):
    @abstractmethod
    def _allocate_from_pool(self, nbytes: int, stream: int) -> int: ...

    @abstractmethod
    def _free_to_pool(self, pointer: int, stream: int) -> None: ...

    @abstractmethod
    def _await(self, event: int) -> None: ...

    @abstractmethod
    def _exchange_capture_mode(self, mode: Any) -> None: ...

    def allocate(self, nbytes: int, stream: int) -> int:
        for is_retry in (False, True):
            if is_retry:
                self.release_memory()
            try:
                return int(self._beside_captures(self._allocate_from_pool, nbytes, stream))
            except RuntimeFailure as failure:
                if failure.status != OUT_OF_MEMORY:
                    raise
        raise self.out_of_memory(nbytes)

    def free(self, pointer: int, stream: int) -> None:
        self._beside_captures(self._free_to_pool, pointer, stream)

    def sleep_until(self, event: int) -> None:
        self._beside_captures(self._await, event)

    def _beside_captures(self, action: Callable[..., Any], *arguments: int) -> Any:
        """By default the runtime takes these for mistakes, and ends any capture under way."""
        refuse_after_fork()
        self._exchange_capture_mode(mode := ctypes.byref(ctypes.c_int(_RELAXED_CAPTURE)))
        try:
            return action(*arguments)
        finally:
            self._exchange_capture_mode(mode)

"""The host's processor. A call has finished when it returns, so streams and events are trivial."""

import ctypes
import itertools
import math
import os
import platform
import time
from collections.abc import Collection
from typing import Any

from ckjit import settings
from ckjit.errors import DeviceError
from ckjit.runtime.device import DEFAULT_STREAM, Device, Start
from ckjit.runtime.launching import ArgumentLayout, Frame, Launcher
from ckjit.targets import Dim3, find_target

_ALIGNMENT = 256
_HUGE_PAGE, _ADVISE_HUGE_PAGES = 2**21, 14
_CLOSE_ON_EXEC = 1
# The statuses of kernel_src/arch/cpu_fibers.h.
_FAILURES = {1: "there is no memory for its threads' stacks"}
_FAILURES[2] = "its threads wait at different barriers"
_library_numbers = itertools.count()


class CpuDevice(Device):
    def __init__(self) -> None:
        cores = len(os.sched_getaffinity(0))
        super().__init__("cpu", 0, platform.machine(), find_target("cpu"), cores)
        self._libc = ctypes.CDLL(None)
        self._libc.aligned_alloc.argtypes = [ctypes.c_size_t, ctypes.c_size_t]
        self._libc.aligned_alloc.restype = ctypes.c_void_p
        self._libc.free.argtypes = [ctypes.c_void_p]
        self._libc.madvise.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int]

    def allocate(self, nbytes: int, stream: int) -> int:
        pointer = self._libc.aligned_alloc(_ALIGNMENT, nbytes + -nbytes % _ALIGNMENT)
        if not pointer:
            raise self.out_of_memory(nbytes)
        if nbytes >= 2 * _HUGE_PAGE:  # Faults on small pages take longer than a kernel.
            skipped = -pointer % _HUGE_PAGE
            self._libc.madvise(pointer + skipped, nbytes - skipped, _ADVISE_HUGE_PAGES)
        return int(pointer)

    def free(self, pointer: int, streams: Collection[int]) -> None:
        self._libc.free(pointer)

    def release_memory(self) -> bool:
        """The C library is the pool."""
        return False

    def copy(self, to: int, source: int, nbytes: int, stream: int, direction: str) -> None:
        ctypes.memmove(to, source, nbytes)

    def create_stream(self) -> int:
        return DEFAULT_STREAM

    def synchronize(self, stream: int | None = None) -> None:
        """Nothing is ever pending."""

    def is_capturing(self, stream: int) -> bool:
        return False

    def order(self, first: int, then: int) -> None:
        """Nothing is ever pending."""

    def record_event(self, stream: int) -> int:
        return time.perf_counter_ns()

    def seconds_between(self, start: int, end: int) -> float:
        return (end - start) / 1e9

    def destroy_event(self, event: int) -> None:
        """An event is only a time."""

    def pause(self, stream: int, seconds: float) -> None:
        """Nothing is queued."""

    def load(self, code: bytes, symbol: str, layout: ArgumentLayout, start: Start) -> Launcher:
        entry_point = _load_library(code).ckjit_launch
        return Launcher(layout, lambda: _CpuFrame(layout, entry_point, symbol, self.compute_units))


class _CpuFrame(Frame):
    def __init__(self, layout: ArgumentLayout, entry_point: Any, symbol: str, cores: int) -> None:
        super().__init__(layout)
        self._entry_point, self._symbol, self._cores = entry_point, symbol, cores
        self._vector_bytes = settings.cpu_vector_bytes()

    def _set_geometry(self, grid: Dim3, block: Dim3, shared_bytes: int) -> None:
        sizes, workers = (ctypes.c_uint32 * 6)(*grid, *block), min(self._cores, math.prod(grid))
        self._arguments = (
            sizes,
            shared_bytes,
            ctypes.c_void_p(self.address),
            workers,
            self._vector_bytes,
        )

    def launch(self, stream: int) -> None:
        if status := self._entry_point(*self._arguments):
            raise DeviceError(f"{self._symbol} cannot run on the cpu: {_FAILURES[status]}")


def _load_library(code: bytes) -> ctypes.CDLL:
    """Loads from memory, so that neither a writable nor an executable folder is needed."""
    # Not os.memfd_create, which conda's builds of Python lack.
    descriptor = ctypes.CDLL(None, use_errno=True).memfd_create(b"ckjit-kernel", _CLOSE_ON_EXEC)
    if descriptor < 0:
        raise DeviceError(f"cannot load a kernel on the cpu: {os.strerror(ctypes.get_errno())}")
    with os.fdopen(descriptor, "wb") as file:
        file.write(code)
        file.flush()
        # The loader returns its earlier library for a path that it has seen, and descriptors are
        # reused. So a serial number is spelled into the path, in parts that lead nowhere.
        serial = f"{next(_library_numbers):b}".replace("0", "//").replace("1", "./")
        try:
            return ctypes.CDLL(f"/proc/self/fd/{serial}{file.fileno()}")
        except OSError as error:
            raise DeviceError(f"cannot load a kernel on the cpu: {error}") from None

"""AMD GPUs, through hip-python."""

from __future__ import annotations

import ctypes
import os
from contextlib import suppress
from ctypes import byref, c_int, c_uint, c_uint64, c_void_p
from functools import cache, cached_property
from typing import Any

from ckjit.errors import DeviceError
from ckjit.runtime import gpu
from ckjit.runtime.device import Start
from ckjit.runtime.gpu import GpuDevice, RuntimeFailure
from ckjit.runtime.launching import ArgumentLayout, Frame, Launcher
from ckjit.runtime.libraries import LibraryNotFound, find_hip_runtime
from ckjit.runtime.pool import PER_THREAD_STREAM
from ckjit.support.deferred import pathlib
from ckjit.targets import Dim3, find_target

# The markers of hipModuleLaunchKernel's `extra` table.
_BUFFER_POINTER, _BUFFER_SIZE, _END = 1, 2, 3
# Without it, each event flushes the caches, and a short kernel seems slower than it is.
_EVENT_DISABLE_SYSTEM_FENCE = 0x2000_0000
_DIRECTIONS = {"upload": "HostToDevice", "download": "DeviceToHost", "within": "DeviceToDevice"}


def checked(function: Any, *arguments: Any) -> Any:
    """hip-python returns a status, then the results."""
    gpu.refuse_after_fork()
    try:
        returned = function(*arguments)
    except (RuntimeError, ValueError) as error:  # A missing symbol, or a status new to hip-python.
        raise RuntimeFailure(f"{function.__name__} failed: {error}") from None
    if returned[0] != 0:
        raise RuntimeFailure(f"{function.__name__} failed: {returned[0].name}", int(returned[0]))
    return returned[-1]


def _call_bare(name: str, *arguments: Any) -> None:
    """hip-python converts a call's results before it looks at the status, and fails on them."""
    gpu.refuse_after_fork()
    if status := getattr(_bare(), name)(*arguments):
        raise _failure(name, status)


def _failure(name: str, status: int) -> RuntimeFailure:
    _bare().hipGetLastError()  # This clears it, or PyTorch would report it as its own.
    return RuntimeFailure(f"{name} failed: {_bare().hipGetErrorName(status).decode()}", status)


@cache
def _library() -> pathlib.Path:
    try:
        return find_hip_runtime()
    except LibraryNotFound as error:
        raise DeviceError(
            f"the HIP runtime was not found: {error}. Install ROCm 6.3 or later, or set ROCM_PATH"
        ) from None


@cache
def _bare() -> ctypes.CDLL:
    """The same runtime without hip-python, whose conversions add 2 µs to a launch."""
    try:
        library = ctypes.CDLL(str(_library()))
    except OSError as error:
        raise DeviceError(f"cannot load the HIP runtime: {error}{_loading_advice(error)}") from None
    library.hipGetErrorName.restype = ctypes.c_char_p
    return library


def _loading_advice(error: OSError) -> str:
    if "GLIBCXX" not in str(error) and "CXXABI" not in str(error):
        return ""
    return (
        ". It needs a newer libstdc++ than this process has loaded; start Python with "
        f"{_library().parent}, or another folder that has one, on LD_LIBRARY_PATH"
    )


def runtime_version() -> tuple[int, int]:
    _call_bare("hipRuntimeGetVersion", byref(version := c_int()))
    return divmod(version.value // 100_000, 100)


@cache
def _runtime() -> Any:
    library = _library()
    _bare()  # hip-python's account of a library that does not load is barely legible.
    try:
        from rocm.bindings.util import paths
    except ImportError:
        raise DeviceError("hip-python is not installed; install 'hip-python>=10'") from None

    # hip-python has no setting for this, and asks the function at its first call.
    own_search = paths.get_library_path
    paths.get_library_path = lambda *_: os.fsencode(library)
    try:
        from rocm.bindings import hip

        hip.hipGetLastError()
    except RuntimeError as error:
        raise DeviceError(f"cannot load the HIP runtime: {error}") from None
    finally:
        paths.get_library_path = own_search
    return hip


def device_count() -> int:
    try:
        count = int(checked(_runtime().hipGetDeviceCount))
    except RuntimeFailure as failure:
        raise DeviceError(f"HIP finds no GPU ({failure}); {_likely_mend()}") from None
    gpu.watch_for_fork()
    return count


def _likely_mend() -> str:
    if not os.access("/dev/kfd", os.F_OK):
        return (
            "load the amdgpu driver, or run the container with --device /dev/kfd --device /dev/dri"
        )
    if not os.access("/dev/kfd", os.R_OK | os.W_OK):
        return "join the render and video groups, which may open /dev/kfd"
    return "check HIP_VISIBLE_DEVICES, access to /dev/dri, and that this ROCm supports the card"


class HipDevice(GpuDevice):
    timing_flags = _EVENT_DISABLE_SYSTEM_FENCE

    def __init__(self, index: int) -> None:
        self._hip = _runtime()
        self._images: list[bytes] = []
        card = checked(self._hip.hipGetDeviceProperties, index)
        target = find_target(card.gcnArchName)
        super().__init__(f"hip:{index}", index, card.name, target, card.multiProcessorCount)
        self.cache_bytes = max(self.cache_bytes, card.l2CacheSize)

    def call(self, function: Any, *arguments: Any, how: Any = checked) -> Any:
        """`checked` or `_call_bare`, with this device current for the length of the call."""
        current = checked(self._hip.hipGetDevice)
        if current != self.index:
            checked(self._hip.hipSetDevice, self.index)
        try:
            return how(function, *arguments)
        except RuntimeFailure:
            _bare().hipGetLastError()  # Or PyTorch would report it as its own.
            raise
        finally:
            if current != self.index:
                with suppress(RuntimeFailure):
                    checked(self._hip.hipSetDevice, current)

    def _malloc(self, nbytes: int) -> int:
        return int(self.call(self._hip.hipMalloc, nbytes))

    def _free(self, pointer: int) -> None:
        self.call(self._hip.hipFree, pointer)

    def copy(self, to: int, source: int, nbytes: int, stream: int, direction: str) -> None:
        kind = self._hip.hipMemcpyKind["hipMemcpy" + _DIRECTIONS[direction]]
        self.call(self._hip.hipMemcpyAsync, to, source, nbytes, kind, stream)

    def create_stream(self) -> int:
        return int(self.call(self._hip.hipStreamCreateWithFlags, gpu.NON_BLOCKING))

    def synchronize(self, stream: int | None = None) -> None:
        if stream is None:
            self.call(self._hip.hipDeviceSynchronize)
        else:
            self.call(self._hip.hipStreamSynchronize, stream)

    def _capture_status(self, stream: int) -> int:
        """A stream of one's own knows its device, which spares the time of setting that."""
        arguments = "hipStreamIsCapturing", c_void_p(stream), byref(status := c_int())
        if stream > PER_THREAD_STREAM:
            _call_bare(*arguments)
        else:
            self.call(*arguments, how=_call_bare)
        return status.value

    def capture_of(self, stream: int) -> tuple[int, int] | None:
        if self._capture_status(stream) != gpu.CAPTURE_ACTIVE:
            return None
        found = status, number, graph = c_int(), c_uint64(), c_uint64()
        arguments = c_void_p(stream), *map(byref, found), None, None
        self.call("hipStreamGetCaptureInfo_v2", *arguments, how=_call_bare)
        return (number.value, graph.value) if status.value == gpu.CAPTURE_ACTIVE else None

    def call_at_end_of(self, graph: int, function: Any, argument: Any) -> None:
        owned = c_void_p()
        destructor = argument, function, 1, gpu.NO_DESTRUCTOR_SYNC
        _call_bare("hipUserObjectCreate", byref(owned), *destructor)
        _call_bare("hipGraphRetainUserObject", c_void_p(graph), owned, 1, gpu.MOVE_TO_GRAPH)

    def fence(self, stream: int) -> int | None:
        """To ask HIP after an event ends any later capture on its stream, so it is moved."""
        if (event := super().fence(stream)) and stream:
            self._wait_on(self._never_captured, event)
            self._record(event, self._never_captured)
        return event

    @cached_property
    def _never_captured(self) -> int:
        return self.create_stream()

    def _create_event(self, flags: int) -> int:
        return int(self.call(self._hip.hipEventCreateWithFlags, flags))

    def _record(self, event: int, stream: int) -> None:
        self.call(self._hip.hipEventRecord, event, stream)

    def _query(self, event: int) -> None:
        self.call(self._hip.hipEventQuery, event)

    def _await(self, event: int) -> None:
        self.call(self._hip.hipEventSynchronize, event)

    def _exchange_capture_mode(self, mode: Any) -> None:
        _bare().hipThreadExchangeStreamCaptureMode(mode)  # hip-python's binding takes no mode.

    def _wait_on(self, stream: int, event: int) -> None:
        self.call(self._hip.hipStreamWaitEvent, stream, event, 0)

    def seconds_between(self, start: int, end: int) -> float:
        self._await(end)
        return float(self.call(self._hip.hipEventElapsedTime, start, end)) / 1e3

    def destroy_event(self, event: int) -> None:
        self.call(self._hip.hipEventDestroy, event)

    def pause(self, stream: int, seconds: float) -> None:
        self.call(self._hip.hipLaunchHostFunc, stream, *gpu.sleeper(seconds))

    def load(self, code: bytes, symbol: str, layout: ArgumentLayout, start: Start) -> Launcher:
        self._images.append(code)  # HIP may read it again when the kernel first runs.
        module = self.call(self._hip.hipModuleLoadData, code)
        function = self.call(self._hip.hipModuleGetFunction, module, symbol.encode())
        return Launcher(layout, lambda: _HipFrame(layout, self, int(function)))


class _HipFrame(Frame):
    def __init__(self, layout: ArgumentLayout, device: HipDevice, function: int) -> None:
        super().__init__(layout)
        self._device, self._function = device, function
        self._size = ctypes.c_size_t(layout.packing.size)
        size_at = ctypes.addressof(self._size)
        self._extra = (c_void_p * 5)(_BUFFER_POINTER, self.address, _BUFFER_SIZE, size_at, _END)
        self._stream = c_void_p()
        self._current_at = byref(current := c_int())
        self._current = current
        self._geometry: tuple[int, ...] = ()
        self._find_current, self._launch = _bare().hipGetDevice, _bare().hipModuleLaunchKernel

    def _set_geometry(self, grid: Dim3, block: Dim3, shared_bytes: int) -> None:
        if (geometry := (*grid, *block, shared_bytes)) != self._geometry:
            self._geometry = geometry
            sizes, function = map(c_uint.from_param, geometry), c_void_p.from_param(self._function)
            self._arguments = function, *sizes, self._stream, None, byref(self._extra)

    def launch(self, stream: int) -> None:
        self._stream.value, device = stream, self._device
        has_failed = gpu.forked or self._find_current(self._current_at)
        if has_failed or self._current.value != device.index:
            arguments = self._function, *self._geometry, stream, None, ctypes.addressof(self._extra)
            device.call(_runtime().hipModuleLaunchKernel, *arguments)
        elif status := self._launch(*self._arguments):
            raise _failure("hipModuleLaunchKernel", status)

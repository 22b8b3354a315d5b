"""AMD GPUs, through hip-python."""

from __future__ import annotations

import ctypes
import os
from contextlib import suppress
from ctypes import byref, c_int, c_uint, c_void_p
from functools import cache, cached_property
from typing import Any

from ckjit.deferred import pathlib
from ckjit.errors import DeviceError
from ckjit.libraries import LibraryNotFound, find_hip_runtime
from ckjit.runtime import gpu
from ckjit.runtime.gpu import GpuDevice, RuntimeFailure
from ckjit.runtime.launching import ArgumentLayout, Frame, Launcher
from ckjit.targets import Dim3, find_target

# The markers of hipModuleLaunchKernel's `extra` table.
_BUFFER_POINTER, _BUFFER_SIZE, _END = 1, 2, 3
_DIRECTIONS = {
    "upload": "hipMemcpyHostToDevice",
    "download": "hipMemcpyDeviceToHost",
    "within": "hipMemcpyDeviceToDevice",
}


def checked(function: Any, *arguments: Any) -> Any:
    """hip-python returns a status, then the results."""
    gpu.refuse_after_fork()
    returned = function(*arguments)
    if returned[0] != 0:
        raise RuntimeFailure(f"{function.__name__} failed: {returned[0].name}", int(returned[0]))
    return returned[-1]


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
    return ctypes.CDLL(str(_library()))


@cache
def _runtime() -> Any:
    library = _library()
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
    def __init__(self, index: int) -> None:
        self._hip = _runtime()
        self._images: list[bytes] = []
        card = checked(self._hip.hipGetDeviceProperties, index)
        target = find_target(card.gcnArchName)
        super().__init__(f"hip:{index}", index, card.name, target, card.multiProcessorCount)
        self.cache_bytes = max(self.cache_bytes, card.l2CacheSize)

    def call(self, function: Any, *arguments: Any) -> Any:
        """`checked`, with this device current for the length of the call."""
        current = checked(self._hip.hipGetDevice)
        if current != self.index:
            checked(self._hip.hipSetDevice, self.index)
        try:
            return checked(function, *arguments)
        except RuntimeFailure:
            self._hip.hipGetLastError()  # Or PyTorch would report it as its own.
            raise
        finally:
            if current != self.index:
                with suppress(RuntimeFailure):
                    checked(self._hip.hipSetDevice, current)

    @cached_property
    def _pool(self) -> Any:
        """A pool of ckjit's own, since the default one's settings belong to the whole process."""
        hip = self._hip
        properties = hip.hipMemPoolProps()
        properties.allocType = hip.hipMemAllocationType.hipMemAllocationTypePinned
        properties.location.type = hip.hipMemLocationType.hipMemLocationTypeDevice
        properties.location.id = self.index
        pool = self.call(hip.hipMemPoolCreate, properties)
        keep = ctypes.c_uint64(gpu.KEEP_ALL_FREED_MEMORY)
        threshold = hip.hipMemPoolAttr.hipMemPoolAttrReleaseThreshold
        self.call(hip.hipMemPoolSetAttribute, pool, threshold, ctypes.addressof(keep))
        return pool

    def _allocate_from_pool(self, nbytes: int, stream: int) -> int:
        return int(self.call(self._hip.hipMallocFromPoolAsync, nbytes, self._pool, stream))

    def _free_to_pool(self, pointer: int, stream: int) -> None:
        self.call(self._hip.hipFreeAsync, pointer, stream)

    def release_memory(self) -> None:
        self.synchronize()
        self.call(self._hip.hipMemPoolTrimTo, self._pool, 0)

    def copy(self, to: int, source: int, nbytes: int, stream: int, direction: str) -> None:
        kind = self._hip.hipMemcpyKind[_DIRECTIONS[direction]]
        self.call(self._hip.hipMemcpyAsync, to, source, nbytes, kind, stream)

    def create_stream(self) -> int:
        return int(self.call(self._hip.hipStreamCreateWithFlags, gpu.NON_BLOCKING))

    def synchronize(self, stream: int | None = None) -> None:
        if stream is None:
            self.call(self._hip.hipDeviceSynchronize)
        else:
            self.call(self._hip.hipStreamSynchronize, stream)

    def is_capturing(self, stream: int) -> bool:
        return bool(stream and int(self.call(self._hip.hipStreamIsCapturing, stream)))

    def record_event(self, stream: int, *, timed: bool = True) -> int:
        flags = 0 if timed else gpu.UNTIMED_EVENT
        event = int(self.call(self._hip.hipEventCreateWithFlags, flags))
        self.call(self._hip.hipEventRecord, event, stream)
        return event

    def _await(self, event: int) -> None:
        self.call(self._hip.hipEventSynchronize, event)

    def _exchange_capture_mode(self, mode: Any) -> None:
        _bare().hipThreadExchangeStreamCaptureMode(mode)  # hip-python's binding takes no mode.

    def wait_for_event(self, stream: int, event: int) -> None:
        self.call(self._hip.hipStreamWaitEvent, stream, event, 0)

    def seconds_between(self, start: int, end: int) -> float:
        self._await(end)
        return float(self.call(self._hip.hipEventElapsedTime, start, end)) / 1e3

    def destroy_event(self, event: int) -> None:
        self.call(self._hip.hipEventDestroy, event)

    def pause(self, stream: int, seconds: float) -> None:
        self.call(self._hip.hipLaunchHostFunc, stream, *gpu.sleeper(seconds))

    def load(self, code: bytes, symbol: str, layout: ArgumentLayout) -> Launcher:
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
        if (
            gpu.forked
            or self._find_current(self._current_at)
            or self._current.value != device.index
        ):
            arguments = self._function, *self._geometry, stream, None, ctypes.addressof(self._extra)
            device.call(_runtime().hipModuleLaunchKernel, *arguments)
        elif status := self._launch(*self._arguments):
            # Reading the error also clears it, or PyTorch would report it as its own.
            cause = _runtime().hipGetLastError()[0].name
            raise RuntimeFailure(f"hipModuleLaunchKernel failed: {cause}", status)

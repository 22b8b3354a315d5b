"""AMD GPUs, through hip-python."""

import ctypes
import os
from collections.abc import Sequence
from contextlib import suppress
from functools import cache, cached_property
from typing import Any

from ckjit.errors import DeviceError
from ckjit.libraries import LibraryNotFound, already_loaded, find_rocm_library
from ckjit.runtime import gpu
from ckjit.runtime.device import ArgumentBuffers, ArgumentLayout, Launcher
from ckjit.runtime.gpu import GpuDevice, RuntimeFailure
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
def _runtime() -> Any:
    try:
        # A second runtime in the process would not know the first one's streams and memory.
        library = already_loaded("amdhip64") or find_rocm_library("amdhip64")
        from rocm.bindings.util import paths
    except LibraryNotFound as error:
        raise DeviceError(
            f"the HIP runtime was not found: {error}. Install ROCm 6.3 or later, or set ROCM_PATH"
        ) from None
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

    def free(self, pointer: int, stream: int) -> None:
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

    def record_event(self, stream: int) -> int:
        event = int(self.call(self._hip.hipEventCreateWithFlags, 0))
        self.call(self._hip.hipEventRecord, event, stream)
        return event

    def wait_for_event(self, stream: int, event: int) -> None:
        self.call(self._hip.hipStreamWaitEvent, stream, event, 0)

    def seconds_between(self, start: int, end: int) -> float:
        self.call(self._hip.hipEventSynchronize, end)
        return float(self.call(self._hip.hipEventElapsedTime, start, end)) / 1e3

    def destroy_event(self, event: int) -> None:
        self.call(self._hip.hipEventDestroy, event)

    def pause(self, stream: int, seconds: float) -> None:
        self.call(self._hip.hipLaunchHostFunc, stream, *gpu.sleeper(seconds))

    def load(self, code: bytes, symbol: str, layout: ArgumentLayout) -> Launcher:
        self._images.append(code)  # HIP may read it again when the kernel first runs.
        module = self.call(self._hip.hipModuleLoadData, code)
        function = self.call(self._hip.hipModuleGetFunction, module, symbol.encode())
        launch_kernel = self._hip.hipModuleLaunchKernel
        size = ctypes.c_size_t(layout.packing.size)
        buffers = ArgumentBuffers(
            layout, lambda at: [_BUFFER_POINTER, at, _BUFFER_SIZE, ctypes.addressof(size), _END]
        )

        def launch(
            grid: Dim3, block: Dim3, shared: int, stream: int, values: Sequence[Any]
        ) -> None:
            packed = buffers.pack(values)
            self.call(launch_kernel, function, *grid, *block, shared, stream, None, packed[0])
            buffers.give_back(packed)

        return launch

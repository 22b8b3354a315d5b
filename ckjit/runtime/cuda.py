"""NVIDIA GPUs, through the driver API of cuda-bindings."""

import ctypes
from collections.abc import Sequence
from functools import cache, cached_property, lru_cache
from typing import Any

from ckjit.errors import DeviceError
from ckjit.runtime import gpu
from ckjit.runtime.device import ArgumentBuffers, ArgumentLayout, Launcher, Start
from ckjit.runtime.gpu import GpuDevice, RuntimeFailure, checked
from ckjit.targets import Dim3, find_target

_TENSOR_MAP_BYTES = 128
_COPIES = {
    "upload": "cuMemcpyHtoDAsync",
    "download": "cuMemcpyDtoHAsync",
    "within": "cuMemcpyDtoDAsync",
}


@cache
def _driver() -> Any:
    try:
        from cuda.bindings import driver
    except ImportError:
        raise DeviceError("cuda-bindings is not installed; install ckjit[cuda]") from None
    try:
        checked(driver.cuInit, 0)
    except (RuntimeError, RuntimeFailure) as error:
        cause = str(error).partition("\n")[0]
        raise DeviceError(
            f"cannot start NVIDIA's driver ({cause}); install it, check CUDA_VISIBLE_DEVICES, "
            "or run the container with --gpus all"
        ) from None
    gpu.watch_for_fork()
    return driver


def device_count() -> int:
    return int(checked(_driver().cuDeviceGetCount))


class CudaDevice(GpuDevice):
    def __init__(self, index: int) -> None:
        cuda = self._cuda = _driver()
        card = checked(cuda.cuDeviceGet, index)

        def attribute(name: str) -> int:
            which = getattr(cuda.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
            return int(checked(cuda.cuDeviceGetAttribute, which, card))

        arch = f"sm_{attribute('COMPUTE_CAPABILITY_MAJOR')}{attribute('COMPUTE_CAPABILITY_MINOR')}"
        product = checked(cuda.cuDeviceGetName, 256, card).partition(b"\0")[0].decode()
        units = attribute("MULTIPROCESSOR_COUNT")
        super().__init__(f"cuda:{index}", index, product, find_target(arch), units)
        self.cache_bytes = max(self.cache_bytes, attribute("L2_CACHE_SIZE"))
        self._starts_kernels_early = attribute("COMPUTE_CAPABILITY_MAJOR") >= 9
        # The primary context is the one that PyTorch, CuPy and JAX use.
        self._context = int(checked(cuda.cuDevicePrimaryCtxRetain, card))

    def call(self, function: Any, *arguments: Any) -> Any:
        cuda = self._cuda
        current = int(checked(cuda.cuCtxGetCurrent))
        if not current and self.index == 0:
            # A thread with no context is on device 0 already, so this one can stay.
            checked(cuda.cuCtxSetCurrent, current := self._context)
        if current == self._context:
            return checked(function, *arguments)
        checked(cuda.cuCtxPushCurrent, self._context)
        try:
            return checked(function, *arguments)
        finally:
            cuda.cuCtxPopCurrent()

    @cached_property
    def _pool(self) -> Any:
        """A pool of ckjit's own, since the default one's settings belong to the whole process."""
        cuda = self._cuda
        properties = cuda.CUmemPoolProps()
        properties.allocType = cuda.CUmemAllocationType.CU_MEM_ALLOCATION_TYPE_PINNED
        properties.location.type = cuda.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE
        properties.location.id = self.index
        pool = self.call(cuda.cuMemPoolCreate, properties)
        threshold = cuda.CUmemPool_attribute.CU_MEMPOOL_ATTR_RELEASE_THRESHOLD
        keep = cuda.cuuint64_t(gpu.KEEP_ALL_FREED_MEMORY)
        self.call(cuda.cuMemPoolSetAttribute, pool, threshold, keep)
        return pool

    def _allocate_from_pool(self, nbytes: int, stream: int) -> int:
        return int(self.call(self._cuda.cuMemAllocFromPoolAsync, nbytes, self._pool, stream))

    def free(self, pointer: int, stream: int) -> None:
        self.call(self._cuda.cuMemFreeAsync, pointer, stream)

    def release_memory(self) -> None:
        self.synchronize()
        self.call(self._cuda.cuMemPoolTrimTo, self._pool, 0)

    def copy(self, to: int, source: int, nbytes: int, stream: int, direction: str) -> None:
        self.call(getattr(self._cuda, _COPIES[direction]), to, source, nbytes, stream)

    def create_stream(self) -> int:
        return int(self.call(self._cuda.cuStreamCreate, gpu.NON_BLOCKING))

    def synchronize(self, stream: int | None = None) -> None:
        if stream is None:
            self.call(self._cuda.cuCtxSynchronize)
        else:
            self.call(self._cuda.cuStreamSynchronize, stream)

    def record_event(self, stream: int) -> int:
        event = int(self.call(self._cuda.cuEventCreate, 0))
        self.call(self._cuda.cuEventRecord, event, stream)
        return event

    def wait_for_event(self, stream: int, event: int) -> None:
        self.call(self._cuda.cuStreamWaitEvent, stream, event, 0)

    def seconds_between(self, start: int, end: int) -> float:
        self.call(self._cuda.cuEventSynchronize, end)
        return float(self.call(self._cuda.cuEventElapsedTime, start, end)) / 1e3

    def destroy_event(self, event: int) -> None:
        self.call(self._cuda.cuEventDestroy, event)

    def pause(self, stream: int, seconds: float) -> None:
        # cuda-bindings' own would hold Python's lock while the function sleeps.
        launch_host_function = ctypes.CDLL("libcuda.so.1").cuLaunchHostFunc

        def cuLaunchHostFunc(*pointers: int) -> tuple[Any]:
            status = launch_host_function(*map(ctypes.c_void_p, pointers))
            return (self._cuda.CUresult(status),)

        self.call(cuLaunchHostFunc, stream, *gpu.sleeper(seconds))

    def load(self, code: bytes, symbol: str, layout: ArgumentLayout) -> Launcher:
        cuda = self._cuda
        function, buffers = self._load_function(code, symbol), _buffers(layout)

        def launch(
            grid: Dim3, block: Dim3, shared: int, stream: int, values: Sequence[Any]
        ) -> None:
            packed = buffers.pack(values)
            self.call(cuda.cuLaunchKernel, function, *grid, *block, shared, stream, packed[0], 0)
            buffers.give_back(packed)

        return launch

    def load_to_start(
        self, code: bytes, symbol: str, layout: ArgumentLayout, start: Start
    ) -> Launcher:
        """NVIDIA calls these programmatic dependent and cooperative launches."""
        if not self._starts_kernels_early:
            start &= ~Start.EARLY
        if not start:
            return self.load(code, symbol, layout)
        cuda = self._cuda
        function, buffers = self._load_function(code, symbol), _buffers(layout)

        def launch(
            grid: Dim3, block: Dim3, shared: int, stream: int, values: Sequence[Any]
        ) -> None:
            packed = buffers.pack(values)
            config = _launch_config(grid, block, shared, stream, start)
            self.call(cuda.cuLaunchKernelEx, config, function, packed[0], 0)
            buffers.give_back(packed)

        return launch

    def _load_function(self, code: bytes, symbol: str) -> Any:
        """Allows it all the shared memory there is."""
        cuda, attributes = self._cuda, self._cuda.CUfunction_attribute
        module = self.call(cuda.cuModuleLoadData, code)
        function = self.call(cuda.cuModuleGetFunction, module, symbol.encode())
        static = self.call(
            cuda.cuFuncGetAttribute, attributes.CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES, function
        )
        limit = attributes.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
        self.call(cuda.cuFuncSetAttribute, function, limit, self.target.shared_bytes - static)
        return function

    def encode_tensor_map(
        self,
        pointer: int,
        itemsize: int,
        sizes: tuple[int, int, int],
        pitch_bytes: tuple[int, int],
        box: tuple[int, int],
    ) -> bytes:
        """A TMA descriptor of a stack of matrices, contiguous axis first, swizzled by 128 bytes."""
        cuda = self._cuda
        tensor_map = self.call(
            cuda.cuTensorMapEncodeTiled,
            getattr(cuda.CUtensorMapDataType, f"CU_TENSOR_MAP_DATA_TYPE_UINT{8 * itemsize}"),
            len(sizes),
            pointer,
            [cuda.cuuint64_t(size) for size in sizes],
            [cuda.cuuint64_t(pitch) for pitch in pitch_bytes],
            [cuda.cuuint32_t(size) for size in (*box, 1)],
            [cuda.cuuint32_t(1) for _ in sizes],
            cuda.CUtensorMapInterleave.CU_TENSOR_MAP_INTERLEAVE_NONE,
            cuda.CUtensorMapSwizzle.CU_TENSOR_MAP_SWIZZLE_128B,
            # More would fetch too much where lines do not start on multiples of 128 bytes.
            cuda.CUtensorMapL2promotion.CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
            cuda.CUtensorMapFloatOOBfill.CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE,
        )
        return ctypes.string_at(tensor_map.getPtr(), _TENSOR_MAP_BYTES)


def _buffers(layout: ArgumentLayout) -> ArgumentBuffers:
    """One pointer per argument, so that the driver places over-aligned ones itself."""
    return ArgumentBuffers(layout, lambda at: [at + offset for offset in layout.offsets])


@lru_cache(maxsize=4096)
def _launch_config(grid: Dim3, block: Dim3, shared: int, stream: int, start: Start) -> Any:
    cuda = _driver()
    early, together = cuda.CUlaunchAttribute(), cuda.CUlaunchAttribute()
    early.id = cuda.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION
    early.value.programmaticStreamSerializationAllowed = 1
    together.id = cuda.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_COOPERATIVE
    together.value.cooperative = 1
    attributes = [early] * (Start.EARLY in start) + [together] * (Start.TOGETHER in start)

    config = cuda.CUlaunchConfig()
    config.gridDimX, config.gridDimY, config.gridDimZ = grid
    config.blockDimX, config.blockDimY, config.blockDimZ = block
    config.sharedMemBytes, config.hStream = shared, stream
    config.attrs, config.numAttrs = attributes, len(attributes)
    return config

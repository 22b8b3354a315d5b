"""NVIDIA GPUs, through the driver API."""

import ctypes
import struct
from collections.abc import Callable
from ctypes import byref, c_int, c_uint64, c_void_p
from functools import lru_cache, partial
from typing import Any

from ckjit.runtime import cuda_driver, gpu
from ckjit.runtime.cuda_driver import Constant, LaunchConfig, bare_function, call, fetch
from ckjit.runtime.device import Start
from ckjit.runtime.gpu import GpuDevice
from ckjit.runtime.launching import WORD_BYTES, ArgumentLayout, Frame, Launcher
from ckjit.runtime.pool import PER_THREAD_STREAM
from ckjit.targets import Dim3, find_target

_TENSOR_MAP_BYTES, _TENSOR_MAP_ALIGNMENT = 128, 128
# Then come its sizes and its pitches, in 64 bits, and its box and the box's steps, in 32.
_TensorMapSpace = ctypes.c_char * (_TENSOR_MAP_ALIGNMENT + _TENSOR_MAP_BYTES + 128)
_TENSOR_MAP_SWIZZLES = {64: Constant.TENSOR_MAP_SWIZZLE_64B, 128: Constant.TENSOR_MAP_SWIZZLE_128B}
_TENSOR_MAP_TYPES = {
    1: Constant.TENSOR_MAP_DATA_TYPE_UINT8,
    2: Constant.TENSOR_MAP_DATA_TYPE_UINT16,
}
_TENSOR_MAP_OPTIONS = (
    # More would fetch too much where lines do not start on multiples of 128 bytes.
    Constant.TENSOR_MAP_L2_PROMOTION_L2_128B,
    Constant.TENSOR_MAP_FLOAT_OOB_FILL_NONE,
)
_REMEMBERED_TENSOR_MAPS = 4096
_Sizes = tuple[int, ...]
_LONGEST_NAME = 256
_COPIES = {"upload": "HtoD", "download": "DtoH", "within": "DtoD"}
_STARTS = {
    Start.EARLY: Constant.LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION,
    Start.TOGETHER: Constant.LAUNCH_ATTRIBUTE_COOPERATIVE,
}


def device_count() -> int:
    cuda_driver.start()
    return int(fetch("cuDeviceGetCount", kind=c_int))


class CudaDevice(GpuDevice):
    def __init__(self, index: int) -> None:
        cuda_driver.start()
        card = fetch("cuDeviceGet", index, kind=c_int)

        def attribute(name: str) -> int:
            which = Constant[f"DEVICE_ATTRIBUTE_{name}"]
            return int(fetch("cuDeviceGetAttribute", which, card, kind=c_int))

        major, minor = (attribute(f"COMPUTE_CAPABILITY_{part}") for part in ("MAJOR", "MINOR"))
        product = ctypes.create_string_buffer(_LONGEST_NAME)
        call("cuDeviceGetName", product, _LONGEST_NAME, card)
        target, units = find_target(f"sm_{major}{minor}"), attribute("MULTIPROCESSOR_COUNT")
        super().__init__(f"cuda:{index}", index, product.value.decode(), target, units)
        self.cache_bytes = max(self.cache_bytes, attribute("L2_CACHE_SIZE"))
        self._starts_kernels_early = major >= 9
        # The primary context is the one that PyTorch, CuPy and JAX use.
        self.context = fetch("cuDevicePrimaryCtxRetain", card)
        self.is_one_of_several = device_count() > 1
        self.tensor_map = lru_cache(_REMEMBERED_TENSOR_MAPS)(self._encode_tensor_map)

    def here(self, how: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
        """`call` or `fetch`, with this device current for the length of it."""
        bare_function("cuCtxGetCurrent", may_block=False)(byref(found := c_void_p()))
        if not (current := found.value) and self.index == 0:
            # A thread with no context is on device 0 already, so this one can stay.
            call("cuCtxSetCurrent", current := self.context)
        if current == self.context:
            return how(*arguments, **keywords)
        call("cuCtxPushCurrent_v2", self.context)
        try:
            return how(*arguments, **keywords)
        finally:
            fetch("cuCtxPopCurrent_v2")

    def _malloc(self, nbytes: int) -> int:
        return int(self.here(fetch, "cuMemAlloc_v2", nbytes))

    def _free(self, pointer: int) -> None:
        self.here(call, "cuMemFree_v2", pointer)

    def copy(self, to: int, source: int, nbytes: int, stream: int, direction: str) -> None:
        self.here(call, f"cuMemcpy{_COPIES[direction]}Async_v2", to, source, nbytes, stream)

    def create_stream(self) -> int:
        return int(self.here(fetch, "cuStreamCreate", gpu.NON_BLOCKING))

    def synchronize(self, stream: int | None = None) -> None:
        if stream is None:
            self.here(call, "cuCtxSynchronize")
        else:
            self.here(call, "cuStreamSynchronize", stream)

    def _capture_status(self, stream: int) -> int:
        """A stream of one's own knows its context, which spares the time of setting that."""
        name, status = "cuStreamIsCapturing", c_int()
        ask = bare_function(name, may_block=True)
        if stream <= PER_THREAD_STREAM or gpu.forked or ask(c_void_p(stream), byref(status)):
            self.here(call, name, stream, byref(status))
        return status.value

    def capture_of(self, stream: int) -> tuple[int, int] | None:
        if self._capture_status(stream) != gpu.CAPTURE_ACTIVE:
            return None
        found = status, number, graph = c_int(), c_uint64(), c_uint64()
        self.here(call, "cuStreamGetCaptureInfo_v2", stream, *map(byref, found), None, None)
        return (number.value, graph.value) if status.value == gpu.CAPTURE_ACTIVE else None

    def call_at_end_of(self, graph: int, function: Any, argument: Any) -> None:
        destructor = argument, function, 1, gpu.NO_DESTRUCTOR_SYNC
        owned = self.here(fetch, "cuUserObjectCreate", *destructor)
        self.here(call, "cuGraphRetainUserObject", graph, owned, 1, gpu.MOVE_TO_GRAPH)

    def _create_event(self, flags: int) -> int:
        return int(self.here(fetch, "cuEventCreate", flags))

    def _record(self, event: int, stream: int) -> None:
        self.here(call, "cuEventRecord", event, stream)

    def _query(self, event: int) -> None:
        self.here(call, "cuEventQuery", event)

    def _await(self, event: int) -> None:
        self.here(call, "cuEventSynchronize", event)

    def _exchange_capture_mode(self, mode: Any) -> None:
        bare_function("cuThreadExchangeStreamCaptureMode", may_block=False)(mode)

    def _wait_on(self, stream: int, event: int) -> None:
        self.here(call, "cuStreamWaitEvent", stream, event, 0)

    def seconds_between(self, start: int, end: int) -> float:
        self._await(end)
        return float(self.here(fetch, "cuEventElapsedTime", start, end, kind=ctypes.c_float)) / 1e3

    def destroy_event(self, event: int) -> None:
        self.here(call, "cuEventDestroy_v2", event)

    def pause(self, stream: int, seconds: float) -> None:
        self.here(call, "cuLaunchHostFunc", stream, *gpu.sleeper(seconds))

    def load(self, code: bytes, symbol: str, layout: ArgumentLayout, start: Start) -> Launcher:
        """NVIDIA calls these programmatic dependent and cooperative launches."""
        if not self._starts_kernels_early:
            start &= ~Start.EARLY
        function = self._load_function(code, symbol)
        attributes = tuple(attribute for kind, attribute in _STARTS.items() if kind in start)
        return Launcher(layout, lambda: CudaFrame(layout, self, function, attributes))

    def _load_function(self, code: bytes, symbol: str) -> int:
        """Allows it all the shared memory there is."""
        module = self.here(fetch, "cuModuleLoadData", code)
        function = int(self.here(fetch, "cuModuleGetFunction", module, symbol.encode()))
        static = Constant.FUNC_ATTRIBUTE_SHARED_SIZE_BYTES
        limit = Constant.FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
        taken = self.here(fetch, "cuFuncGetAttribute", static, function, kind=c_int)
        self.here(call, "cuFuncSetAttribute", function, limit, self.target.shared_bytes - taken)
        return function

    def _encode_tensor_map(
        self, pointer: int, itemsize: int, sizes: _Sizes, pitch_bytes: _Sizes, box: _Sizes
    ) -> bytes:
        """A TMA descriptor, contiguous axis first. The swizzle spans a line of the box."""
        space = _TensorMapSpace()
        start = (base := ctypes.addressof(space)) + -base % _TENSOR_MAP_ALIGNMENT
        rank, arrays = len(sizes), start + _TENSOR_MAP_BYTES
        ones = (1,) * (2 * rank - len(box))
        layout = f"{2 * rank - 1}Q{2 * rank}I"
        struct.pack_into(layout, space, arrays - base, *sizes, *pitch_bytes, *box, *ones)
        places = arrays, arrays + 8 * rank, arrays + 16 * rank - 8, arrays + 20 * rank - 8
        order = Constant.TENSOR_MAP_INTERLEAVE_NONE, _TENSOR_MAP_SWIZZLES[box[0] * itemsize]
        element = _TENSOR_MAP_TYPES[itemsize]
        arguments = start, element, rank, pointer, *places, *order, *_TENSOR_MAP_OPTIONS
        try:
            call("cuTensorMapEncodeTiled", *arguments)
        except gpu.RuntimeFailure:  # It may need a context.
            self.here(call, "cuTensorMapEncodeTiled", *arguments)
        return space.raw[start - base :][:_TENSOR_MAP_BYTES]


class CudaFrame(Frame):
    def __init__(
        self, layout: ArgumentLayout, device: CudaDevice, function: int, attributes: tuple[int, ...]
    ) -> None:
        super().__init__(layout)
        self._device = device
        self._config = LaunchConfig.having(attributes)
        config_words = memoryview(self._config).cast("B").cast("Q")
        self.stream_word = config_words[LaunchConfig.stream.offset // WORD_BYTES :]
        # One pointer per argument, so that the driver places over-aligned ones itself.
        places = [self.address + offset for offset in layout.offsets]
        table = (c_void_p * (len(places) + 1))(*places)
        self._arguments = byref(self._config), c_void_p.from_param(function), byref(table), None
        self._launch = partial(bare_function("cuLaunchKernelEx", may_block=True), *self._arguments)
        self._current = c_void_p()
        find_current = bare_function("cuCtxGetCurrent", may_block=False)
        self._find_current = partial(find_current, byref(self._current))
        if not device.is_one_of_several:
            # The driver's refusal then tells of the rare thread that lacks the context.
            self.try_launch = self._launch

    def _set_geometry(self, grid: Dim3, block: Dim3, shared_bytes: int) -> None:
        config = self._config
        config.grid[:], config.block[:], config.shared_bytes = grid, block, shared_bytes

    def launch(self, stream: int) -> None:
        self.stream_word[0] = stream
        is_elsewhere = self._find_current() or self._current.value != self._device.context
        if is_elsewhere or gpu.forked or self._launch():
            self._device.here(call, "cuLaunchKernelEx", *self._arguments)

    def tensor_map_mover(self, offset: int) -> Callable[[int], None]:
        """Points the tensor map that lies at `offset` among the arguments at other memory."""
        tensor_map, address = c_void_p.from_param(self.address + offset), c_void_p()
        name, device = "cuTensorMapReplaceAddress", self._device
        replace, latest = bare_function(name, may_block=False), 0

        def move(pointer: int) -> None:
            nonlocal latest
            if pointer != latest:
                address.value = pointer
                if replace(tensor_map, address):  # It may need a context.
                    device.here(call, name, tensor_map, address)
                latest = pointer

        return move

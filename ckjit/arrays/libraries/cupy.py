"""CuPy, like PyTorch, orders its memory by its current stream."""

from typing import Any

import cupy

from ckjit.arrays.dtypes import to_dtype
from ckjit.arrays.layout import VECTOR_BYTES, Layout
from ckjit.arrays.libraries.library import OWN, CallState, FastLibrary, FastPathText, Maker
from ckjit.arrays.memory import BorrowedMemory, Memory
from ckjit.arrays.tensor import Tensor
from ckjit.errors import ArgumentError
from ckjit.runtime.device import DEFAULT_STREAM, Device
from ckjit.runtime.discovery import open_device

_FACTS = ("{array}.dtype", "{array}.data.device_id", "{array}.shape", "{array}.strides")


class CuPy(FastLibrary):
    text = FastPathText(
        address="{array}.data.ptr",
        kind=("{array}.dtype", "{array}.data.device_id"),
        layout=(*_FACTS, f"{{address}} % {VECTOR_BYTES}"),
        handle="current_stream(index).ptr",
    )

    def device(self, array: Any, name: str) -> Device:
        return open_device("hip" if cupy.cuda.runtime.is_hip else "cuda", array.data.device_id)

    def current_stream(self, device: Device) -> int:
        return int(cupy.cuda.get_current_stream(device.index).ptr)

    def current_stream_owner(self, device: Device) -> Any:
        return cupy.cuda.get_current_stream(device.index)

    def view(self, array: Any, name: str, call: CallState, writes: bool, row_major: bool) -> Tensor:
        return self._wrap(array, _layout_of(array, name), call)

    def borrow(self, array: Any, name: str, device: Device) -> Tensor:
        """Not through DLPack, where CuPy refuses fp8."""
        device.order(self.current_stream(device), DEFAULT_STREAM)
        memory = BorrowedMemory(device, DEFAULT_STREAM, None, array)
        return Tensor(memory, array.data.ptr, _layout_of(array, name))

    def allocate(self, layout: Layout, call: CallState) -> Tensor:
        return self._wrap(self.maker(layout, call.device)(call.stream, None), layout, call)

    def result(self, tensor: Tensor, call: CallState) -> Any:
        return tensor.memory.owner

    def workspace(self, layout: Layout, call: CallState) -> Tensor:
        """CuPy's pool knows nothing of graphs, and would hand out what a replay still writes."""
        return (OWN if call.device.is_capturing(call.stream) else self).allocate(layout, call)

    def names(self, device: Device) -> dict[str, Any]:
        return {"current_stream": cupy.cuda.get_current_stream, "index": device.index}

    def maker(self, layout: Layout, device: Device) -> Maker:
        dtype, nbytes = layout.dtype.numpy, layout.nbytes
        strides = tuple(stride * dtype.itemsize for stride in layout.strides)
        # CuPy holds the types of ml_dtypes as views of others, but makes few of them.
        stored = dtype if layout.dtype.is_numpys else f"u{dtype.itemsize}"

        def make(stream: int, stream_owner: Any) -> Any:
            try:
                with cupy.cuda.Device(device.index):
                    array = cupy.ndarray(layout.shape, stored, cupy.cuda.alloc(nbytes), strides)
            except MemoryError as error:
                if not device.release_memory():
                    raise device.out_of_memory(nbytes) from error
                return self.maker(layout, device)(stream, stream_owner)
            return array if stored is dtype else array.view(dtype)

        return make

    def workspace_maker(self, layout: Layout, device: Device) -> Maker:
        own, pooled = self.maker(layout, device), OWN.maker(layout, device)

        def make(stream: int, stream_owner: Any) -> Any:
            if not device.is_capturing(stream):
                return own(stream, stream_owner)
            tensor = pooled(stream, stream_owner)
            memory = cupy.cuda.UnownedMemory(tensor.pointer, layout.nbytes, tensor, device.index)
            return cupy.ndarray(layout.shape, "u1", cupy.cuda.MemoryPointer(memory, 0))

        return make

    def _wrap(self, array: Any, layout: Layout, call: CallState) -> Tensor:
        if call.is_off_stream_of(self):
            memory: Memory = BorrowedMemory(call.device, call.stream, call.stream_owner, array)
        else:
            memory = Memory(call.device, array)
        return Tensor(memory, array.data.ptr, layout)


def _layout_of(array: Any, name: str) -> Layout:
    dtype = to_dtype(array.dtype, name)
    if any(stride % dtype.itemsize for stride in array.strides):
        raise ArgumentError(f"{name} has strides that are not whole elements; copy it")
    return Layout(array.shape, tuple(stride // dtype.itemsize for stride in array.strides), dtype)


CUPY = CuPy()

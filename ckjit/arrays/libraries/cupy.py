"""CuPy, like PyTorch, orders its memory by its current stream."""

from __future__ import annotations

from collections.abc import Sequence
from operator import attrgetter
from typing import TYPE_CHECKING, Any

import cupy

from ckjit.arrays.dtypes import to_dtype
from ckjit.arrays.layout import VECTOR_BYTES, Layout
from ckjit.arrays.libraries.library import OWN, Glance, Maker, NeedsCare, QuickLibrary
from ckjit.arrays.memory import BorrowedMemory, Memory
from ckjit.arrays.tensor import Tensor
from ckjit.errors import ArgumentError
from ckjit.runtime.device import Device
from ckjit.runtime.discovery import open_device
from ckjit.runtime.stream import stream_handle

if TYPE_CHECKING:
    from ckjit.arrays.call import Call


class CuPy(QuickLibrary):
    address = attrgetter("data.ptr")

    def device(self, array: Any, name: str) -> Device:
        return open_device("hip" if cupy.cuda.runtime.is_hip else "cuda", array.data.device_id)

    def current_stream(self, device: Device) -> int:
        return int(cupy.cuda.get_current_stream(device.index).ptr)

    def view(self, array: Any, name: str, call: Call, writes: bool, row_major: bool) -> Tensor:
        dtype = to_dtype(array.dtype, name)
        if any(stride % dtype.itemsize for stride in array.strides):
            raise ArgumentError(f"{name} has strides that are not whole elements; copy it")
        strides = tuple(stride // dtype.itemsize for stride in array.strides)
        return self._wrap(array, Layout(array.shape, strides, dtype), call)

    def allocate(self, layout: Layout, call: Call) -> Tensor:
        return self._wrap(self.maker(layout, call.device)(call.stream, None), layout, call)

    def result(self, tensor: Tensor, call: Call) -> Any:
        return tensor.memory.owner

    def workspace(self, layout: Layout, call: Call) -> Tensor:
        """CuPy's pool knows nothing of graphs, and would hand out what a replay still writes."""
        return (OWN if call.device.is_capturing(call.stream) else self).allocate(layout, call)

    def glance(self, arrays: Sequence[Any], stream: Any) -> Glance:
        seen: list[Any] = []
        addresses = []
        for array in arrays:
            if array is None:
                seen.append(None)
                addresses.append(0)
            elif type(array) is not cupy.ndarray:
                raise NeedsCare
            else:
                data = array.data
                seen += array.shape, array.strides, array.dtype, data.device_id
                seen.append(data.ptr % VECTOR_BYTES)
                addresses.append(data.ptr)
        handle = cupy.cuda.get_current_stream(arrays[0].data.device_id).ptr
        if stream is not None and stream_handle(stream, self.device(arrays[0], "it")) != handle:
            raise NeedsCare
        return tuple(seen), addresses, handle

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
                raise device.out_of_memory(nbytes) from error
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

    def _wrap(self, array: Any, layout: Layout, call: Call) -> Tensor:
        if call.is_off_stream_of(self):
            memory: Memory = BorrowedMemory(call.device, call.stream, call.stream_owner, array)
        else:
            memory = Memory(call.device, array)
        return Tensor(memory, array.data.ptr, layout)


CUPY = CuPy()

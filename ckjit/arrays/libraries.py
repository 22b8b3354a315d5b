"""How each library's arrays are taken in, and how results are made for it."""

from __future__ import annotations

import sys
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from ckjit.arrays import dlpack, transfer
from ckjit.arrays.dtypes import DType, to_dtype
from ckjit.arrays.layout import Layout
from ckjit.arrays.memory import Memory, PoolMemory
from ckjit.arrays.tensor import Tensor
from ckjit.errors import ArgumentError, ArgumentTypeError
from ckjit.runtime.device import Device
from ckjit.runtime.discovery import open_device

if TYPE_CHECKING:
    from ckjit.arrays.call import Call


class Library:
    """ckjit's own tensors, and the defaults for the other libraries."""

    def device(self, array: Any, name: str) -> Device | None:
        """None for an array that is copied to wherever the call runs."""
        device: Device = array.memory.device
        return device

    def current_stream(self, device: Device) -> int | None:
        """None if the library has no stream or allocator that a call must follow."""
        return None

    def view(self, array: Any, name: str, call: Call, writes: bool, row_major: bool) -> Tensor:
        tensor: Tensor = array
        return tensor

    def allocate(self, layout: Layout, call: Call) -> Tensor:
        memory = PoolMemory(call.device, layout.nbytes, call.stream, call.stream_owner)
        return Tensor(memory, memory.pointer, layout)

    def result(self, tensor: Tensor, call: Call) -> Any:
        """What `allocate` made, as this library's array, once the work is queued."""
        return tensor


class NumPy(Library):
    def device(self, array: Any, name: str) -> None:
        return None

    def view(self, array: Any, name: str, call: Call, writes: bool, row_major: bool) -> Tensor:
        array = np.asarray(array)
        dtype = to_dtype(array.dtype, name)
        layout = transfer.host_layout(array, dtype)
        read_only = not array.flags.writeable
        in_order = not row_major or layout.is_row_major()
        if call.device.name == "cpu" and in_order and transfer.is_plain(array):
            return Tensor(
                Memory(call.device, array, read_only), transfer.host_address(array), layout
            )

        # A broadcast axis is copied once, not once for each index.
        distinct = transfer.without_repeats(array) if in_order else np.ascontiguousarray(array)
        dense = transfer.packed(distinct, dtype)
        copy = self.allocate(transfer.host_layout(dense, dtype), call)
        copy.memory.read_only = read_only
        transfer.upload(call.device, copy.pointer, dense, call.stream)
        copied = copy.layout.broadcast_to(array.shape)
        if writes:
            fetch = partial(transfer.download, call.device, copy.pointer, copied)
            call.at_finish.append(partial(fetch, array, call.stream))
        return Tensor(copy.memory, copy.pointer, copied)

    def result(self, tensor: Tensor, call: Call) -> Any:
        """Keeps the result's order in memory, so that fetching it is one plain copy."""
        order = tensor.layout.axes_by_stride()
        return tensor.transpose(order).numpy().transpose(np.argsort(order))


class PyTorch(Library):
    """PyTorch orders its memory by its current stream, so a call on that stream needs no more."""

    def device(self, array: Any, name: str) -> Device:
        if array.is_cuda:
            # A ROCm build calls its devices cuda too.
            platform = "hip" if sys.modules["torch"].version.hip else "cuda"
            return open_device(platform, array.get_device())
        if array.is_cpu:
            return open_device("cpu", 0)
        raise ArgumentError(f"{name} is on {array.device}; move it to a GPU or to the cpu")

    def current_stream(self, device: Device) -> int:
        if device.name == "cpu":
            return 0
        # The public torch.cuda.current_stream takes longer than a launch.
        return int(sys.modules["torch"]._C._cuda_getCurrentRawStream(device.index))

    def view(self, array: Any, name: str, call: Call, writes: bool, row_major: bool) -> Tensor:
        torch = sys.modules["torch"]
        if array.requires_grad and torch.is_grad_enabled():
            raise ArgumentError(
                f"{name} requires a gradient, which ckjit would drop; "
                f"pass {name}.detach(), or call under torch.no_grad()"
            )
        if array.layout is not torch.strided or array.is_nested or array.is_neg():
            raise ArgumentTypeError(f"{name} is sparse, nested or lazily negated; make it dense")
        if writes and not array.is_inference():
            call.at_finish.append(partial(torch.autograd.graph.increment_version, array))
        layout = Layout(tuple(array.shape), array.stride(), to_dtype(array.dtype, name))
        return self._wrap(array, layout, call)

    def allocate(self, layout: Layout, call: Call) -> Tensor:
        torch, device = sys.modules["torch"], call.device
        place = "cpu" if device.name == "cpu" else device.index
        if layout.dtype is DType.int4:
            raise ArgumentTypeError("dtype is int4, which PyTorch cannot compute with; use int8")
        dtype = getattr(torch, layout.dtype.full_name)
        try:
            array = torch.empty_strided(layout.shape, layout.strides, dtype=dtype, device=place)
        except RuntimeError as error:
            if "memory" in str(error):  # The cpu allocator has no error class of its own.
                raise device.out_of_memory(layout.nbytes) from error
            raise
        return self._wrap(array, layout, call)

    def result(self, tensor: Tensor, call: Call) -> Any:
        return tensor.memory.owner

    def _wrap(self, array: Any, layout: Layout, call: Call) -> Tensor:
        if call.on_other_stream:
            cuda, index = sys.modules["torch"].cuda, call.device.index
            stream = (
                cuda.ExternalStream(call.stream, index)
                if call.stream
                else cuda.default_stream(index)
            )
            array.record_stream(stream)
        return Tensor(Memory(call.device, array), array.data_ptr(), layout)


class DLPack(Library):
    """Any other producer. With `importer`, results are handed back through that module."""

    def __init__(self, importer: str | None = None, immutable: bool = False) -> None:
        self._importer = importer
        self._immutable = immutable

    def device(self, array: Any, name: str) -> Device:
        return dlpack.device_of(array, name)

    def view(self, array: Any, name: str, call: Call, writes: bool, row_major: bool) -> Tensor:
        tensor = Tensor(*dlpack.borrow(array, name, call.device, call.stream, call.stream_owner))
        tensor.memory.read_only |= self._immutable
        return tensor

    def result(self, tensor: Tensor, call: Call) -> Any:
        return sys.modules[self._importer].from_dlpack(tensor) if self._importer else tensor


_BY_TYPE: dict[type, Library] = {Tensor: Library()}
_NUMPY, _PYTORCH = NumPy(), PyTorch()
_JAX = DLPack("jax.numpy", immutable=True)
_BY_PACKAGE = {"cupy": DLPack("cupy"), "jax": _JAX, "jaxlib": _JAX}


def library_of(array: Any, name: str) -> Library:
    if type(array) not in _BY_TYPE:
        _BY_TYPE[type(array)] = _recognise(array, name)
    return _BY_TYPE[type(array)]


def _recognise(array: Any, name: str) -> Library:
    if "numpy.ma" in sys.modules and isinstance(array, np.ma.MaskedArray):
        raise ArgumentTypeError(
            f"{name} has a mask, which ckjit would ignore; pass {name}.filled()"
        )
    if isinstance(array, np.ndarray | np.generic):
        return _NUMPY
    if "torch" in sys.modules and isinstance(array, sys.modules["torch"].Tensor):
        return _PYTORCH
    if hasattr(array, "__dlpack__") and hasattr(array, "__dlpack_device__"):
        return _BY_PACKAGE.get(type(array).__module__.partition(".")[0]) or DLPack()
    raise ArgumentTypeError(
        f"{name} is a {type(array).__name__}; give a ckjit.Tensor, a NumPy array "
        "or an array that supports DLPack"
    )

"""PyTorch orders its memory by its current stream, so a call on that stream needs no more."""

from functools import partial
from typing import Any

import torch
from torch.autograd import forward_ad

from ckjit.arrays.dtypes import DType, to_dtype
from ckjit.arrays.layout import VECTOR_BYTES, Layout
from ckjit.arrays.libraries.library import CallState, FastLibrary, FastPathText, Maker
from ckjit.arrays.memory import Memory
from ckjit.arrays.tensor import Tensor
from ckjit.errors import ArgumentError, ArgumentTypeError
from ckjit.runtime.device import DEFAULT_STREAM, Device
from ckjit.runtime.discovery import open_device

# What torch.compile's own code allocates with. It takes half the time of torch.empty_strided.
_empty_on_current_gpu = getattr(torch._C._dynamo.guards, "_empty_strided_cuda", None)

# Autograd then knows that what it saved has changed.
_note_writes = torch._C._increment_version
_CPU = torch.device("cpu")
_FACTS = ("{array}.dtype", "{array}.device", "{array}.shape", "{array}.stride()")


class PyTorch(FastLibrary):
    text = FastPathText(
        address="{array}.data_ptr()",
        kind=("{array}.dtype", "{array}.device", "{array}.is_nested"),
        layout=(*_FACTS, f"{{address}} % {VECTOR_BYTES}"),
        is_refused="not {address} or {array}.is_neg() or {array}.requires_grad and tracks_grad()",
        handle="current_stream(index)",
        is_barred="forward_ad._current_level >= 0 or is_traced() or count_modes()",
        note_write="note_writes(({array},))",
    )

    def device(self, array: Any, name: str) -> Device:
        if array.is_cuda:
            # A ROCm build calls its devices cuda too.
            return open_device("hip" if torch.version.hip else "cuda", array.get_device())
        if array.is_cpu:
            return open_device("cpu", 0)
        raise ArgumentError(f"{name} is on {array.device}; move it to a GPU or to the cpu")

    def current_stream(self, device: Device) -> int:
        if device.name == "cpu":
            return DEFAULT_STREAM
        # The public torch.cuda.current_stream takes longer than a launch.
        return int(torch._C._cuda_getCurrentRawStream(device.index))

    def view(self, array: Any, name: str, call: CallState, writes: bool, row_major: bool) -> Tensor:
        if array.requires_grad and torch.is_grad_enabled():
            raise ArgumentError(
                f"{name} requires a gradient, which this call would drop; use ckjit.torch, "
                f"pass {name}.detach(), or call under torch.no_grad()"
            )
        refuse_tangent(array, name)
        if array.layout is not torch.strided or array.is_nested or array.is_neg():
            raise ArgumentTypeError(f"{name} is sparse, nested or lazily negated; make it dense")
        if not _has_memory(array):
            raise ArgumentTypeError(
                f"{name} has no memory of its own, as when it is traced, vmapped or distributed; "
                "use ckjit.torch, or pass a plain tensor"
            )
        if _is_recording():
            raise ArgumentTypeError(
                f"{name} is being traced, and the trace would leave this call out; use ckjit.torch"
            )
        if writes:
            call.at_finish.append(partial(_note_writes, (array,)))
        layout = Layout(tuple(array.shape), array.stride(), to_dtype(array.dtype, name))
        return self._wrap(array, layout, call)

    def allocate(self, layout: Layout, call: CallState) -> Tensor:
        return self._wrap(self.maker(layout, call.device)(call.stream, None), layout, call)

    def result(self, tensor: Tensor, call: CallState) -> Any:
        return tensor.memory.owner

    def names(self, device: Device) -> dict[str, Any]:
        on_cpu = device.name == "cpu"
        return {
            "count_modes": torch._C._len_torch_dispatch_stack,
            "current_stream": (lambda _: 0) if on_cpu else torch._C._cuda_getCurrentRawStream,
            "forward_ad": forward_ad,
            "index": device.index,
            "tracks_grad": torch.is_grad_enabled,
            "is_traced": torch.compiler.is_dynamo_compiling,
            "note_writes": _note_writes,
        }

    def maker(self, layout: Layout, device: Device) -> Maker:
        shape, strides, dtype = layout.shape, layout.strides, torch_dtype(layout.dtype)
        on_gpu = device.name != "cpu"

        def make(stream: int, stream_owner: Any) -> Any:
            try:
                if on_gpu and _empty_on_current_gpu and torch._C._cuda_getDevice() == device.index:
                    return _empty_on_current_gpu(shape, strides, dtype)
                place = torch.device("cuda", device.index) if on_gpu else _CPU
                return torch.empty_strided(shape, strides, dtype=dtype, device=place)
            except RuntimeError as error:
                if "memory" not in str(error):  # The cpu allocator has no error class of its own.
                    raise
                if not device.release_memory():
                    raise device.out_of_memory(layout.nbytes) from error
            return self.maker(layout, device)(stream, stream_owner)

        return make

    def _wrap(self, array: Any, layout: Layout, call: CallState) -> Tensor:
        if call.is_off_stream_of(self):
            cuda, index = torch.cuda, call.device.index
            default = cuda.default_stream(index)
            array.record_stream(cuda.ExternalStream(call.stream, index) if call.stream else default)
        return Tensor(Memory(call.device, array), array.data_ptr(), layout)


def torch_dtype(dtype: DType) -> Any:
    if dtype is DType.int4:
        raise ArgumentTypeError("dtype is int4, which PyTorch cannot compute with; use int8")
    return getattr(torch, dtype.full_name)


def refuse_tangent(array: Any, name: str) -> None:
    if forward_ad._current_level < 0 or not isinstance(array, torch.Tensor):
        return
    if forward_ad.unpack_dual(array).tangent is not None:
        raise ArgumentError(
            f"{name} carries a forward-mode gradient, which ckjit would drop; pass {name}.detach()"
        )


def _is_recording() -> bool:
    """torch.jit.trace and make_fx run on real tensors, and see only PyTorch's own ops."""
    if torch._C._is_tracing():
        return True
    if not torch._C._len_torch_dispatch_stack():
        return False
    kinds = torch._C._TorchDispatchModeKey
    return any(map(torch._C._get_dispatch_mode, (kinds.PROXY, kinds.FAKE)))


def _has_memory(array: Any) -> bool:
    if type(array).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__:
        return False
    try:
        return bool(array.data_ptr()) or not array.numel()
    except RuntimeError:
        return False


PYTORCH = PyTorch()

"""JAX shows neither its streams nor its allocator, so all goes through DLPack."""

from functools import cache
from typing import Any

import jax

from ckjit.arrays import dlpack
from ckjit.arrays.dtypes import DType
from ckjit.arrays.layout import VECTOR_BYTES, Layout
from ckjit.arrays.libraries.library import OWN, AnyProducer, CallState
from ckjit.arrays.memory import BorrowedMemory, PoolMemory
from ckjit.arrays.tensor import Tensor
from ckjit.errors import ArgumentError, ArgumentTypeError
from ckjit.runtime.device import DEFAULT_STREAM, Device

_SIZE_BITS = 4


class Jax(AnyProducer):
    def view(self, array: Any, name: str, call: CallState, writes: bool, row_major: bool) -> Tensor:
        if writes:
            raise ArgumentError(f"{name} is JAX's, and so read-only; give an array of another kind")
        tensor = super().view(array, name, call, writes, row_major)
        tensor.memory.owner = array  # JAX would refuse to donate it while its capsule lives.
        return tensor

    def finish(self, call: CallState) -> None:
        """Makes JAX's stream wait for the call, lest it write over an input that was donated."""
        if call.device.name != "cpu":
            token = _token(call.device)
            memory = BorrowedMemory(call.device, call.stream, call.stream_owner, token)
            with jax.ensure_compile_time_eval():
                _read(jax.numpy.from_dlpack(Tensor(memory, token.pointer, token.layout)))

    def allocate(self, layout: Layout, call: CallState) -> Tensor:
        """In bytes of JAX's own, whose reuse it orders after its work on the result."""
        if layout.dtype is DType.int4:
            raise ArgumentTypeError("dtype is int4, which DLPack cannot carry to JAX; use int8")
        if call.device.name == "cpu":
            return OWN.allocate(layout, call)
        (place,) = next(iter(call.arrays.values())).devices()
        # JAX compiles a program for each size that it is asked for, so it is asked for few.
        step = max(VECTOR_BYTES, 1 << max(0, layout.nbytes.bit_length() - _SIZE_BITS))
        try:
            with jax.ensure_compile_time_eval(), jax.default_device(place):
                space = jax.numpy.empty(layout.nbytes + -layout.nbytes % step or step, "uint8")
            memory, pointer, _ = dlpack.borrow(
                space, "out", call.device, call.stream, call.stream_owner
            )
        except jax.errors.JaxRuntimeError as error:
            raise call.device.out_of_memory(layout.nbytes) from error
        return Tensor(memory, pointer, layout)

    def result(self, tensor: Tensor, call: CallState) -> Any:
        return jax.numpy.from_dlpack(tensor)


@cache
def _token(device: Device) -> Tensor:
    memory = PoolMemory(device, 1, DEFAULT_STREAM)
    return Tensor(memory, memory.pointer, Layout.of_bytes(1))


_read = jax.jit(lambda token: token + 1)
JAX = Jax()

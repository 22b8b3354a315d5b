"""NumPy's arrays, which are copied to a GPU and back."""

from functools import partial
from typing import Any

import numpy as np

from ckjit.arrays import transfer
from ckjit.arrays.dtypes import to_dtype
from ckjit.arrays.layout import Layout
from ckjit.arrays.libraries.library import CallState, Library
from ckjit.arrays.memory import Memory
from ckjit.arrays.tensor import Tensor

_CACHE_LINE = 64


class NumPy(Library):
    def device(self, array: Any, name: str) -> None:
        return None

    def view(self, array: Any, name: str, call: CallState, writes: bool, row_major: bool) -> Tensor:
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

    def allocate(self, layout: Layout, call: CallState) -> Tensor:
        """On the cpu, a kernel writes straight to the array that is returned."""
        if call.device.name != "cpu" or not layout.nbytes:
            return super().allocate(layout, call)
        try:
            space = np.empty(layout.nbytes + _CACHE_LINE, np.uint8)
        except (MemoryError, ValueError):
            raise call.device.out_of_memory(layout.nbytes) from None
        address = transfer.host_address(space)
        skipped = -address % _CACHE_LINE
        return Tensor(Memory(call.device, space[skipped:]), address + skipped, layout)

    def result(self, tensor: Tensor, call: CallState) -> Any:
        """Keeps the result's order in memory, so that fetching it is one plain copy."""
        if isinstance(space := tensor.memory.owner, np.ndarray):
            strides = [each * tensor.layout.dtype.itemsize for each in tensor.layout.strides]
            return np.ndarray(tensor.shape, tensor.dtype, space, strides=strides)
        order = tensor.layout.axes_by_stride()
        return tensor.transpose(order).numpy().transpose(np.argsort(order))

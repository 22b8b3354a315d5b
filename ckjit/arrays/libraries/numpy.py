"""NumPy's arrays, which are copied to a GPU and back."""

from functools import partial
from typing import Any

import numpy as np

from ckjit.arrays import transfer
from ckjit.arrays.dtypes import to_dtype
from ckjit.arrays.libraries.library import CallState, Library
from ckjit.arrays.memory import Memory
from ckjit.arrays.tensor import Tensor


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

    def result(self, tensor: Tensor, call: CallState) -> Any:
        """Keeps the result's order in memory, so that fetching it is one plain copy."""
        order = tensor.layout.axes_by_stride()
        return tensor.transpose(order).numpy().transpose(np.argsort(order))

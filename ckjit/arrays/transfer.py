"""Copies between NumPy arrays and device memory. No kernel is involved, so nothing is compiled."""

import numpy as np

from ckjit.arrays.dtypes import DType
from ckjit.arrays.layout import VECTOR_BYTES, Layout
from ckjit.runtime.device import Device

# Copying this much costs about as long as asking for a copy.
_CHEAP_COPY_BYTES = 2**18


class StandIn:
    """Shows NumPy where a device array's elements lie. What NumPy makes of it is never read."""

    def __init__(
        self, pointer: int, layout: Layout, read_only: bool = True, owner: object = None
    ) -> None:
        self.owner = owner
        self.__array_interface__ = {
            "version": 3,
            "data": (pointer, read_only),
            "shape": layout.shape,
            "strides": tuple(stride * layout.dtype.itemsize for stride in layout.strides),
            "typestr": f"<u{layout.dtype.itemsize}",
        }


def host_layout(array: np.ndarray, dtype: DType) -> Layout:
    strides = tuple(stride // dtype.itemsize for stride in array.strides)
    return Layout(array.shape, strides, dtype, host_address(array) % VECTOR_BYTES == 0)


def host_address(array: np.ndarray) -> int:
    return int(array.__array_interface__["data"][0])


def without_repeats(array: np.ndarray) -> np.ndarray:
    """A view with each broadcast axis cut to one element."""
    return array[(*(slice(None if stride else 1) for stride in array.strides), ...)]


def packed(array: np.ndarray, dtype: DType) -> np.ndarray:
    """The array itself if it has no gaps, and otherwise a copy with its axes in the same order."""
    layout = host_layout(array, dtype)
    is_dense = layout.byte_range() == (0, layout.nbytes) and not layout.may_repeat_elements()
    if is_dense and is_plain(array):
        return array
    return np.array(array, dtype.numpy, order="K")


def copied_layout(layout: Layout) -> Layout:
    """That of the copy which a GPU gets of a NumPy array: `packed`, and broadcast again."""
    sizes = (size if stride else min(size, 1) for size, stride in zip(*layout[:2], strict=True))
    dense = layout._replace(shape=tuple(sizes), aligned=True)
    if dense.byte_range() != (0, dense.nbytes) or dense.may_repeat_elements():
        order = dense.axes_by_stride()
        strides = Layout.row_major([dense.shape[axis] for axis in order], dense.dtype).strides
        dense = dense._replace(strides=tuple(strides[order.index(at)] for at in sorted(order)))
    return dense.broadcast_to(layout.shape)


def is_plain(array: np.ndarray) -> bool:
    """Whether a kernel could read it as it is: in native byte order, at whole elements."""
    return array.dtype.isnative and array.flags.aligned


def upload(device: Device, pointer: int, dense: np.ndarray, stream: int) -> None:
    if dense.size:
        device.copy(pointer, host_address(dense), dense.nbytes, stream, "upload")
        device.synchronize(stream)


def download(device: Device, pointer: int, layout: Layout, to: np.ndarray, stream: int) -> None:
    """Fetches the range that a view covers, in halves for as long as that is mostly gaps."""
    low, high = layout.byte_range()
    if high - low > max(2 * layout.nbytes, _CHEAP_COPY_BYTES):
        reaches = [(size - 1) * abs(step) for size, step in zip(*layout[:2], strict=True)]
        axis = reaches.index(max(reaches))
        for half in np.array_split(to, 2, axis):
            download(device, pointer, layout._replace(shape=half.shape), half, stream)
            pointer += half.shape[axis] * layout.strides[axis] * layout.dtype.itemsize
    elif high > low:
        strides = tuple(stride * layout.dtype.itemsize for stride in layout.strides)
        is_same = (low, high, strides) == (0, to.nbytes, to.strides) and to.dtype.isnative
        landing = to if is_same else np.empty(high - low, np.uint8)
        device.copy(host_address(landing), pointer + low, high - low, stream, "download")
        device.synchronize(stream)
        if not is_same:
            to[...] = np.ndarray(layout.shape, layout.dtype.numpy, landing, -low, strides)

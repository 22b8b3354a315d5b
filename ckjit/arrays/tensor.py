"""A light view of device memory."""

from typing import TYPE_CHECKING, Any

import numpy as np

from ckjit.arrays import transfer, views
from ckjit.arrays.layout import VECTOR_BYTES, Layout
from ckjit.arrays.memory import Memory
from ckjit.errors import ArgumentError, ArgumentTypeError
from ckjit.runtime.device import DEFAULT_STREAM
from ckjit.support.deferred import Deferred

if TYPE_CHECKING:
    from ckjit.arrays import dlpack
else:
    dlpack = Deferred("ckjit.arrays.dlpack")


class Tensor:
    """An array on a device, made by `ckjit.tensor`, `ckjit.empty` or `ckjit.from_dlpack`.

    Slices, transposes and reshapes are views of the same memory.
    """

    __slots__ = ("__weakref__", "layout", "memory", "pointer")

    def __init__(self, memory: Memory, pointer: int, layout: Layout) -> None:
        aligned = pointer % VECTOR_BYTES == 0
        self.memory = memory
        self.pointer = pointer
        self.layout = layout if layout.aligned == aligned else layout._replace(aligned=aligned)

    @property
    def shape(self) -> tuple[int, ...]:
        """The size of each axis."""
        return self.layout.shape

    @property
    def strides(self) -> tuple[int, ...]:
        """The step along each axis in elements, as in PyTorch and DLPack."""
        return self.layout.strides

    @property
    def dtype(self) -> np.dtype[Any]:
        """A NumPy dtype; bf16 is that of ml_dtypes."""
        return self.layout.dtype.numpy

    @property
    def device(self) -> str:
        """Such as hip:0, cuda:0 or cpu."""
        return self.memory.device.name

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self.layout.shape)

    @property
    def size(self) -> int:
        """The number of elements."""
        return self.layout.size

    @property
    def T(self) -> "Tensor":
        """A view with the axes reversed."""
        return self.transpose()

    @property
    def mT(self) -> "Tensor":
        """A view with the last two axes exchanged."""
        return self.transpose(*range(self.ndim - 2), -1, -2)

    def transpose(self, *axes: Any) -> "Tensor":
        """A view with the axes in the given order, by default reversed."""
        order = _unpacked(axes) if axes else range(self.ndim - 1, -1, -1)
        return Tensor(self.memory, self.pointer, views.permuted(self.layout, order))

    def reshape(self, *shape: Any) -> "Tensor":
        """A view of a row-major tensor in another shape; one size may be -1."""
        return Tensor(self.memory, self.pointer, views.reshaped(self.layout, _unpacked(shape)))

    def numpy(self) -> np.ndarray:
        """A copy on the host. Waits for the work that writes this tensor."""
        host = np.empty(self.shape, self.dtype)
        self.memory.use(DEFAULT_STREAM, writes=False)
        transfer.download(self.memory.device, self.pointer, self.layout, host, DEFAULT_STREAM)
        return host

    def __getitem__(self, index: Any) -> "Tensor":
        offset, layout = views.indexed(self.layout, index)
        return Tensor(self.memory, self.pointer + offset * self.layout.dtype.itemsize, layout)

    def __len__(self) -> int:
        if not self.shape:
            raise ArgumentTypeError("a tensor with no axes has no length")
        return self.shape[0]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        if copy is False:
            raise ArgumentError("a Tensor reaches NumPy as a copy; on the cpu, see np.from_dlpack")
        return np.asarray(self.numpy(), dtype)

    def __reduce__(self) -> Any:
        raise ArgumentTypeError("a Tensor is an address on a device; copy or save its .numpy()")

    def __repr__(self) -> str:
        return f"<ckjit.Tensor {self.shape} {self.layout.dtype.name} on {self.device}>"

    def __dlpack_device__(self) -> tuple[int, int]:
        return dlpack.device_code(self.memory.device)

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        if copy or (dl_device is not None and tuple(dl_device) != self.__dlpack_device__()):
            raise BufferError(f"a Tensor is exported only in place, on {self.device}")
        return dlpack.export(self.memory, self.pointer, self.layout, stream, max_version)


def _unpacked(arguments: tuple[Any, ...]) -> Any:
    """As in NumPy, f(2, 3) and f((2, 3)) mean the same."""
    return arguments[0] if len(arguments) == 1 else arguments

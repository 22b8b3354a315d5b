"""Where an array's elements lie, which is all that planning needs to know of it."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from ckjit.arrays.dtypes import DType

VECTOR_BYTES = 16


class Layout(NamedTuple):
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    """In elements."""
    dtype: DType
    aligned: bool = True
    """Whether the first element's address is a multiple of VECTOR_BYTES."""

    @classmethod
    def row_major(cls, shape: Sequence[int], dtype: DType) -> "Layout":
        strides, step = [], 1
        for size in reversed(shape):
            strides.append(step)
            step *= max(size, 1)
        return cls(tuple(shape), tuple(reversed(strides)), dtype)

    @classmethod
    def of_bytes(cls, count: int) -> "Layout":
        return cls((count,), (1,), DType.uint8)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    def byte_range(self) -> tuple[int, int]:
        """The lowest byte and the one past the highest, counted from the first element."""
        if 0 in self.shape:
            return 0, 0
        axes = zip(self.shape, self.strides, strict=True)
        reaches = [(size - 1) * stride for size, stride in axes]
        low = sum(reach for reach in reaches if reach < 0)
        high = sum(reach for reach in reaches if reach > 0) + 1
        return low * self.dtype.itemsize, high * self.dtype.itemsize

    @property
    def transposed(self) -> "Layout":
        """With the last two axes exchanged."""
        shape, strides = ((*each[:-2], each[-1], each[-2]) for each in self[:2])
        return self._replace(shape=shape, strides=strides)

    def with_axis(self, at: int) -> "Layout":
        """With a further axis of one element."""
        shape, strides = self.shape, self.strides
        return Layout((*shape[:at], 1, *shape[at:]), (*strides[:at], 0, *strides[at:]), *self[2:])

    def with_rank(self, rank: int) -> "Layout":
        """With axes of one element in front."""
        missing = rank - len(self.shape)
        return Layout((1,) * missing + self.shape, (0,) * missing + self.strides, *self[2:])

    def broadcast_to(self, shape: tuple[int, ...]) -> "Layout":
        """`shape` has the same rank, and differs only where this one has 1."""
        axes = zip(self.shape, shape, self.strides, strict=True)
        strides = tuple(stride if size == wanted else 0 for size, wanted, stride in axes)
        return self._replace(shape=shape, strides=strides)

    def axes_by_stride(self) -> list[int]:
        """From the axis with the longest step to that with the shortest."""
        return sorted(range(len(self.shape)), key=lambda axis: -abs(self.strides[axis]))

    def dense_like(self, dtype: DType) -> "Layout":
        """Of a new array whose axes lie in memory in the same order."""
        if self.is_row_major() or self.may_repeat_elements():
            return Layout.row_major(self.shape, dtype)
        order = self.axes_by_stride()
        dense = Layout.row_major([self.shape[axis] for axis in order], dtype).strides
        strides = tuple(dense[order.index(axis)] for axis in range(len(order)))
        return Layout(self.shape, strides, dtype)

    def is_row_major(self) -> bool:
        wanted = Layout.row_major(self.shape, self.dtype).strides
        axes = zip(self.shape, self.strides, wanted, strict=True)
        return 0 in self.shape or all(size == 1 or has == wants for size, has, wants in axes)

    def may_repeat_elements(self) -> bool:
        """False only if no two indices share an address, as they do in a broadcast."""
        reach = 0
        for stride, size in sorted(zip(map(abs, self.strides), self.shape, strict=True)):
            if size > 1 and stride <= reach:
                return 0 not in self.shape
            reach += (size - 1) * stride
        return False


Layouts = dict[str, Layout]
"""A call's layouts, by the names of its arrays."""

"""A stack of matrices as a kernel sees it: the Matrices of kernel_src/common/matrices.h."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import ClassVar

from ckjit.arrays.dtypes import DType
from ckjit.arrays.layout import VECTOR_BYTES, Layouts
from ckjit.core import axes
from ckjit.core.plan import Slot, Struct
from ckjit.support.values import value_class


@value_class
class Matrix:
    """In a product, A is m rows of length k, B is n rows of length k, and C is m of length n."""

    slot: Slot
    dtype: DType
    aligned: bool
    rows: int
    length: int
    row_stride: int
    step: int
    """The stride within a row."""
    batch_strides: tuple[int, ...] = (0,)
    padded: bool = False
    """Each line goes on with zeros to the end of its last vector."""
    gate: "Matrix | None" = None
    """Of B. A kernel loads the two in one way, so what is said below of lines holds for both."""

    # These follow from the fields. A line is a row or a column, whichever runs through memory.
    along_rows: ClassVar[bool]
    """Whether neighbours in memory are neighbours in a row."""
    lines: ClassVar[int]
    line_length: ClassVar[int]
    pitch_bytes: ClassVar[int]
    lies_as_its_gate: ClassVar[bool]
    has_contiguous_lines: ClassVar[bool]
    has_aligned_lines: ClassVar[bool]
    """Whether every line is contiguous and starts at a multiple of 16 bytes."""
    has_whole_vectors: ClassVar[bool]

    def __post_init__(self) -> None:
        gate, itemsize, down, step = self.gate, self.dtype.itemsize, self.row_stride, self.step
        along_rows = down == 0 or (step != 0 and abs(step) <= abs(down))
        lines, length = (self.rows, self.length) if along_rows else (self.length, self.rows)
        pitch, within = (down, step) if along_rows else (step, down)
        lies_as_its_gate = not gate or (gate.row_stride, gate.step) == (down, step)
        is_contiguous = within == 1 and lies_as_its_gate
        is_aligned = self.aligned and (not gate or gate.has_aligned_lines) and is_contiguous
        is_aligned &= math.gcd(pitch, *self.batch_strides) * itemsize % VECTOR_BYTES == 0
        vars(self).update(
            along_rows=along_rows,
            lines=lines,
            line_length=length,
            pitch_bytes=pitch * itemsize,
            lies_as_its_gate=lies_as_its_gate,
            has_contiguous_lines=is_contiguous,
            has_aligned_lines=is_aligned,
            has_whole_vectors=is_aligned and (self.padded or length * itemsize % VECTOR_BYTES == 0),
        )

    @classmethod
    def dense(
        cls, slot: Slot, dtype: DType, rows: int, length: int, batch_sizes: Sequence[int]
    ) -> "Matrix":
        """Returns a row-major stack, as in workspace."""
        strides, step = [], rows * length
        for size in batch_sizes:
            strides.append(step * (size > 1))
            step *= size
        return cls(slot, dtype, True, rows, length, length * (rows > 1), 1, tuple(strides))

    def dense_bytes(self, batch_sizes: Sequence[int]) -> int:
        return math.prod(batch_sizes) * self.rows * self.length * self.dtype.itemsize

    def with_batch_axes(self, count: int) -> "Matrix":
        """With further ones of one element."""
        gate = self.gate and self.gate.with_batch_axes(count)
        return replace(self, batch_strides=self.batch_strides + (0,) * count, gate=gate)

    @property
    def transposed(self) -> "Matrix":
        turned = replace(
            self, rows=self.length, length=self.rows, row_stride=self.step, step=self.row_stride
        )
        return replace(turned, gate=self.gate.transposed) if self.gate else turned

    @property
    def struct(self) -> Struct:
        """Its gate's follows its own."""
        strides = (self.row_stride, self.step, *self.batch_strides)
        own = Struct("Q" + "q" * len(strides), (self.slot, *strides))
        return own + self.gate.struct if self.gate else own


def matrices_of(stacks: Layouts, is_general: bool) -> tuple[tuple[int, ...], dict[str, Matrix]]:
    """Returns the sizes of their common batch axes, which are joined unless `is_general`."""
    *batch, _, _ = next(iter(stacks.values())).shape
    strides = [
        [it * (size > 1) for size, it in zip(*each[:2], strict=True)] for each in stacks.values()
    ]
    every = [axes.Axis(size, tuple(it[at] for it in strides)) for at, size in enumerate(batch)]
    joined = axes.padded(axes.merged(every, 0, len(stacks)), len(batch) * is_general)
    matrices = {}
    for at, (name, (shape, _, dtype, aligned)) in enumerate(stacks.items()):
        sides = shape[-2], shape[-1], strides[at][-2], strides[at][-1]
        steps = tuple(each.strides[at] for each in joined)
        matrices[name] = Matrix(Slot(name), dtype, aligned, *sides, steps)
    return tuple(each.size for each in joined), matrices


def divisors(sizes: Sequence[int]) -> Struct:
    """Returns a Divisor<u64> for each, which for batch axes are the kernel's Batches."""
    words = tuple(word for size in sizes for word in axes.divisor_words(size, 64))
    return Struct("Q" * len(words), words)

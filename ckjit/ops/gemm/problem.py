"""A matrix product as its kernels see it."""

from dataclasses import dataclass
from typing import NamedTuple

from ckjit.arrays.dtypes import FP32, DType
from ckjit.arrays.layout import VECTOR_BYTES, Layout
from ckjit.dispatch.plan import OUT, Slot, ceil_div
from ckjit.targets import Dim3

_TYPE = "(?:fp16|bf16|fp32)"
SIGNATURE_PATTERN = rf"(?P<types>{_TYPE}(?:-{_TYPE}-{_TYPE})?)_(?P<layout>[rc][rc]r)"


@dataclass(frozen=True)
class Matrix:
    """A is m rows of length k, B is n rows of length k, and C is m rows of length n."""

    slot: Slot
    dtype: DType
    aligned: bool
    rows: int
    length: int
    row_stride: int
    step: int
    """The stride within a row."""

    @classmethod
    def of(cls, slot: Slot, layout: Layout, row_axis: int) -> "Matrix":
        rows, length = layout.shape[row_axis], layout.shape[1 - row_axis]
        row_stride, step = layout.strides[row_axis], layout.strides[1 - row_axis]
        # The stride of an axis of one element means nothing, and must not pick the kernel.
        row_stride, step = row_stride * (rows > 1), step * (length > 1)
        return cls(slot, layout.dtype, layout.aligned, rows, length, row_stride, step)

    @property
    def along_rows(self) -> bool:
        """Whether neighbours in memory are neighbours in a row."""
        if self.row_stride == 0 or self.step == 0:
            return self.row_stride == 0
        return abs(self.step) <= abs(self.row_stride)

    @property
    def line_length(self) -> int:
        """A line is a row or a column, whichever runs through memory."""
        return self.length if self.along_rows else self.rows

    @property
    def lines(self) -> int:
        return self.rows if self.along_rows else self.length

    @property
    def pitch_bytes(self) -> int:
        return (self.row_stride if self.along_rows else self.step) * self.dtype.itemsize

    @property
    def has_aligned_lines(self) -> bool:
        """Whether every line is contiguous and starts at a multiple of 16 bytes."""
        is_contiguous = (self.step if self.along_rows else self.row_stride) == 1
        return is_contiguous and self.aligned and self.pitch_bytes % VECTOR_BYTES == 0

    @property
    def has_whole_vectors(self) -> bool:
        return self.has_aligned_lines and self.line_length * self.dtype.itemsize % VECTOR_BYTES == 0


class Signature(NamedTuple):
    """The types and layouts that a kernel is specialised on."""

    a: DType
    b: DType
    c: DType
    a_along_k: bool
    b_along_k: bool

    @classmethod
    def parse(cls, types: str, layout: str) -> "Signature":
        a, b, c, *_ = [DType[name] for name in types.split("-")] * 3
        return cls(a, b, c, layout[0] == "r", layout[1] == "c")

    @property
    def operand(self) -> DType:
        """The type in which a and b meet."""
        return self.a if self.a == self.b else FP32

    def __str__(self) -> str:
        names = [dtype.name for dtype in (self.a, self.b, self.c)]
        types = names[0] if len(set(names)) == 1 else "-".join(names)
        return f"{types}_{'r' if self.a_along_k else 'c'}{'c' if self.b_along_k else 'r'}r"


@dataclass(frozen=True)
class GemmProblem:
    """C is always written along its rows: a column-major one is computed as C.T = B.T @ A.T."""

    a: Matrix
    b: Matrix
    c: Matrix

    @classmethod
    def of(cls, a: Layout, b: Layout, c: Layout) -> "GemmProblem":
        first, second = Matrix.of(Slot("a"), a, 0), Matrix.of(Slot("b"), b, 1)
        result = Matrix.of(OUT, c, 0)
        if result.along_rows:
            return cls(first, second, result)
        return cls(second, first, Matrix.of(OUT, c, 1))

    @property
    def m(self) -> int:
        return self.a.rows

    @property
    def n(self) -> int:
        return self.b.rows

    @property
    def k(self) -> int:
        return self.a.length

    @property
    def signature(self) -> Signature:
        a, b, c = self.a, self.b, self.c
        return Signature(a.dtype, b.dtype, c.dtype, a.along_rows, b.along_rows)

    def tiles(self, tile: Dim3) -> tuple[int, int]:
        """How many cover the result, down and across."""
        return ceil_div(self.m, tile[0]), ceil_div(self.n, tile[1])

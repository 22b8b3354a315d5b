"""A matrix product as its kernels see it."""

import math
from collections.abc import Collection
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

from ckjit.arrays.dtypes import DType
from ckjit.arrays.layout import VECTOR_BYTES, Layout
from ckjit.core import axes
from ckjit.core.axes import Axis
from ckjit.core.fusion import Expression
from ckjit.core.plan import Slot, Struct
from ckjit.ops.gemm.types import RESULT_TYPES, sum_type
from ckjit.support.arithmetic import ceil_div
from ckjit.support.values import value_class
from ckjit.targets import Dim3

_TYPE = f"(?:{'|'.join(dtype.name for dtype in RESULT_TYPES)})"
SIGNATURE_PATTERN = rf"(?P<types>{_TYPE}(?:-{_TYPE}-{_TYPE})?)_(?P<layout>[rc][rc]r)"


@value_class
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
    batch_strides: tuple[int, ...] = (0,)
    padded: bool = False
    """Each line goes on with zeros to the end of its last vector."""
    gate: "Matrix | None" = None
    """Of B. A kernel loads the two in one way, so what is said below of lines holds for both."""

    @property
    def transposed(self) -> "Matrix":
        turned = replace(
            self, rows=self.length, length=self.rows, row_stride=self.step, step=self.row_stride
        )
        return replace(turned, gate=self.gate.transposed) if self.gate else turned

    @property
    def lies_as_its_gate(self) -> bool:
        gate = self.gate
        return not gate or (gate.row_stride, gate.step) == (self.row_stride, self.step)

    @cached_property
    def along_rows(self) -> bool:
        """Whether neighbours in memory are neighbours in a row."""
        if self.row_stride == 0 or self.step == 0:
            return self.row_stride == 0
        return abs(self.step) <= abs(self.row_stride)

    @cached_property
    def line_length(self) -> int:
        """A line is a row or a column, whichever runs through memory."""
        return self.length if self.along_rows else self.rows

    @property
    def lines(self) -> int:
        return self.rows if self.along_rows else self.length

    @cached_property
    def pitch_bytes(self) -> int:
        return (self.row_stride if self.along_rows else self.step) * self.dtype.itemsize

    @property
    def has_contiguous_lines(self) -> bool:
        return (self.step if self.along_rows else self.row_stride) == 1 and self.lies_as_its_gate

    @cached_property
    def has_aligned_lines(self) -> bool:
        """Whether every line is contiguous and starts at a multiple of 16 bytes."""
        steps = [self.pitch_bytes, *(step * self.dtype.itemsize for step in self.batch_strides)]
        is_aligned = self.aligned and all(step % VECTOR_BYTES == 0 for step in steps)
        return (
            self.has_contiguous_lines
            and is_aligned
            and (self.gate is None or self.gate.has_aligned_lines)
        )

    @cached_property
    def has_whole_vectors(self) -> bool:
        is_whole = self.line_length * self.dtype.itemsize % VECTOR_BYTES == 0
        return self.has_aligned_lines and (is_whole or self.padded)

    @property
    def struct(self) -> Struct:
        """Matrices, of kernel_src/tile/epilogue.h. The gate's follows."""
        strides = (self.row_stride, self.step, *self.batch_strides)
        own = Struct((("Q", self.slot), *(("q", stride) for stride in strides)))
        return own + self.gate.struct if self.gate else own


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
    def sum(self) -> DType:
        return sum_type(self.a, self.b)

    @property
    def layout(self) -> str:
        return f"{'r' if self.a_along_k else 'c'}{'c' if self.b_along_k else 'r'}r"

    def __str__(self) -> str:
        names = [dtype.name for dtype in (self.a, self.b, self.c)]
        types = names[0] if len(set(names)) == 1 else "-".join(names)
        return f"{types}_{self.layout}"


@value_class
class GemmProblem:
    """C is written along its rows. Without a gate, a column-major one is C.T = B.T @ A.T."""

    a: Matrix
    b: Matrix
    c: Matrix
    batch_sizes: tuple[int, ...] = (1,)
    """The fastest first."""
    extras: tuple[Matrix, ...] = ()
    """The scales, the bias and the expression's arrays, broadcast to C's shape."""
    activation: str | None = None
    epilogue: Expression | None = None

    @classmethod
    def of(cls, stacks: dict[str, Layout]) -> "GemmProblem":
        """From a, b, out and then the others, broadcast to their shapes with the batch axes."""
        a, _, c, *_ = stacks.values()
        k, (*batch, m, n) = a.shape[-1], c.shape
        of_b = [at for at, name in enumerate(stacks) if name in ("b", "gate")]

        def axis(at: int, size: int, without: Collection[int] = ()) -> Axis:
            # The stride of an axis of one element means nothing, and must not pick the kernel.
            strides = [each.strides[at] * (each.shape[at] > 1) for each in stacks.values()]
            return Axis(size, tuple(it * (at not in without) for at, it in enumerate(strides)))

        down, across = axis(-2, m, without=of_b), axis(-1, n, without=[0])
        batches = list(axes.merged(map(axis, range(len(batch)), batch), 2, len(stacks)))
        # Where the batches share B, and the rest follow each other, they are one tall product.
        for each in list(batches):
            if down.size == 1 and not any(each.strides[at] for at in of_b):
                down = batches.pop(batches.index(each))
            elif each.strides == down.scaled(down.size):
                down = down._replace(size=down.size * batches.pop(batches.index(each)).size)
        batches = batches or [Axis(1, (0,) * len(stacks))]

        matrices = {}
        for at, (name, layout) in enumerate(stacks.items()):
            sides = down.size, n, down.strides[at], across.strides[at]
            if at == 0:
                sides = down.size, k, down.strides[at], layout.strides[-1] * (k > 1)
            elif at in of_b:
                sides = n, k, across.strides[at], layout.strides[-2] * (k > 1)
            steps = tuple(each.strides[at] for each in batches)
            matrices[name] = Matrix(Slot(name), layout.dtype, layout.aligned, *sides, steps)
        gate, sizes = matrices.pop("gate", None), tuple(each.size for each in batches)
        first, second, *results = matrices.values()
        if gate:
            second = replace(second, gate=gate)
        elif not results[0].along_rows:
            first, second, results = second, first, [each.transposed for each in results]
        return cls(first, second, results[0], sizes, tuple(results[1:]))

    @cached_property
    def m(self) -> int:
        return self.a.rows

    @cached_property
    def n(self) -> int:
        return self.b.rows

    @cached_property
    def k(self) -> int:
        return self.a.length

    @cached_property
    def batches(self) -> int:
        return math.prod(self.batch_sizes)

    @property
    def products(self) -> int:
        """Two with a gate."""
        return 2 if self.b.gate else 1

    @property
    def c_takes_vectors(self) -> bool:
        return self.c.along_rows and self.c.has_whole_vectors

    @cached_property
    def signature(self) -> Signature:
        a, b, c = self.a, self.b, self.c
        return Signature(a.dtype, b.dtype, c.dtype, a.along_rows, b.along_rows)

    def tiles(self, tile: Dim3) -> tuple[int, int, int]:
        """How many cover the result: down, across, and through the batches."""
        return ceil_div(self.m, tile[0]), ceil_div(self.n, tile[1]), self.batches

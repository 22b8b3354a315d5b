"""A matrix product as its kernels see it."""

import math
from dataclasses import replace
from functools import lru_cache
from itertools import compress
from typing import Any, ClassVar, NamedTuple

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

    @property
    def transposed(self) -> "Matrix":
        turned = replace(
            self, rows=self.length, length=self.rows, row_stride=self.step, step=self.row_stride
        )
        return replace(turned, gate=self.gate.transposed) if self.gate else turned

    @property
    def struct(self) -> Struct:
        """Matrices, of kernel_src/tile/epilogue.h. The gate's follows."""
        strides = (self.row_stride, self.step, *self.batch_strides)
        own = Struct("Q" + "q" * len(strides), (self.slot, *strides))
        return own + self.gate.struct if self.gate else own


@lru_cache(maxsize=256)
def _matrix(name: str, *fields: Any) -> Matrix:
    """A layer's weights are the same at every m."""
    return Matrix(Slot(name), *fields)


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
    is_general: bool = False
    """Its epilogue may assume nothing of the extras' strides."""

    # These follow from the fields.
    m: ClassVar[int]
    n: ClassVar[int]
    k: ClassVar[int]
    batches: ClassVar[int]
    signature: ClassVar[Signature]

    @classmethod
    def of(
        cls, stacks: dict[str, Layout], activation: str | None, epilogue: Expression | None
    ) -> "GemmProblem":
        """From a, b, out and then the others, broadcast to their shapes with the batch axes."""
        a, _, c, *_ = layouts = stacks.values()
        k, (*batch, m, n) = a.shape[-1], c.shape
        of_b = [name in ("b", "gate") for name in stacks]

        def strides(at: int) -> list[int]:
            # The stride of an axis of one element means nothing, and must not pick the kernel.
            return [each.strides[at] * (each.shape[at] > 1) for each in layouts]

        outer, inner = strides(-2), strides(-1)
        down = Axis(m, tuple([it * (not is_b) for it, is_b in zip(outer, of_b, strict=True)]))
        batches = [Axis(size, tuple(strides(at))) for at, size in enumerate(batch)]
        batches = list(axes.merged(batches, 2, len(stacks))) if batch else []
        # Where the batches share B, and the rest follow each other, they are one tall product.
        for each in list(batches):
            if down.size == 1 and not any(compress(each.strides, of_b)):
                down = batches.pop(batches.index(each))
            elif each.strides == down.scaled(down.size):
                down = down._replace(size=down.size * batches.pop(batches.index(each)).size)
        sizes = tuple([each.size for each in batches]) or (1,)

        matrices = {}
        for at, (name, layout) in enumerate(stacks.items()):
            sides = down.size, n if at else k, down.strides[at], inner[at]
            if of_b[at]:
                sides = n, k, inner[at], outer[at]
            steps = tuple([each.strides[at] for each in batches]) or (0,)
            matrices[name] = _matrix(name, layout.dtype, layout.aligned, *sides, steps)
        gate = matrices.pop("gate", None)
        first, second, *results = matrices.values()
        if gate:
            second = replace(second, gate=gate)
        return cls(
            first, second, results[0], sizes, tuple(results[1:]), activation, epilogue, False
        )

    def __post_init__(self) -> None:
        a, b = self.a, self.b
        signature = Signature(a.dtype, b.dtype, self.c.dtype, a.along_rows, b.along_rows)
        batches = math.prod(self.batch_sizes)
        vars(self).update(m=a.rows, n=b.rows, k=a.length, batches=batches, signature=signature)

    @property
    def transposed(self) -> "GemmProblem":
        c, *extras = (each.transposed for each in (self.c, *self.extras))
        return replace(self, a=self.b, b=self.a, c=c, extras=tuple(extras))

    @property
    def products(self) -> int:
        """Two with a gate."""
        return 2 if self.b.gate else 1

    @property
    def c_takes_vectors(self) -> bool:
        return self.c.along_rows and self.c.has_whole_vectors

    def tiles(self, tile: Dim3) -> tuple[int, int, int]:
        """How many cover the result: down, across, and through the batches."""
        return ceil_div(self.m, tile[0]), ceil_div(self.n, tile[1]), self.batches

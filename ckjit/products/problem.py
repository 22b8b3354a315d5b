"""A matrix product as its kernels see it."""

import math
from collections.abc import Mapping
from dataclasses import replace
from functools import lru_cache
from itertools import compress
from typing import Any, ClassVar, NamedTuple, Self

from ckjit.arrays.coding import Coding
from ckjit.arrays.dtypes import DType
from ckjit.arrays.layout import Layout, Layouts
from ckjit.core import axes, checks
from ckjit.core.axes import Axis
from ckjit.core.fusion import Expression
from ckjit.core.matrix import Matrix
from ckjit.core.plan import Slot
from ckjit.errors import ArgumentTypeError
from ckjit.products.types import RESULT_TYPES, sum_type
from ckjit.support.arithmetic import ceil_div
from ckjit.support.values import value_class
from ckjit.targets import Dim3

_TYPE = f"(?:{'|'.join(dtype.name for dtype in RESULT_TYPES)})"
SIGNATURE_PATTERN = rf"(?P<types>{_TYPE}(?:-{_TYPE}-{_TYPE})?)_(?P<layout>[rc][rc]r)"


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
        cls,
        stacks: dict[str, Layout],
        activation: str | None,
        epilogue: Expression | None,
        may_join_rows: bool = True,
    ) -> "GemmProblem":
        """From a, b, out and then the others, broadcast to their shapes with the batch axes."""
        a, _, c, *_ = layouts = stacks.values()
        k, (*batch, m, n) = a.shape[-1], c.shape
        of_b = [name.partition(".")[0] in ("b", "gate") for name in stacks]

        def strides(at: int) -> list[int]:
            # The stride of an axis of one element means nothing, and must not pick the kernel.
            return [each.strides[at] * (each.shape[at] > 1) for each in layouts]

        outer, inner = strides(-2), strides(-1)
        down = Axis(m, tuple([it * (not is_b) for it, is_b in zip(outer, of_b, strict=True)]))
        batches = [Axis(size, tuple(strides(at))) for at, size in enumerate(batch)]
        batches = list(axes.merged(batches, 2, len(stacks))) if batch else []
        # Where the batches share B, and the rest follow each other, they are one tall product.
        for each in batches * may_join_rows:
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
    def transposed(self) -> Self:
        c, *extras = (each.transposed for each in (self.c, *self.extras))
        return replace(self, a=self.b, b=self.a, c=c, extras=tuple(extras))

    def with_batch_rank(self, rank: int) -> Self:
        """Returns it as a general kernel sees it, with as many axes as any sizes could need."""
        missing = rank - len(self.batch_sizes)
        a, b, c, *extras = (
            it.with_batch_axes(missing) for it in (self.a, self.b, self.c, *self.extras)
        )
        sizes = self.batch_sizes + (1,) * missing
        return replace(
            self, a=a, b=b, c=c, batch_sizes=sizes, extras=tuple(extras), is_general=True
        )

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


def check_gate(layouts: Layouts, codings: Mapping[str, Coding]) -> None:
    """One kernel loads b and its gate in one way."""
    if not (gate := layouts.get("gate")):
        return
    b = layouts["b"]
    checks.require_shape(gate, "gate", b.shape, "b's")
    if codings.get("gate") != codings.get("b"):
        raise ArgumentTypeError("gate and b differ in format, block or order; quantise them alike")
    for part in ("", ".values", ".scale", ".zero"):
        ours, theirs = layouts.get(f"gate{part}"), layouts.get(f"b{part}")
        if ours and theirs and ours.dtype is not theirs.dtype:
            raise ArgumentTypeError(
                f"gate{part} is {ours.dtype.name}, but b{part} is {theirs.dtype.name}; "
                "give them one type"
            )

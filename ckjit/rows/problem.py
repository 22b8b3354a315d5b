"""Rows and columns, with a stride in each of an operation's arrays."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from ckjit.arrays.dtypes import DType
from ckjit.arrays.layout import VECTOR_BYTES, Layout, Layouts
from ckjit.core import axes, checks
from ckjit.core.axes import Axes

# In a shorter row, the edges would cost about what the vectors save.
_LEAST_VECTORS_TO_PEEL = 32
ROWS_IN_VECTOR = 8


class Traits(NamedTuple):
    """What a template does with a row, as far as the choice of a tiling depends on it."""

    measures: bool = True
    writes: bool = True
    also_holds: tuple[str, ...] = ()
    """The arrays that stay in registers beside the first."""
    gathers: tuple[str, ...] = ()
    """Small arrays that are read element by element, rather than narrow the others' vectors."""
    peels: bool = False
    """Whether it can take rows that start anywhere. See kernel_src/rows/share.h."""
    best_items: int = 3
    """The most vectors that a thread should take. More repay a costly merge."""
    column_sums: tuple[str, ...] = ()
    """The results that are sums down the columns. The first is among the arrays."""


@dataclass(frozen=True)
class RowProblem:
    op: str
    layouts: Layouts
    options: Any
    arrays: tuple[str, ...]
    """The names of those that the axes have strides in, given or not. The data is the first."""
    written: tuple[str, ...]
    """Those that are given and written, and have the data's shape."""
    rows: Axes
    columns: Axes
    traits: Traits
    is_general: bool = False
    """Its kernels may assume nothing of the sizes and strides."""

    @property
    def data(self) -> Layout:
        return self.layouts[self.arrays[0]]

    @property
    def row_count(self) -> int:
        return axes.count(self.rows)

    @property
    def length(self) -> int:
        return axes.count(self.columns)

    @property
    def written_bytes(self) -> int:
        return sum(self.layouts[name].nbytes for name in self.written)

    @property
    def writes_one_run(self) -> bool:
        """Whether, in all that is written, each row is dense and follows the last."""
        return len(self.rows) == 1 and all(
            self.step(array) == "kUnit" and self.rows[0].strides[array] == self.length
            for array in map(self.arrays.index, self.written)
        )

    @property
    def real(self) -> DType:
        return checks.real_type(self.data.dtype, self.layouts["out"].dtype)

    @property
    def wide(self) -> bool:
        every = self.rows + self.columns
        return self.is_general or axes.needs_wide_offsets(every, self.row_count, self.length)

    @property
    def rows_are_adjacent(self) -> bool:
        """Whether neighbours in the data belong to different rows."""
        return 0 < abs(self.rows[0].strides[0]) < abs(self.columns[0].strides[0])

    @cached_property
    def width(self) -> int:
        """Of the widest vector that all allow. An array that the rows share may take two loads."""
        return self._full_width if self.peels else self._aligned_width(self._in_vectors)

    @cached_property
    def peels(self) -> bool:
        """Whether rows that vectors cannot walk whole are walked between their edges."""
        if self.is_general or not self.traits.peels or len(self.columns) > 1:
            return False
        is_long = self.length >= _LEAST_VECTORS_TO_PEEL * self._full_width
        if not is_long or self._aligned_width(self._in_vectors) == self._full_width:
            return False
        return all(map(self._lies_like_data, [0, *map(self.arrays.index, self.written)]))

    def varies_along_row(self, array: int) -> bool:
        return any(axis.strides[array] for axis in self.columns)

    def varies_by_row(self, array: int) -> bool:
        return self.is_general or any(axis.strides[array] for axis in self.rows)

    def step(self, array: int) -> str:
        """See kernel_src/rows/share.h."""
        if self.is_general:
            return "kAny"
        if not self.varies_along_row(array):
            return "kConstant"
        if self.peels:
            return "kUnit" if self._lies_like_data(array) else "kGathered"
        if self._aligned_width([array]) < self.width:
            return "kGathered" if self.columns[0].strides[array] else "kRepeated"
        sizes = [axis.size for axis in self.columns]
        steps = [axis.strides[array] for axis in self.columns]
        is_dense = steps == [math.prod(sizes[:at]) for at in range(len(sizes))]
        return "kUnit" if is_dense else "kAny"

    def has_vectors_across_rows(self, array: int) -> bool:
        """See kernel_src/rows/across_rows.h."""
        layout = self.layouts.get(self.arrays[array])
        if self.is_general or not (layout and layout.aligned and self.varies_along_row(array)):
            return False
        inner, *others = self.rows + self.columns
        widest = axes.vector_width(ROWS_IN_VECTOR, inner, others, [array])
        return widest == ROWS_IN_VECTOR == VECTOR_BYTES // layout.dtype.itemsize

    @cached_property
    def _in_vectors(self) -> list[int]:
        named = (at for at, name in enumerate(self.arrays) if name not in self.traits.gathers)
        return list(filter(self.varies_along_row, named))

    @cached_property
    def _full_width(self) -> int:
        streamed = [at for at in self._in_vectors if at == 0 or self.varies_by_row(at)]
        itemsizes = (self.layouts[self.arrays[at]].dtype.itemsize for at in streamed)
        return VECTOR_BYTES // max(itemsizes, default=VECTOR_BYTES)

    def _aligned_width(self, arrays: list[int]) -> int:
        if not all(self.layouts[self.arrays[at]].aligned for at in arrays):
            return 1
        inner, *others = self.columns + self.rows
        return axes.vector_width(self._full_width, inner, others, arrays)

    def _lies_like_data(self, array: int) -> bool:
        """Whether each of its rows is a run, as far from a vector's start as the data's row is."""
        is_run = self.columns[0].strides[array] == 1 and self.layouts[self.arrays[array]].aligned
        gaps = (axis.strides[array] - axis.strides[0] for axis in self.rows)
        return is_run and not any(gap % self._full_width for gap in gaps)


def strides_in(shape: tuple[int, ...], layout: Layout | None, own: list[int] | None) -> list[int]:
    """Returns an array's strides along `shape`. It has the axes `own`, or else broadcasts."""
    strides = [0] * len(shape)
    if layout is not None:
        every = range(len(shape)) if own is None else own
        trailing = every[len(every) - len(layout.shape) :]
        for axis, size, stride in zip(trailing, layout.shape, layout.strides, strict=True):
            strides[axis] = stride if size > 1 else 0
    return strides

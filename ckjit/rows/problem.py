"""Rows and columns, with a stride in each of an operation's arrays."""

import math
from dataclasses import dataclass
from typing import Any

from ckjit.arrays.dtypes import DType
from ckjit.arrays.layout import VECTOR_BYTES, Layout, Layouts
from ckjit.core import axes, checks
from ckjit.core.axes import Axes


@dataclass(frozen=True)
class RowProblem:
    op: str
    layouts: Layouts
    options: Any
    arrays: tuple[str, ...]
    """The names of those that the axes have strides in, whether given or not. x is the first."""
    written: tuple[str, ...]
    """Those that are given and written, and have x's shape."""
    rows: Axes
    columns: Axes
    is_general: bool = False
    """Its kernels may assume nothing of the sizes and strides."""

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
        return checks.real_type(self.layouts["x"].dtype, self.layouts["out"].dtype)

    @property
    def wide(self) -> bool:
        every = self.rows + self.columns
        return self.is_general or axes.needs_wide_offsets(every, self.row_count, self.length)

    @property
    def rows_are_adjacent(self) -> bool:
        """Whether neighbours in x belong to different rows."""
        return 0 < abs(self.rows[0].strides[0]) < abs(self.columns[0].strides[0])

    @property
    def width(self) -> int:
        """Of the widest vector that all allow. An array that the rows share may take two loads."""
        inner, *others = self.columns + self.rows
        varying = [at for at in range(len(self.arrays)) if self.varies_along_row(at)]
        layouts = {at: self.layouts[self.arrays[at]] for at in varying}
        if not all(layout.aligned for layout in layouts.values()):
            return 1
        streamed = [layouts[at] for at in varying if at == 0 or self.varies_by_row(at)]
        itemsize = max((layout.dtype.itemsize for layout in streamed), default=VECTOR_BYTES)
        return axes.vector_width(VECTOR_BYTES // itemsize, inner, others, varying)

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
        sizes = [axis.size for axis in self.columns]
        steps = [axis.strides[array] for axis in self.columns]
        is_dense = steps == [math.prod(sizes[:at]) for at in range(len(sizes))]
        return "kUnit" if is_dense else "kAny"


def strides_in(shape: tuple[int, ...], layout: Layout | None, own: list[int] | None) -> list[int]:
    """Returns an array's strides along x's axes. It has the axes `own`, or else broadcasts."""
    strides = [0] * len(shape)
    if layout is not None:
        trailing = range(len(shape) - len(layout.shape), len(shape))
        for axis, size, stride in zip(
            trailing if own is None else own, layout.shape, layout.strides, strict=True
        ):
            strides[axis] = stride if size > 1 else 0
    return strides

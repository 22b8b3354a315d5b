"""A normalisation as its kernel sees it: rows and columns, with a stride in each of its arrays."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from ckjit.arrays.dtypes import DType
from ckjit.arrays.layout import VECTOR_BYTES, Layout
from ckjit.dispatch.operation import Layouts
from ckjit.ops import axes, checks, fusion
from ckjit.ops.axes import Axes, Axis

# In the order of kernel_src/layernorm/layernorm.hip. The expressions' arrays follow.
ARRAYS = ("x", "residual", "weight", "bias", "out", "residual_out", "inverse")


class Options(NamedTuple):
    axes: tuple[int, ...]
    expressions: tuple[fusion.Expression, ...]
    """The prologue and the epilogue."""
    activation: str | None
    return_stats: bool
    dtype: DType | None

    @property
    def inputs(self) -> list[str]:
        return sorted({name for each in self.expressions for name in each.inputs})


@dataclass(frozen=True)
class LayernormProblem:
    op: str
    layouts: Layouts
    options: Options
    arrays: tuple[str, ...]
    """The names of those that the axes have strides in, whether given or not."""
    rows: Axes
    columns: Axes

    @classmethod
    def of(cls, op: str, layouts: Layouts, options: Options) -> "LayernormProblem":
        shape = layouts["x"].shape
        normalised = sorted(checks.distinct_axes(options.axes, shape))
        kept = [axis for axis in range(len(shape)) if axis not in normalised]
        own_axes = {"weight": normalised, "bias": normalised, "inverse": kept}
        slots = map(fusion.slot_name, options.inputs)
        arrays = (*ARRAYS, *(name for name in slots if name in layouts))
        strides = [_strides_in(shape, layouts.get(name), own_axes.get(name)) for name in arrays]
        every = [Axis(*axis) for axis in zip(shape, zip(*strides, strict=True), strict=True)]
        rows, columns = (
            axes.merged((every[axis] for axis in group), 0, len(arrays))
            for group in (kept, normalised)
        )
        # Other spellings of one call make an equal problem, and so share its tuning result.
        options = options._replace(axes=tuple(normalised), dtype=None)
        return cls(op, layouts, options, arrays, rows, columns)

    @property
    def row_count(self) -> int:
        return axes.count(self.rows)

    @property
    def length(self) -> int:
        return axes.count(self.columns)

    @property
    def written(self) -> list[str]:
        return [name for name in ("out", "residual_out") if name in self.layouts]

    @property
    def written_bytes(self) -> int:
        return sum(self.layouts[name].nbytes for name in self.written)

    @property
    def writes_one_run(self) -> bool:
        """Whether, in all that is written, each row is dense and follows the last."""
        return len(self.rows) == 1 and all(
            self.step(array) == "kUnit" and self.rows[0].strides[array] == self.length
            for array in map(ARRAYS.index, self.written)
        )

    @property
    def real(self) -> DType:
        return checks.real_type(self.layouts["x"].dtype, self.layouts["out"].dtype)

    @property
    def wide(self) -> bool:
        return axes.needs_wide_offsets(self.rows + self.columns, self.row_count, self.length)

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
        return any(axis.strides[array] for axis in self.rows)

    def step(self, array: int) -> str:
        """See kernel_src/layernorm/row.h."""
        if not self.varies_along_row(array):
            return "kConstant"
        sizes = [axis.size for axis in self.columns]
        is_dense = all(
            axis.strides[array] == math.prod(sizes[:at]) for at, axis in enumerate(self.columns)
        )
        return "kUnit" if is_dense else "kAny"


def _strides_in(shape: tuple[int, ...], layout: Layout | None, own: list[int] | None) -> list[int]:
    """Along each axis of x, for an array that has the axes `own`, or else broadcasts."""
    strides = [0] * len(shape)
    if layout is not None:
        trailing = range(len(shape) - len(layout.shape), len(shape))
        for axis, size, stride in zip(
            trailing if own is None else own, layout.shape, layout.strides, strict=True
        ):
            strides[axis] = stride if size > 1 else 0
    return strides

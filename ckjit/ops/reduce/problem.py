"""A reduction as its kernel sees it: kept axes and reduced axes, merged where memory allows."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from ckjit.arrays.dtypes import DType
from ckjit.arrays.layout import Layout

# Leaves room for an index to step past the end without wrapping.
_NARROW_LIMIT = 2**31 - 1


class Axis(NamedTuple):
    size: int
    stride: int
    out_stride: int = 0


@dataclass(frozen=True)
class ReduceProblem:
    """Both lists hold at least one axis, with the smallest stride first."""

    op: str
    dtype: DType
    out_dtype: DType
    aligned: bool
    kept: tuple[Axis, ...]
    reduced: tuple[Axis, ...]

    @classmethod
    def of(cls, op: str, x: Layout, reduced_axes: set[int], out: Layout) -> "ReduceProblem":
        axes = [Axis(size, stride) for size, stride in zip(x.shape, x.strides, strict=True)]
        kept = [axis for at, axis in enumerate(axes) if at not in reduced_axes and axis.size != 1]
        out_strides = [step for size, step in zip(out.shape, out.strides, strict=True) if size != 1]
        kept = [
            axis._replace(out_stride=step) for axis, step in zip(kept, out_strides, strict=True)
        ]
        reduced = [axes[at] for at in sorted(reduced_axes)]
        return cls(op, x.dtype, out.dtype, x.aligned, merged(kept), merged(reduced))

    @property
    def outputs(self) -> int:
        return math.prod(axis.size for axis in self.kept)

    @property
    def length(self) -> int:
        """Elements per output."""
        return math.prod(axis.size for axis in self.reduced)

    @property
    def needs_wide_offsets(self) -> bool:
        axes = self.kept + self.reduced
        reach = sum(axis.size * abs(axis.stride) for axis in axes)
        out_reach = sum(axis.size * abs(axis.out_stride) for axis in axes)
        return max(reach, out_reach, self.outputs, self.length) > _NARROW_LIMIT

    @property
    def runs_along_columns(self) -> bool:
        """Whether neighbours in memory belong to different outputs."""
        kept, reduced = self.kept[0], self.reduced[0]
        return kept.stride != 0 and (reduced.stride == 0 or abs(kept.stride) < abs(reduced.stride))


def merged(axes: Iterable[Axis]) -> tuple[Axis, ...]:
    """Broadcast axes, whose stride is 0, go last."""
    ordered = sorted(axes, key=lambda axis: (axis.stride == 0, abs(axis.stride)))
    if any(axis.size == 0 for axis in ordered):
        return (Axis(0, 0),)
    result: list[Axis] = []
    for axis in (axis for axis in ordered if axis.size > 1):
        last = result[-1] if result else None
        if last and axis[1:] == (last.size * last.stride, last.size * last.out_stride):
            result[-1] = last._replace(size=last.size * axis.size)
        else:
            result.append(axis)
    return tuple(result) or (Axis(1, 0),)

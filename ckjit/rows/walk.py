"""A reduction as its kernel sees it: kept axes and reduced axes, merged where memory allows."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from ckjit.arrays.layout import VECTOR_BYTES, Layout
from ckjit.core import axes
from ckjit.core.axes import Axes, Axis

# The arrays that each axis has a stride in, as in kernel_src/rows/walk.h.
OUT, INDEX, FIRST_INPUT = range(3)
# Up to so many additions to one running state, its rounding stays within a few ulps.
_MOST_PLAIN_ADDITIONS = 128


@dataclass(frozen=True)
class Walk:
    kept: Axes
    reduced: Axes
    itemsizes: tuple[int, ...]
    """Of each input."""
    aligned: bool
    wide: bool
    """Offsets, counts and indices have 64 bits."""
    short_row: int = 0
    """After the last row, this many outputs have one more element."""
    repeats: bool = False
    """The grid is too small, so each block takes several turns."""
    cascades: bool = False
    """A thread adds so much that it sums in a cascade."""

    @classmethod
    def of(
        cls,
        inputs: Sequence[Layout],
        reduced: set[int],
        out_strides: Sequence[int],
        index_strides: Sequence[int],
    ) -> "Walk":
        """Each sequence of strides has one for every axis of the inputs."""
        strides = zip(out_strides, index_strides, *(each.strides for each in inputs), strict=True)
        every = [Axis(*axis) for axis in zip(inputs[0].shape, strides, strict=True)]
        kept = merged((axis for at, axis in enumerate(every) if at not in reduced), len(inputs))
        gone = merged((every[at] for at in sorted(reduced)), len(inputs))
        wide = axes.needs_wide_offsets(kept + gone, axes.count(kept + gone), axes.count(kept))
        itemsizes = tuple(each.dtype.itemsize for each in inputs)
        return cls(kept, gone, itemsizes, all(each.aligned for each in inputs), wide)

    def generalised(self, kept_rank: int, reduced_rank: int) -> "Walk":
        """For a kernel that serves any sizes of so many axes."""
        kept, reduced = axes.padded(self.kept, kept_rank), axes.padded(self.reduced, reduced_rank)
        return replace(self, kept=kept, reduced=reduced, wide=True, repeats=True, cascades=True)

    @property
    def outputs(self) -> int:
        return axes.count(self.kept)

    @property
    def length(self) -> int:
        """Elements per output."""
        return axes.count(self.reduced)

    @property
    def input_bytes(self) -> int:
        return self.outputs * self.length * sum(self.itemsizes)

    @property
    def full_width(self) -> int:
        """Elements to a vector."""
        return max(1, VECTOR_BYTES // max(self.itemsizes))

    @property
    def runs_along_columns(self) -> bool:
        """Whether neighbours in memory belong to different outputs."""
        kept, reduced = (abs(each[0].strides[FIRST_INPUT]) for each in (self.kept, self.reduced))
        return kept != 0 and (reduced == 0 or kept < reduced)

    @property
    def inner(self) -> Axis:
        """The axis along which neighbours in memory lie."""
        return self.kept[0] if self.runs_along_columns else self.reduced[0]

    @property
    def inner_bytes(self) -> int:
        return self.inner.size * max(self.itemsizes)

    @property
    def is_contiguous(self) -> bool:
        """Along the inner axis, in every input."""
        return set(self.inner.strides[FIRST_INPUT:]) == {1}

    @property
    def aligned_width(self) -> int:
        """The widest vector into which the inner axis divides, always at aligned addresses."""
        kept, reduced = self.kept, self.reduced
        inner, *others = kept + reduced if self.runs_along_columns else reduced + kept
        inputs = range(FIRST_INPUT, len(inner.strides))
        return axes.vector_width(self.full_width, inner, others, inputs) if self.aligned else 1

    @property
    def cpp(self) -> str:
        counts = f"{len(self.kept)}, {len(self.reduced)}, {len(self.itemsizes)}"
        switches = f"{self.repeats}, {self.cascades}".lower()
        return f"Walk<{axes.offset_type(self.wide)}, {counts}, {switches}>"

    @property
    def name(self) -> str:
        switches = "_wide" * self.wide + "_repeating" * self.repeats + "_cascade" * self.cascades
        return f"axes{len(self.kept)}x{len(self.reduced)}{switches}"

    def pack(self, *members_after: int) -> bytes:
        every = self.kept + self.reduced
        return axes.pack(self.wide, self.outputs, self.length, *every, *members_after)


def merged(some: Iterable[Axis], inputs: int) -> Axes:
    return axes.merged(some, FIRST_INPUT, FIRST_INPUT + inputs)


def needs_cascade(additions: int) -> bool:
    """See kernel_src/common/cascade.h."""
    return additions > _MOST_PLAIN_ADDITIONS

"""What the two calls of a reduction each reduce.

The first call may treat some reduced axes as kept ones, and leave them to the second. That turns
a shape that vectors cannot walk into one that they can, at the price of more partial results.
"""

import math
from dataclasses import dataclass, replace

from ckjit.arrays.layout import VECTOR_BYTES
from ckjit.core import axes
from ckjit.core.axes import Axes, Axis
from ckjit.rows.walk import FIRST_INPUT, INDEX, OUT, Walk, merged

# Partial results are written and read again, so they must stay small beside the input.
_MIN_INPUT_PER_PARTIAL = 16
_LINE_BYTES = 128
# Runs of memory shorter than these waste much of the lines that they touch.
_SHORT_RUN_BYTES = 2 * _LINE_BYTES
_SHORT_ROW_BYTES = 8 * _LINE_BYTES


@dataclass(frozen=True)
class Regrouping:
    whole: Walk
    reduced: Axes
    """By the first call."""
    deferred: Axes = ()
    short_row: int = 0

    @classmethod
    def none(cls, walk: Walk) -> "Regrouping":
        return cls(walk, walk.reduced)

    @property
    def first(self) -> Walk:
        inputs = len(self.whole.itemsizes)
        kept = [
            Axis(axis.size, (step, 0, *axis.strides[FIRST_INPUT:]))
            for axis, _, step in self._partial_axes()
        ]
        return replace(
            self.whole, kept=merged(kept, inputs), reduced=self.reduced, short_row=self.short_row
        )

    def second(self, splits: int, state_bytes: int) -> Walk:
        """The first call leaves one dense array of states for each split."""
        kept: list[Axis] = []
        reduced = [Axis(splits, (0, 0, self.first.outputs))]
        for axis, is_deferred, step in self._partial_axes():
            moved = Axis(axis.size, (axis.strides[OUT], axis.strides[INDEX], step))
            (reduced if is_deferred else kept).append(moved)
        return Walk(merged(kept, 1), merged(reduced, 1), (state_bytes,), True, self.whole.wide)

    def _partial_axes(self) -> list[tuple[Axis, bool, int]]:
        """Each with whether it is deferred, and its step among the partial results."""
        flagged = [(axis, False) for axis in self.whole.kept]
        flagged += [(axis, True) for axis in self.deferred]
        found, step = [], 1
        for axis, is_deferred in sorted(flagged, key=lambda pair: pair[0].rank_in(FIRST_INPUT)):
            found.append((axis, is_deferred, step))
            step *= axis.size
        return found


def better_regrouping(walk: Walk, state_bytes: int) -> Regrouping | None:
    """One under which the first call reads whole vectors and lines, if the walk does not."""
    shortest = _MIN_INPUT_PER_PARTIAL * state_bytes // sum(walk.itemsizes)
    if not walk.is_contiguous:
        return None
    if walk.runs_along_columns:
        return _folded(Regrouping.none(walk), shortest)
    inner, *outer = walk.reduced
    has_whole_lines = walk.aligned_width == walk.full_width and walk.inner_bytes >= _SHORT_RUN_BYTES
    if not outer or has_whole_lines:
        return None
    if axes.count(outer) >= max(inner.size, shortest):
        as_columns = Regrouping(walk, tuple(outer), (inner,))
        return _folded(as_columns, shortest) or as_columns
    return Regrouping(walk, (inner,), tuple(outer)) if inner.size >= shortest else None


def _folded(regrouping: Regrouping, shortest: int) -> Regrouping | None:
    """Reads several narrow or odd rows, that follow each other in memory, as one wide row."""
    walk = regrouping.first
    columns, rows = walk.kept[0], walk.reduced[0]
    if len(walk.reduced) > 1 or set(rows.strides[FIRST_INPUT:]) != {columns.size}:
        return None
    if walk.aligned_width == walk.full_width and walk.inner_bytes >= _SHORT_ROW_BYTES:
        return None
    whole = _LINE_BYTES if walk.inner_bytes < _SHORT_ROW_BYTES else VECTOR_BYTES
    together = whole // math.gcd(whole, walk.inner_bytes)
    while together > 1 and rows.size // together < shortest:
        together //= 2
    reduced = (Axis(rows.size // together, rows.scaled(together)),)
    deferred = (*regrouping.deferred, rows._replace(size=together))
    folded = Regrouping(regrouping.whole, reduced, deferred, rows.size % together * columns.size)
    # Among sliding windows, another kept axis may come between the two.
    is_one_row = folded.first.kept[0].size == together * columns.size
    return folded if together > 1 and is_one_row else None

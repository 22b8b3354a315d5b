"""Launches of kernel_src/rows/sums.hip, which adds up what an earlier kernel has left in parts."""

from collections.abc import Sequence

from ckjit.arrays.dtypes import DType
from ckjit.core import axes
from ckjit.core.axes import Axis
from ckjit.core.plan import Launch, Slot
from ckjit.rows.mappings import Columns, Mapping
from ckjit.rows.problem import RowProblem
from ckjit.rows.strategies import BLOCKWISE, Stage
from ckjit.rows.walk import Walk, merged
from ckjit.targets import Target

COLUMN_PARTS = Slot("column_parts")
# The parts are in the cache, so narrow strips in many blocks answer soonest.
_MAPPING = Columns(1, 256, 8, vectors=False, slots=8)


def sum_of_parts(
    op: str, walk: Walk, real: DType, slots: Sequence[Slot], target: Target, is_general: bool
) -> Launch:
    """`slots` are the parts, and then one or two results, whose parts lie side by side."""
    mapping: Mapping = _MAPPING if is_general else _MAPPING.at_its_best(walk, target)
    name, count = BLOCKWISE + "-threadwise" * mapping.threadwise, len(slots) - 1
    stage = Stage("kWhole", name, mapping, walk, 1, count * real.itemsize)
    id = f"{op}_sums{count}_{real.name}_{{}}"
    kernel = stage.kernel(target, "rows/sums.hip", id, REAL_TYPE=real)
    kernel.op = op
    return stage.launch(target, kernel, (*slots[:2], slots[-1]))


def walk_of_parts(kept: Sequence[tuple[int, int, int]], reduced: tuple[int, int]) -> Walk:
    """A kept axis is its size and its steps in the results and the parts. The other has one."""
    outputs = merged((Axis(size, (out, 0, step)) for size, out, step in kept), 1)
    parts = (Axis(reduced[0], (0, 0, reduced[1])),)
    wide = axes.needs_wide_offsets(outputs + parts, axes.count(outputs + parts))
    return Walk(outputs, parts, (1,), True, wide)


def sum_of_columns(problem: RowProblem, parts: int, target: Target) -> Launch:
    """Ends the work of kernel_src/rows/column_sums.h."""
    sums, columns = problem.traits.column_sums, problem.columns
    result = problem.arrays.index(sums[0])
    kept = [
        (it.size, it.strides[result], axes.count(columns[:at])) for at, it in enumerate(columns)
    ]
    walk = walk_of_parts(kept, (parts, problem.length))
    walk = walk.generalised(len(columns), 1) if problem.is_general else walk
    slots = (COLUMN_PARTS, *map(Slot, sums))
    return sum_of_parts(problem.op, walk, problem.real, slots, target, problem.is_general)

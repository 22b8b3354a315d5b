"""Instances of kernel_src/reduce/reduce.hip, and their launches."""

import struct
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

from ckjit.arrays.dtypes import FP32, DType
from ckjit.arrays.layout import VECTOR_BYTES
from ckjit.dispatch.operation import Instance
from ckjit.dispatch.plan import Launch, Plan, Slot, ceil_div
from ckjit.jit.template import Kernel, built_in_kernel
from ckjit.ops.reduce.geometry import THREADS, Geometry, loads_in_flight
from ckjit.ops.reduce.problem import Axis, ReduceProblem, merged
from ckjit.targets import Target, max_grid_x


@dataclass(frozen=True)
class ReduceInstance(Instance[ReduceProblem]):
    """Threads, and their vectors of `width` elements, run along rows or along columns."""

    op = "reduce"

    reduction: str
    dtype: DType
    out_dtype: DType
    columns: bool
    width: int
    ranks: tuple[int, int]
    """How many kept and how many reduced axes it walks."""
    wide: bool
    """Offsets have 64 bits."""
    of_partials: bool = False
    """It is the second call of a reduction that was split between blocks."""

    @property
    def id(self) -> str:
        types = "-".join(dict.fromkeys((self.dtype.name, self.out_dtype.name)))
        return (
            f"reduce_{self.reduction}_{types}_{'columns' if self.columns else 'rows'}"
            f"_vector{self.width}_axes{self.ranks[0]}x{self.ranks[1]}"
            f"{'_wide' * self.wide}{'_partials' * self.of_partials}"
        )

    def obstacle(self, problem: ReduceProblem, target: Target) -> str | None:
        serving = ranked_instances(problem)
        if self in serving:
            return None
        return f"the call's op, types, axes or alignment need one such as {serving[0].id}"

    def plan(self, problem: ReduceProblem, target: Target, compute_units: int) -> Plan:
        geometry = self._geometry(problem, target)
        first = self._launch(problem, geometry, Slot.FIRST_INPUT, problem.length)
        if geometry.splits == 1:
            return Plan((first,))
        partials = _partials_problem(problem, geometry.splits)
        finisher = replace(ranked_instances(partials)[0], of_partials=True)
        whole = finisher._geometry(partials, target)._replace(splits=1)
        second = finisher._launch(partials, whole, Slot.WORKSPACE, problem.length)
        return Plan((first, second), geometry.splits * problem.outputs * FP32.itemsize)

    def _geometry(self, problem: ReduceProblem, target: Target) -> Geometry:
        if self.columns:
            return Geometry.of(True, problem.outputs // self.width, problem.length, target)
        return Geometry.of(False, problem.outputs, ceil_div(problem.length, self.width), target)

    def _launch(
        self, problem: ReduceProblem, geometry: Geometry, source: Slot, count: int
    ) -> Launch:
        kept, reduced = problem.kept, problem.reduced
        outputs, length = problem.outputs, problem.length
        if self.columns:
            kept, outputs = _in_vectors(kept, self.width), outputs // self.width
        else:
            reduced = _in_vectors(reduced, self.width)
            # A row of one axis is counted in elements, since the kernel peels its ends.
            length //= self.width if len(reduced) > 1 else 1
        arguments = (
            *(source, Slot.OUT, Slot.WORKSPACE, Slot.ALPHA, Slot.BETA, float(count)),
            *(geometry.parts.bit_length() - 1, outputs, length, problem.kept[0].out_stride),
            self._pack(kept, [axis.stride for axis in kept]),
            self._pack(kept, [axis.out_stride for axis in kept]),
            self._pack(reduced, [axis.stride for axis in reduced]),
        )
        blocks = min(ceil_div(outputs, THREADS // geometry.parts), max_grid_x(THREADS))
        return Launch(_kernel(self), (blocks, geometry.splits, 1), THREADS, arguments)

    def _pack(self, axes: Sequence[Axis], strides: list[int]) -> bytes:
        code = "q" if self.wide else "i"
        return struct.pack(f"<{2 * len(axes)}{code}", *(axis.size for axis in axes), *strides)


def ranked_instances(problem: ReduceProblem) -> list[ReduceInstance]:
    """With vectors if memory allows, then the two that take any strides."""
    columns = problem.runs_along_columns
    width = VECTOR_BYTES // problem.dtype.itemsize
    mappings = [(columns, width)] if _allows_vectors(problem, columns, width) else []
    ranks = (len(problem.kept), len(problem.reduced))
    types = (problem.dtype, problem.out_dtype)
    return [
        ReduceInstance(problem.op, *types, *mapping, ranks, problem.needs_wide_offsets)
        for mapping in (*mappings, (columns, 1), (not columns, 1))
    ]


def _allows_vectors(problem: ReduceProblem, columns: bool, width: int) -> bool:
    inner, *others = problem.kept + problem.reduced if columns else problem.reduced + problem.kept
    if inner.stride != 1 or inner.size < width:
        return False
    if not columns and len(problem.reduced) == 1:
        return True
    steps = [inner.size, *(axis.stride for axis in others)]
    return problem.aligned and all(step % width == 0 for step in steps)


def _in_vectors(axes: tuple[Axis, ...], width: int) -> tuple[Axis, ...]:
    size, stride, out_stride = axes[0]
    return (Axis(size // width, stride * width, out_stride * width), *axes[1:])


def _partials_problem(problem: ReduceProblem, splits: int) -> ReduceProblem:
    """The first call leaves one dense array of outputs for each split."""
    kept, stride = [], 1
    for axis in problem.kept:
        kept.append(axis._replace(stride=stride))
        stride *= axis.size
    across = (Axis(splits, stride),)
    return ReduceProblem(problem.op, FP32, problem.out_dtype, True, merged(kept), across)


@lru_cache(maxsize=1024)
def _kernel(instance: ReduceInstance) -> Kernel:
    operation = instance.reduction.title()
    return built_in_kernel(
        "reduce/reduce.hip",
        instance.id,
        IN_TYPE=instance.dtype,
        OUT_TYPE=instance.out_dtype,
        OPERATION=f"OfPartials<{operation}>" if instance.of_partials else operation,
        OFFSET_TYPE="i64" if instance.wide else "i32",
        KEPT_RANK=instance.ranks[0],
        REDUCED_RANK=instance.ranks[1],
        COLUMNS=instance.columns,
        WIDTH=instance.width,
        THREADS=THREADS,
        LOADS_IN_FLIGHT=loads_in_flight(instance.columns),
    )

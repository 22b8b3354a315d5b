"""Operations that measure each row and then write it, on kernel_src/rows/tiling.h."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar

from ckjit.arrays.dtypes import DType
from ckjit.arrays.layout import Layouts
from ckjit.core import axes, checks
from ckjit.core.axes import Axis
from ckjit.core.fusion import Expression
from ckjit.core.instance import Instance
from ckjit.core.listed import ListedInstance
from ckjit.core.naming import element_type, types_in_id
from ckjit.core.operation import Choices, Operation, Result
from ckjit.core.parameters import ExpressionIn
from ckjit.core.plan import PARTIALS, Launch, Plan, Slot
from ckjit.core.sharding import Sharding, along
from ckjit.errors import ArgumentError
from ckjit.jit.source import digest
from ckjit.jit.template import Kernel, built_in_kernel
from ckjit.rows.expressions import expression_parameters, expressions_of, input_slots
from ckjit.rows.problem import RowProblem, Traits, strides_in
from ckjit.rows.sums import COLUMN_PARTS, sum_of_columns
from ckjit.rows.tiling import Tiling
from ckjit.rows.tiling_ranking import general_tiling, ranked_tilings
from ckjit.rows.walk import needs_cascade
from ckjit.runtime.device import Start
from ckjit.support.arithmetic import ceil_div
from ckjit.targets import MAX_BLOCK_THREADS, Target

_PASSES = {"resident": {"kResident": ""}, "chunked": {"kChunked": ""}}
_PASSES |= {"split": {"kMeasureSplit": "_measure", "kWriteSplit": ""}, "cluster": {"kResident": ""}}
_PASSES["loops"] = _PASSES["chunked"]
_THREADS = [2**bits for bits in range(MAX_BLOCK_THREADS.bit_length())]


class RowOperation(Operation[RowProblem]):
    """An operation on rows.

    Its kernel takes the tiling, the partial states, `kernel_arguments` and the inputs. It has the
    option `axis`, and may have expressions with `inputs`.
    """

    template: ClassVar[str]
    arrays: ClassVar[tuple[str, ...]] = ("x", "out")
    """The data, then those that have its shape or broadcast to it, or are in the next two."""
    shared_by_rows: ClassVar[tuple[str, ...]] = ()
    """Arrays with the shape of a row."""
    one_for_each_row: ClassVar[tuple[str, ...]] = ()
    state_reals: ClassVar[int]
    """The size of what is measured of a row."""
    traits: ClassVar[Traits] = Traits()
    works_in_place = frozenset({("out", "x")})
    algorithm_fields: ClassVar[Choices] = {"algorithm": tuple(_PASSES), "threads": _THREADS}
    id_differences = "_gathering|_repeating|_cascade|_large"

    def variant(self, problem: RowProblem) -> tuple[str | None, dict[str, Any]]:
        """Returns a word for the id, and the template's own parameters."""
        return None, {}

    def typed_arrays(self) -> list[str]:
        """Returns those whose types the template is told, and the id shows."""
        return [name for name in self.arrays if name not in self.one_for_each_row]

    def type_parameter(self, name: str) -> str:
        return f"{name.upper()}_TYPE"

    def kernel_arguments(self, problem: RowProblem) -> tuple[Any, ...]:
        return tuple(map(Slot, self.arrays))

    def with_other_launches(self, plan: Plan, problem: RowProblem, target: Target) -> Plan:
        """Returns the whole plan, given that of the row kernel."""
        return plan

    def row_axes(self, shape: tuple[int, ...], options: Any) -> list[int]:
        """Returns the axes that make a row."""
        return sorted(checks.reduced_axes(options.axis, shape))

    def check_layouts(self, layouts: Layouts, options: Any) -> None:
        shape, whose = layouts[self.data].shape, f"that of {self.data}"
        if not (along := self.row_axes(shape, options)) and not options.axis:
            raise ArgumentError("axis is empty; name the axes to normalise over")
        for name in (each for each in layouts if each != "out"):
            if name in self.shared_by_rows:
                row_shape = tuple(shape[axis] for axis in along)
                checks.require_shape(layouts[name], name, row_shape, "that of the normalised axes")
            elif name in self.one_for_each_row:
                checks.require_shape(layouts[name], name, kept(shape, along), "one for each row")
            elif name in (*self.written(options), *self.required):
                checks.require_shape(layouts[name], name, shape, whose)
            else:
                checks.require_broadcast(layouts[name], name, shape, whose)

    def results(self, layouts: Layouts, options: Any, dtype: DType | None) -> dict[str, Result]:
        data = layouts[self.data]
        return {"out": Result(data.shape, dtype or data.dtype, like=self.data)}

    def shardings(self, layouts: Layouts, options: Any) -> Iterator[Sharding]:
        shape = layouts[self.data].shape
        others = [at for at in range(len(shape)) if at not in self.row_axes(shape, options)]
        by_row = [name for name in self.one_for_each_row if name in layouts]
        whole = [name for name in layouts if name not in (*by_row, *self.shared_by_rows)]
        for place, axis in enumerate(others):
            yield along(axis - len(shape), layouts, whole) | along(
                place - len(others), layouts, by_row
            )

    def describe(self, layouts: Layouts, options: Any) -> RowProblem:
        shape = layouts[self.data].shape
        along = self.row_axes(shape, options)
        others = [axis for axis in range(len(shape)) if axis not in along]
        own = dict.fromkeys(self.shared_by_rows, along)
        own |= dict.fromkeys(self.one_for_each_row, others)
        arrays = (*self.arrays, *filter(layouts.get, input_slots(options)))
        strides = [strides_in(shape, layouts.get(name), own.get(name)) for name in arrays]
        every = [Axis(*axis) for axis in zip(shape, zip(*strides, strict=True), strict=True)]
        rows, columns = (
            axes.merged((every[at] for at in group), 0, len(arrays)) for group in (others, along)
        )
        # Other spellings of one call make an equal problem, and so share its tuning result.
        usual: dict[str, Any] = {"axis": tuple(along)} if "axis" in self.parameters else {}
        for name, kind in self.kinds(ExpressionIn).items():
            usual[name] = getattr(options, name) or Expression(
                name, kind.variable, kind.variable, ()
            )
        options = options._replace(dtype=None, **usual)
        written = tuple(it for it in self.written(options) if it in layouts and it in arrays)
        return RowProblem(self.name, layouts, options, arrays, written, rows, columns, self.traits)

    def instances(self, problem: RowProblem, target: Target) -> list[Instance[RowProblem]]:
        return [*self.row_instances(problem, target)]

    def row_instances(self, problem: RowProblem, target: Target) -> list["RowInstance"]:
        by_row = (*self.one_for_each_row, *self.traits.column_sums)
        given = (it for it in problem.arrays if it in problem.layouts and it not in by_row)
        steps = "".join(problem.step(problem.arrays.index(name))[1].lower() for name in given)
        back = "peeled_" * problem.peels + f"axes{len(problem.rows)}x{len(problem.columns)}"
        back += f"_steps-{steps}" * (set(steps) != {"u"}) + "_wide" * problem.wide
        start, tilings = self.start_of_id(problem), ranked_tilings(problem, target)
        return [RowInstance(self, f"{start}_{each.name}_{back}", each) for each in tilings]

    def general_plans(
        self, layouts: Layouts, options: Any, target: Target, compute_units: int
    ) -> Iterator[Plan]:
        own = self.describe(layouts, options)
        rank = len(self.row_axes(own.data.shape, options))
        rows = axes.padded(own.rows, len(own.data.shape) - rank)
        problem = replace(own, rows=rows, columns=axes.padded(own.columns, rank), is_general=True)
        id = f"{self.start_of_id(problem)}_general_axes{len(rows)}x{rank}"
        yield RowInstance(self, id, general_tiling(problem)).plan(problem, target, compute_units)

    def start_of_id(self, problem: RowProblem) -> str:
        data, *others = self.typed_arrays()
        types = types_in_id(problem.layouts, others, ("out", *self.required), data)
        front = [self.name, types, self.variant(problem)[0]]
        if any(each.text != each.variable for each in expressions_of(problem)):
            front.append(f"fused-{digest(expression_parameters(problem))[:8]}")
        return "_".join(filter(None, front))


@dataclass(frozen=True, repr=False)
class RowInstance(ListedInstance[RowProblem]):
    operation: RowOperation
    tiling: Tiling

    @property
    def algorithm(self) -> str:
        return self.tiling.kind

    @property
    def threads(self) -> int:
        return self.tiling.parts

    def plan(self, problem: RowProblem, target: Target, compute_units: int) -> Plan:
        operation, tiling, length = self.operation, self.tiling, problem.length
        split_length = tiling.split_length(problem, target)
        grid = (tiling.grid_x(problem, target), max(1, ceil_div(length, split_length)), 1)
        counts = (problem.row_count, length, split_length)
        arguments = (
            *(axes.pack(problem.wide, *problem.rows, *problem.columns, *counts), PARTIALS),
            *(*operation.kernel_arguments(problem), *map(Slot, input_slots(problem.options))),
        )
        is_large = not target.can_cache(problem.written_bytes)
        cascades = problem.is_general or needs_cascade(split_length // tiling.chunk)
        kernel, threads = partial(self._kernel, problem, cascades), tiling.threads(problem)
        launches = []
        for each in _PASSES[tiling.kind] if problem.row_count else ():
            if each != "kMeasureSplit" or problem.traits.measures:
                twin = partial(kernel, each, not is_large)
                launches.append(
                    Launch(kernel(each, is_large), grid, threads, arguments, 0, Start.EARLY, twin)
                )
        states = problem.row_count * grid[1] * (tiling.kind == "split")
        workspace = {PARTIALS: states * operation.state_reals * problem.real.itemsize}
        if sums := problem.traits.column_sums:
            parts = grid[0] * (1 if tiling.is_held else tiling.rows_to_a_block(problem))
            launches += [sum_of_columns(problem, parts, target)] if length else []
            workspace[COLUMN_PARTS] = parts * length * len(sums) * problem.real.itemsize
        return operation.with_other_launches(Plan(tuple(launches), workspace), problem, target)

    def _kernel(self, problem: RowProblem, cascades: bool, which: str, is_large: bool) -> Kernel:
        operation, tiling = self.operation, self.tiling
        suffix = "_gathering" * tiling.gathers_short_rows(problem)
        suffix += "".join(f"_traded{at}" for at in tiling.traded_arrays(problem))
        suffix += "_repeating" * tiling.exceeds_grid(problem) + "_cascade" * cascades
        typed = operation.typed_arrays()
        kernel = built_in_kernel(
            operation.template,
            self.id + _PASSES[tiling.kind][which] + suffix + "_large" * is_large,
            TILING_DEFINITION=tiling.definition(problem, which, cascades, is_large),
            BOUNDS=tiling.bounds(problem),
            **{
                operation.type_parameter(name): element_type(problem.layouts, name)
                for name in typed
            },
            **expression_parameters(problem),
            **operation.variant(problem)[1],
        )
        kernel.op = self.op
        return kernel


def kept(shape: tuple[int, ...], along: Collection[int]) -> tuple[int, ...]:
    """Returns the shape of an array with one element for each row."""
    return tuple(size for axis, size in enumerate(shape) if axis not in along)

"""Operations that measure each row of x and then write it, on kernel_src/rows/tiling.h."""

from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar

from ckjit.arrays.dtypes import DType
from ckjit.arrays.layout import Layouts
from ckjit.core import axes, checks, fusion
from ckjit.core.axes import Axis
from ckjit.core.fusion import Expression
from ckjit.core.listed import ListedInstance
from ckjit.core.naming import element_type, types_in_id
from ckjit.core.operation import Choices, Operation, Result
from ckjit.core.parameters import ExpressionIn
from ckjit.core.plan import PARTIALS, Launch, Plan, Slot
from ckjit.errors import ArgumentError
from ckjit.jit.source import digest
from ckjit.jit.template import Kernel, built_in_kernel
from ckjit.rows.problem import RowProblem, strides_in
from ckjit.rows.tiling import GENERAL_TILING, Tiling, ranked_tilings
from ckjit.rows.walk import needs_cascade
from ckjit.runtime.device import Start
from ckjit.support.arithmetic import ceil_div
from ckjit.targets import MAX_BLOCK_THREADS, Target, max_grid_x

_PASSES = {"resident": {"kResident": ""}, "chunked": {"kChunked": ""}}
_PASSES["split"] = {"kMeasureSplit": "_measure", "kWriteSplit": ""}
_THREADS = [2**bits for bits in range(MAX_BLOCK_THREADS.bit_length())]


class RowOperation(Operation[RowProblem]):
    """An operation on rows.

    Its kernel takes the tiling, the partial states, `arrays`, `further_arguments` and the inputs.
    It has the option `axis`, and may have expressions with `inputs`.
    """

    template: ClassVar[str]
    arrays: ClassVar[tuple[str, ...]] = ("x", "out")
    """Each has x's shape or broadcasts to it, unless it is in one of the next two."""
    shared_by_rows: ClassVar[tuple[str, ...]] = ()
    """Arrays with the shape of a row."""
    one_for_each_row: ClassVar[tuple[str, ...]] = ()
    state_reals: ClassVar[int]
    """The size of what is measured of a row."""
    works_in_place = frozenset({("out", "x")})
    algorithm_fields: ClassVar[Choices] = {"algorithm": tuple(_PASSES), "threads": _THREADS}
    id_differences = "_gathering|_repeating|_cascade|_large"

    @abstractmethod
    def variant(self, options: Any) -> tuple[str | None, dict[str, Any]]:
        """Returns a word for the id, and the template's own parameters."""

    @property
    def element_arrays(self) -> list[str]:
        return [name for name in self.arrays if name not in self.one_for_each_row]

    def further_arguments(self, problem: RowProblem) -> tuple[Any, ...]:
        return ()

    def check_layouts(self, layouts: Layouts, options: Any) -> None:
        shape = layouts["x"].shape
        if not (along := sorted(checks.distinct_axes(options.axis, shape))):
            raise ArgumentError("axis is empty; name the axes to normalise over")
        for name in (each for each in layouts if each != "out"):
            if name in self.shared_by_rows:
                row_shape = tuple(shape[axis] for axis in along)
                checks.require_shape(layouts[name], name, row_shape, "that of the normalised axes")
            elif name in self.written(options):
                checks.require_shape(layouts[name], name, shape, "that of x")
            else:
                checks.require_broadcast(layouts[name], name, shape, "that of x")

    def results(self, layouts: Layouts, options: Any, dtype: DType | None) -> dict[str, Result]:
        return {"out": Result(layouts["x"].shape, dtype or layouts["x"].dtype, like="x")}

    def describe(self, layouts: Layouts, options: Any) -> RowProblem:
        shape = layouts["x"].shape
        along = sorted(checks.distinct_axes(options.axis, shape))
        kept = [axis for axis in range(len(shape)) if axis not in along]
        own = dict.fromkeys(self.shared_by_rows, along) | dict.fromkeys(self.one_for_each_row, kept)
        arrays = (*self.arrays, *filter(layouts.get, _input_slots(options)))
        strides = [strides_in(shape, layouts.get(name), own.get(name)) for name in arrays]
        every = [Axis(*axis) for axis in zip(shape, zip(*strides, strict=True), strict=True)]
        rows, columns = (
            axes.merged((every[axis] for axis in group), 0, len(arrays)) for group in (kept, along)
        )
        # Other spellings of one call make an equal problem, and so share its tuning result.
        expressions = {
            name: getattr(options, name) or Expression(name, kind.variable, kind.variable, ())
            for name, kind in self.kinds(ExpressionIn).items()
        }
        options = options._replace(axis=tuple(along), dtype=None, **expressions)
        written = tuple(filter(layouts.get, self.written(options)))
        return RowProblem(self.name, layouts, options, arrays, written, rows, columns)

    def instances(self, problem: RowProblem, target: Target) -> list["RowInstance"]:
        given = filter(problem.layouts.get, (*self.element_arrays, *_input_slots(problem.options)))
        steps = "".join(problem.step(problem.arrays.index(name))[1].lower() for name in given)
        back = f"axes{len(problem.rows)}x{len(problem.columns)}"
        back += f"_steps-{steps}" * (set(steps) != {"u"}) + "_wide" * problem.wide
        start, tilings = self._start_of_id(problem), ranked_tilings(problem, target)
        return [RowInstance(self, f"{start}_{each.name}_{back}", each) for each in tilings]

    def general_plans(
        self, layouts: Layouts, options: Any, target: Target, compute_units: int
    ) -> Iterator[Plan]:
        own = self.describe(layouts, options)
        rank = len(own.options.axis)
        rows = axes.padded(own.rows, len(layouts["x"].shape) - rank)
        problem = replace(own, rows=rows, columns=axes.padded(own.columns, rank), is_general=True)
        id = f"{self._start_of_id(problem)}_general_axes{len(rows)}x{rank}"
        yield RowInstance(self, id, GENERAL_TILING).plan(problem, target, compute_units)

    def _start_of_id(self, problem: RowProblem) -> str:
        types = types_in_id(problem.layouts, self.element_arrays[1:])
        front = [self.name, types, self.variant(problem.options)[0]]
        if any(each.text != each.variable for each in _expressions(problem)):
            front.append(f"fused-{digest(_expression_parameters(problem))[:8]}")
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
        splits = max(1, ceil_div(length, split_length))
        grid = (min(tiling.blocks(problem), max_grid_x(tiling.threads)), splits, 1)
        counts = (problem.row_count, length, split_length)
        arguments = (
            *(axes.pack(problem.wide, *problem.rows, *problem.columns, *counts), PARTIALS),
            *(*map(Slot, operation.arrays), *operation.further_arguments(problem)),
            *map(Slot, _input_slots(problem.options)),
        )
        is_large = not target.can_cache(problem.written_bytes)
        cascades = problem.is_general or needs_cascade(split_length // tiling.chunk)
        kernel = partial(self._kernel, problem, cascades)
        launches = []
        for each in _PASSES[tiling.kind]:
            launch = Launch(kernel(each, is_large), grid, tiling.threads, arguments, 0, Start.EARLY)
            launches.append(launch._replace(twin=partial(kernel, each, not is_large)))
        states = problem.row_count * splits * (tiling.kind == "split")
        state_bytes = operation.state_reals * problem.real.itemsize
        return Plan(tuple(launches), {PARTIALS: states * state_bytes})

    def _kernel(self, problem: RowProblem, cascades: bool, which: str, is_large: bool) -> Kernel:
        operation, tiling = self.operation, self.tiling
        gathers = tiling.gathers_short_rows(problem)
        repeats = problem.is_general or tiling.blocks(problem) > max_grid_x(tiling.threads)
        constants = {
            **{"kRowRank": len(problem.rows), "kColumnRank": len(problem.columns)},
            **{"kThreads": tiling.threads, "kParts": tiling.parts, "kStride": tiling.side_by_side},
            **{"kItems": tiling.items, "kSureItems": tiling.sure_items, "kWidth": tiling.width},
            **{"kGathersShortRows": gathers, "kGridIsTooSmall": repeats},
            **{"kCascades": cascades, "kSparesCache": not is_large},
        }
        members = "".join(f"static constexpr int {key} = {it:d}; " for key, it in constants.items())
        steps = ", ".join(map(problem.step, range(len(problem.arrays))))
        definition = (
            f"struct Config {{ using Real = {problem.real.cpp}; {members}"
            f"using Offset = {axes.offset_type(problem.wide)}; "
            f"static constexpr Pass kPass = {which}; }}; using Tiling = RowTiling<Config, {steps}>"
        )
        suffix = "_gathering" * gathers + "_repeating" * repeats + "_cascade" * cascades
        typed = operation.element_arrays
        kernel = built_in_kernel(
            operation.template,
            self.id + _PASSES[tiling.kind][which] + suffix + "_large" * is_large,
            TILING_DEFINITION=definition,
            **{f"{name.upper()}_TYPE": element_type(problem.layouts, name) for name in typed},
            **_expression_parameters(problem),
            **operation.variant(problem.options)[1],
        )
        kernel.op = self.op
        return kernel


def _input_slots(options: Any) -> list[str]:
    return list(map(fusion.slot_name, getattr(options, "inputs", ())))


def _expressions(problem: RowProblem) -> list[Expression]:
    return [each for each in problem.options if isinstance(each, Expression)]


def _expression_parameters(problem: RowProblem) -> dict[str, str]:
    """A user's names appear only as the parameters of the function that holds the expression."""
    declared, operands, parameters = "", {}, {}
    for number, name in enumerate(getattr(problem.options, "inputs", ())):
        slot, variable = fusion.slot_name(name), f"input{number}"
        if slot in problem.arrays:
            array = problem.arrays.index(slot)
            once = "true" if problem.varies_by_row(array) else "false"
            declared += f", const {element_type(problem.layouts, slot)}* {variable}"
            operands[name] = f"load<{array}, {once}>(mine, {variable})"
        else:
            declared += f", Real {variable}"
            operands[name] = variable
    for expression in _expressions(problem):
        prefix, names = expression.argument.upper(), expression.inputs
        parameters["INPUT_PARAMETERS"], parameters[prefix] = declared, expression.cpp
        parameters[f"{prefix}_PARAMETERS"] = "".join(f", Real {name}" for name in names)
        parameters[f"{prefix}_ARGUMENTS"] = "".join(f", {operands[name]}" for name in names)
    return parameters

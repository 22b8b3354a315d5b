"""Instances of kernel_src/layernorm/layernorm.hip, and their launches."""

from dataclasses import dataclass
from functools import partial

from ckjit.dispatch.plan import PARTIALS, Launch, Plan, Slot, ceil_div
from ckjit.jit.source import digest
from ckjit.jit.template import Kernel, built_in_kernel
from ckjit.ops import axes, fusion
from ckjit.ops.cascade import needs_cascade
from ckjit.ops.layernorm.problem import ARRAYS, LayernormProblem
from ckjit.ops.layernorm.tiling import Tiling, ranked_tilings
from ckjit.ops.listed import ListedInstance
from ckjit.ops.naming import element_type, types_in_id
from ckjit.runtime.device import Start
from ckjit.targets import Target, max_grid_x

_POINTERS = (*ARRAYS[:-1], "mean", "inverse")
_STAGES = {
    "resident": {"kResident": ""},
    "chunked": {"kChunked": ""},
    "split": {"kMeasureSplit": "_measure", "kWriteSplit": ""},
}
_MAX_ELEMENTS_FOR_EARLY_WEIGHTS = 16


@dataclass(frozen=True)
class LayernormInstance(ListedInstance[LayernormProblem]):
    op = "layernorm"

    tiling: Tiling

    @property
    def algorithm(self) -> str:
        return self.tiling.kind

    def listed_for(self, problem: LayernormProblem, target: Target) -> list["LayernormInstance"]:
        return ranked_instances(problem, target)

    def plan(self, problem: LayernormProblem, target: Target, compute_units: int) -> Plan:
        tiling, length = self.tiling, problem.length
        split_length = tiling.split_length(problem, target)
        splits = max(1, ceil_div(length, split_length))
        grid = (min(tiling.blocks(problem), max_grid_x(tiling.threads)), splits, 1)
        arguments = (
            *(axes.pack(problem.wide, *each) for each in (problem.rows, problem.columns)),
            *(problem.row_count, length, split_length, 1 / length if length else float("nan")),
            *(Slot("eps"), PARTIALS, *map(Slot, _POINTERS)),
            *(Slot(fusion.slot_name(name)) for name in problem.options.inputs),
        )
        is_large = not target.can_cache(problem.written_bytes)
        cascades = needs_cascade(split_length // tiling.chunk)
        launches = tuple(
            Launch(
                self._kernel(problem, stage, cascades, is_large),
                grid,
                tiling.threads,
                arguments,
                start=Start.EARLY,
                twin=partial(self._kernel, problem, stage, cascades, not is_large),
            )
            for stage in _STAGES[tiling.kind]
        )
        state_bytes = problem.real.itemsize * (3 if problem.op == "layernorm" else 1)
        partial_bytes = problem.row_count * splits * state_bytes * (tiling.kind == "split")
        return Plan(launches, {PARTIALS: partial_bytes})

    def _kernel(
        self, problem: LayernormProblem, stage: str, cascades: bool, is_large: bool
    ) -> Kernel:
        tiling = self.tiling
        holds_little = tiling.items * tiling.width <= _MAX_ELEMENTS_FOR_EARLY_WEIGHTS
        switches = {
            "_gathering": tiling.gathers_short_rows(problem),
            "_repeating": tiling.blocks(problem) > max_grid_x(tiling.threads),
            "_cascade": cascades,
            "_large": is_large,
        }
        kernel = built_in_kernel(
            "layernorm/layernorm.hip",
            self.id + _STAGES[tiling.kind][stage] + "".join(filter(switches.get, switches)),
            **{f"{name.upper()}_TYPE": element_type(problem.layouts, name) for name in ARRAYS[:-1]},
            **_expression_parameters(problem),
            REAL_TYPE=problem.real,
            OFFSET_TYPE=axes.offset_type(problem.wide),
            ROW_RANK=len(problem.rows),
            COLUMN_RANK=len(problem.columns),
            ARRAYS=len(problem.arrays),
            STEPS=", ".join(map(problem.step, range(len(problem.arrays)))),
            MEASURE="Centred" if problem.op == "layernorm" else "Uncentred",
            ACTIVATION=problem.options.activation or "identity",
            STAGE=stage,
            GATHERS_SHORT_ROWS=switches["_gathering"],
            GRID_IS_TOO_SMALL=switches["_repeating"],
            CASCADES=cascades,
            THREADS=tiling.threads,
            PARTS=tiling.parts,
            ITEMS=tiling.items,
            SURE_ITEMS=tiling.sure_items,
            WIDTH=tiling.width,
            ROWS_SIDE_BY_SIDE=tiling.side_by_side,
            EARLY_WEIGHTS=holds_little and tiling.width > 1 and tiling.kind == "resident",
            SPARES_CACHE=not is_large,
        )
        kernel.op = problem.op
        return kernel


class RmsnormInstance(LayernormInstance):
    op = "rmsnorm"


def ranked_instances(problem: LayernormProblem, target: Target) -> list[LayernormInstance]:
    kind = LayernormInstance if problem.op == "layernorm" else RmsnormInstance
    front = [problem.op, types_in_id(problem.layouts, ARRAYS[1:-1]), problem.options.activation]
    if any(each.text != each.variable for each in problem.options.expressions):
        front.append(f"fused-{digest(_expression_parameters(problem))[:8]}")
    given = [at for at, name in enumerate(problem.arrays) if name in problem.layouts]
    steps = "".join(problem.step(at)[1].lower() for at in given if problem.arrays[at] != "inverse")
    back = [
        f"axes{len(problem.rows)}x{len(problem.columns)}",
        None if set(steps) == {"u"} else f"steps-{steps}",
        "wide" if problem.wide else None,
    ]
    return [
        kind("_".join(filter(None, [*front, tiling.name, *back])), tiling)
        for tiling in ranked_tilings(problem, target)
    ]


def _expression_parameters(problem: LayernormProblem) -> dict[str, str]:
    """A user's names appear only as the parameters of the function that holds the expression."""
    declared, operands = "", {}
    for number, name in enumerate(problem.options.inputs):
        slot, variable = fusion.slot_name(name), f"input{number}"
        if slot in problem.arrays:
            array = problem.arrays.index(slot)
            once = "true" if problem.varies_by_row(array) else "false"
            declared += f", const {element_type(problem.layouts, slot)}* {variable}"
            operands[name] = f"load<{array}, {once}>(mine, {variable})"
        else:
            declared += f", Real {variable}"
            operands[name] = variable
    parameters = {"INPUT_PARAMETERS": declared}
    for expression in problem.options.expressions:
        prefix = expression.argument.upper()
        parameters[prefix] = expression.cpp
        parameters[f"{prefix}_PARAMETERS"] = "".join(f", Real {name}" for name in expression.inputs)
        parameters[f"{prefix}_ARGUMENTS"] = "".join(
            f", {operands[name]}" for name in expression.inputs
        )
    return parameters

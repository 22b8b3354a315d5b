"""Launches of kernel_src/cross_entropy/total.hip."""

from typing import Any

from ckjit.arrays.dtypes import DType
from ckjit.core.naming import element_type
from ckjit.core.plan import PARTIALS, Plan, Slot, Struct
from ckjit.rows.mappings import Rows
from ckjit.rows.problem import RowProblem
from ckjit.rows.strategies import BLOCKWISE, TWO_CALL, Strategy
from ckjit.rows.walk import Walk
from ckjit.targets import Target

LOSSES = Slot("losses")
# One block adds up so many sooner than two launches do.
_MOST_FOR_A_BLOCK = 2**14


def classes_of(problem: RowProblem) -> Struct:
    """See kernel_src/cross_entropy/classes.h."""
    step = problem.columns[0].strides[problem.arrays.index("weight")]
    return Struct("Qqqq", (Slot("weight"), step, problem.length, Slot("ignore_index")))


def total(
    problem: RowProblem, terms: str | None, weighs: bool, out: Slot, dtype: DType, target: Target
) -> Plan:
    """Plans the sum of the array `terms`, that of the targets' weights, or their quotient."""
    given = {"term": terms, "target": "target" if weighs else None}
    layouts = {role: problem.layouts[name] for role, name in given.items() if name}
    inputs = list(layouts.values())
    rank = len(inputs[0].shape)
    walk = Walk.of(inputs, set(range(rank)), [0] * rank, [0] * rank)
    walk = walk.generalised(1, rank) if problem.is_general else walk
    is_one_block = walk.length <= _MOST_FOR_A_BLOCK or problem.is_general
    strategy = Strategy(BLOCKWISE if is_one_block else TWO_CALL, Rows(1, 512, 8))
    stages = strategy.stages(walk, 2 * problem.real.itemsize, target)

    if weighs and "weight" in problem.layouts:
        layouts["weight"] = problem.layouts["weight"]
    types: dict[str, Any] = {
        f"{role.upper()}_TYPE": element_type(layouts, role) for role in (*given, "weight")
    }
    named = "_".join(f"{role}-{each.dtype.name}" for role, each in layouts.items())
    id = f"{problem.op}_total_{dtype.name}_{named}_in-{problem.real.name}_{{}}"
    arguments = (Slot(terms) if terms else 0, Slot("target"), classes_of(problem), out)
    launches = []
    for stage in stages:
        kernel = stage.kernel(
            target, "cross_entropy/total.hip", id, **types, OUT_TYPE=dtype, REAL_TYPE=problem.real
        )
        kernel.op = problem.op
        launches.append(stage.launch(target, kernel, arguments))
    return Plan(tuple(launches), {PARTIALS: stages[0].partial_bytes})

"""Instances of kernel_src/reduce/reduce.hip, and their launches."""

from dataclasses import replace
from typing import NamedTuple

from ckjit.arrays.dtypes import DType
from ckjit.core.axes import Axis
from ckjit.core.plan import ALPHA, BETA, OUT, PARTIALS, Launch, Plan, Slot
from ckjit.jit.template import Kernel
from ckjit.ops.reduce.reducers import Reducer
from ckjit.rows.mappings import Rows
from ckjit.rows.strategies import ATOMIC, THREADWISE, Stage, Strategy, StrategyInstance
from ckjit.rows.walk import Walk
from ckjit.targets import Target


class ReduceProblem(NamedTuple):
    reducer: Reducer
    walk: Walk

    @property
    def state_bytes(self) -> int:
        return self.reducer.state_bytes(self.walk.wide)


class ReduceInstance(StrategyInstance[ReduceProblem]):
    def plan(self, problem: ReduceProblem, target: Target, compute_units: int) -> Plan:
        reducer, walk = problem
        stages = self.strategy.stages(walk, problem.state_bytes, target)
        is_atomic = self.algorithm == ATOMIC
        launches = [_launch(stage, reducer, walk.length, target, is_atomic) for stage in stages]
        if is_atomic:
            launches.insert(0, _scale_by_beta(problem, target))
        return Plan(tuple(launches), {PARTIALS: stages[0].partial_bytes})


def _launch(stage: Stage, reducer: Reducer, count: int, target: Target, is_atomic: bool) -> Launch:
    def kernel(is_large: bool) -> Kernel:
        return stage.kernel(
            target,
            "reduce/reduce.hip",
            f"reduce_{reducer.name}_{{}}{'_large' * is_large}",
            rounds=reducer.rounds,
            IN_TYPE=reducer.dtype,
            OUT_TYPE=reducer.out_dtype,
            INDEX_TYPE=DType.int64 if reducer.stores_indices else "Absent",
            REAL_TYPE=reducer.real,
            OPERATION=reducer.cpp(stage.walk.wide),
            SPARES_CACHE=not is_large,
            SINK="AtomicResults" if is_atomic else "Results",
        )

    result_bytes = stage.walk.outputs * reducer.out_dtype.itemsize
    is_large = stage.kind == "kWhole" and not target.can_cache(result_bytes)
    arguments = (Slot("x"), OUT, Slot("indices"), ALPHA, BETA, float(count), Slot("ddof"))
    launch = stage.launch(target, kernel(is_large), arguments)
    return launch._replace(twin=lambda: kernel(not is_large))


def _scale_by_beta(problem: ReduceProblem, target: Target) -> Launch:
    """That is what a sum of no elements does."""
    nothing = replace(problem.walk, reduced=(Axis(0, (0, 0, 0)),))
    strategy = Strategy(THREADWISE, Rows(1, 256, 1, threadwise=True))
    (stage,) = strategy.stages(nothing, problem.state_bytes, target)
    return _launch(stage, replace(problem.reducer, op="sum"), 0, target, False)

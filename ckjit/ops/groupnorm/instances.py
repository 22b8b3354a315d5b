"""groupnorm as reductions, and then a sweep over every element."""

from dataclasses import dataclass, replace
from typing import Any

from ckjit.core import axes
from ckjit.core.axes import Axis
from ckjit.core.instance import Instance
from ckjit.core.naming import element_type, types_in_id
from ckjit.core.operation import Operation
from ckjit.core.plan import OUT, PARTIALS, Launch, Plan, Slot, Struct
from ckjit.ops.groupnorm.groups import by_channel
from ckjit.rows.problem import RowProblem
from ckjit.rows.strategies import (
    Strategy,
    StrategyInstance,
    general_strategies,
    ranked_strategies,
)
from ckjit.rows.sums import sum_of_parts, walk_of_parts
from ckjit.rows.sweep import Sweep
from ckjit.rows.walk import Walk
from ckjit.targets import Target

_X, _DY, _MEAN, _INV_STD = map(Slot, ("x", "dy", "mean", "inv_std"))
_PARTS, _WEIGHTED, _PRODUCTS, _SUMS = map(Slot, ("parts", "weighted", "products", "sums"))
# A group's runs of memory waste much of their sectors if they are shorter than this.
_LEAST_RUN_BYTES = 64
# Below this size further launches cost more than reading badly does.
_MIN_BYTES_TO_SWEEP = 2**20


def is_best_held(problem: RowProblem) -> bool:
    inner = problem.columns[0]
    run_bytes = inner.size * problem.data.dtype.itemsize if abs(inner.strides[0]) == 1 else 0
    return run_bytes >= _LEAST_RUN_BYTES or problem.data.nbytes < _MIN_BYTES_TO_SWEEP


@dataclass(frozen=True, repr=False)
class ReductionThenSweep(StrategyInstance[RowProblem]):
    is_general: bool = False

    def plan(self, problem: RowProblem, target: Target, compute_units: int) -> Plan:
        problem, layouts = replace(problem, is_general=self.is_general), problem.layouts
        if "dy" not in layouts:
            plan = _statistics(problem, self.strategy, target)
            last = _normalise
        else:
            plan = Plan()
            if "mean" not in layouts:
                walk, state_bytes = _walk_of_groups(problem), 3 * problem.real.itemsize
                best = ranked_strategies(walk, state_bytes, target)[0]
                plan = _statistics(problem, self.strategy if self.is_general else best, target)
            plan, last = plan.then(_sums(problem, self.strategy, target)), _input_gradient
        plan = plan.then(Plan((last(problem, target),))) if problem.data.size else plan
        for launch in plan.launches:
            launch.kernel.op = self.op
        return plan._replace(launches=tuple(it for it in plan.launches if it.grid[0]))


def swept_instances(
    operation: Operation[Any], problem: RowProblem, target: Target
) -> list[Instance[RowProblem]]:
    walk, state_bytes = _main_walk(problem)
    front, sweep = _start_of_id(problem), _sweep(problem, target).name
    return [
        ReductionThenSweep(operation, f"{front}_{it.name(walk, state_bytes)}_{sweep}", it)
        for it in ranked_strategies(walk, state_bytes, target)
        if not (it.regroups and "dy" in problem.layouts)
    ]


def general_instances(operation: Operation[Any], problem: RowProblem) -> list[Instance[RowProblem]]:
    strategies = general_strategies(_main_walk(problem)[0])
    return [ReductionThenSweep(operation, "", each, is_general=True) for each in strategies]


def _main_walk(problem: RowProblem) -> tuple[Walk, int]:
    """Returns that of the reduction which the instances differ in, and its state's bytes."""
    if "dy" in problem.layouts:
        return _walk_of_channels(problem), 5 * problem.real.itemsize
    return _walk_of_groups(problem), 3 * problem.real.itemsize


def _walk_of_groups(problem: RowProblem) -> Walk:
    rank, groups = len(problem.data.shape), problem.options.groups
    walk = Walk.of([problem.data], set(range(2, rank)), [groups, 1, *[0] * (rank - 2)], [0] * rank)
    return walk.generalised(2, rank - 2) if problem.is_general else walk


def _walk_of_channels(problem: RowProblem) -> Walk:
    inputs = [by_channel(problem.layouts[name]) for name in ("x", "dy")]
    rank = len(inputs[0].shape)
    walk = Walk.of(
        inputs, set(range(2, rank)), [*_part_steps(problem), *[0] * (rank - 2)], [0] * rank
    )
    return walk.generalised(2, rank - 2) if problem.is_general else walk


def _part_steps(problem: RowProblem) -> tuple[int, int]:
    """By sample and by channel. They follow x's order, as a first call's partial states do."""
    x = by_channel(problem.data)
    samples, channels = (Axis(x.shape[at], (x.strides[at],)) for at in (0, 1))
    are_inner = samples.rank_in(0) <= channels.rank_in(0)
    return (1, max(1, samples.size)) if are_inner else (max(1, channels.size), 1)


def _start_of_id(problem: RowProblem) -> str:
    saved = ("mean", "inv_std") * ("dy" in problem.layouts)
    types = types_in_id(problem.layouts, ("dy", "weight", "bias", "out", *saved), ("out", "dy"))
    return "_".join(filter(None, (problem.op, types, problem.options.activation)))


def _parameters(problem: RowProblem, *typed: str) -> dict[str, Any]:
    layouts = problem.layouts
    found: dict[str, Any] = {"REAL_TYPE": problem.real}
    for name in ("x", "weight", "bias", *typed):
        found[f"{name.upper()}_TYPE"] = element_type(layouts, name)
    for name in ("mean", "inv_std"):
        found[f"{name.upper()}_TYPE"] = layouts[name].dtype if name in layouts else problem.real
    return found | {"ACTIVATION": problem.options.activation or "identity"}


def _groups(problem: RowProblem) -> Struct:
    """See kernel_src/groupnorm/groups.h."""
    layouts = problem.layouts
    members: list[Slot | int] = []
    for name in ("weight", "bias"):
        members += [Slot(name), 0, layouts[name].strides[1] if name in layouts else 0]
    for name in ("mean", "inv_std"):
        members += [
            Slot(name),
            *(layouts[name].strides if name in layouts else (problem.options.groups, 1)),
        ]
    return Struct("Qqq" * 4 + "QQQ", (*members, *axes.divisor_words(problem.data.shape[2], 32)))


def _sweep(problem: RowProblem, target: Target) -> Sweep:
    out, *inputs = (
        by_channel(problem.layouts[it]) for it in ("out", "x", "dy") if it in problem.layouts
    )
    return Sweep.of([out], inputs, 1, target, is_general=problem.is_general, by_sample=True)


def _statistics(problem: RowProblem, strategy: Strategy, target: Target) -> Plan:
    real, dtype = problem.real, problem.data.dtype
    stages = strategy.stages(_walk_of_groups(problem), 3 * real.itemsize, target)
    id, launches = f"{problem.op}_statistics_{dtype.name}_in-{real.name}_{{}}", []
    for stage in stages:
        kernel = stage.kernel(target, "groupnorm/statistics.hip", id, X_TYPE=dtype, REAL_TYPE=real)
        launches.append(stage.launch(target, kernel, (_X, _MEAN, _INV_STD, Slot("eps"))))
    unreturned = () if "mean" in problem.layouts else (_MEAN, _INV_STD)
    workspace = dict.fromkeys(unreturned, problem.row_count * real.itemsize)
    return Plan(tuple(launches), workspace | {PARTIALS: stages[0].partial_bytes})


def _normalise(problem: RowProblem, target: Target) -> Launch:
    arguments, parameters = (_X, OUT, _groups(problem)), _parameters(problem, "out")
    sweep = _sweep(problem, target)
    return sweep.launch("groupnorm/normalise.hip", _start_of_id(problem), arguments, **parameters)


def _sums(problem: RowProblem, strategy: Strategy, target: Target) -> Plan:
    """Plans those over each channel of each sample, and then over the samples and the groups."""
    (samples, groups, size), real = problem.data.shape[:3], problem.real
    by_sample, by_one = _part_steps(problem)
    places = [Axis(groups * size, (1, 0)), Axis(samples, (0, 1))]
    packed = axes.pack(True, *(places if by_one < by_sample or samples == 1 else places[::-1]))
    stages, launches = strategy.stages(*_main_walk(problem), target), []
    for stage in stages:
        id, parameters = f"{_start_of_id(problem)}_sums_{{}}", _parameters(problem, "dy")
        kernel = stage.kernel(target, "groupnorm/gradients.hip", id, **parameters)
        arguments = (_X, _DY, _groups(problem), packed, _PARTS, _WEIGHTED)
        launches.append(stage.launch(target, kernel, arguments))

    of_channels = walk_of_parts([(groups * size, 1, by_one)], (samples, by_sample))
    of_groups = walk_of_parts(
        [(groups, 1, size * by_one), (samples, groups, by_sample)], (size, by_one)
    )
    for walk, slots in (
        (of_channels, (_PARTS, Slot("dweight"), Slot("dbias"))),
        (of_groups, (_WEIGHTED, _PRODUCTS, _SUMS)),
    ):
        walk = walk.generalised(2, 1) if problem.is_general else walk
        launches.append(sum_of_parts(problem.op, walk, real, slots, target, problem.is_general))
    workspace = dict.fromkeys((_PRODUCTS, _SUMS), samples * groups * real.itemsize)
    workspace |= dict.fromkeys((_PARTS, _WEIGHTED), 2 * samples * groups * size * real.itemsize)
    return Plan(tuple(launches), workspace | {PARTIALS: stages[0].partial_bytes})


def _input_gradient(problem: RowProblem, target: Target) -> Launch:
    sums = (_PRODUCTS, _SUMS, problem.options.groups, 1 / problem.length)
    return _sweep(problem, target).launch(
        "groupnorm/input_gradient.hip",
        _start_of_id(problem),
        (_X, _DY, OUT, _groups(problem), *sums),
        **_parameters(problem, "dy", "out"),
    )

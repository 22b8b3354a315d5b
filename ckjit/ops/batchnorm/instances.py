"""Instances of the templates in kernel_src/batchnorm, and their launches."""

from dataclasses import dataclass, replace
from typing import Any

from ckjit.core.instance import Instance
from ckjit.core.listed import ListedInstance
from ckjit.core.naming import element_type, types_in_id
from ckjit.core.operation import Operation
from ckjit.core.plan import CLAIM_BYTES, CLAIMS, MARK, OUT, PARTIALS, Launch, Plan, Slot
from ckjit.jit.template import built_in_kernel
from ckjit.ops.batchnorm import fused
from ckjit.ops.batchnorm.fused import Fused
from ckjit.ops.batchnorm.problem import BACKWARD, INFERENCE, BatchnormProblem
from ckjit.ops.batchnorm.resident import Resident
from ckjit.rows.strategies import (
    Stage,
    Strategy,
    StrategyInstance,
    general_strategies,
    ranked_strategies,
)
from ckjit.rows.walk import FIRST_INPUT
from ckjit.runtime.device import Start
from ckjit.targets import Target

_X, _DY, _RESIDUAL, _EPS = map(Slot, ("x", "dy", "residual", "eps"))
_STATISTICS = (Slot("batch_mean"), Slot("batch_inv_std"))
_GRADIENTS = (Slot("dweight"), Slot("dbias"))
_RUNNING, _SAVED = ("running_mean", "running_var"), ("mean", "inv_std")


class Inference(ListedInstance[BatchnormProblem]):
    mapping = None

    def plan(self, problem: BatchnormProblem, target: Target, compute_units: int) -> Plan:
        return Plan((_normalise(problem, target),))


@dataclass(frozen=True, repr=False)
class OneKernel(ListedInstance[BatchnormProblem]):
    algorithm, mapping = "fused", None

    config: Fused

    def plan(self, problem: BatchnormProblem, target: Target, compute_units: int) -> Plan:
        launch = _fused(self.config, self.id, problem, target, compute_units)
        return _plan([launch], problem, launch.grid[1] * problem.channels * problem.state_bytes)


@dataclass(frozen=True, repr=False)
class InRegisters(ListedInstance[BatchnormProblem]):
    algorithm, mapping = "fused", None

    config: Resident

    def plan(self, problem: BatchnormProblem, target: Target, compute_units: int) -> Plan:
        splits, strips = self.config.grid(problem)
        kernel = built_in_kernel(
            "batchnorm/resident.hip",
            self.id,
            **_strip_parameters(problem, self.config.slots),
            ITEMS=self.config.items,
        )
        arguments = (*_matrix(problem), CLAIMS, MARK, *_last_arguments(problem))
        launch = Launch(kernel, (splits, strips, 1), fused.THREADS, arguments, start=Start.EARLY)
        plan = _plan([launch], problem, splits * problem.channels * problem.state_bytes)
        return plan.then(Plan((), {CLAIMS: strips * (splits + 1) * CLAIM_BYTES}))


class ReductionThenSweep(StrategyInstance[BatchnormProblem]):
    def plan(self, problem: BatchnormProblem, target: Target, compute_units: int) -> Plan:
        is_backward = problem.mode == BACKWARD
        measure, sweep = (_gradients, _input_gradient) if is_backward else (_statistics, _normalise)
        stages = self.strategy.stages(problem.walk, problem.state_bytes, target)
        plan = Plan()
        if is_backward and problem.activation and "mean" not in problem.layouts:
            plan = _statistics_first(problem, self.strategy, target)
        launches = [measure(stage, problem, target) for stage in stages]
        if problem.layouts["x"].size:
            launches.append(sweep(problem, target))
        plan = plan.then(_plan(launches, problem, stages[0].partial_bytes))
        for launch in plan.launches:
            launch.kernel.op = self.op
        return plan


def ranked_instances(
    operation: Operation[Any], problem: BatchnormProblem, target: Target
) -> list[Instance[BatchnormProblem]]:
    types = _types_in_id(problem, "dy", "out", "weight", "bias", *_RUNNING, *_SAVED)
    front = f"batchnorm_{problem.mode}_{types}{_fusion_in_id(problem)}"
    sweep = problem.sweep(target).name
    if problem.mode == INFERENCE:
        return [Inference(operation, f"{front}_{sweep}")]
    walk, state_bytes = problem.walk, problem.state_bytes
    found: list[Instance[BatchnormProblem]] = [
        ReductionThenSweep(operation, f"{front}_{it.name(walk, state_bytes)}_{sweep}", it)
        for it in ranked_strategies(walk, state_bytes, target)
        if not (it.regroups and problem.mode == BACKWARD and problem.activation)
    ]
    if config := Fused.of(problem, target):
        place = 0 if config.pays(problem, target) else len(found)
        found.insert(place, OneKernel(operation, f"{front}_{config.name}", config))
    if resident := Resident.of(problem, target):
        place = 0 if resident.pays(problem, target) and not config else len(found)
        found.insert(place, InRegisters(operation, f"{front}_{resident.name}", resident))
    return found


def general_instances(
    operation: Operation[Any], problem: BatchnormProblem
) -> list[Instance[BatchnormProblem]]:
    if problem.mode == INFERENCE:
        return [Inference(operation, "")]
    return [ReductionThenSweep(operation, "", each) for each in general_strategies(problem.walk)]


def _plan(launches: list[Launch], problem: BatchnormProblem, partial_bytes: int) -> Plan:
    unreturned = () if _STATISTICS[0].name in problem.layouts else _STATISTICS
    workspace = dict.fromkeys(unreturned, problem.channels * problem.real.itemsize)
    return Plan(tuple(launches), workspace | {PARTIALS: partial_bytes})


def _types_in_id(problem: BatchnormProblem, *names: str) -> str:
    return types_in_id(problem.layouts, names, always=("out", "dy"))


def _fusion_in_id(problem: BatchnormProblem) -> str:
    residual = problem.layouts.get("residual")
    words = (residual and f"residual-{residual.dtype.name}", problem.activation)
    return "".join(f"_{word}" for word in words if word)


def _fusion(problem: BatchnormProblem) -> dict[str, str]:
    residual = element_type(problem.layouts, "residual")
    return {"RESIDUAL_TYPE": residual, "ACTIVATION": problem.activation or "identity"}


def _with_steps(problem: BatchnormProblem, *names: str) -> list[Slot | int]:
    return [each for name in names for each in (Slot(name), problem.step(name))]


def _types(problem: BatchnormProblem, *names: str) -> dict[str, Any]:
    given = {f"{name.upper()}_TYPE": element_type(problem.layouts, name) for name in names}
    return {"IN_TYPE": problem.layouts["x"].dtype, "REAL_TYPE": problem.real, **given}


def _recording(problem: BatchnormProblem) -> tuple[Slot | int, ...]:
    """The members of Statistics, in kernel_src/batchnorm/channel.h."""
    # One value has no unbiased variance, and counts as 0.
    ddof = Slot("unbiased_running_var") if problem.walk.length > 1 else 0
    return (*_STATISTICS, *_with_steps(problem, *_RUNNING), _EPS, Slot("momentum"), ddof)


def _statistics(stage: Stage, problem: BatchnormProblem, target: Target) -> Launch:
    id = f"batchnorm_statistics_{_types_in_id(problem, *_RUNNING)}_in-{problem.real.name}_{{}}"
    kernel = stage.kernel(target, "batchnorm/statistics.hip", id, **_types(problem, *_RUNNING))
    return stage.launch(target, kernel, (_X, *_recording(problem)))


def _statistics_first(problem: BatchnormProblem, own: Strategy, target: Target) -> Plan:
    """An activation's slope depends on them."""
    out = problem.layouts["out"]._replace(dtype=problem.real)
    forward = replace(problem, layouts={"x": problem.layouts["x"], "out": out})
    walk, state_bytes = forward.walk, forward.state_bytes
    strategy = own if problem.is_general else ranked_strategies(walk, state_bytes, target)[0]
    stages = strategy.stages(walk, state_bytes, target)
    launches = tuple(_statistics(stage, forward, target) for stage in stages)
    return Plan(launches, {PARTIALS: stages[0].partial_bytes})


def _strip_parameters(problem: BatchnormProblem, slots: int) -> dict[str, Any]:
    own = {"THREADS": fused.THREADS, "SLOTS": slots, "ACTIVATION": problem.activation or "identity"}
    return _types(problem, "weight", "bias", *_RUNNING) | own


def _matrix(problem: BatchnormProblem) -> tuple[Slot | int, ...]:
    """A fused kernel's first arguments."""
    walk = problem.walk
    return _X, OUT, walk.length, problem.channels, walk.reduced[0].strides[FIRST_INPUT]


def _last_arguments(problem: BatchnormProblem) -> tuple[Slot | int, ...]:
    return PARTIALS, *_with_steps(problem, "weight", "bias"), *_recording(problem)


def _fused(config: Fused, id: str, problem: BatchnormProblem, target: Target, units: int) -> Launch:
    strips, splits = config.grid(problem, target, units)
    cascades = config.cascades(problem, target)
    kernel = built_in_kernel(
        "batchnorm/nvidia_fused.hip",
        id + "_cascade" * cascades,
        **_strip_parameters(problem, config.slots),
        LOADS=fused.LOADS,
        HELD_BATCHES=config.held_batches,
        CASCADES=cascades,
    )
    spares_cache = not target.can_cache(problem.layouts["out"].nbytes)
    cached = config.cached_batches(target, strips * splits)
    arguments = (*_matrix(problem), cached, spares_cache, *_last_arguments(problem))
    start = Start.EARLY | Start.TOGETHER if splits > 1 else Start.EARLY
    return Launch(kernel, (strips, splits, 1), fused.THREADS, arguments, config.shared_bytes, start)


def _normalise(problem: BatchnormProblem, target: Target) -> Launch:
    is_inference = problem.mode == INFERENCE
    statistics = _RUNNING if is_inference else [slot.name for slot in _STATISTICS]
    dtypes = [problem.layouts[name].dtype if is_inference else problem.real for name in statistics]
    types = types_in_id(problem.layouts, ("out", "weight", "bias", *_RUNNING * is_inference))
    return problem.sweep(target).launch(
        "batchnorm/normalise.hip",
        f"batchnorm_{problem.mode}_{types}{_fusion_in_id(problem)}",
        (_X, _RESIDUAL, OUT, *_with_steps(problem, "weight", "bias", *statistics), _EPS),
        **_types(problem, "out", "weight", "bias"),
        **_fusion(problem),
        MEAN_TYPE=dtypes[0],
        SPREAD_TYPE=dtypes[1],
        SPREAD_IS_VARIANCE=is_inference,
    )


def _gradients(stage: Stage, problem: BatchnormProblem, target: Target) -> Launch:
    # Only an activation's slope depends on the weight and the bias.
    layouts = dict(problem.layouts) if problem.activation else {}
    inner = {f"{name.upper()}_TYPE": element_type(layouts, name) for name in ("weight", "bias")}
    types = _types_in_id(problem, "dy", *_SAVED, *filter(layouts.get, ("weight", "bias")))
    id = f"batchnorm_gradients_{types}{_fusion_in_id(problem)}_in-{problem.real.name}_{{}}"
    parameters, saved = _types(problem, "dy", *_SAVED), _with_steps(problem, *_SAVED)
    if problem.activation and "mean" not in problem.layouts:
        parameters |= {"MEAN_TYPE": problem.real, "INV_STD_TYPE": problem.real}
        saved = [_STATISTICS[0], 1, _STATISTICS[1], 1]
    parameters |= inner | _fusion(problem)
    kernel = stage.kernel(target, "batchnorm/gradients.hip", id, **parameters)
    arguments = (_X, _DY, _RESIDUAL, *_with_steps(problem, "weight", "bias"), *saved, _EPS)
    return stage.launch(target, kernel, (*arguments, *_STATISTICS, *_GRADIENTS))


def _input_gradient(problem: BatchnormProblem, target: Target) -> Launch:
    typed, inverse_count = ("dy", "out", "weight", "bias"), 1 / problem.walk.length
    arrays = (_X, _DY, _RESIDUAL, OUT, Slot("dresidual"), *_with_steps(problem, "weight", "bias"))
    return problem.sweep(target).launch(
        "batchnorm/input_gradient.hip",
        f"batchnorm_backward_{_types_in_id(problem, *typed)}{_fusion_in_id(problem)}",
        (*arrays, *_STATISTICS, *_GRADIENTS, inverse_count),
        **_types(problem, *typed),
        **_fusion(problem),
    )

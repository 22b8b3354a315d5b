"""The instances of attention, forward and backward, and their order."""

from dataclasses import dataclass

from ckjit.core.listed import ListedInstance
from ckjit.core.operation import Operation
from ckjit.core.plan import Plan
from ckjit.ops.attention import sm90
from ckjit.ops.attention.launches import Launches, call_name, tile_name
from ckjit.ops.attention.problem import AttentionProblem
from ckjit.ops.attention.sm90 import Sm90Tiling
from ckjit.ops.attention.tilings import DK_AND_DV, DQ, FEWEST_ROWS, FORWARD, Fitting, Pass, Tiling
from ckjit.support.arithmetic import ceil_div
from ckjit.targets import Target

ALGORITHMS = {"large": 128, "medium": 64, "decode": FEWEST_ROWS}
"""The rows that a portable block aims for."""


@dataclass(frozen=True, repr=False)
class AttentionInstance(ListedInstance[AttentionProblem]):
    kind: str
    passes: tuple[tuple[Pass, Tiling], ...]

    @classmethod
    def of(
        cls,
        operation: Operation[AttentionProblem],
        problem: AttentionProblem,
        target: Target,
        kind: str,
    ) -> "AttentionInstance":
        fitting = Fitting.of(problem.dtype, problem.depths, target)
        kinds = (DQ, *fitting.passes_over_keys()) if "dout" in problem.layouts else (FORWARD,)
        passes = tuple((each, fitting.tiling(each, ALGORITHMS[kind])) for each in kinds)
        tiles = "_".join(tile_name(*each) for each in passes)
        return cls(
            operation, f"{operation.name}_{call_name(problem, fitting)}_{tiles}", kind, passes
        )

    @property
    def algorithm(self) -> str:
        return self.kind

    def plan(self, problem: AttentionProblem, target: Target, compute_units: int) -> Plan:
        launches = Launches(self.op, problem, Fitting.of(problem.dtype, problem.depths, target))
        if self.passes[0][0] is FORWARD:
            return launches.forward(self.passes[0][1])
        return launches.deltas().then(Plan(tuple(launches.backward(*it) for it in self.passes)))


@dataclass(frozen=True, repr=False)
class Sm90Attention(ListedInstance[AttentionProblem]):
    passes: tuple[tuple[Pass, Sm90Tiling], ...]

    @classmethod
    def of(
        cls, operation: Operation[AttentionProblem], problem: AttentionProblem, fitting: Fitting
    ) -> "Sm90Attention":
        kinds = (DQ, DK_AND_DV) if "dout" in problem.layouts else (FORWARD,)
        passes = tuple((each, Sm90Tiling.of(each, fitting)) for each in kinds)
        tiles = "_".join(tile_name(*each) for each in passes)
        name = f"{operation.name}_sm90_{call_name(problem, fitting)}_{tiles}"
        return cls(operation, name, passes)

    @property
    def algorithm(self) -> str:
        return "sm90"

    def plan(self, problem: AttentionProblem, target: Target, compute_units: int) -> Plan:
        launches = Launches(self.op, problem, Fitting.of(problem.dtype, problem.depths, target))
        own = Plan(tuple(launches.on_sm90(*each, compute_units) for each in self.passes))
        return launches.deltas().then(own) if "dout" in problem.layouts else own


def ranked_instances(
    operation: Operation[AttentionProblem], problem: AttentionProblem, target: Target
) -> list[AttentionInstance | Sm90Attention]:
    """First the largest tile that a sequence's rows fill, and of which there are enough."""
    kinds = ["large", "medium"] if "dout" in problem.layouts else list(ALGORITHMS)
    if target.platform == "cpu":
        kinds = kinds[1:]
    by_id = {
        it.id: it for it in (AttentionInstance.of(operation, problem, target, k) for k in kinds)
    }
    *larger, smallest = found = list(by_id.values())
    rows = problem.queries * problem.group
    rows //= max(1, problem.sequences) if problem.shapes.is_packed else 1

    def suits(instance: AttentionInstance) -> bool:
        tile = instance.passes[0][1].rows
        blocks = problem.sequences * problem.key_heads * ceil_div(rows, tile)
        if instance.kind == "medium":
            return rows > 2 * FEWEST_ROWS
        return rows > tile // 2 and blocks >= target.compute_units

    ranked = dict.fromkeys([next(filter(suits, larger), smallest), *found])
    fitting = Fitting.of(problem.dtype, problem.depths, target)
    if not sm90.can_run(problem, fitting):
        return [*ranked]
    own = Sm90Attention.of(operation, problem, fitting)
    # It splits no keys, but is twice as fast.
    tile = own.passes[0][1].rows
    blocks = problem.sequences * problem.key_heads * ceil_div(rows, tile)
    is_best = rows > tile // 2 and 3 * blocks >= target.compute_units
    return [own, *ranked] if is_best else [*ranked, own]

"""The instances of attention, forward and backward, and their order."""

from dataclasses import dataclass
from functools import partial

from ckjit.core.listed import ListedInstance
from ckjit.core.operation import Operation
from ckjit.core.plan import Plan
from ckjit.ops.attention import sm90
from ckjit.ops.attention.launches import Launches, Passes, call_name, loads_vectors, tile_name
from ckjit.ops.attention.problem import AttentionProblem
from ckjit.ops.attention.sm90 import Sm90Tiling
from ckjit.ops.attention.tilings import DQ, FEWEST_ROWS, FORWARD, Fitting, Pass, Tiling
from ckjit.targets import Target

ALGORITHMS = {"large": 128, "medium": 64, "decode": FEWEST_ROWS, "staged": 128}
"""The rows that a portable block aims for."""


@dataclass(frozen=True, repr=False)
class AttentionInstance(ListedInstance[AttentionProblem]):
    kind: str
    passes: Passes

    @classmethod
    def of(
        cls,
        operation: Operation[AttentionProblem],
        problem: AttentionProblem,
        target: Target,
        kind: str,
        forward: Tiling | Sm90Tiling | None = None,
    ) -> "AttentionInstance":
        fitting = Fitting.of(problem.dtype, problem.depths, target)

        def tiling(of: Pass) -> Tiling | Sm90Tiling:
            if kind == "sm90":
                return forward or Sm90Tiling.of(of, fitting)
            if kind == "staged" or not _copies(problem, fitting):
                return fitting.tiling(of, ALGORITHMS[kind])
            if of is FORWARD:
                return fitting.copying_tiling(ALGORITHMS[kind])
            only_scales = "mask" not in problem.layouts and not problem.options.softcap
            return fitting.copying_backward_tiling(of, ALGORITHMS[kind], only_scales)

        kinds = (DQ, *fitting.passes_over_keys()) if "dout" in problem.layouts else (FORWARD,)
        passes = tuple((each, tiling(each)) for each in kinds)
        words = [operation.name, *[kind] * (kind == "sm90"), call_name(problem, fitting)]
        return cls(operation, "_".join([*words, *(tile_name(*it) for it in passes)]), kind, passes)

    @property
    def algorithm(self) -> str:
        return self.kind

    def plan(self, problem: AttentionProblem, target: Target, compute_units: int) -> Plan:
        launches = Launches(self.op, problem, Fitting.of(problem.dtype, problem.depths, target))
        if self.passes[0][0] is FORWARD:
            return launches.forward(self.passes[0][1], compute_units)
        return launches.backward(self.passes, compute_units)


def ranked_instances(
    operation: Operation[AttentionProblem], problem: AttentionProblem, target: Target
) -> list[AttentionInstance]:
    """First Hopper's own, or the largest tile that a sequence's rows fill, if there are enough."""
    make = partial(AttentionInstance.of, operation, problem, target)
    fitting, is_backward = (
        Fitting.of(problem.dtype, problem.depths, target),
        "dout" in problem.layouts,
    )
    kinds = ["large", "medium", "decode"][target.platform == "cpu" : 3 - is_backward]
    *larger, smallest = found = list({it.id: it for it in map(make, kinds)}.values())
    has_many_rows = problem.rows > 2 * FEWEST_ROWS

    def suits(instance: AttentionInstance) -> bool:
        tile = instance.passes[0][1].rows
        if instance.kind == "medium":
            return has_many_rows
        return problem.rows > tile // 2 and problem.filled_tiles(tile) >= target.compute_units

    ranked = list(dict.fromkeys([next(filter(suits, larger), smallest), *found]))
    if _copies(problem, fitting):
        ranked.append(make("staged"))
    if not sm90.can_run(problem, fitting):
        return ranked
    if is_backward:
        return [make("sm90"), *ranked]
    own = [make("sm90", each) for each in Sm90Tiling.forward_ones(problem, fitting)]
    return own + ranked if has_many_rows else ranked + own


def _copies(problem: AttentionProblem, fitting: Fitting) -> bool:
    """AMD's copies reach only so far from one address, so they cannot follow pages."""
    target = fitting.target
    reaches = target.platform == "cuda" or not problem.shapes.is_paged
    is_usual = fitting.on_matrix_cores and loads_vectors(problem)
    return target.has_async_copies and reaches and is_usual

"""How kernel_src/batchnorm/nvidia_fused.hip shares out a problem."""

from dataclasses import dataclass

from ckjit.arrays.layout import VECTOR_BYTES
from ckjit.ops.batchnorm.problem import TRAINING, BatchnormProblem
from ckjit.rows.walk import needs_cascade
from ckjit.support.arithmetic import ceil_div, power_of_two_from
from ckjit.targets import Target

THREADS = 256
LOADS = 4
_BATCH_BYTES = THREADS * LOADS * VECTOR_BYTES
NARROW_STRIP, _WIDE_STRIP = 8, 32
# What memory could have moved while a round's blocks meet and merge their results.
_BYTES_LOST_TO_A_ROUND = 10 * 2**20
# Memory serves lone cache lines, with gaps between them, this much more slowly.
_LONE_STRIP_COST = 1.4
_CACHE_SHARE = 0.5
# The share of its traffic that it must save to make up for walking memory less evenly.
_LEAST_SAVING = 0.03


def can_fuse(problem: BatchnormProblem) -> bool:
    """Training, on rows of whole vectors of channels, laid out alike in x and the result."""
    walk, x, out = problem.walk, problem.layouts["x"], problem.layouts["out"]
    is_matrix = walk.runs_along_columns and len(walk.reduced) == 1 and not walk.wide
    is_alike = out.aligned and out.strides == x.strides and out.dtype is x.dtype
    if problem.mode != TRAINING or "residual" in problem.layouts or not (is_matrix and is_alike):
        return False
    return walk.aligned_width == walk.full_width and walk.length > 0


@dataclass(frozen=True)
class Fused:
    slots: int
    """Vectors to a strip."""
    held_batches: int

    @classmethod
    def of(cls, problem: BatchnormProblem, target: Target) -> "Fused | None":
        if target.platform != "cuda" or not can_fuse(problem):
            return None
        walk = problem.walk
        vectors = problem.channels // walk.full_width
        is_wide = vectors > 2 * NARROW_STRIP * target.compute_units
        slots = min(_WIDE_STRIP if is_wide else NARROW_STRIP, power_of_two_from(vectors))
        # Each wave offers its states, and one more set of that size holds the formulas.
        merging = (THREADS // target.wave_size + 1) * slots * walk.full_width * problem.state_bytes
        return cls(slots, (target.shared_bytes - merging) // _BATCH_BYTES)

    @property
    def name(self) -> str:
        return f"fused_strip{self.slots}_held{self.held_batches}"

    @property
    def shared_bytes(self) -> int:
        return self.held_batches * _BATCH_BYTES

    def pays(self, problem: BatchnormProblem, target: Target) -> bool:
        """Against three kernels, which read x twice and lose about as much as two rounds do."""
        cost = min(self._costs(problem, target, target.compute_units).values())
        usual = 3 * problem.walk.input_bytes + 2 * _BYTES_LOST_TO_A_ROUND
        return cost < (1 - _LEAST_SAVING) * usual

    def grid(self, problem: BatchnormProblem, target: Target, units: int) -> tuple[int, int]:
        """Strips at a time, and blocks to each."""
        costs = self._costs(problem, target, units)
        return min(costs, key=costs.__getitem__)

    def cascades(self, problem: BatchnormProblem, target: Target) -> bool:
        """By the architecture's usual card, since it picks the kernel."""
        _, splits = self.grid(problem, target, target.compute_units)
        return needs_cascade(ceil_div(self._batches(problem), splits))

    def cached_batches(self, target: Target, blocks: int) -> int:
        return int(target.cache_bytes * _CACHE_SHARE) // (blocks * _BATCH_BYTES)

    def _batches(self, problem: BatchnormProblem) -> int:
        return ceil_div(problem.walk.length, THREADS // self.slots * LOADS)

    def _costs(
        self, problem: BatchnormProblem, target: Target, units: int
    ) -> dict[tuple[int, int], float]:
        """Of each grid, in bytes of traffic. The fewer strips at a time, the less is read twice."""
        walk = problem.walk
        strips = ceil_div(walk.outputs, self.slots * walk.full_width)
        batches, costs = self._batches(problem), {}
        for together in range(1, min(strips, units) + 1):
            splits = min(batches, units // together)
            blocks, each = together * splits, ceil_div(batches, splits)
            # L2 keeps less than it is asked to.
            again = max(0, each - self.held_batches - self.cached_batches(target, blocks) // 2)
            moved = (2 * each + again) * max(blocks, units * 3 // 4) * _BATCH_BYTES
            slowness = _LONE_STRIP_COST if together == 1 < strips else 1
            a_round = moved * slowness + _BYTES_LOST_TO_A_ROUND
            costs[together, splits] = ceil_div(strips, together) * a_round
        return costs

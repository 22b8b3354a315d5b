"""How kernel_src/batchnorm/resident.hip shares out a problem."""

from dataclasses import dataclass

from ckjit.ops.batchnorm.fused import NARROW_STRIP, THREADS, can_fuse
from ckjit.ops.batchnorm.problem import BatchnormProblem
from ckjit.support.arithmetic import ceil_div, power_of_two_from
from ckjit.targets import MAX_GRID_YZ, Target

_ITEM_COUNTS = (4, 8, 16)
_BLOCKS_TO_A_UNIT = 2
# Each block reads the results of all that share its strip, which must stay small beside its rows.
_SPLITS_THAT_PAY = 128


@dataclass(frozen=True)
class Resident:
    slots: int
    """Vectors to a strip."""
    items: int
    """Rows to a thread."""

    @classmethod
    def of(cls, problem: BatchnormProblem, target: Target) -> "Resident | None":
        """The fewest items that pay, or else the most."""
        if target.platform == "cpu" or not can_fuse(problem):
            return None
        slots = min(NARROW_STRIP, power_of_two_from(problem.channels // problem.walk.full_width))
        every = [cls(slots, items) for items in _ITEM_COUNTS]
        chosen = next((each for each in every if each.pays(problem, target)), every[-1])
        splits, strips = chosen.grid(problem)
        return chosen if splits <= THREADS and strips <= MAX_GRID_YZ else None

    @property
    def name(self) -> str:
        return f"fused_strip{self.slots}_items{self.items}"

    def grid(self, problem: BatchnormProblem) -> tuple[int, int]:
        """Blocks to a strip, and strips."""
        splits = ceil_div(problem.walk.length, THREADS // self.slots * self.items)
        return splits, ceil_div(problem.channels, self.slots * problem.walk.full_width)

    def pays(self, problem: BatchnormProblem, target: Target) -> bool:
        """Where all the blocks run at once, so that x is read only once."""
        splits, strips = self.grid(problem)
        return splits <= min(_SPLITS_THAT_PAY, _BLOCKS_TO_A_UNIT * target.compute_units // strips)

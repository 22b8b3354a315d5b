"""An instance: one configuration of an operation's kernels."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar, Generic, NamedTuple, TypeVar

from ckjit.core.plan import Plan
from ckjit.targets import Target

ProblemT = TypeVar("ProblemT")


class Rejection(NamedTuple):
    """Why a configuration cannot be built for a target, whatever the problem."""

    field: str
    """The field of an Algorithm that is most to blame."""
    kind: str
    reason: str


class Instance(ABC, Generic[ProblemT]):
    """One kernel configuration of an operation."""

    op: ClassVar[str]

    @property
    @abstractmethod
    def id(self) -> str:
        """The instance's name, which spells out every parameter."""

    @property
    def algorithm(self) -> str | None:
        """The algorithm's name, which as `instance` stands for the best instance that has it."""
        return None

    @property
    def is_repeatable(self) -> bool:
        """Whether it gives the same bits on every run. If not, it runs only when asked for."""
        return True

    def unsupported_reason(self, problem: ProblemT, target: Target) -> str | None:
        """Returns why it cannot serve the problem, or None if it can."""
        return self.obstacle(problem, target)

    def obstacle(self, problem: ProblemT, target: Target) -> str | None:
        """An earlier name of `unsupported_reason`. A subclass defines one of the two."""
        return self.unsupported_reason(problem, target)

    @abstractmethod
    def plan(self, problem: ProblemT, target: Target, compute_units: int) -> Plan:
        """Returns the launches. `compute_units` may shape a grid, never pick a kernel."""


StandIn = tuple[Instance[Any] | None, Plan]
"""What runs in place of an instance that is not in the cache. A general plan has no instance."""

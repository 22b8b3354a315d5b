"""The base of the instances of reductions and norms."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

from ckjit.dispatch.operation import Instance, ProblemT
from ckjit.targets import Target


@dataclass(frozen=True)
class ListedInstance(Instance[ProblemT]):
    """One so closely fitted to a problem that it serves only those for which it is listed."""

    name: str

    @property
    def id(self) -> str:
        return self.name

    @abstractmethod
    def listed_for(self, problem: ProblemT, target: Target) -> Sequence[Instance[ProblemT]]: ...

    def obstacle(self, problem: ProblemT, target: Target) -> str | None:
        listed = self.listed_for(problem, target)
        if self in listed:
            return None
        return f"the call's types, shape or alignment need one such as {listed[0].id}"

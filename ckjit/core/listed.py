"""The base of instances that no id can be parsed for, such as those of reductions and norms."""

from dataclasses import dataclass

from ckjit.core.instance import Instance, ProblemT
from ckjit.core.operation import Operation
from ckjit.targets import Target


@dataclass(frozen=True, repr=False)
class ListedInstance(Instance[ProblemT]):
    """An instance so closely fitted to a problem that it serves only those that list it."""

    operation: Operation[ProblemT]
    name: str

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.name!r})"

    @property
    def op(self) -> str:  # type: ignore[override]
        return self.operation.name

    @property
    def id(self) -> str:
        return self.name

    def unsupported_reason(self, problem: ProblemT, target: Target) -> str | None:
        if self in (listed := self.operation.instances(problem, target)):
            return None
        return f"the call's types, shape or alignment need one such as {listed[0].id}"

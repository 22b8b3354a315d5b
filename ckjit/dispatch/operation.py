"""What an operation and its instances provide, and how one instance is chosen."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar, Generic, TypeVar

from ckjit.arrays.layout import Layout
from ckjit.dispatch.plan import Plan
from ckjit.errors import ArgumentError, ArgumentTypeError
from ckjit.targets import Target

ProblemT = TypeVar("ProblemT")


class Instance(ABC, Generic[ProblemT]):
    """One kernel configuration of an operation."""

    op: ClassVar[str]

    @property
    @abstractmethod
    def id(self) -> str:
        """Readable, and spells out every parameter."""

    @abstractmethod
    def obstacle(self, problem: ProblemT, target: Target) -> str | None:
        """The requirement that keeps it from serving this problem, if there is one."""

    @abstractmethod
    def plan(self, problem: ProblemT, target: Target, compute_units: int) -> Plan:
        """`compute_units` is the card's own count. It may shape a grid, never pick a kernel."""


class Operation(ABC, Generic[ProblemT]):
    """`options` are the call's arguments other than arrays and scalars, in a hashable form."""

    name: ClassVar[str]

    @abstractmethod
    def result(self, inputs: Sequence[Layout], out: Layout | None, options: Any) -> Layout:
        """Checks the arguments, and returns `out` or the layout of a new result."""

    @abstractmethod
    def describe(self, inputs: Sequence[Layout], result: Layout, options: Any) -> ProblemT: ...

    @abstractmethod
    def instances(self, problem: ProblemT, target: Target) -> list[Instance[ProblemT]]:
        """Those that can serve the problem, the default first. Never empty."""

    def parse_id(self, id: str) -> Instance[ProblemT] | None:
        """For an operation with more instances than it lists."""
        return None


def select(
    operation: Operation[ProblemT], problem: ProblemT, target: Target, wanted: Any = None
) -> Instance[ProblemT]:
    listed = operation.instances(problem, target)
    if wanted is None:
        return listed[0]
    if isinstance(wanted, str):
        id = wanted.strip().lower()
        wanted = next((each for each in listed if each.id == id), None) or operation.parse_id(id)
        if wanted is None:
            ids = ", ".join(each.id for each in listed)
            raise ArgumentError(f"instance is {id!r}; for this call, use one such as {ids}")
    if wanted.op != operation.name:
        raise ArgumentTypeError(f"instance {wanted.id} is not one of {operation.name}")
    if obstacle := wanted.obstacle(problem, target):
        raise ArgumentError(
            f"instance {wanted.id} cannot serve this call on {target.name}: {obstacle}"
        )
    chosen: Instance[ProblemT] = wanted
    return chosen

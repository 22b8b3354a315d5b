"""The kernels that an operation can be declared with, on one architecture."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from ckjit.core.instance import Instance, Rejection
from ckjit.core.operation import Operation
from ckjit.targets import Target

Values = Mapping[str, Any]


class Filled(NamedTuple):
    """A value for a field that was left out."""

    value: Any
    reason: str


class Space(ABC):
    """One signature's algorithms. A field's values are names, integers or tuples of integers."""

    target: Target

    @abstractmethod
    def choices(self) -> Mapping[str, Sequence[Any]]:
        """For each field of an Algorithm, what a wildcard stands for and a correction becomes."""

    def applies(self, field: str, values: Values) -> bool:
        """Whether the field means anything beside the other values."""
        return True

    @abstractmethod
    def completions(self, values: Values) -> Iterator[Mapping[str, Filled]]:
        """Ways to fill in what is left out, the best first. They need not be valid."""

    @abstractmethod
    def build(self, values: Values, sparing: bool) -> Instance[Any] | Rejection:
        """With `sparing`, a kernel that would spill registers counts as flawed."""


class Configurations(ABC):
    """What kernel sets, registries and dispatchers need of an operation."""

    def __init__(self, operation: Operation[Any]) -> None:
        self.operation = operation

    @abstractmethod
    def signature_choices(self) -> Mapping[str, Sequence[str]]:
        """For each field of a Signature but op, what a wildcard stands for, the default first."""

    @abstractmethod
    def canonical(self, field: str, value: Any) -> str:
        """The usual spelling of a value of a Signature. An invalid one is an error."""

    def signature_default(self, field: str, given: Values) -> Filled | None:
        """None leaves the field open. `given` has the fields before this one."""
        return Filled(self.signature_choices()[field][0], "the most usual")

    @abstractmethod
    def space(self, signature: Values, target: Target) -> Space: ...

    @abstractmethod
    def describe(self, instance: Instance[Any]) -> tuple[Values, Values]:
        """Returns the fields of the Signature and the Algorithm that declare an instance."""

    @abstractmethod
    def fitted(self, declared: Instance[Any], problem: Any, target: Target) -> Instance[Any] | str:
        """The instance as which it serves the problem, or why it cannot."""

    @abstractmethod
    def ranked(
        self, instances: Sequence[Instance[Any]], problem: Any, target: Target
    ) -> list[Instance[Any]]:
        """Fitted instances, in the order in which a plain call would prefer them."""

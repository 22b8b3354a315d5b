"""What an operation and its instances provide, and how one instance is chosen."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from enum import Enum, auto
from functools import lru_cache
from typing import Any, ClassVar, Generic, NamedTuple, TypeVar

from ckjit.arrays.layout import Layout
from ckjit.dispatch.plan import Plan
from ckjit.errors import ArgumentError, ArgumentTypeError, nearest
from ckjit.targets import Target

ProblemT = TypeVar("ProblemT")
Layouts = dict[str, Layout]
"""Of a call's arrays, by name."""


class Data(Enum):
    """Kinds of made-up values."""

    NORMAL = auto()
    POSITIVE = auto()
    SMALL_INTEGERS = auto()
    SIGNS = auto()


class Flaw(NamedTuple):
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
        """Readable, and spells out every parameter."""

    @property
    def algorithm(self) -> str | None:
        """A short name, which stands for the best instance that has it."""
        return None

    @property
    def is_repeatable(self) -> bool:
        """Whether it gives the same bits on every run. If not, it runs only when asked for."""
        return True

    @abstractmethod
    def obstacle(self, problem: ProblemT, target: Target) -> str | None:
        """The requirement that keeps it from serving this problem, if there is one."""

    @abstractmethod
    def plan(self, problem: ProblemT, target: Target, compute_units: int) -> Plan:
        """`compute_units` is the card's own count. It may shape a grid, never pick a kernel."""


class Operation(ABC, Generic[ProblemT]):
    """`options` are the call's arguments other than arrays and scalars, in a hashable form."""

    name: ClassVar[str]
    works_in_place: ClassVar[frozenset[tuple[str, str]]] = frozenset()
    """Pairs of a written array and an input that may be one and the same, with no copy made."""

    def written(self, options: Any) -> tuple[str, ...]:
        """The arguments that are written, if they are given."""
        return ("out",)

    @abstractmethod
    def results(self, layouts: Layouts, options: Any) -> Layouts:
        """Checks the arguments. What the call returns, in order, whether given or to be made."""

    @abstractmethod
    def describe(self, layouts: Layouts, options: Any) -> ProblemT:
        """`layouts` includes the results."""

    def problem(self, layouts: Layouts, options: Any) -> ProblemT:
        return self.describe(layouts | self.results(layouts, options), options)

    @abstractmethod
    def instances(self, problem: ProblemT, target: Target) -> list[Instance[ProblemT]]:
        """Those that can serve the problem, the default first. Never empty."""

    def parse_id(self, id: str) -> Instance[ProblemT] | None:
        """For an operation with more instances than it lists."""
        return None

    def stand_ins(
        self, problem: ProblemT, target: Target, cached_ids: Callable[[], list[str]]
    ) -> Iterator[Instance[ProblemT]]:
        """What a frozen process may try, the best first. `cached_ids` are kernels', and slow."""
        return iter(self.instances(problem, target))

    def flops(self, problem: ProblemT, layouts: Layouts) -> int:
        """By default, one for each element of the largest array."""
        return max(layout.size for layout in layouts.values())

    def telling_data(self, name: str, options: Any) -> Data:
        """Values for an array on which sound instances agree closely, and faulty ones do not."""
        return Data.NORMAL


class Request(NamedTuple):
    """A call, with its arrays and scalars under the names of their slots."""

    operation: Operation[Any]
    arrays: dict[str, Any]
    """The first decides the kind of the results."""
    scalars: dict[str, float]
    options: Any


class Described(NamedTuple):
    """All of a call that decides its instance."""

    operation: Operation[Any]
    layouts: tuple[tuple[str, Layout], ...]
    options: Any
    target: Target
    card: str | None = None
    """Whose tuning results apply, if the call is on a device."""

    @property
    def results(self) -> Layouts:
        return _examined(self)[0]

    @property
    def problem(self) -> Any:
        return _examined(self)[1]

    @property
    def all_layouts(self) -> Layouts:
        return dict(self.layouts) | self.results

    def instances(self) -> list[Instance[Any]]:
        """In the architecture's own order, whatever has been tuned."""
        return self.operation.instances(self.problem, self.target)

    def plan(self, instance: Instance[Any], compute_units: int | None = None) -> Plan:
        if not any(result.size for result in self.results.values()):
            return Plan()
        return instance.plan(self.problem, self.target, compute_units or self.target.compute_units)


@lru_cache(maxsize=1024)
def _examined(call: Described) -> tuple[Layouts, Any]:
    layouts = dict(call.layouts)
    results = call.operation.results(layouts, call.options)
    return results, call.operation.describe(layouts | results, call.options)


class Chooser(ABC):
    """Stands in a call for `instance`, and is asked on every one."""

    @abstractmethod
    def choose(self, call: Described) -> Instance[Any]:
        """The instance that serves the call. ckjit calls this; a program need not."""


def select(
    operation: Operation[ProblemT], problem: ProblemT, target: Target, wanted: Any = None
) -> Instance[ProblemT]:
    listed = operation.instances(problem, target)
    if wanted is None:
        return listed[0]
    if isinstance(wanted, str):
        id = wanted.strip().lower()
        named = (each for each in listed if id in (each.id, each.algorithm))
        wanted = next(named, None) or operation.parse_id(id)
        if wanted is None:
            names = {each.id: None for each in listed}
            names |= {each.algorithm: None for each in listed if each.algorithm}
            ids = ", ".join(nearest(id, names, cutoff=0))
            raise ArgumentError(f"instance is {id!r}; for this call, use one such as {ids}")
    if wanted.op != operation.name:
        raise ArgumentTypeError(f"instance {wanted.id} is not one of {operation.name}")
    if obstacle := wanted.obstacle(problem, target):
        raise ArgumentError(
            f"instance {wanted.id} cannot serve this call on {target.name}: {obstacle}"
        )
    chosen: Instance[ProblemT] = wanted
    return chosen

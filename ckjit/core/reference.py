"""An operation's float64 reference, its sample calls and its flags on the command line."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Annotated, Any, ClassVar, NamedTuple, cast

import typer
from numpy.typing import NDArray

from ckjit.arrays.dtypes import FP64, to_dtype
from ckjit.arrays.views import integers
from ckjit.core import checks
from ckjit.core.array_tables import read_dtype
from ckjit.core.fusion import Expression
from ckjit.core.operation import Operation, Request, part_of
from ckjit.core.tables import read_arguments
from ckjit.errors import ArgumentError
from ckjit.storage.lines import Table
from ckjit.targets import Target

Array = NDArray[Any]
Lengths = Annotated[str, typer.Option("-D", help="The input's lengths.")]


class HostCall(NamedTuple):
    """A call whose arrays are NumPy's."""

    arrays: dict[str, Array]
    scalars: dict[str, float]
    options: Any
    widen: Callable[[Array], Any]
    """Gives an fp64 array. Arithmetic is done on those alone, so that it can run on the device."""

    def error_share(self, name: str) -> float:
        """Returns a bound on a sum's error in an array's type, as a share of its terms' size."""
        dtype = to_dtype(self.arrays[name].dtype, name)
        return 2.0**-46 if dtype is FP64 or not dtype.is_float else 2.0**-18


class Expected(NamedTuple):
    exact: Array
    error: Array | float
    """How far accumulation may stray from it."""


class Workload(NamedTuple):
    """A made-up call."""

    title: str
    """With {} in the place of the data's type."""
    entry: Table

    @classmethod
    def over(cls, what: str, shape: Sequence[int], axes: Sequence[int], **entry: Any) -> "Workload":
        """Returns the workload of one array, with some of its axes reduced."""
        if min(shape) < 1:
            raise ArgumentError(f"the lengths are {shape}; each must be 1 or more")
        lengths, reduced = (",".join(map(str, values)) for values in (shape, axes))
        over = f" axes {reduced}" * bool(axes)
        return cls(f"{what} ({lengths}){over} {{}}", {"shape": list(shape), **entry})

    def bound(
        self, operation: Operation[Any], type_name: str, target: Target
    ) -> tuple[str, Request]:
        """Returns its title, and its request with Layouts."""
        dtype = read_dtype(type_name, "--dtype", target)
        checks.require_type(dtype, "--dtype", operation.dtypes)
        arguments = read_arguments(operation, self.entry | {"dtype": dtype}, target)
        return self.title.format(dtype.name), operation.bind(arguments)


class Comparison(NamedTuple):
    """A call by which an operation's speed is judged."""

    workload: Workload
    dtype: str
    in_pytorch: Callable[..., Any] | None
    """Takes the module, then the call's arrays by name."""


class Reference(ABC):
    samples: ClassVar[Sequence[Table]]
    """Small calls, as entries of a manifest with no dtype, that together use every parameter."""
    activations: ClassVar[Sequence[str]] = ()
    """Those that `expected` applies."""

    def __init__(self, operation: Operation[Any]) -> None:
        self.operation = operation

    workload: Callable[..., Workload]
    """A method whose parameters are the flags of bench, instances and tune."""

    @abstractmethod
    def expected(self, call: HostCall) -> list[Expected]:
        """Returns each result of a call that it knows, in float64."""

    def knows(self, options: Any) -> bool:
        """Whether `expected` can compute a call with these options."""
        activation = getattr(options, "activation", None)
        return activation in (None, *self.activations) and Expression not in map(type, options)

    @abstractmethod
    def comparisons(self, side: int) -> list[Comparison]:
        """Returns the main workloads, whose arrays have about `side` squared elements."""


def has_reference(request: Request) -> bool:
    return reference_of(request.operation).knows(request.options)


def reference_of(operation: Operation[Any]) -> Reference:
    return cast(Reference, part_of(operation, "reference", Reference))


def integer_list(text: str, flag: str) -> tuple[int, ...]:
    try:
        values = [int(part) for part in text.split(",")]
    except ValueError:
        raise ArgumentError(f"{flag} is {text!r}; give integers with commas between") from None
    return integers(values, flag)

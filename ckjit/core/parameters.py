"""The kinds of parameter, and the annotations with which an operation declares them.

An argument becomes arrays, scalars and options. Arrays and scalars reach the kernels through slots,
each named as Python would fetch it from the arguments: `x`, or `inputs['s']`. The options
choose the kernels.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Annotated, Any, ClassVar, NamedTuple

import numpy as np

from ckjit.arrays.dtypes import DType, to_dtype
from ckjit.arrays.layout import Layout
from ckjit.arrays.views import integers
from ckjit.core import checks, fusion

ArrayReader = Callable[[str, Any], Layout]
"""Takes a slot and its value in a manifest."""
ArrayWriter = Callable[[str], Any]
"""Takes a slot, and gives its value in a manifest, or None if it holds no array."""


class Bound(NamedTuple):
    """The parts of the arguments that have been checked so far."""

    arrays: dict[str, Any]
    scalars: dict[str, float]
    options: dict[str, Any]


class Kind(ABC):
    """How a parameter's argument is checked, stored in a manifest and passed through PyTorch."""

    schema = ""
    """Its type in a PyTorch schema, unless it has `members`."""
    is_option: ClassVar[bool] = False
    """Whether `bind` adds an option of the parameter's name."""
    stands_alone: ClassVar[bool] = False
    """Whether `bind` reads nothing from `bound`, so that a default is bound once for all calls."""
    fact: ClassVar[str | None] = None
    """For an argument with several slots: Python in {0}, whose value tells which slots it has."""
    members: ClassVar[Mapping[str, str]] = {}
    """For such an argument: the parameters that stand for it in a PyTorch schema, with types."""

    @abstractmethod
    def bind(self, name: str, value: Any, bound: Bound) -> None:
        """Checks an argument, and adds its parts to `bound`."""

    def read(self, name: str, value: Any, array: ArrayReader) -> Any:
        """Returns the argument that a manifest's value stands for, with Layouts as arrays."""
        return value

    def write(self, name: str, option: Any, array: ArrayWriter) -> Any:
        """Returns the argument's value in a manifest, or None. Scalars choose no kernel."""
        return option

    def to_members(self, value: Any) -> list[Any]:
        """Returns the value of each of `members`. torch.compile traces this."""
        raise NotImplementedError

    def from_members(self, *values: Any) -> Any:
        raise NotImplementedError


class ArrayKind(Kind):
    """An array of one of `dtypes`, or None where that is the default."""

    schema, stands_alone = "Tensor", True

    def __init__(self, dtypes: Sequence[DType] = tuple(DType)) -> None:
        self.dtypes = dtypes

    def bind(self, name: str, value: Any, bound: Bound) -> None:
        if value is not None:
            bound.arrays[name] = value

    def read(self, name: str, value: Any, array: ArrayReader) -> Any:
        return None if value is False else array(name, value)

    def write(self, name: str, option: Any, array: ArrayWriter) -> Any:
        return array(name)


class Output(ArrayKind):
    """An array that is written. ckjit.torch makes it if `switch` is on, to hold `holds`' types."""

    def __init__(self, dtypes: Sequence[DType], switch: str = "", holds: Any = ()) -> None:
        super().__init__(dtypes)
        self.switch, self.holds = switch, holds


class Updated(ArrayKind):
    """An array that is read, and also written unless the option `switch` is False."""

    def __init__(self, dtypes: Sequence[DType], switch: str) -> None:
        super().__init__(dtypes)
        self.switch = switch


class Scalar(Kind):
    """A number that the kernels take at run time."""

    stands_alone = True

    def __init__(self, convert: Callable[[Any, str], float], schema: str = "float") -> None:
        self.convert, self.schema = convert, schema

    def bind(self, name: str, value: Any, bound: Bound) -> None:
        bound.scalars[name] = self.convert(value, name)


class Option(Kind):
    """A value that chooses kernels. `convert` gives its hashable form."""

    is_option = stands_alone = True

    def __init__(self, convert: Callable[[Any, str], Any], schema: str) -> None:
        """None is left as it is, if `schema` allows it."""
        self.convert, self.schema = convert, schema

    def bind(self, name: str, value: Any, bound: Bound) -> None:
        is_left_out = value is None and self.schema.endswith("?")
        bound.options[name] = None if is_left_out else self.convert(value, name)

    def write(self, name: str, option: Any, array: ArrayWriter) -> Any:
        return list(option) if isinstance(option, tuple) else option


class ExpressionIn(Option):
    """C++ text in `variable`, and in the names that an `Inputs` after it gives.

    One with no variable is the whole operation, and cannot be left out.
    """

    def __init__(self, variable: str = "") -> None:
        super().__init__(partial(fusion.parse, variable), "str?" if variable else "str")
        self.variable = variable

    def write(self, name: str, option: Any, array: ArrayWriter) -> Any:
        return option and option.text


class InputsKind(Kind):
    """The arrays and numbers that the expressions name. Its option holds their names, in order."""

    is_option, fact = True, "len({0})"
    members: ClassVar = {
        "input_names": "str[]",
        "input_arrays": "Tensor[]",
        "input_numbers": "float[]",
    }

    def bind(self, name: str, value: Any, bound: Bound) -> None:
        given = fusion.checked_inputs(value)
        texts = {key: it for key, it in bound.options.items() if isinstance(it, fusion.Expression)}
        if not (given or texts):
            bound.options[name] = ()
            return
        resolved = fusion.with_inputs(tuple(texts.values()), tuple(given))
        bound.options.update(zip(texts, resolved, strict=True), **{name: tuple(sorted(given))})
        for key in bound.options[name]:
            slot, each = fusion.slot_name(key), given[key]
            if isinstance(each, Layout) or (hasattr(each, "shape") and not np.isscalar(each)):
                bound.arrays[slot] = each
            else:
                bound.scalars[slot] = checks.real_number(each, slot)

    def read(self, name: str, value: Any, array: ArrayReader) -> Any:
        if not isinstance(value, Mapping):
            return value
        return {
            key: each if type(each) in (int, float) else array(fusion.slot_name(key), each)
            for key, each in value.items()
        }

    def write(self, name: str, option: Any, array: ArrayWriter) -> Any:
        return {key: array(fusion.slot_name(key)) or 1.0 for key in option} or None

    def to_members(self, value: Any) -> list[Any]:
        arrays = {key: each for key, each in value.items() if hasattr(each, "requires_grad")}
        numbers = {key: each for key, each in value.items() if key not in arrays}
        return [[*arrays, *numbers], list(arrays.values()) or None, list(numbers.values()) or None]

    def from_members(self, *values: Any) -> Any:
        names, arrays, numbers = (each or () for each in values)
        return dict(zip(names, [*arrays, *numbers], strict=True))


SCALES_OUT = Scalar(checks.real_number)
"""The kind of the factor of what `out` held. Unless it is 0, `out` is needed, and is read."""

AnyArray = Annotated[Any, ArrayKind()]
FloatArray = Annotated[Any, ArrayKind(checks.FLOAT_TYPES)]
FloatOutput = Annotated[Any, Output(checks.FLOAT_TYPES)]
Real = Annotated[float, Scalar(checks.real_number)]
NotNegative = Annotated[float, Scalar(checks.not_negative)]
OutScale = Annotated[float, SCALES_OUT]
Switch = Annotated[bool, Option(checks.switch, "bool")]
AxisList = Annotated[int | Sequence[int], Option(integers, "int[]")]
Activation = Annotated[str | None, Option(fusion.canonical_activation, "str?")]
Inputs = Annotated[Mapping[str, Any] | None, InputsKind()]
ResultType = Annotated[Any, Option(to_dtype, "ScalarType?")]

"""Arguments and results that are Quantized.

Such an argument has a slot for each of its arrays, and its Coding is in the option `quantized`. To
an operation it appears as a stand-in with the shape that it stands for; `b`'s own values are then
`b.values`.
"""

from typing import Annotated, Any

import numpy as np

from ckjit.arrays.coding import Coding
from ckjit.arrays.dtypes import DType
from ckjit.arrays.layout import Layout, Layouts
from ckjit.arrays.quantized import Quantized, assembled
from ckjit.core import checks
from ckjit.core.parameters import ArrayKind, Bound, Output

STAND_IN_TYPE = DType.int4
"""No operation that takes a Quantized takes a plain array of this type in its place."""
OUT_SCALE = "out.scale"


class Quantizable(ArrayKind):
    """An array, or a Quantized."""

    def bind(self, name: str, value: Any, bound: Bound) -> None:
        if isinstance(value, Quantized):
            bound.arrays.update(zip(value.coding.slots(name), value.arrays, strict=True))
            bound.options["quantized"] += ((name, value.coding),)
        elif value is not None:
            bound.arrays[name] = value


class QuantizableOutput(Quantizable, Output):
    """The `out` of an operation with a `result_coding`. A plain array then receives the values."""


FloatOrQuantized = Annotated[Any, Quantizable(checks.FLOAT_TYPES)]
FloatOrQuantizedOutput = Annotated[Any, QuantizableOutput(checks.FLOAT_TYPES)]


def with_stand_ins(layouts: Layouts, options: Any) -> Layouts:
    """Returns the layouts as an operation sees them."""
    for name, coding in getattr(options, "quantized", ()):
        if name != "out":
            stored = coding.turned(coding.shape_of([layouts[it] for it in coding.slots(name)]))
            shape, strides, *_ = Layout.row_major(stored, STAND_IN_TYPE)
            stand_in = Layout(coding.turned(shape), coding.turned(strides), STAND_IN_TYPE)
            layouts = layouts | {name: stand_in, f"{name}.values": layouts[name]}
    return layouts


def check_parts(layouts: Layouts, name: str, coding: Coding) -> None:
    slots = coding.slots(name)
    coding.check_types([layouts[it] for it in slots], slots)
    coding.check_shapes([layouts[it] for it in slots], slots)


def with_quantized_first(coding: Coding, out: Any, values: Any, scale: Any, *others: Any) -> Any:
    """Returns a call's results, given their arrays and the argument `out`."""
    first = out if isinstance(out, Quantized) else assembled((values, scale), coding)
    return (first, *others) if others else first


def valid_part(part: str, coding: Coding, drawn: Any) -> Any:
    """Returns made-up values for one of the arrays of a Quantized."""
    if part == "positions":
        return (np.arange(drawn.size)[::-1] % max(1, coding.length)).reshape(drawn.shape)
    if part == "scale" and coding.packing == "mxfp4":
        return 126 + drawn % 3
    if part == "values" and coding.packing:  # Small numbers would have few different codes.
        random = np.random.default_rng(np.abs(drawn).flat[:64].astype(np.uint8))
        return random.integers(-(2**31), 2**31, drawn.shape)
    return drawn

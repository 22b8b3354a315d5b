"""The shape and the types that elementwise's inputs give."""

from collections.abc import Mapping
from typing import Any, TypeVar

from ckjit.arrays.dtypes import FP8_TYPES, FP32, DType, dtype_of_kind, to_dtype
from ckjit.arrays.layout import Layouts
from ckjit.errors import ArgumentError, ArgumentTypeError

Array = TypeVar("Array")


def input_layouts(arrays: Mapping[str, Array]) -> dict[str, Array]:
    return {name: each for name, each in sorted(arrays.items()) if name != "out"}


def common_shape(inputs: Layouts) -> tuple[int, ...]:
    """Returns the shape that they broadcast to, if they do."""
    rank = max(len(each.shape) for each in inputs.values())
    padded = ((1,) * (rank - len(each.shape)) + each.shape for each in inputs.values())
    return tuple(next((it for it in sizes if it != 1), 1) for sizes in zip(*padded, strict=True))


def promoted_type(inputs: Layouts) -> DType:
    """Floats outrank integers, and those bool. Within a kind it is the least that holds all."""
    every = {each.dtype for each in inputs.values()}
    types = {it for it in every if it.is_float} or every - {DType.bool} or every
    widest = max(sorted(types, key=lambda it: it.name), key=lambda it: it.itemsize)
    if len(types) == 1:
        return widest
    found = None
    if widest.is_float and types.isdisjoint(FP8_TYPES):
        found = widest if widest.itemsize > 2 else FP32
    elif {each.kind for each in types} <= {"u"}:
        found = widest
    elif {each.kind for each in types} <= {"i", "u"}:
        found = dtype_of_kind("i", max(it.itemsize * (1 + (it.kind == "u")) for it in types))
    if found is None:
        names = " and ".join(sorted(each.name for each in types))
        raise ArgumentTypeError(f"inputs has {names}, which have no common type; give dtype")
    return found


def refuse_fractions_among_integers(
    arrays: Mapping[str, Any], numbers: Mapping[str, float]
) -> None:
    """A number's value cannot choose the result's type, as it does in PyTorch."""
    for name, number in numbers.items():
        types = (to_dtype(getattr(it, "dtype", FP32), slot) for slot, it in arrays.items())
        if number % 1 and not any(each.is_float for each in types):
            raise ArgumentError(
                f"{name} is {number:g}, but every array holds integers; "
                "give dtype, a float to keep the fraction or an integer to cut it off"
            )


def seen_type(dtype: DType, out: DType, real: DType) -> DType:
    """Returns an input's type in the expression. An integer stays one for a result that is one."""
    if dtype.is_float or out.is_float:
        return real
    return DType.uint64 if dtype is DType.uint64 else DType.int64

"""Checks of the arguments that the operations share."""

import math
import sys
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from ckjit.arrays.dtypes import BF16, FP16, FP32, FP64, DType
from ckjit.arrays.layout import Layout
from ckjit.errors import ArgumentError, ArgumentTypeError

FLOAT_TYPES = (FP16, BF16, FP32, FP64)


def real_number(value: Any, argument: str) -> float:
    if type(value) is float or (type(value) is int and abs(value) <= 1):  # Most calls' values.
        return value
    if getattr(value, "requires_grad", False) and sys.modules["torch"].is_grad_enabled():
        raise ArgumentError(f"{argument} requires a gradient, which ckjit would drop; detach it")
    if hasattr(value, "requires_grad") and "torch" in sys.modules:
        from ckjit.arrays.libraries.pytorch import refuse_tangent

        refuse_tangent(value, argument)
    try:
        if isinstance(value, str | bytes | np.complexfloating):
            raise TypeError
        return float(value)
    except OverflowError:
        raise ArgumentError(f"{argument} is too large for fp64") from None
    except (TypeError, ValueError, RuntimeError):
        raise ArgumentTypeError(f"{argument} is {value!r}; give one real number") from None


def not_negative(value: Any, argument: str) -> float:
    number = real_number(value, argument)
    if not 0 <= number < math.inf:
        raise ArgumentError(f"{argument} is {number:g}; give a finite number, 0 or more")
    return number


def share(what: str, value: Any, argument: str) -> float:
    if not 0 <= (number := real_number(value, argument)) <= 1:
        raise ArgumentError(f"{argument} is {value}; give {what}, from 0 to 1")
    return number


def integer(value: Any, argument: str) -> int:
    if not isinstance(value, int | np.integer) or isinstance(value, bool):
        raise ArgumentTypeError(f"{argument} is {value!r}; give one integer")
    return int(value)


def both_or_neither(given: Collection[str], *pair: str) -> bool:
    """Returns whether both are given."""
    found = [name for name in pair if name in given]
    if len(found) == 1:
        raise ArgumentError(f"only {found[0]} is given; give {' and '.join(pair)}, or neither")
    return bool(found)


def switch(value: Any, argument: str) -> bool:
    """Text is refused, since "False" would count as true."""
    if not isinstance(value, (int, np.bool_, np.integer)):  # Older PyTorch cannot trace a union.
        raise ArgumentTypeError(f"{argument} is {value!r}; give True or False")
    return bool(value)


def real_type(*dtypes: DType) -> DType:
    """The type in which data of these types is computed with."""
    return FP64 if FP64 in dtypes else FP32


def require_type(dtype: DType, argument: str, allowed: Sequence[DType] = FLOAT_TYPES) -> None:
    if dtype not in allowed:
        listed = " or ".join(", ".join(each.name for each in allowed).rsplit(", ", 1))
        raise ArgumentTypeError(
            f"{argument} is {dtype.name}, but this operation takes {listed}; "
            "convert it to one of them"
        )


def require_shape(layout: Layout, argument: str, shape: tuple[int, ...], whose: str) -> None:
    if layout.shape != shape:
        raise ArgumentError(f"{argument} has the shape {layout.shape}; give it {whose}, {shape}")


def broadcasts(given: tuple[int, ...], shape: tuple[int, ...]) -> bool:
    pairs = zip(reversed(given), reversed(shape), strict=False)
    return len(given) <= len(shape) and all(size in (1, wanted) for size, wanted in pairs)


def require_broadcast(layout: Layout, argument: str, shape: tuple[int, ...], whose: str) -> None:
    if not broadcasts(layout.shape, shape):
        raise ArgumentError(
            f"{argument} has the shape {layout.shape}, which does not broadcast to {whose}, {shape}"
        )


def require_own_elements(layout: Layout, argument: str) -> None:
    if layout.may_repeat_elements():
        raise ArgumentError(
            f"{argument} has the strides {layout.strides}, under which elements may share memory; "
            "give an array of its own"
        )


def reduced_axes(axes: Sequence[int] | None, shape: tuple[int, ...]) -> set[int]:
    if not shape and axes in ((0,), (-1,)):  # As NumPy and PyTorch allow.
        return set()
    return distinct_axes(range(len(shape)) if axes is None else axes, shape)


def distinct_axes(axes: Sequence[int], shape: tuple[int, ...], argument: str = "axis") -> set[int]:
    """Counted from the front."""
    rank = len(shape)
    for axis in axes:
        if not -rank <= axis < rank:
            valid = f"use {-rank} to {rank - 1}" if rank else "it has no axes"
            raise ArgumentError(f"{argument} {axis} is out of range for the shape {shape}; {valid}")
    distinct = {axis % rank for axis in axes}
    if len(distinct) < len(axes):
        raise ArgumentError(f"{argument} is {tuple(axes)}, which repeats an axis; name each once")
    return distinct

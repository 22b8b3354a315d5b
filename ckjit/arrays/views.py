"""The layouts of a tensor's views, by NumPy's rules."""

import math
import operator
from typing import Any

from ckjit.arrays.layout import Layout
from ckjit.errors import ArgumentError, ArgumentTypeError, Error

MAX_RANK = 32


class IndexOutOfRange(Error, IndexError, ValueError):
    """Also an IndexError, which is how iteration over a tensor ends."""


def integers(given: Any, argument: str) -> tuple[int, ...]:
    """One integer or several, as a tuple."""
    try:
        items = [given] if getattr(given, "ndim", 0) == 0 and hasattr(given, "__index__") else given
        if len(items) > MAX_RANK:
            raise ArgumentError(f"{argument} has {len(items)} entries; the limit is {MAX_RANK}")
        if not any(isinstance(item, bool) for item in items):
            return tuple(map(operator.index, items))
    except TypeError:
        pass
    raise ArgumentTypeError(f"{argument} is {given!r}; give an integer or a tuple of integers")


def indexed(layout: Layout, index: Any) -> tuple[int, Layout]:
    """The view's offset in elements, and its layout."""
    items = list(index) if isinstance(index, tuple) else [index]
    ellipses = [position for position, item in enumerate(items) if item is ...]
    unnamed = len(layout.shape) - sum(item is not None and item is not ... for item in items)
    if unnamed < 0 or len(ellipses) > 1:
        raise IndexOutOfRange(f"the index {index!r} does not fit the shape {layout.shape}")
    at = ellipses[0] if ellipses else len(items)
    items[at : at + 1] = [slice(None)] * unnamed

    axes = zip(layout.shape, layout.strides, strict=True)
    offset, kept = 0, []
    for item in items:
        size, stride = (1, 0) if item is None else next(axes)
        chosen = _choose(size, slice(None) if item is None else item)
        if isinstance(chosen, range):
            offset += chosen.start * stride if chosen else 0
            kept.append((len(chosen), chosen.step * stride))
        else:
            offset += chosen * stride
    shape, strides = zip(*kept, strict=True) if kept else ((), ())
    return offset, layout._replace(shape=shape, strides=strides)


def _choose(size: int, item: Any) -> range | int:
    try:
        if not isinstance(item, bool):
            chosen: range | int = range(size)[item]
            return chosen
    except IndexError:
        raise IndexOutOfRange(f"the index {item} is outside an axis of {size}") from None
    except (TypeError, ValueError):
        pass
    raise ArgumentTypeError(f"the index {item!r} gives no view; use integers, slices, None and ...")


def permuted(layout: Layout, given: Any) -> Layout:
    axes, rank = integers(given, "axes"), len(layout.shape)
    if sorted(axis + rank * (axis < 0) for axis in axes) != list(range(rank)):
        raise ArgumentError(f"axes is {axes}; name each of the {rank} axes once")
    shape, strides = (tuple(values[axis] for axis in axes) for values in layout[:2])
    return layout._replace(shape=shape, strides=strides)


def reshaped(layout: Layout, given: Any) -> Layout:
    shape = integers(given, "shape")
    if shape.count(-1) == 1 and 0 not in shape:
        shape = tuple(layout.size // -math.prod(shape) if size == -1 else size for size in shape)
    if math.prod(shape) != layout.size or min(shape, default=0) < 0:
        raise ArgumentError(f"shape is {given}, which does not hold {layout.size} elements")
    if not layout.is_row_major():
        raise ArgumentError("only a row-major tensor can be reshaped; copy it with ckjit.tensor")
    return Layout.row_major(shape, layout.dtype)

"""Axes that several arrays have in common, as kernel_src/common/axes.h walks them."""

import math
import struct
from collections.abc import Iterable, Sequence
from typing import NamedTuple

# Leaves room for an index to step past the end without wrapping.
_NARROW_LIMIT = 2**31 - 2**20


class Axis(NamedTuple):
    size: int
    strides: tuple[int, ...]
    """One for each array."""

    def scaled(self, factor: int) -> tuple[int, ...]:
        return tuple(stride * factor for stride in self.strides)

    def rank_in(self, array: int) -> tuple[bool, int]:
        """Sorts the shortest step in that array first, and a broadcast axis, with step 0, last."""
        return self.strides[array] == 0, abs(self.strides[array])


class Divisor(NamedTuple):
    value: int


Axes = tuple[Axis, ...]


def merged(axes: Iterable[Axis], array: int, arrays: int) -> Axes:
    """In one array's order, and joined wherever all allow. There is always at least one."""
    result: list[Axis] = []
    for axis in sorted(axes, key=lambda axis: axis.rank_in(array)):
        if axis.size == 0:
            return (Axis(0, (0,) * arrays),)
        if result and axis.strides == result[-1].scaled(result[-1].size):
            result[-1] = result[-1]._replace(size=result[-1].size * axis.size)
        elif axis.size > 1:
            result.append(axis)
    return tuple(result) or (Axis(1, (0,) * arrays),)


def padded(axes: Axes, rank: int) -> Axes:
    """With further axes of one element."""
    return axes + (Axis(1, (0,) * len(axes[0].strides)),) * (rank - len(axes))


def count(axes: Iterable[Axis]) -> int:
    return math.prod(axis.size for axis in axes)


def needs_wide_offsets(axes: Sequence[Axis], *counts: int) -> bool:
    """Whether an offset, or one of the counts, needs 64 bits."""
    per_array = zip(*(axis.scaled(axis.size) for axis in axes), strict=True)
    return max(*(sum(map(abs, reaches)) for reaches in per_array), *counts) > _NARROW_LIMIT


def vector_width(widest: int, inner: Axis, others: Iterable[Axis], arrays: Iterable[int]) -> int:
    """The widest vector along `inner` that stays aligned in each of these arrays."""
    width = math.gcd(widest, inner.size)
    others = list(others)
    for array in arrays:
        if inner.strides[array] != 1:
            return 1
        width = math.gcd(width, *(axis.strides[array] for axis in others))
    return width


def offset_type(wide: bool) -> str:
    return "i64" if wide else "i32"


def pack(wide: bool, *members: int | Divisor | Axis) -> bytes:
    """A struct whose numbers all have the width of an offset."""
    bits = 64 if wide else 32
    words: list[int] = []
    for member in members:
        if isinstance(member, Axis):
            words += [*divisor_words(member.size, bits), *member.strides]
        elif isinstance(member, Divisor):
            words += divisor_words(member.value, bits)
        else:
            words.append(member)
    return struct.pack(f"<{len(words)}{'Q' if wide else 'I'}", *(word % 2**bits for word in words))


def divisor_words(value: int, bits: int) -> list[int]:
    """Granlund and Montgomery's multiplier, less its highest bit."""
    divisor = max(value, 1)
    shift = (divisor - 1).bit_length()
    return [value, (2**shift - divisor) * 2**bits // divisor + 1, shift]

"""Finds every choice that is made within some ranges of sizes, from a few of those sizes.

Among sizes of one alignment a choice changes at a few breakpoints, each rule being a threshold. So
it is enough to try a grid that is even in the logarithm, and to bisect where neighbours differ.
"""

import itertools
import math
from bisect import bisect_left
from collections.abc import Callable, Hashable, Sequence
from functools import cache

Sizes = tuple[int, ...]
# A kernel may be built for any one size up to this.
_LARGEST_SPECIAL = 8
# In elements: that of a vector of bytes.
_WIDEST_ALIGNMENT = 16
# The grid is made finer while it has fewer points than this.
_AMPLE_POINTS, _FINEST = 1500, 64


def grid_points(within: range, per_doubling: int = 1) -> int:
    return sum(len(_sampled(each, per_doubling)) for each in _by_alignment(within))


def explore(ranges: Sequence[range], choose: Callable[[Sizes], Hashable]) -> None:
    """Calls `choose`, once for any sizes, until it has given all that it gives in the ranges."""
    density = 1
    while density < _FINEST and (
        math.prod(grid_points(each, density) for each in ranges) < _AMPLE_POINTS
    ):
        density *= 2
    choice = cache(choose)

    def bisect(sizes: Sizes, axis: int, span: range) -> None:
        ends = [choice((*sizes[:axis], it, *sizes[axis + 1 :])) for it in (span[0], span[-1])]
        if ends[0] != ends[1] and len(span) > 2:
            bisect(sizes, axis, span[: len(span) // 2 + 1])
            bisect(sizes, axis, span[len(span) // 2 :])

    axes = [[it for each in _by_alignment(r) for it in _spans(each, density)] for r in ranges]
    for spans in itertools.product(*axes):
        for axis, span in enumerate(spans):
            bisect(tuple(each[0] for each in spans), axis, span)


def _by_alignment(within: range) -> list[range]:
    """The special sizes, each alone, and then the others."""
    found = [range(it, it + 1) for it in range(_LARGEST_SPECIAL + 1) if it in within]
    first = max(within.start, _LARGEST_SPECIAL + 1)
    for width in (2**bits for bits in range(_WIDEST_ALIGNMENT.bit_length())):
        step = min(2 * width, _WIDEST_ALIGNMENT)
        found.append(range(first + (width - first) % step, within.stop, step))
    return [each for each in found if each]


def _sampled(sizes: range, per_doubling: int) -> list[int]:
    """Their places in the range, both ends included."""
    low, high = (it.bit_length() * per_doubling for it in (sizes[0] // 2, sizes[-1]))
    marks = (bisect_left(sizes, 2 ** (it / per_doubling)) for it in range(low, high))
    return sorted({0, len(sizes) - 1, *(it for it in marks if it < len(sizes))})


def _spans(sizes: range, per_doubling: int) -> list[range]:
    """From each point of the grid to the next."""
    places = _sampled(sizes, per_doubling)
    return [sizes[low : high + 1] for low, high in itertools.pairwise([*places, places[-1]])]

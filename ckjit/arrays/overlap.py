"""Whether two arrays have memory in common."""

from functools import lru_cache

import numpy as np

from ckjit.arrays.layout import Layout
from ckjit.arrays.tensor import Tensor
from ckjit.arrays.transfer import StandIn

# The exact answer can take exponential time. Slices of one buffer need only a few steps.
_MAX_STEPS = 10_000
_REMEMBERED_LAYOUTS = 4096

_byte_range = lru_cache(maxsize=_REMEMBERED_LAYOUTS)(Layout.byte_range)


def overlap(first: Tensor, second: Tensor) -> bool:
    """Views that only interleave, such as the halves of each row, do not."""
    first_low, first_high = _byte_range(first.layout)
    second_low, second_high = _byte_range(second.layout)
    distance = second.pointer - first.pointer
    if max(first_low, second_low + distance) >= min(first_high, second_high + distance):
        return False
    views = (StandIn(each.pointer, each.layout) for each in (first, second))
    return overlap_on_host(*map(np.asarray, views))


def overlap_on_host(first: np.ndarray, second: np.ndarray) -> bool:
    try:
        return np.shares_memory(first, second, max_work=_MAX_STEPS)  # type: ignore[arg-type]
    except np.exceptions.TooHardError:
        return True

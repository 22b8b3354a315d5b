"""Where the rotated pairs lie in x."""

from collections.abc import Sequence
from typing import Any


def is_whole(x_shape: Sequence[int], cos_shape: Sequence[int]) -> bool:
    """Whether cos has a value for each element, and not for each pair."""
    return bool(cos_shape[-1] == x_shape[-1] > 0 and x_shape[-1] % 2 == 0)


def pairs_of(count: int, interleaved: bool) -> tuple[Any, Any]:
    """Returns the index of their first elements, and that of their second."""
    if interleaved:
        return (..., slice(0, 2 * count, 2)), (..., slice(1, 2 * count, 2))
    return (..., slice(count)), (..., slice(count, 2 * count))

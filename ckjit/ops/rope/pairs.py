"""Where the rotated pairs lie in x."""

from typing import Any


def pairs_of(count: int, interleaved: bool) -> tuple[Any, Any]:
    """Returns the index of their first elements, and that of their second."""
    if interleaved:
        return (..., slice(0, 2 * count, 2)), (..., slice(1, 2 * count, 2))
    return (..., slice(count)), (..., slice(count, 2 * count))

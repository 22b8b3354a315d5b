"""Empties, all at once, the memos that hold choices of instance and loaded kernels."""

from collections.abc import Callable, Hashable
from functools import lru_cache
from typing import TypeVar

REMEMBERED_CALLS, RECENT_CALLS = 4096, 128
Value = TypeVar("Value")
revision = 0
forgetters: list[Callable[[], None]] = []


def forget_choices() -> None:
    """Empties every memo, as when the cache has new tuning results or kernels, or has lost some."""
    global revision
    revision += 1
    for forget in forgetters:
        forget()


def remembering(function: Callable[..., Value]) -> Callable[..., Value]:
    """Keeps for long only what is asked for twice.

    A server sees many shapes once. Were they all kept, they would set off Python's full
    collections, each of which takes a tenth of a second beside PyTorch.
    """
    recent = lru_cache(RECENT_CALLS)(function)
    lasting = lru_cache(REMEMBERED_CALLS)(recent)
    seen: set[int] = set()
    forgetters.extend((recent.cache_clear, lasting.cache_clear))

    def remembered(*arguments: Hashable) -> Value:
        if (key := hash(arguments)) in seen:
            return lasting(*arguments)
        if len(seen) >= 4 * REMEMBERED_CALLS:
            seen.clear()
        seen.add(key)
        return recent(*arguments)

    return remembered

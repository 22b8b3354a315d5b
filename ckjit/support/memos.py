"""Empties, all at once, the memos that hold choices of instance and loaded kernels."""

from collections.abc import Callable

REMEMBERED_CALLS = 4096
revision = 0
forgetters: list[Callable[[], None]] = []


def forget_choices() -> None:
    """Empties every memo, as when the cache has new tuning results or kernels, or has lost some."""
    global revision
    revision += 1
    for forget in forgetters:
        forget()

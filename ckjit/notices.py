"""What ckjit tells the user, through the `ckjit` logger."""

from functools import lru_cache
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from logging import Logger


def log() -> "Logger":
    import logging  # Most processes are told nothing, and this takes 4 ms.

    return logging.getLogger("ckjit")


@lru_cache(maxsize=1024)
def warn_once(message: str) -> None:
    log().warning("ckjit: %s", message)

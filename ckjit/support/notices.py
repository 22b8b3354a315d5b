"""What ckjit tells the user, through the `ckjit` logger."""

from functools import cache, lru_cache
from typing import TYPE_CHECKING

from ckjit.errors.display import as_message

if TYPE_CHECKING:
    from logging import Logger, LogRecord


@cache
def log() -> "Logger":
    import logging  # Most processes are told nothing, and this takes 4 ms.

    logger = logging.getLogger("ckjit")
    logger.addFilter(_make_printable)
    return logger


@lru_cache(maxsize=1024)
def warn_once(message: str) -> None:
    log().warning("ckjit: %s", message)


def _make_printable(record: "LogRecord") -> bool:
    record.msg, record.args = as_message(record.getMessage()), ()
    return True

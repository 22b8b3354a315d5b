"""What ckjit tells the user, through the `ckjit` logger."""

import logging
from functools import lru_cache

log = logging.getLogger("ckjit")


@lru_cache(maxsize=1024)
def warn_once(message: str) -> None:
    log.warning("ckjit: %s", message)

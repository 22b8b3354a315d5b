"""The cache of compiled kernels."""

from dataclasses import replace
from typing import TYPE_CHECKING

from ckjit.cache.entry import Entry
from ckjit.cache.lookup import Stats, counters
from ckjit.lazy import lazy_names

if TYPE_CHECKING:
    from ckjit.cache.details import Details, show
    from ckjit.cache.listing import Listed, entries, tuning_results, usage
    from ckjit.cache.upkeep import clear, prune, verify
    from ckjit.deploy.shipping import export_bundle, import_bundle

__all__ = [
    "Details",
    "Entry",
    "Listed",
    "Stats",
    "clear",
    "entries",
    "export_bundle",
    "import_bundle",
    "prune",
    "show",
    "stats",
    "tuning_results",
    "usage",
    "verify",
]


def stats() -> Stats:
    """How many kernels this process has compiled, read from disk and found in memory."""
    return replace(counters)


if not TYPE_CHECKING:
    __getattr__, __dir__ = lazy_names(
        globals(),
        {
            "ckjit.cache.details": ("Details", "show"),
            "ckjit.cache.listing": ("Listed", "entries", "tuning_results", "usage"),
            "ckjit.cache.upkeep": ("clear", "prune", "verify"),
            "ckjit.deploy.shipping": ("export_bundle", "import_bundle"),
        },
    )

"""The cache of compiled kernels."""

from dataclasses import replace
from typing import TYPE_CHECKING

from ckjit.storage.entry import Entry
from ckjit.storage.lookup import Stats, counters
from ckjit.support.lazy import lazy_names

if TYPE_CHECKING:
    from ckjit.cache.details import Details, show
    from ckjit.cache.listing import Listed, entries, tuning_results, usage
    from ckjit.cache.misses import Fallback, fallbacks, record_fallbacks
    from ckjit.cache.sharing import pull, push
    from ckjit.cache.shipping import export_bundle, import_bundle
    from ckjit.cache.upkeep import clear, prune, verify

__all__ = ["Details", "Entry", "Listed", "Stats", "entries", "show", "stats", "usage"]
__all__ += ["clear", "export_bundle", "import_bundle", "prune", "tuning_results", "verify"]
__all__ += ["pull", "push", "Fallback", "fallbacks", "record_fallbacks"]


def stats() -> Stats:
    """How many kernels this process has compiled, read from disk and found in memory."""
    return replace(counters)


if not TYPE_CHECKING:
    _LAZY = {"details": "Details show", "listing": "Listed entries tuning_results usage"}
    _LAZY |= {"upkeep": "clear prune verify", "shipping": "export_bundle import_bundle"}
    _LAZY |= {"sharing": "pull push", "misses": "Fallback fallbacks record_fallbacks"}
    __getattr__, __dir__ = lazy_names(globals(), _LAZY)

"""The calls of this process whose own kernels were not in the cache."""

from collections import Counter
from collections.abc import Callable, Hashable
from functools import cache

from ckjit import settings
from ckjit.storage.lines import Table, as_line
from ckjit.storage.recording import Record

MOST_REMEMBERED = 2**16


by_call: dict[int, tuple[str, str | None, str | None]] = {}
"""By its hash: its line in a record, the id that it prefers, and the one that ran.

These are plain values, which the garbage collector need not walk.
"""
counts: Counter[int] = Counter()


def note(
    call: Hashable, spell: Callable[[], Table], preferred: str | None, running: str | None
) -> None:
    if (key := hash(call)) not in by_call and len(by_call) < MOST_REMEMBERED:
        by_call[key] = as_line(spell()), preferred, running
    if key in by_call:
        counts[key] += 1
    if path := settings.fallback_record_file():
        _record_at(path).add(call, spell)


_record_at = cache(Record)

"""The calls of this process whose own kernels were not in the cache."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import cache

from ckjit import settings
from ckjit.storage.lines import Table
from ckjit.storage.recording import Record

MOST_REMEMBERED = 2**16


@dataclass(slots=True)
class Missed:
    spell: Callable[[], Table]
    preferred: str | None
    running: str | None
    count: int = 0


by_call: dict[Hashable, Missed] = {}


def note(
    call: Hashable, spell: Callable[[], Table], preferred: str | None, running: str | None
) -> None:
    if call in by_call or len(by_call) < MOST_REMEMBERED:
        by_call.setdefault(call, Missed(spell, preferred, running)).count += 1
    if path := settings.fallback_record_file():
        _record_at(path).add(call, spell)


_record_at = cache(Record)

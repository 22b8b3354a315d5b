"""Lists the calls that fell back on another kernel, or found none."""

import os
from typing import NamedTuple

from ckjit import settings
from ckjit.launch import missed
from ckjit.storage.lines import Table, as_line, from_line
from ckjit.storage.recording import Record


class Fallback(NamedTuple):
    """One kind of call whose own kernels were not in the cache."""

    call: Table
    """As an entry of a manifest."""
    preferred: str | None
    """The id of the instance that it lacked."""
    running: str | None
    """That of the kernel that ran instead. Both are None for a call that raised CacheMiss."""
    calls: int


def fallbacks() -> list[Fallback]:
    """Lists this process's calls that fell back or missed, the most frequent first."""
    found = [
        Fallback(from_line(line), preferred, running, missed.counts[key])
        for key, (line, preferred, running) in missed.by_call.copy().items()
    ]
    return sorted(found, key=lambda each: -each.calls)


def record_fallbacks(path: str | os.PathLike[str]) -> int:
    """Appends those calls to a record for `warm`, and returns how many they are."""
    record, found = Record(settings.absolute_path(path)), fallbacks()
    record.append(None)
    for each in found:
        record.append(as_line(each.call).encode())
    return len(found)

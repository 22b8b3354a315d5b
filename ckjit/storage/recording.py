"""Appends each distinct call to a file, which many processes may share."""

from __future__ import annotations

import os
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager, suppress
from typing import IO

from ckjit import settings
from ckjit.errors import ArgumentError, ArgumentTypeError, CacheError, Error, reason
from ckjit.storage.lines import Table, as_line, starts_a_record
from ckjit.support.deferred import pathlib
from ckjit.support.notices import warn_once

_REMEMBERED_CALLS, _HEAD_BYTES = 2**16, 2**20


class Record:
    def __init__(self, path: pathlib.Path, runs_calls: bool = True) -> None:
        self.path, self.runs_calls = path, runs_calls
        self._calls: set[Hashable] = set()
        self._lines: set[bytes] = set()
        self._bytes_read = 0

    def add(self, call: Hashable, spell: Callable[[], Table]) -> None:
        if call not in self._calls:
            try:
                self.append(as_line(spell()).encode())
            except Error as error:  # A program is not to fail because its record does.
                warn_once(f"{error}. Calls are missing from the record")
            if len(self._calls) == _REMEMBERED_CALLS:
                self._calls.clear()
            self._calls.add(call)

    def append(self, line: bytes | None) -> None:
        """Without a lock a call may be written twice, which does no harm."""
        import fcntl

        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            if self.path.exists() and not self.path.is_file():
                if self.path.samefile(os.devnull):
                    return
                kind = "a folder" if self.path.is_dir() else "a pipe, a terminal or a device"
                raise CacheError(f"cannot record to {self.path}: it is {kind}; name a file")
            with self.path.open("a+b") as file:
                with suppress(OSError):
                    fcntl.flock(file, fcntl.LOCK_EX)
                try:
                    ends_a_line = self._catch_up(file)
                    if line and line not in self._lines:
                        file.write(b"\n" * (not ends_a_line) + line + b"\n")
                        file.flush()
                finally:
                    with suppress(OSError):  # Closing is not enough if a thread forked meanwhile.
                        fcntl.flock(file, fcntl.LOCK_UN)
        except OSError as error:
            raise CacheError(f"cannot record to {self.path}: {reason(error)}") from error

    def _catch_up(self, file: IO[bytes]) -> bool:
        """Learns what others have written. Returns whether the file ends with a whole line."""
        if not starts_a_record(os.pread(file.fileno(), _HEAD_BYTES, 0)):
            raise ArgumentError(
                f"will not record to {self.path}, which holds something else; name another file"
            )
        if file.seek(0, os.SEEK_END) < self._bytes_read:
            self._lines, self._bytes_read = set(), 0
        file.seek(self._bytes_read)
        line = b"\n"
        for line in file:
            self._lines.add(line.strip())
        is_whole = line.endswith(b"\n")
        self._bytes_read = file.tell() - len(line) * (not is_whole)
        return is_whole


active: list[Record] = []
_named: dict[pathlib.Path, Record] = {}


def is_only_recording() -> bool:
    return any(not each.runs_calls for each in active)


def follow_variable() -> None:
    """Reading CKJIT_RECORD is too slow for every call, so only a new kind of call does."""
    path = settings.record_file()
    for old in [each for each in _named if each != path]:
        active.remove(_named.pop(old))
    if path and path not in _named and _named.setdefault(path, new := Record(path)) is new:
        active.append(new)


@contextmanager
def record(path: str | os.PathLike[str], run: bool = True) -> Iterator[None]:
    """While it is entered, each distinct call of any thread is appended to a file for `warm`.

    The file gets types, shapes, strides, expressions and pinned instances, and none of the data.
    With `run=False`, nothing is compiled or launched: new results are zeros, and `out` is kept.
    """
    if not isinstance(run, bool):
        raise ArgumentTypeError(f"run is {run!r}; give True or False")
    opened = Record(settings.absolute_path(path), run)
    opened.append(None)
    active.append(opened)
    try:
        yield
    finally:
        active.remove(opened)

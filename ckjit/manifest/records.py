"""Reads a record a line at a time, once it is known to be within its limits."""

from collections.abc import Iterator
from typing import IO

from ckjit.errors import ArgumentError
from ckjit.manifest.entries import MAX_CALLS, Naming
from ckjit.storage import lines
from ckjit.support.notices import log

MAX_BYTES, MAX_LINE_BYTES, MAX_TORN_LINES = 2**28, 2**26, 10_000
_READ_AT_ONCE = 2**20


def pieces(file: IO[bytes], name: str) -> Iterator[bytes]:
    """A device or a pipe has no size to ask for, and may have no end."""
    size = 0
    while piece := file.read(_READ_AT_ONCE):
        if (size := size + len(piece)) > MAX_BYTES:
            raise ArgumentError(f"{name} is over the limit of {MAX_BYTES // 2**20} MiB")
        yield piece


def read(file: IO[bytes], name: str, *, may_be_torn: bool) -> Iterator[tuple[str, lines.Table]]:
    """Each call, after its place. A line that is not JSON is passed over if it `may_be_torn`."""
    _require_within_limits(file, name)
    torn: list[int] = []
    has_calls = False
    for number, padded in enumerate(file, 1):
        # Files that were joined may each have brought a BOM.
        if not (line := padded.strip().removeprefix(lines.BOM).lstrip()):
            continue
        with Naming(place := f"{name}, line {number}"):
            try:
                table: lines.Table | None = lines.from_line(line)
            except lines.NotJson:
                if not may_be_torn or len(torn) == MAX_TORN_LINES:
                    raise
                torn.append(number)
                table = _call_at_end_of(line)
        if table is not None:
            has_calls = True
            yield place, table
    if torn and not has_calls:
        raise ArgumentError(f"{name}, line {torn[0]}: it is not valid JSON, and no other line is")
    if torn:
        more = f" and {len(torn) - 1} more" * (len(torn) > 1)
        message = "ckjit: %s: passing over line %d%s, cut short or not valid JSON"
        log().warning(message, name, torn[0], more)


def _require_within_limits(file: IO[bytes], name: str) -> None:
    count = last_line_bytes = 0
    file.seek(0)
    for piece in pieces(file, name):
        if (count := count + piece.count(b"\n")) > MAX_CALLS:
            raise ArgumentError(f"{name} is over the limit of {MAX_CALLS:,} lines")
        end = piece.rfind(b"\n")
        last_line_bytes = last_line_bytes * (end < 0) + len(piece) - end - 1
        if last_line_bytes > MAX_LINE_BYTES:
            raise ArgumentError(f"{name} has a line over the limit of {MAX_LINE_BYTES >> 20} MiB")
    file.seek(0)


def _call_at_end_of(line: bytes) -> lines.Table | None:
    """Where locks do nothing, a whole line may follow the part of one."""
    try:
        return lines.from_line(line[max(0, line.rfind(lines.OPENING)) :])
    except lines.NotJson:
        return None

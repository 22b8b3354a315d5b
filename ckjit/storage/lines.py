"""A manifest entry as text: a line of a record, or a table of TOML."""

import re
from typing import Any

from ckjit.errors import ArgumentError
from ckjit.support.deferred import json

FORMAT, VERSION = "ckjit-call", 1
Table = dict[str, Any]
"""An entry's keys and values, with the name of its table under "operation"."""
OPENING = f'{{"format": "{FORMAT}"'.encode()
BOM = b"\xef\xbb\xbf"


class NotJson(ArgumentError):
    """As is a line whose write failed part-way."""


def as_line(entry: Table) -> str:
    """Each line has the version, since many processes, of several releases, may share a file."""
    return json.dumps({"format": FORMAT, "version": VERSION, **entry})


def from_line(line: str | bytes) -> Table:
    try:
        entry = json.loads(line)
    except (ValueError, RecursionError) as error:
        raise NotJson(f"it is not valid JSON ({error})") from None
    if not isinstance(entry, dict) or entry.pop("format", None) != FORMAT:
        raise ArgumentError(f"it is not a recorded call, whose format is {FORMAT!r}")
    require_version(entry.pop("version", None))
    return entry


def starts_a_record(head: bytes) -> bool:
    """Of any version, and even if its first writes were cut short. An empty file is one."""
    for match in re.finditer(rb"\S[^\n]*", head):
        line = match[0].removeprefix(BOM).strip()
        if not OPENING.startswith(line):
            try:
                return bool(json.loads(line)["format"] == FORMAT)
            except (ValueError, TypeError, KeyError, RecursionError):
                return OPENING in line and OPENING.startswith(line.partition(OPENING)[0])
    return True


def require_version(version: object) -> None:
    if type(version) is not int:
        raise ArgumentError(
            f"its version is {version!r}, which is not an integer; write {VERSION}, without quotes"
        )
    if version != VERSION:
        advice = "; upgrade ckjit" * (version > VERSION)
        raise ArgumentError(f"its version is {version}, and this ckjit reads {VERSION}{advice}")


def as_toml(entry: Table) -> str:
    pairs = [f"{key} = {_toml_value(value)}" for key, value in entry.items() if key != "operation"]
    return "\n".join([f"[[{entry['operation']}]]", *pairs, ""])


def _toml_value(value: Any) -> str:
    if isinstance(value, dict):
        pairs = (f"{_toml_key(key)} = {_toml_value(each)}" for key, each in value.items())
        return f"{{ {', '.join(pairs)} }}"
    # TOML's other values are spelt as JSON's, but it has no surrogate pairs.
    text = json.dumps(value, ensure_ascii=False)
    escapes = {ord(it): f"\\U{ord(it):08x}" for it in set(text) if not it.isprintable()}
    return text.translate(escapes)


def _toml_key(key: str) -> str:
    return key if re.fullmatch(r"\w+", key, re.ASCII) else _toml_value(key)

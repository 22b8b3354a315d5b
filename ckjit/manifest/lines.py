"""A manifest entry as text: a line of a record, or a table of TOML."""

import re
from typing import Any

from ckjit.deferred import json
from ckjit.errors import ArgumentError

FORMAT, VERSION = "ckjit-call", 1
Spelt = dict[str, Any]
"""An entry's keys and values, with the name of its table under "operation"."""


def as_line(entry: Spelt) -> str:
    """Each line has the version, since many processes, of several releases, may share a file."""
    return json.dumps({"format": FORMAT, "version": VERSION, **entry})


def from_line(line: str) -> Spelt:
    try:
        entry = json.loads(line)
    except (ValueError, RecursionError) as error:
        raise ArgumentError(f"it is not valid JSON ({error})") from None
    if not isinstance(entry, dict) or entry.pop("format", None) != FORMAT:
        raise ArgumentError(f"it is not a recorded call, whose format is {FORMAT!r}")
    require_version(entry.pop("version", None))
    return entry


def require_version(version: object) -> None:
    if type(version) is not int or version != VERSION:
        raise ArgumentError(f"its version is {version!r}, and this ckjit reads {VERSION}")


def as_toml(entry: Spelt) -> str:
    pairs = [f"{key} = {_toml_value(value)}" for key, value in entry.items() if key != "operation"]
    return "\n".join([f"[[{entry['operation']}]]", *pairs, ""])


def _toml_value(value: Any) -> str:
    if isinstance(value, dict):
        pairs = (f"{_toml_key(key)} = {_toml_value(each)}" for key, each in value.items())
        return f"{{ {', '.join(pairs)} }}"
    # TOML's other values are spelt as JSON's, but it has no surrogate pairs and no bare DEL.
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")


def _toml_key(key: str) -> str:
    return key if re.fullmatch(r"\w+", key, re.ASCII) else _toml_value(key)

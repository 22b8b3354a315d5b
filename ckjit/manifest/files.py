"""Reads the entries of a typed manifest, a record, a registry's export or a bundle."""

import io
import json
import os
import re
import tomllib
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

from ckjit import settings
from ckjit.errors import ArgumentError, ArgumentTypeError, reason
from ckjit.errors.display import printable
from ckjit.kernel_sets.registry import Registry
from ckjit.manifest import records, registries, templates
from ckjit.manifest.entries import TEMPLATE, Entry, Naming
from ckjit.storage import bundle, lines

MAX_TYPED_BYTES, _MOST_BYTES_A_CHARACTER = 2**20, 4
_MAX_DOTS = 32
# tomllib takes quadratic time over the parts of one key.
_DEEP_KEY = re.compile(rf"""(?:\.[ \t]*(?:[\w-]+|"[^"\n]*"|'[^'\n]*')[ \t]*){{{_MAX_DOTS}}}""")


def read_manifests(given: object) -> list[Entry]:
    """From a path, a Registry, a dict as TOML gives, or a list of those."""
    entries: list[Entry] = []
    for each in given if isinstance(given, list | tuple) else [given]:
        if isinstance(each, Registry):
            entries += registries.entries_of(each, f"registry {each.name!r}")
        elif isinstance(each, Mapping):
            entries += _typed(each, "the manifest", Path())
        elif isinstance(each, str | os.PathLike):
            entries += _in_file(settings.absolute_path(each), os.fspath(each))
        else:
            raise ArgumentTypeError(f"manifest is {each!r}; give a path, a Registry or a dict")
    return entries


def read_file(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            return _measured(file, str(path))[0].read()
    except OSError as error:
        raise ArgumentError(f"cannot read {path}: {reason(error)}") from None


def _in_file(path: Path, name: str) -> list[Entry]:
    if bundle.is_zip_file(path):
        with bundle.Bundle(path) as opened:
            return _recorded(opened.manifest(), name)
    try:
        with path.open("rb") as given:
            file, size, head = _measured(given, name)
            if head.startswith(b"{") and _starts_a_record(head):
                return _recorded(file, name)
            if not head.startswith(b"{") and size > MAX_TYPED_BYTES * _MOST_BYTES_A_CHARACTER:
                raise _too_long_to_be_typed(name)
            text = file.read().decode("utf-8-sig")
    except OSError as error:
        raise ArgumentError(f"cannot read {path}: {reason(error)}") from None
    except UnicodeDecodeError:
        raise ArgumentError(f"{name} is not UTF-8 text; save it as UTF-8") from None
    if not head.startswith(b"{"):
        return list(_typed(_parse_toml(text, name), name, path.parent))
    with Naming(name):
        registry = Registry.from_json(text)
    return registries.entries_of(registry, name)


def _measured(file: IO[bytes], name: str) -> tuple[IO[bytes], int, bytes]:
    """The file at its start, or a pipe's content; its size; and its first text."""
    size, head, kept = 0, b"", file if file.seekable() else io.BytesIO()
    for piece in records.pieces(file, name):
        size += len(piece)
        head = head or piece.lstrip().removeprefix(lines.BOM).lstrip()
        if kept is not file:
            kept.write(piece)
    kept.seek(0)
    return kept, size, head


def _starts_a_record(head: bytes) -> bool:
    """A registry's first line is a lone bracket, or all of it."""
    with suppress(ValueError, RecursionError):
        return "metadata" not in json.loads(head.partition(b"\n")[0])
    return lines.starts_a_record(head) or lines.FORMAT.encode() in head.partition(b"\n")[0]


def _recorded(file: IO[bytes], name: str) -> list[Entry]:
    return [Entry.of(table, place) for place, table in records.read(file, name, may_be_torn=True)]


def _too_long_to_be_typed(name: str) -> ArgumentError:
    return ArgumentError(f"{name} is over a typed manifest's limit of 1 MiB; split it")


def _parse_toml(text: str, name: str) -> dict[str, Any]:
    if len(text) > MAX_TYPED_BYTES:
        raise _too_long_to_be_typed(name)
    try:
        if not _DEEP_KEY.search(text):
            return tomllib.loads(text)
    except ValueError as error:
        at = re.search(r"at line ([0-9]+)", str(error))
        line = text.split("\n")[int(at[1]) - 1].strip()[:200] if at else ""
        hint = "; TOML has true and false in lower case, and text and ranges in quotes"
        raise ArgumentError(
            f"{name} is not valid TOML: {error}{f': {line}' * bool(line)}"
            + hint * bool(re.search(r"=[\s\[]*([A-Za-z]|[0-9]+\s*\.\.)", line))
        ) from None
    except RecursionError:
        pass
    raise ArgumentError(f"{name} is nested too deeply for a manifest, which has under {_MAX_DOTS}")


def _typed(document: Mapping[Any, Any], name: str, folder: Path) -> Iterator[Entry]:
    for heading, tables in document.items():
        if str(heading).strip().lower() == "version":
            with Naming(name):
                lines.require_version(tables)
            continue
        for number, table in enumerate(tables if isinstance(tables, list) else [tables], 1):
            if not isinstance(table, Mapping) or "operation" in table:
                raise ArgumentError(
                    f"{name}: {heading!r} is not an entry; start each with a line such as [[gemm]]"
                )
            place = f"{name}, [[{printable(str(heading))}]] {number}"
            entry = Entry.of({**table, "operation": heading}, place, is_typed=True)
            yield templates.with_its_file(entry, folder) if entry.op == TEMPLATE else entry

"""Reads the entries of a typed manifest, a record, a registry's export or a bundle."""

import json
import os
import re
import tomllib
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from ckjit import settings
from ckjit.cache import bundle
from ckjit.dispatch.registry import Registry
from ckjit.errors import ArgumentError, ArgumentTypeError
from ckjit.manifest import lines, registries, templates
from ckjit.manifest.entries import MAX_CALLS, TEMPLATE, Entry, naming

MAX_BYTES, MAX_TYPED_BYTES = 2**28, 2**20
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
            is_too_large = os.fstat(file.fileno()).st_size > MAX_BYTES
            data = b"" if is_too_large else file.read(MAX_BYTES + 1)
    except OSError as error:
        raise ArgumentError(f"cannot read {path}: {error.strerror}") from None
    if is_too_large or len(data) > MAX_BYTES:
        raise ArgumentError(f"{path} is over the limit of {MAX_BYTES // 2**20} MiB")
    return data


def _in_file(path: Path, name: str) -> list[Entry]:
    data = bundle.manifest_in(path) if bundle.looks_like_one(path) else read_file(path)
    try:
        text = data.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise ArgumentError(f"{name} is not UTF-8 text; save it as UTF-8") from None
    if not text.lstrip().startswith("{"):
        return list(_typed(_parse_toml(text, name), name, path.parent))
    if _starts_a_record(text):
        return list(_recorded(text, name))
    with naming(name):
        registry = Registry.from_json(text)
    return registries.entries_of(registry, name)


def _starts_a_record(text: str) -> bool:
    """A registry's first line is a lone bracket, or all of it."""
    first = text.lstrip().partition("\n")[0]
    with suppress(ValueError, RecursionError):
        return "metadata" not in json.loads(first)
    return lines.FORMAT in first


def _recorded(text: str, name: str) -> Iterator[Entry]:
    if text.count("\n") > MAX_CALLS:
        raise ArgumentError(f"{name} is over the limit of {MAX_CALLS:,} lines")
    for number, line in enumerate(text.split("\n"), 1):
        # Files that were joined may each have brought a BOM.
        if line := line.strip().removeprefix("\ufeff"):
            with naming(place := f"{name}, line {number}"):
                spelt = lines.from_line(line)
            yield Entry.of(spelt, place)


def _parse_toml(text: str, name: str) -> dict[str, Any]:
    if len(text) > MAX_TYPED_BYTES:
        raise ArgumentError(f"{name} is over a typed manifest's limit of 1 MiB; split it")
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
            with naming(name):
                lines.require_version(tables)
            continue
        for number, table in enumerate(tables if isinstance(tables, list) else [tables], 1):
            if not isinstance(table, Mapping) or "operation" in table:
                raise ArgumentError(
                    f"{name}: {heading!r} is not an entry; start each with a line such as [[gemm]]"
                )
            entry = Entry.of(
                {**table, "operation": heading}, f"{name}, [[{heading}]] {number}", is_typed=True
            )
            yield templates.with_its_file(entry, folder) if entry.op == TEMPLATE else entry

"""A user's own template in a manifest."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from ckjit.errors import ArgumentError, ArgumentTypeError
from ckjit.jit.includes import read_source
from ckjit.jit.source import TemplateText
from ckjit.jit.template import Kernel, template_of
from ckjit.manifest.entries import Entry, Naming
from ckjit.storage.lines import Table


def with_its_file(entry: Entry, folder: Path) -> Entry:
    """The file and its headers are taken in, so that the entry can be warmed again elsewhere."""
    table = dict(entry.table)
    if "file" not in table:
        return entry
    with Naming(entry.place):
        if clash := [key for key in ("source", "filename", "headers") if key in table]:
            raise ArgumentError(f"it has {clash[0]} beside file; give one of them")
        path = folder / _of_type(table, "file", str)
        text = TemplateText(read_source(path), path.name, path.parent, _kernel_name(table))
    del table["file"]
    whole = {"filename": text.filename, "source": text.text, "headers": text.own_headers}
    return replace(entry, table=table | whole)


def kernel_of(table: Table) -> Kernel:
    if "file" in table or "source" not in table:
        raise ArgumentError("it needs its source or, in a typed manifest, its file")
    table = {"filename": "template.hip", "headers": {}, "parameters": {}} | table
    headers = _of_type(table, "headers", Mapping)
    for name in headers:
        _of_type(headers, name, str)
    source, filename = (_of_type(table, key, str) for key in ("source", "filename"))
    text = TemplateText(source, filename, None, _kernel_name(table), headers)
    template = template_of(text, _of_type({"flags": []} | table, "flags", list))
    return template.specialize(**_of_type(table, "parameters", Mapping))


def _kernel_name(table: Table) -> str | None:
    return _of_type(table, "kernel", str) if "kernel" in table else None


def _of_type(table: Mapping[str, Any], key: str, kind: type) -> Any:
    if not isinstance(table[key], kind):
        wanted = "text" if kind is str else "a list" if kind is list else "a table"
        raise ArgumentTypeError(f"{key} is {table[key]!r}; give {wanted}")
    return table[key]

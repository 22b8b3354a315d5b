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
from ckjit.manifest.lines import Spelt


def with_its_file(entry: Entry, folder: Path) -> Entry:
    """The file and its headers are taken in, so that the entry can be warmed again elsewhere."""
    spelt = dict(entry.spelt)
    if "file" not in spelt:
        return entry
    with Naming(entry.place):
        if clash := [key for key in ("source", "filename", "headers") if key in spelt]:
            raise ArgumentError(f"it has {clash[0]} beside file; give one of them")
        path = folder / _of_type(spelt, "file", str)
        text = TemplateText(read_source(path), path.name, path.parent, _kernel_name(spelt))
    del spelt["file"]
    whole = {"filename": text.filename, "source": text.text, "headers": text.own_headers}
    return replace(entry, spelt=spelt | whole)


def kernel_of(spelt: Spelt) -> Kernel:
    if "file" in spelt or "source" not in spelt:
        raise ArgumentError("it needs its source or, in a typed manifest, its file")
    spelt = {"filename": "template.hip", "headers": {}, "parameters": {}} | spelt
    headers = _of_type(spelt, "headers", Mapping)
    for name in headers:
        _of_type(headers, name, str)
    source, filename = (_of_type(spelt, key, str) for key in ("source", "filename"))
    text = TemplateText(source, filename, None, _kernel_name(spelt), headers)
    template = template_of(text, _of_type({"flags": []} | spelt, "flags", list))
    return template.specialize(**_of_type(spelt, "parameters", Mapping))


def _kernel_name(spelt: Spelt) -> str | None:
    return _of_type(spelt, "kernel", str) if "kernel" in spelt else None


def _of_type(table: Mapping[str, Any], key: str, kind: type) -> Any:
    if not isinstance(table[key], kind):
        wanted = "text" if kind is str else "a list" if kind is list else "a table"
        raise ArgumentTypeError(f"{key} is {table[key]!r}; give {wanted}")
    return table[key]

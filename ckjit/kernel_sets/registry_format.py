"""A registry as JSON. docs/instances.md describes the format."""

import json
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

from ckjit.core.families import configurations_of
from ckjit.core.instance import Instance, Rejection
from ckjit.errors import ArgumentError, ArgumentTypeError, Error, unknown_choice
from ckjit.kernel_sets import expansion
from ckjit.kernel_sets.fields import Algorithm, Signature, has_wildcard
from ckjit.ops.catalogue import find_operation
from ckjit.storage.lines import Table
from ckjit.targets import find_target
from ckjit.version import __version__

FORMAT, VERSION = "ckjit-registry", 1
MAX_BYTES = 2**28
_PRIORITIES = {"low": -1, "normal": 0, "high": 1}


class Registered(NamedTuple):
    instance: Instance[Any]
    arch: str
    priority: int


def checked_priority(priority: object) -> int:
    if isinstance(priority, str):
        if (name := priority.strip().lower()) not in _PRIORITIES:
            raise unknown_choice("priority", priority, _PRIORITIES)
        return _PRIORITIES[name]
    if type(priority) is not int:
        raise ArgumentTypeError(f"priority is {priority!r}; give an integer, low, normal or high")
    return priority


def write(name: str, entries: Sequence[Registered]) -> str:
    kernels = []
    for instance, arch, priority in entries:
        signature, algorithm = configurations_of(find_operation(instance.op)).describe(instance)
        kernel: Table = {"identifier": instance.id, "signature": {"op": instance.op, **signature}}
        kernel["algorithm"] = dict(Algorithm(**algorithm))
        kernels.append(kernel | {"gfx_arch": arch, "priority": priority})
    statistics = {
        "total_kernels": len(entries),
        "by_op": Counter(each.instance.op for each in entries),
        "by_arch": Counter(each.arch for each in entries),
    }
    metadata = {"format": FORMAT, "version": VERSION, "name": name, "written_by": __version__}
    document = {"metadata": metadata, "statistics": statistics, "kernels": kernels}
    return json.dumps(document, indent=2)


def read(document: str | bytes) -> tuple[str, list[Registered]]:
    if not isinstance(document, str | bytes):
        kind = type(document).__name__
        raise ArgumentTypeError(f"from_json takes the document's text, not a {kind}")
    if len(document) > MAX_BYTES:
        raise ArgumentError(f"the registry is over the limit of {MAX_BYTES // 2**20} MiB")
    try:
        whole = json.loads(document.encode() if isinstance(document, str) else document)
    except (ValueError, RecursionError) as error:
        raise ArgumentError(f"the registry is not valid JSON: {error}") from None
    metadata = _member(whole, "metadata", dict)
    if metadata.get("format") != FORMAT:
        raise ArgumentError(f"the document's format is {metadata.get('format')!r}, not {FORMAT!r}")
    if (version := _member(metadata, "version", int)) != VERSION:
        raise ArgumentError(
            f"the registry is of version {version}, and this ckjit reads {VERSION}; upgrade ckjit"
        )
    entries = []
    for number, kernel in enumerate(_member(whole, "kernels", list), 1):
        try:
            entries.append(_entry(kernel))
        except Error as error:
            raise ArgumentError(f"kernel {number} of the registry: {error}") from None
    return _member(metadata, "name", str), entries


def _member(parent: Any, key: str, kind: type) -> Any:
    if not isinstance(parent, dict) or type(parent.get(key)) is not kind:
        raise ArgumentError(f'"{key}" is missing, or is not of the type {kind.__name__}')
    return parent[key]


def _entry(kernel: Any) -> Registered:
    """Built from the fields, with no filling or correcting, and held to the identifier."""
    target, id = find_target(_member(kernel, "gfx_arch", str)), _member(kernel, "identifier", str)
    signature = Signature(**_member(kernel, "signature", dict))
    configurations = configurations_of(find_operation(signature.get("op")))
    named = [name for name in configurations.signature_choices() if name in signature]
    fields = {name: configurations.canonical(name, signature[name]) for name in named}
    for name in configurations.signature_choices().keys() - fields.keys():
        if name in ("dtype", "layout"):
            raise ArgumentError(f"its signature has no {name}")
    space = configurations.space(fields, target)
    values = expansion.checked(space, Algorithm(**_member(kernel, "algorithm", dict)))
    if any(map(has_wildcard, values.values())) or next(space.completions(values)):
        raise ArgumentError("its algorithm is not spelt out in full; declare it in a KernelSet")
    built = space.build(values, sparing=False)
    if isinstance(built, Rejection):
        raise ArgumentError(f"its {built.field} is not valid on {target.name}: {built.reason}")
    if built.id != id.strip().lower():
        raise ArgumentError(f"its identifier is {id!r}, but its fields describe {built.id}")
    return Registered(built, target.name, checked_priority(kernel.get("priority", 0)))

"""One compiled kernel, and its file format. docs/formats.md describes the format."""

import io
import os
import zlib
from dataclasses import fields
from operator import index
from typing import IO, Any

from ckjit.support.deferred import hashlib, json, msgpack, pathlib
from ckjit.support.values import value_class

FORMAT = "ckjit-kernel"
VERSION = 1
MAX_BYTES = 2**28
_USUAL_ENVELOPE_BYTES = 2048


class Damaged(Exception):
    """The bytes are not something that this release can trust."""


class LaterVersion(Damaged):
    """A later release wrote them, and may still want them."""


def require_format(heading: Any, format: str, version: int) -> None:
    if heading["format"] != format:
        raise Damaged(f"its format is {heading['format']!r}")
    if type(found := heading["version"]) is not int:
        raise Damaged(f"its version is {found!r}, which is not an integer")
    if found > version:
        message = f"it is of version {found}, and this ckjit reads {version}; upgrade ckjit"
        raise LaterVersion(message)
    if found != version:
        raise Damaged(f"it is not version {version} of {format}")


@value_class
class Summary:
    """What a listing needs. It comes first in the file, so that the code need not be read."""

    arch: str
    hash: str
    """Of the template, its headers, the parameters and the flags."""
    compiler: str
    compiler_build: str
    id: str
    op: str
    template_hash: str
    """Of the template and its headers alone."""
    parameters: dict[str, str]
    compile_seconds: float


@value_class
class Entry(Summary):
    """A code object, with all that is needed to launch and to explain it."""

    flags: list[str]
    symbol: str
    arguments: list[list[Any]]
    """Per kernel parameter: passing, kind, alignment, size."""
    log: str
    origin: str
    """The record's line for the call that had it compiled. Empty in a bundle."""
    packed_sources: bytes
    code: bytes

    def __repr__(self) -> str:
        return f"<ckjit kernel {self.id} for {self.arch}, {len(self.code)} bytes>"

    @property
    def sources(self) -> dict[str, str]:
        """The specialised source, then each header, by file name."""
        unpacked = zlib.decompressobj().decompress(self.packed_sources, MAX_BYTES)
        sources: dict[str, str] = json.loads(unpacked)
        return sources


_TYPES = {each.name: getattr(each.type, "__origin__", each.type) for each in fields(Entry)}
_IN_SUMMARY = [each.name for each in fields(Summary)]
_IN_BODY = [name for name in _TYPES if name not in _IN_SUMMARY]


def pack_sources(sources: dict[str, str]) -> bytes:
    return zlib.compress(json.dumps(sources).encode())


def encode(entry: Entry) -> bytes:
    parts = ({name: getattr(entry, name) for name in names} for names in (_IN_SUMMARY, _IN_BODY))
    summary, body = map(msgpack.packb, parts)
    envelope = {
        "format": FORMAT,
        "version": VERSION,
        "summary": summary,
        "summary_sha256": hashlib.sha256(summary).digest(),
        "body_bytes": len(body),
        "body_sha256": hashlib.sha256(body).digest(),
    }
    return bytes(msgpack.packb(envelope) + body)


def decode(data: bytes) -> Entry:
    envelope = read_envelope(io.BytesIO(data), len(data))
    body = data[len(data) - envelope["body_bytes"] :]
    summary = _fields(envelope.get("summary"), envelope.get("summary_sha256"), _IN_SUMMARY)
    return Entry(**summary, **_fields(body, envelope.get("body_sha256"), _IN_BODY))


def read_summary(path: "pathlib.Path") -> tuple[Summary, os.stat_result]:
    """Checks the file's length, but not the checksum of its body."""
    with path.open("rb", buffering=0) as file:
        status = os.fstat(file.fileno())
        envelope = read_envelope(file, status.st_size)
    found = _fields(envelope.get("summary"), envelope.get("summary_sha256"), _IN_SUMMARY)
    return Summary(**found), status


def read_envelope(file: IO[bytes], size: int) -> dict[str, Any]:
    unpacker = msgpack.Unpacker(file, read_size=_USUAL_ENVELOPE_BYTES)
    try:
        envelope: dict[str, Any] = unpacker.unpack()
        require_format(envelope, FORMAT, VERSION)
        if unpacker.tell() + index(envelope["body_bytes"]) != size:
            raise Damaged("it is not as long as it was written")
    except (ValueError, TypeError, KeyError, msgpack.UnpackException) as error:
        raise Damaged("it is cut short or is not a ckjit entry") from error
    return envelope


def _fields(packed: Any, checksum: Any, names: list[str]) -> dict[str, Any]:
    """Those that a later release added are passed over."""
    try:
        if hashlib.sha256(packed).digest() != checksum:
            raise Damaged("its checksum does not match")
        found = msgpack.unpackb(packed)
        if wrong := [name for name in names if type(found[name]) is not _TYPES[name]]:
            raise Damaged(f"its {wrong[0]} is of the wrong type")
    except (ValueError, TypeError, KeyError, msgpack.UnpackException) as error:
        raise Damaged("it lacks some of an entry's fields") from error
    return {name: found[name] for name in names}

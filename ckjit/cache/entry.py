"""One compiled kernel, and its file format. docs/cache.md describes the format."""

import hashlib
import json
import zlib
from dataclasses import dataclass, fields
from typing import Any

FORMAT = "ckjit-kernel"
VERSION = 1


class DamagedEntry(Exception):
    """The bytes are not an entry that this release can trust."""


@dataclass(frozen=True, repr=False)
class Entry:
    """A code object, with all that is needed to launch and to explain it."""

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
    flags: list[str]
    symbol: str
    arguments: list[list[Any]]
    """Per kernel parameter: passing, kind, alignment, size."""
    compile_seconds: float
    log: str
    packed_sources: bytes
    code: bytes

    def __repr__(self) -> str:
        return f"<ckjit kernel {self.id} for {self.arch}, {len(self.code)} bytes>"

    @property
    def sources(self) -> dict[str, str]:
        """The specialised source, then each header, by file name."""
        sources: dict[str, str] = json.loads(zlib.decompress(self.packed_sources))
        return sources


def pack_sources(sources: dict[str, str]) -> bytes:
    return zlib.compress(json.dumps(sources).encode())


def encode(entry: Entry) -> bytes:
    import msgpack

    body = msgpack.packb({field.name: getattr(entry, field.name) for field in fields(Entry)})
    checksum = hashlib.sha256(body).digest()
    return bytes(
        msgpack.packb({"format": FORMAT, "version": VERSION, "sha256": checksum, "body": body})
    )


def decode(data: bytes) -> Entry:
    """Fields that a later release added are passed over."""
    import msgpack

    try:
        envelope = msgpack.unpackb(data)
        if (envelope["format"], envelope["version"]) != (FORMAT, VERSION):
            raise DamagedEntry(f"it is not version {VERSION} of {FORMAT}")
        if hashlib.sha256(envelope["body"]).digest() != envelope["sha256"]:
            raise DamagedEntry("its checksum does not match")
        body = msgpack.unpackb(envelope["body"])
        return Entry(**{field.name: body[field.name] for field in fields(Entry)})
    except (ValueError, TypeError, KeyError, msgpack.UnpackException) as error:
        raise DamagedEntry("it is cut short or is not a ckjit entry") from error

"""A cache in one file. docs/formats.md describes the format."""

import hashlib
import json
import os
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from ckjit.cache import entry, names
from ckjit.errors import ArgumentError, CacheError
from ckjit.quantities import spell_bytes

FORMAT, VERSION = "ckjit-bundle", 1
HEADING, MANIFEST = "bundle.json", "manifest.jsonl"
MAX_BYTES, MAX_MEMBERS = 4 * 2**30, 200_000
"""The first holds for the file, and for all that it unpacks to."""
_CHECKSUM_BYTES, _READ_AT_ONCE = 64, 2**20
# A zip file ends with 22 bytes and its comment. Among them is the size of its list of members.
_LIST_SIZE_FROM_END, _LIST_BYTES_A_MEMBER = 10 + _CHECKSUM_BYTES, 256


def write(path: Path, manifest: bytes, members: Iterable[tuple[str, bytes]]) -> None:
    """The same members give the same bytes. An earlier file stays until the new one is whole."""
    if os.path.exists(path) and not _can_be_replaced(path):  # noqa: PTH110 (Path's may raise)
        raise CacheError(f"cannot write {path}: it exists, and is not a bundle; name another file")
    path = path.resolve()
    unfinished = path.parent / f"{os.urandom(8).hex()}.ckjit-tmp"
    heading = json.dumps({"format": FORMAT, "version": VERSION}).encode()
    try:
        with unfinished.open("x+b") as file:
            with zipfile.ZipFile(file, "w") as archive:
                archive.comment = bytes(_CHECKSUM_BYTES)
                for pairs in ([(HEADING, heading), (MANIFEST, manifest)], members):
                    for name, data in pairs:
                        member = zipfile.ZipInfo(name)
                        member.external_attr = 0o100644 << 16
                        archive.writestr(member, data, zipfile.ZIP_DEFLATED)
                _require_within_limits(archive.infolist(), path)
            file.write(_checksum(file))
            file.flush()
            os.fsync(file.fileno())
        unfinished.replace(path)
    except OSError as error:
        raise CacheError(f"cannot write {path}: {error.strerror}") from error
    finally:
        with suppress(OSError):
            unfinished.unlink()


class Bundle:
    """An open one, whose checksum, names and sizes have been checked."""

    def __init__(self, archive: zipfile.ZipFile, path: Path) -> None:
        self._archive = archive
        _require_within_limits(archive.infolist(), path)
        heading = json.loads(self._read(HEADING))
        if heading["format"] != FORMAT:
            raise entry.Damaged(f"its format is {heading['format']!r}")
        if heading["version"] != VERSION:
            raise ArgumentError(
                f"{path} is of version {heading['version']!r}, and this ckjit reads {VERSION}; "
                "upgrade ckjit"
            )
        self.manifest = self._read(MANIFEST)
        self.sizes = {each.filename: each.file_size for each in archive.infolist()}
        if len(self.sizes) < len(archive.infolist()):
            raise entry.Damaged("it has two members of one name")
        del self.sizes[HEADING], self.sizes[MANIFEST]
        for name in self.sizes:
            if names.kind_of(name) not in (names.KERNELS, names.TUNING):
                raise entry.Damaged(f"it names {name[:200]!r}, which is no place in a cache")

    def members(self) -> Iterator[tuple[str, bytes]]:
        """Its kernels and tuning results, each checked."""
        for name in self.sizes:
            data = self._read(name)
            try:
                names.check(name, data)
            except entry.Damaged as error:
                raise entry.Damaged(f"{name}: {error}") from None
            yield name, data

    def _read(self, name: str) -> bytes:
        """No more is unpacked than the member claims."""
        member = self._archive.getinfo(name)
        if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise entry.Damaged(f"{name} is packed by an unknown method")
        with self._archive.open(member) as file:
            return file.read(member.file_size + 1)


@contextmanager
def opened(path: Path) -> Iterator[Bundle]:
    try:
        with path.open("rb") as file:
            _check_whole(file, path)
            with zipfile.ZipFile(file) as archive:
                yield Bundle(archive, path)
    except OSError as error:
        raise ArgumentError(f"cannot read {path}: {error.strerror or error}") from None
    except ArgumentError:
        raise
    except (
        *(entry.Damaged, zipfile.BadZipFile, zlib.error, EOFError),
        *(KeyError, TypeError, ValueError, RuntimeError),
    ) as error:
        raise ArgumentError(f"{path} is not a sound ckjit bundle: {error}") from None


def looks_like_one(path: Path) -> bool:
    """A pipe is left unread."""
    with suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                return file.read(4) == b"PK\3\4"
    return False


def _can_be_replaced(path: Path) -> bool:
    return looks_like_one(path) or (path.is_file() and path.stat().st_size == 0)


def manifest_in(path: Path) -> bytes:
    with opened(path) as bundle:
        return bundle.manifest


def _check_whole(file: IO[bytes], path: Path) -> None:
    if (size := file.seek(0, os.SEEK_END)) > MAX_BYTES:
        raise ArgumentError(f"{path} is over a bundle's limit of {spell_bytes(MAX_BYTES)}")
    file.seek(0)
    if size < _LIST_SIZE_FROM_END or file.read(4) != b"PK\3\4":
        raise entry.Damaged("it is another kind of file")
    if _checksum(file) != file.read():
        raise entry.Damaged("its checksum does not match, so it is cut short or altered")
    file.seek(-_LIST_SIZE_FROM_END, os.SEEK_END)
    if int.from_bytes(file.read(4), "little") > MAX_MEMBERS * _LIST_BYTES_A_MEMBER:
        raise ArgumentError(f"{path} is over a bundle's limit of {MAX_MEMBERS:,} files")


def _checksum(file: IO[bytes]) -> bytes:
    """Of all but its own place at the end, to which it leaves the file."""
    left, total = file.seek(-_CHECKSUM_BYTES, os.SEEK_END), hashlib.sha256()
    file.seek(0)
    while piece := file.read(min(left, _READ_AT_ONCE)):
        total.update(piece)
        left -= len(piece)
    return total.hexdigest().encode()


def _require_within_limits(members: list[zipfile.ZipInfo], path: Path) -> None:
    sizes = [each.file_size for each in members]
    if (
        len(sizes) > MAX_MEMBERS
        or sum(sizes) > MAX_BYTES
        or max(sizes, default=0) > entry.MAX_BYTES
    ):
        raise ArgumentError(
            f"{path} unpacks past a bundle's limits: {MAX_MEMBERS:,} files, each of up to "
            f"{spell_bytes(entry.MAX_BYTES)}, and {spell_bytes(MAX_BYTES)} in all"
        )

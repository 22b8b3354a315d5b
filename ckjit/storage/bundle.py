"""A cache in one file. docs/formats.md describes the format."""

import hashlib
import io
import json
import os
import time
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import IO, Any

from ckjit.errors import ArgumentError, CacheError, reason
from ckjit.storage import entry, names, tuned
from ckjit.storage.eviction import ABANDONED_AFTER_SECONDS
from ckjit.storage.store import matching
from ckjit.support.quantities import format_bytes

FORMAT, VERSION = "ckjit-bundle", 1
HEADING, MANIFEST = "bundle.json", "manifest.jsonl"
MAX_BYTES, MAX_MEMBERS = 4 * 2**30, 200_000
"""The first holds for the file, and for all that it unpacks to."""
_CHECKSUM_BYTES, _READ_AT_ONCE, _MAX_HEADING_BYTES = 64, 2**20, 2**16
# A zip file ends with 22 bytes and its comment. Among them is the size of its list of members.
_LIST_SIZE_FROM_END, _LIST_BYTES_A_MEMBER = 10 + _CHECKSUM_BYTES, 256
# It starts with 30 bytes and its first member's name.
_ZIP_MARK, _FIRST_NAME_AT = b"PK\3\4", 30
_UNSOUND = (
    *(entry.Damaged, zipfile.BadZipFile, zlib.error, EOFError),
    *(KeyError, TypeError, ValueError, RuntimeError),
)


def write(path: Path, manifest: bytes, members: Iterable[tuple[str, bytes]]) -> None:
    """The same members give the same bytes. An earlier file stays until the new one is whole."""
    if os.path.exists(path) and not _can_be_replaced(path):  # noqa: PTH110 (Path's may raise)
        raise CacheError(
            f"cannot write {path}: it exists, and is not a bundle that this ckjit can read; "
            "name another file"
        )
    path = path.resolve()
    _sweep(path.parent)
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
        raise CacheError(f"cannot write {path}: {reason(error)}") from error
    finally:
        with suppress(OSError):
            unfinished.unlink()


class Bundle:
    """While it is entered, its checksum, names and sizes have been checked.

    What goes wrong in reading it leaves the `with` as an ArgumentError.
    """

    def __init__(self, path: Path) -> None:
        self._path, self._files = path, ExitStack()

    def __enter__(self) -> "Bundle":
        try:
            self._open()
        except BaseException as error:
            self.__exit__(None, error, None)
            raise
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self._files.close()
        if isinstance(error, OSError):
            raise ArgumentError(f"cannot read {self._path}: {reason(error)}") from None
        if isinstance(error, entry.LaterVersion):
            raise ArgumentError(f"{self._path}: {error}") from None
        if isinstance(error, _UNSOUND) and not isinstance(error, ArgumentError):
            raise ArgumentError(f"{self._path} is not a sound ckjit bundle: {error}") from None

    def manifest(self) -> IO[bytes]:
        return self._files.enter_context(io.BufferedReader(self._member(MANIFEST)))

    def members(self) -> Iterator[tuple[str, bytes]]:
        """Its kernels and tuning results, each checked."""
        for name, size in self.sizes.items():
            try:
                if is_kernel := names.kind_of(name) == names.KERNELS:
                    with self._member(name) as file:  # Before more than its start is unpacked.
                        entry.read_envelope(file, size)
                data = self._read(name, entry.MAX_BYTES if is_kernel else tuned.MAX_BYTES)
                names.check(name, data)
            except entry.Damaged as error:
                raise type(error)(f"{name}: {error}") from None
            yield name, data

    def _open(self) -> None:
        file = self._files.enter_context(self._path.open("rb"))
        _check_whole(file, self._path)
        self._archive = self._files.enter_context(zipfile.ZipFile(file))
        _require_within_limits(listed := self._archive.infolist(), self._path)
        entry.require_format(json.loads(self._read(HEADING, _MAX_HEADING_BYTES)), FORMAT, VERSION)
        self.sizes = {each.filename: each.file_size for each in listed}
        if len(self.sizes) < len(listed):
            raise entry.Damaged("it has two members of one name")
        del self.sizes[HEADING], self.sizes[MANIFEST]
        for name in self.sizes:
            if names.kind_of(name) not in (names.KERNELS, names.TUNING):
                raise entry.Damaged(f"it names {name[:200]!r}, which is no place in a cache")

    def _member(self, name: str) -> Any:
        """No more is unpacked than the member claims."""
        member = self._archive.getinfo(name)
        if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise entry.Damaged(f"{name} is packed by an unknown method")
        return self._archive.open(member)

    def _read(self, name: str, limit: int) -> bytes:
        if (size := self._archive.getinfo(name).file_size) > limit:
            raise entry.Damaged(f"{name} is over its limit of {format_bytes(limit)}")
        with self._member(name) as file:
            return bytes(file.read(size + 1))


def is_zip_file(path: Path) -> bool:
    """A pipe is left unread."""
    with suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                return file.read(len(_ZIP_MARK)) == _ZIP_MARK
    return False


def _can_be_replaced(path: Path) -> bool:
    """An empty file, or a bundle of this version to which no one has added a file."""
    if not is_zip_file(path):
        return path.is_file() and path.stat().st_size == 0
    with suppress(ArgumentError), Bundle(path):
        return True
    with path.open("rb") as file:
        is_ours = file.read(_FIRST_NAME_AT + len(HEADING)).endswith(HEADING.encode())
    return is_ours and not zipfile.is_zipfile(path)  # Cut short, as by a failed download.


def _sweep(folder: Path) -> None:
    """What killed exports left."""
    for path in matching(folder, names.UNFINISHED):
        with suppress(OSError):
            if path.stat().st_mtime < time.time() - ABANDONED_AFTER_SECONDS:
                path.unlink()


def _check_whole(file: IO[bytes], path: Path) -> None:
    if (size := file.seek(0, os.SEEK_END)) > MAX_BYTES:
        raise ArgumentError(f"{path} is over a bundle's limit of {format_bytes(MAX_BYTES)}")
    file.seek(0)
    if size < _LIST_SIZE_FROM_END or file.read(len(_ZIP_MARK)) != _ZIP_MARK:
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
    is_too_large = sum(sizes) > MAX_BYTES or max(sizes, default=0) > entry.MAX_BYTES
    if len(sizes) > MAX_MEMBERS or is_too_large:
        raise ArgumentError(
            f"{path} unpacks past a bundle's limits: {MAX_MEMBERS:,} files, each of up to "
            f"{format_bytes(entry.MAX_BYTES)}, and {format_bytes(MAX_BYTES)} in all"
        )

"""The remote tier: a cache's files under an fsspec URL, which every failure turns into a miss."""

from __future__ import annotations

import os
import re
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import Any, TypeVar

from ckjit import settings
from ckjit.errors import CacheError
from ckjit.storage import names
from ckjit.storage.entry import MAX_BYTES, Damaged, Entry, decode
from ckjit.storage.store import Store
from ckjit.support.deferred import pathlib
from ckjit.support.notices import warn_once

Result = TypeVar("Result")
WAIT_SECONDS = 10.0
"""For one request."""
REST_SECONDS = 300.0
"""For which a remote that failed, or a kernel that it lacked, is not asked for again."""
_REMEMBERED_MISSES = 4096


class Remote:
    """Its requests raise CacheError, whose text never holds the URL's credentials."""

    def __init__(self, url: str) -> None:
        self._url, self._query = url, ""
        if url.lower().startswith(("http://", "https://")):
            self._url, mark, query = url.partition("?")
            self._query = mark + query
        self._resting_until = 0.0
        self._missed_at: dict[tuple[str, str, str | None], float] = {}
        self._has_warned = False

    def __str__(self) -> str:
        """A password may hold any character, so whatever could be part of one is left out."""
        scheme, mark, rest = self._url.partition("://")
        if not mark:
            return "a folder" if "@" in scheme else scheme
        if re.search(r"[?#].*@", rest) or "@" in self._query:
            return f"{scheme}://..."
        return f"{scheme}://{re.split('[?#]', rest.rpartition('@')[2])[0]}"

    def entry(self, arch: str, hash: str, compiler_build: str | None) -> Entry | None:
        """Returns a verified kernel, or None. With no `compiler_build`, any compiler's will do."""
        key, now = (arch, hash, compiler_build), time.monotonic()
        if now < max(self._resting_until, self._missed_at.get(key, -REST_SECONDS) + REST_SECONDS):
            return None
        try:
            wanted = [names.kernel_name(arch, hash, compiler_build or "")]
            if not compiler_build:
                folder = wanted[0].rpartition("/")[0]
                wanted = self.children(folder, rf"{hash}-\w{{1,64}}\.ckjit")
            if data := next(filter(None, map(self.read, wanted)), None):
                return decode(data)
        except Damaged as damage:
            self._warn(f"the remote cache, {self}, has a bad file: {damage}; push it again")
        except CacheError as error:
            self._resting_until = time.monotonic() + REST_SECONDS
            self._warn(f"{error}. It is tried again every {REST_SECONDS / 60:g} minutes")
        if len(self._missed_at) == _REMEMBERED_MISSES:
            self._missed_at.clear()
        self._missed_at[key] = now
        return None

    def read(self, name: str) -> bytes | None:
        """Returns None if there is no such file, and raises Damaged unless it is sound."""

        def fetch(files: Any, root: str) -> bytes:
            if folder := _as_folder(files, root):
                return folder.read_trusted(folder.root / name)
            return bytes(files.cat_file(f"{root}/{name}{self._query}", start=0, end=MAX_BYTES + 1))

        if (data := self._request("read", fetch, if_absent=None)) is not None:
            names.check(name, data)
        return data

    def write(self, name: str, data: bytes) -> None:
        """Where a file can be seen half written, its checksum tells a reader so."""

        def send(files: Any, root: str) -> bool:
            if folder := _as_folder(files, root):
                folder.write([(name, data)])
            else:
                files.makedirs(f"{root}/{name}".rpartition("/")[0], exist_ok=True)
                files.pipe_file(f"{root}/{name}{self._query}", data)
            return True

        if not self._request("write to", send, if_absent=False):
            raise CacheError(f"cannot write to the remote cache, {self}: it does not exist")

    def children(self, folder: str, pattern: str) -> list[str]:
        """Returns the names of a folder's files or folders that match."""

        def listed(files: Any, root: str) -> list[str]:
            return list(files.ls(f"{root}/{folder}/{self._query}", detail=False))

        paths: list[str] = self._request("list", listed, if_absent=[])
        last_parts = (each.rstrip("/").rpartition("/")[2] for each in paths)
        return [f"{folder}/{it}" for it in sorted({*last_parts}) if re.fullmatch(pattern, it, re.A)]

    def _request(
        self, verb: str, action: Callable[[Any, str], Result], if_absent: Result
    ) -> Result:
        """On a thread that can be abandoned, since each protocol has its own timeouts, or none."""
        outcome: list[Any] = []

        def run() -> None:
            try:
                outcome.append(action(*_open(self._url)))
            except (FileNotFoundError, NotADirectoryError):
                outcome.append(if_absent)
            except Exception as error:  # Each protocol has its own too.
                outcome.append(error.with_traceback(None))

        _import_protocol(self._url)
        thread = threading.Thread(target=run, name="ckjit-remote", daemon=True)
        thread.start()
        thread.join(WAIT_SECONDS)
        found = outcome[0] if outcome else TimeoutError()
        if isinstance(found, Damaged):
            raise Damaged(*found.args)
        if isinstance(found, Exception):
            raise CacheError(f"cannot {verb} the remote cache, {self}: {_cause(found)}")
        return found  # type: ignore[no-any-return]

    def _warn(self, message: str) -> None:
        if not self._has_warned:
            self._has_warned = True
            warn_once(message)


def named_remote() -> Remote | None:
    url = settings.remote_cache_url()
    return _remote_at(url) if url else None


_remote_at = cache(Remote)


def _import_protocol(url: str) -> None:
    """On a busy machine that takes seconds, which are not the remote's. `_open` reports a fault."""
    with suppress(ImportError, ValueError):
        from fsspec import get_filesystem_class

        get_filesystem_class(url.partition("://")[0])


def _open(url: str) -> tuple[Any, str]:
    try:
        from fsspec.core import url_to_fs
    except ImportError:
        raise CacheError("fsspec is missing; install ckjit[remote]") from None
    files, root = url_to_fs(url, use_listings_cache=False)
    return files, root.rstrip("/")


def _as_folder(files: Any, root: str) -> Store | None:
    """A shared folder is trusted, and written, as any cache is."""
    return Store(pathlib.Path(root)) if files.protocol[0] == "file" else None


def _cause(error: Exception) -> str:
    """A library's own words may quote the URL."""
    if isinstance(error, CacheError | ImportError):
        return str(error)
    if isinstance(error, TimeoutError):
        return f"it gave no answer in {WAIT_SECONDS:g} s"
    if isinstance(status := getattr(error, "status", None), int):
        return f"it answered with status {status}"
    if isinstance(error, PermissionError):
        return "access is denied"
    if isinstance(error, OSError) and (error.errno or 0) > 0:
        return os.strerror(error.errno or 0)
    is_unknown = isinstance(error, ValueError) and "Protocol not known" in str(error)
    return "fsspec knows no such protocol" if is_unknown else type(error).__name__

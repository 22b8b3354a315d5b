"""One cache folder."""

from __future__ import annotations

import os
import re
import stat
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import lru_cache
from typing import NamedTuple

from ckjit import settings
from ckjit.errors import CacheError, reason
from ckjit.storage import names
from ckjit.storage.entry import MAX_BYTES, Damaged, Entry, Summary, decode, encode, read_summary
from ckjit.support import memos
from ckjit.support.deferred import pathlib, platformdirs
from ckjit.support.notices import warn_once

QUIET_WAIT_SECONDS = 10.0
LOCK_WAIT_SECONDS = 50.0


class Store(NamedTuple):
    root: pathlib.Path
    private: bool = False

    def paths(self, kind: str = names.KERNELS, pattern: str | None = None) -> list[pathlib.Path]:
        """ckjit's own files of one kind, or those in their folders that match `pattern`."""
        wanted = pattern or names.file_pattern(kind)
        return [path for folder in self.folders(kind)[-1] for path in matching(folder, wanted)]

    def folders(self, kind: str) -> list[list[pathlib.Path]]:
        """ckjit's own, level by level."""
        levels = [[self.root / kind]]
        for pattern in names.folder_patterns(kind):
            levels.append([path for folder in levels[-1] for path in matching(folder, pattern)])
        return levels

    def name_of(self, path: pathlib.Path) -> str:
        return str(path)[len(str(self.root)) :].lstrip("/")

    def builds_of(self, arch: str, hash: str) -> list[pathlib.Path]:
        """The files of one kernel, whichever compiler built them."""
        folder = (self.root / names.kernel_name(arch, hash, "")).parent
        return matching(folder, rf"{hash}-\w+\.ckjit")

    def get(self, arch: str, hash: str, compiler_build: str | None) -> Entry | None:
        """With no `compiler_build`, any compiler's entry will do."""
        if compiler_build:
            return self.read_entry(self.root / names.kernel_name(arch, hash, compiler_build))
        return next(filter(None, map(self.read_entry, self.builds_of(arch, hash))), None)

    def read_entry(self, path: pathlib.Path) -> Entry | None:
        """A file that is absent, untrusted, damaged or in another entry's place is a miss."""
        with PassingOver(path):
            entry = decode(self.read_trusted(path))
            if self.root / names.entry_name(entry) != path:
                raise Damaged("it holds another kernel")
            return entry
        return None

    def read_checked(self, path: pathlib.Path) -> bytes:
        """Of a file of any kind."""
        names.check(self.name_of(path), data := self.read_trusted(path))
        return data

    def has_sound(self, name: str) -> bool:
        with suppress(OSError, CacheError, Damaged):
            self.read_checked(self.root / name)
            return True
        return False

    def read_trusted(self, path: pathlib.Path) -> bytes:
        if path.stat().st_size > MAX_BYTES:
            raise Damaged(f"it is over the limit of {MAX_BYTES // 2**20} MiB")
        self.require_trust(path)
        return path.read_bytes()

    def require_trust(self, path: pathlib.Path) -> None:
        """Whoever can write a cache can run code in every process that uses it."""
        if settings.trusts_any_cache():
            return
        place = self.root
        for part in ("", *path.relative_to(self.root).parts):
            place /= part
            with suppress(FileNotFoundError, NotADirectoryError):
                if place.stat().st_mode & stat.S_IWOTH:
                    raise CacheError(
                        f"any user can write to {place}, so it is not trusted as a cache; "
                        "run chmod -R o-w on it, or set CKJIT_CACHE_TRUST=1"
                    )

    def mark_used(self, entry: Entry) -> None:
        """In the time of its last change, since many file systems keep no time of access."""
        path = self.root / names.entry_name(entry)
        with suppress(OSError):
            if self.root.stat().st_mode & stat.S_IWUSR:  # Root may write where it was told not to.
                os.utime(path)

    def put(self, entry: Entry) -> None:
        self.write([(names.entry_name(entry), encode(entry))])

    def write(self, files: Iterable[tuple[str, bytes]]) -> None:
        """A reader sees each file whole or not at all, and none until every one is on the disk."""
        staged: list[tuple[pathlib.Path, pathlib.Path]] = []
        try:
            for name, data in files:
                path = self.root / name
                self._make_room_for(path)
                unfinished = path.with_name(f"{os.urandom(8).hex()}.ckjit-tmp")
                staged.append((unfinished, path))
                with open(unfinished, "xb", opener=_never_open_to_all) as file:
                    file.write(data)
                    file.flush()
                    os.fsync(file.fileno())
                self._open_to_readers(unfinished, 0o444)
            for unfinished, path in staged:
                unfinished.replace(path)
        except OSError as error:
            raise CacheError(f"cannot write the cache in {self.root}: {reason(error)}") from error
        finally:
            for unfinished, _ in staged:
                with suppress(OSError):
                    unfinished.unlink()

    @contextmanager
    def turn_to_compile(self, arch: str, hash: str) -> Iterator[None]:
        """Waits a while for anyone else who is compiling this key. It only saves time: no error."""
        import filelock

        path = self.root / names.LOCKS / f"{arch}-{hash}.lock"
        lock = filelock.FileLock(path)
        with suppress(OSError, NotImplementedError, CacheError):
            self._make_room_for(path)
            try:
                lock.acquire(QUIET_WAIT_SECONDS)
            except filelock.Timeout:
                warn_once(f"waiting for another compile of this kernel, which holds {path}")
                lock.acquire(LOCK_WAIT_SECONDS)
        try:
            yield
        finally:
            with suppress(OSError):
                # With the entry written, no one needs the lock again.
                if lock.is_locked:
                    path.unlink()
            with suppress(OSError):
                lock.release()

    def _make_room_for(self, path: pathlib.Path) -> None:
        self.require_trust(path.parent)
        for folder in reversed(path.parents):
            if not folder.exists():
                with suppress(FileExistsError):
                    folder.mkdir(0o700 if self.private else 0o775)
                    self._open_to_readers(folder, 0o555)

    def _open_to_readers(self, path: pathlib.Path, bits: int) -> None:
        """Whatever the umask, so that one user can fill a named folder for another."""
        if not self.private:
            with suppress(OSError):  # Some file systems have no modes.
                path.chmod(path.stat().st_mode | bits)


def _never_open_to_all(path: str, flags: int) -> int:
    return os.open(path, flags, 0o664)


def matching(folder: pathlib.Path, pattern: str) -> list[pathlib.Path]:
    """Sorted. A folder that cannot be listed holds nothing."""
    try:
        found = sorted(os.listdir(folder))  # noqa: PTH208 (it is quicker)
    except OSError:
        return []
    is_wanted = re.compile(pattern, re.ASCII).fullmatch
    return [folder / name for name in found if is_wanted(name)]


class PassingOver(AbstractContextManager[None]):
    """For reading a file that may be gone or bad, neither of which is an error.

    Not a generator: on some Pythons, one that catches an error keeps its callers' frames alive.
    """

    def __init__(self, path: pathlib.Path) -> None:
        self._path = path

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> bool:
        if isinstance(error, CacheError):
            warn_once(str(error))
        elif not isinstance(error, OSError | Damaged):
            return False
        elif not isinstance(error, FileNotFoundError | NotADirectoryError):
            warn_once(f"passing over {self._path}: {reason(error)}")
        return True


def writable_store() -> Store:
    if folder := settings.named_cache_folder():
        return Store(folder)
    # With no home, platformdirs raises or, in older releases, gives a relative path.
    with suppress(RuntimeError):
        if (folder := platformdirs.user_cache_path("ckjit")).is_absolute():
            return Store(folder, private=True)
    return Store(pathlib.Path(os.devnull, "this user has no home folder"), private=True)


def store_to_change(action: str) -> Store:
    """For a request to change the cache, which must not pass in silence as a call's miss does."""
    if settings.frozen():
        raise CacheError(f"cannot {action}, since CKJIT_FROZEN forbids writing; unset it for this")
    return writable_store()


def all_stores() -> list[Store]:
    """The writable one first."""
    writable = writable_store()
    others = dict.fromkeys(settings.read_only_cache_folders())
    return [writable, *(Store(root) for root in others if root != writable.root)]


def has_tuning(arch: str, op: str) -> bool:
    """Every new shape asks, so it spares the making of paths."""
    for root in _roots(settings.cache_variables()):
        if os.access(f"{root}/{names.TUNING}/{arch}/{op}", os.F_OK):
            return True
    return False


@lru_cache(maxsize=1)
def _roots(variables: object) -> list[str]:
    return [str(store.root) for store in all_stores()]


memos.forgetters.append(_roots.cache_clear)


def summaries_for(arch: str) -> Iterator[Summary]:
    """Of every layer's kernels."""
    for path in (path for store in all_stores() for path in store.paths()):
        if path.parent.parent.name == arch:
            with PassingOver(path):
                yield read_summary(path)[0]

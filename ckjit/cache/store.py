"""A folder of entries."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from ckjit import settings
from ckjit.cache.entry import DamagedEntry, Entry, decode, encode
from ckjit.notices import warn_once

SUFFIX = ".ckjit"
QUIET_WAIT_SECONDS = 10.0
LOCK_WAIT_SECONDS = 50.0


@dataclass(frozen=True)
class Store:
    root: Path
    private: bool = False

    def path(self, arch: str, hash: str, compiler_build: str) -> Path:
        # The compiler comes last, so that a machine without one can search by the rest.
        return self.root / "kernels" / arch / hash[:2] / f"{hash}-{compiler_build}{SUFFIX}"

    def paths(self) -> list[Path]:
        return sorted(self.root.glob(f"kernels/*/*/*{SUFFIX}"))

    def get(self, arch: str, hash: str, compiler_build: str | None) -> Entry | None:
        """With no `compiler_build`, any compiler's entry will do."""
        path = self.path(arch, hash, compiler_build or "*")
        for candidate in [path] if compiler_build else sorted(path.parent.glob(path.name)):
            if entry := self.read(candidate):
                return entry
        return None

    def read(self, path: Path) -> Entry | None:
        """A file that is absent, damaged or in another entry's place is a miss."""
        try:
            entry = decode(path.read_bytes())
            if self.path(entry.arch, entry.hash, entry.compiler_build) != path:
                raise DamagedEntry("it holds another kernel")
        except (FileNotFoundError, NotADirectoryError):
            return None
        except (OSError, DamagedEntry) as error:
            warn_once(f"passing over the cache entry {path}: {error}")
            return None
        return entry

    def put(self, entry: Entry) -> None:
        """A reader sees the whole entry or none of it."""
        path = self.path(entry.arch, entry.hash, entry.compiler_build)
        self._make_folder(path.parent)
        unfinished = path.with_name(f"{os.urandom(8).hex()}.tmp")
        try:
            with unfinished.open("xb") as file:
                file.write(encode(entry))
                file.flush()
                os.fsync(file.fileno())
            unfinished.replace(path)
        finally:
            unfinished.unlink(missing_ok=True)

    @contextmanager
    def turn_to_compile(self, arch: str, hash: str) -> Iterator[None]:
        """Waits a while for anyone else who is compiling this key. It only saves time: no error."""
        import filelock

        path = self.root / "locks" / f"{arch}-{hash}.lock"
        lock = filelock.FileLock(path)
        with suppress(OSError, NotImplementedError):
            self._make_folder(path.parent)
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

    def _make_folder(self, folder: Path) -> None:
        self.root.mkdir(0o700 if self.private else 0o777, parents=True, exist_ok=True)
        folder.mkdir(parents=True, exist_ok=True)


def writable_store() -> Store:
    """A named folder follows the umask, so that one user can warm it for another."""
    if folder := settings.named_cache_folder():
        return Store(folder)
    import platformdirs

    return Store(platformdirs.user_cache_path("ckjit"), private=True)


def all_stores() -> list[Store]:
    return [writable_store(), *map(Store, settings.read_only_cache_folders())]

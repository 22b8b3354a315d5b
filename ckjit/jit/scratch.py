"""A temporary folder for a compile, which the next one sweeps if its process is killed."""

import fcntl
import os
import shutil
import tempfile
import time
from contextlib import suppress
from pathlib import Path

from ckjit.cache.eviction import ABANDONED_AFTER_SECONDS
from ckjit.cache.store import matching
from ckjit.errors import CompileError

_PREFIX = "ckjit-scratch-"
# It is made once the folder is locked, so with it a free lock means that the owner has died.
# On a shared file system another machine's lock may not show, so the mark names this one.
_LOCKED_MARK = f"locked on {os.uname().nodename}"


class ScratchFolder:
    def __enter__(self) -> Path:
        try:
            _sweep(Path(tempfile.gettempdir()))
            self._path = Path(tempfile.mkdtemp(prefix=_PREFIX)).absolute()
            self._descriptor = os.open(self._path, os.O_RDONLY)
        except OSError as error:
            raise CompileError(
                f"compiling needs a temporary folder ({error}); set TMPDIR"
            ) from None
        with suppress(OSError):
            fcntl.flock(self._descriptor, fcntl.LOCK_SH)
            (self._path / _LOCKED_MARK).touch()
        return self._path

    def __exit__(self, *_: object) -> None:
        shutil.rmtree(self._path, ignore_errors=True)
        os.close(self._descriptor)


def _sweep(parent: Path) -> None:
    for folder in matching(parent, _PREFIX + r"\w{8}"):
        with suppress(OSError):
            if _is_abandoned(folder):
                shutil.rmtree(folder, ignore_errors=True)


def _is_abandoned(folder: Path) -> bool:
    if (status := folder.lstat()).st_uid != os.geteuid():
        return False
    if status.st_mtime < time.time() - ABANDONED_AFTER_SECONDS:
        return True
    if not (folder / _LOCKED_MARK).exists():
        return False
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    finally:
        os.close(descriptor)
    return True

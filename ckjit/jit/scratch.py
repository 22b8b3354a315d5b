"""A temporary folder for a compile, which the next one sweeps if its process is killed.

Its name tells its process. A lock would not: where locks do nothing, live folders would be swept.
"""

import hashlib
import os
import shutil
import tempfile
import time
from contextlib import suppress
from pathlib import Path

from ckjit.errors import CompileError
from ckjit.storage.eviction import ABANDONED_AFTER_SECONDS
from ckjit.storage.store import matching


class ScratchFolder:
    def __enter__(self) -> Path:
        try:
            _sweep(Path(tempfile.gettempdir()))
            prefix = f"ckjit-{_pid_namespace()}-{os.getpid()}-"
            self._path = Path(tempfile.mkdtemp(prefix=prefix)).absolute()
        except OSError as error:
            raise CompileError(
                f"compiling needs a temporary folder ({error}); set TMPDIR"
            ) from None
        return self._path

    def __exit__(self, *_: object) -> None:
        shutil.rmtree(self._path, ignore_errors=True)


def _sweep(parent: Path) -> None:
    for folder in matching(parent, r"ckjit-[0-9a-f]{12}-[0-9]{1,9}-\w{8}"):
        _, namespace, pid, _ = folder.name.split("-")
        with suppress(OSError):
            is_old = folder.lstat().st_mtime < time.time() - ABANDONED_AFTER_SECONDS
            if is_old or (namespace == _pid_namespace() and _has_ended(int(pid))):
                shutil.rmtree(folder, ignore_errors=True)


def _has_ended(pid: int) -> bool:
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return True
    return False


def _pid_namespace() -> str:
    """Other machines and containers may share the folder, and their pids mean nothing here."""
    try:
        boot = Path("/proc/sys/kernel/random/boot_id").read_text()
        name = f"{os.uname().nodename} {boot} {Path('/proc/self/ns/pid').readlink()}".encode()
    except OSError:
        name = os.urandom(8)
    return hashlib.sha256(name).hexdigest()[:12]

"""One compiler per platform: found and identified here, run only in a subprocess.

What only compiling needs is imported where it is used, since a warm process never does.
"""

from __future__ import annotations

import os
import platform
import sys
from abc import ABC, abstractmethod
from contextlib import AbstractContextManager
from functools import cache

from ckjit.deferred import hashlib, json, pathlib
from ckjit.errors import CompileError
from ckjit.libraries import (
    LibraryNotFound,
    cuda_bindings_major,
    find_nvrtc,
    find_rocm_library,
    library_in,
)
from ckjit.targets import Target

TIMEOUT_SECONDS = 600.0
_FINGERPRINT_BYTES = 2**16


def flags_for(target: Target) -> list[str]:
    """These depend on the architecture alone, so a machine with no compiler can compute a key."""
    if target.platform == "hip":
        # Without a compilation-unit id, the same source gives the same bytes.
        return ["-std=c++17", "-O3", "-fuse-cuid=none", f"--offload-arch={target.name}"]
    if target.platform == "cuda":
        arch = "sm_90a" if target.name == "sm_90" else target.name
        return ["-std=c++17", "-default-device", "--ptxas-options=-v", f"-arch={arch}"]
    # Fibers switch stacks, which fortified longjmp and shadow stacks both forbid.
    fibers = ["-U_FORTIFY_SOURCE", "-fcf-protection=none"]
    library = ["-shared", "-fPIC", "-pthread", "-fvisibility=hidden", "-s"]
    host = f"-DCKJIT_CPU={platform.machine()}"
    return ["-std=c++17", "-O2", "-fno-strict-aliasing", *fibers, *library, host]


class Compiler(ABC):
    def __init__(self, files: list[pathlib.Path]) -> None:
        self.path = files[0]
        self.name = self.path.name
        self.build = _fingerprint(files)

    @abstractmethod
    def compile(self, source: str, headers: dict[str, str], flags: list[str]) -> tuple[bytes, str]:
        """Returns the code object and the log."""

    def _run(self, command: list[str], given: str, folder: str) -> tuple[bytes, str]:
        import signal
        import subprocess

        # The vendors' own caches would only hold a second copy, and hide the log.
        environment = os.environ | {"AMD_COMGR_CACHE": "0", "TMPDIR": folder}
        try:
            ended = subprocess.run(
                command,
                input=given.encode(),
                capture_output=True,
                env=environment,
                timeout=TIMEOUT_SECONDS,
                check=False,
            )
        except subprocess.TimeoutExpired as error:
            log = (error.stderr or b"").decode(errors="replace")
            raise CompileError(
                f"{self.name} was stopped after {TIMEOUT_SECONDS:g} s", log
            ) from None
        except OSError as error:
            raise CompileError(f"cannot start {command[0]}: {error.strerror}") from None
        log = ended.stderr.decode(errors="replace")
        if ended.returncode < 0:
            cause = signal.strsignal(-ended.returncode)
            raise CompileError(
                f"{self.name} crashed ({cause}); it may not know this architecture", log
            )
        if ended.returncode > 0:
            raise CompileError(f"{self.name} reported errors", log)
        return ended.stdout, log


class RuntimeCompiler(Compiler):
    """hiprtc or NVRTC. The worker is told the library's path, so it is the one identified here."""

    def __init__(self, api: str, library: pathlib.Path, companion: str) -> None:
        """`companion` is the part of the compiler that the library opens by name as it runs."""
        beside = library_in(library.parent, companion)
        self._libraries = [library, beside] if beside else [library]
        self._api = api
        super().__init__(self._libraries)

    def compile(self, source: str, headers: dict[str, str], flags: list[str]) -> tuple[bytes, str]:
        request = {
            "api": self._api,
            "libraries": [str(path) for path in self._libraries],
            "python_path": [str(entry) for entry in sys.path if entry],
            "source": source,
            "headers": headers,
            "flags": flags,
        }
        worker = pathlib.Path(__file__).with_name("rtc_worker.py")
        with _scratch_folder() as folder:
            return self._run([sys.executable, "-P", "-S", str(worker)], json.dumps(request), folder)


class SystemCompiler(Compiler):
    def __init__(self, command: list[str]) -> None:
        import shutil

        # Every program counts, so that `ccache g++` is told from `ccache clang++`.
        programs = [pathlib.Path(found).resolve() for found in map(shutil.which, command) if found]
        super().__init__(programs[::-1])
        self.build = hashlib.sha256(f"{self.build}{command[1:]}".encode()).hexdigest()[:16]
        self._command = command

    def compile(self, source: str, headers: dict[str, str], flags: list[str]) -> tuple[bytes, str]:
        with _scratch_folder() as folder:
            write_headers(headers, pathlib.Path(folder))
            output = pathlib.Path(folder, "kernel.so")
            arguments = [*flags, "-I", folder, "-x", "c++", "-", "-o", str(output)]
            _, log = self._run([*self._command, *arguments], source, folder)
            return output.read_bytes(), log


def write_headers(headers: dict[str, str], folder: pathlib.Path) -> None:
    for name, text in headers.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text, encoding="utf-8")


@cache
def find_compiler(platform_name: str) -> Compiler:
    return {"hip": _find_hiprtc, "cuda": _find_nvrtc, "cpu": _find_system_compiler}[platform_name]()


def _find_hiprtc() -> Compiler:
    try:
        hiprtc = find_rocm_library("hiprtc")
    except LibraryNotFound as error:
        raise CompileError(
            f"hiprtc was not found: {error}. Install ROCm 6.3 or later (conda-forge's "
            "hip-runtime-amd needs no GPU) and set ROCM_PATH to its folder"
        ) from None
    return RuntimeCompiler("hiprtc", hiprtc, "libamd_comgr.so")


def _find_nvrtc() -> Compiler:
    try:
        major = cuda_bindings_major()
        return RuntimeCompiler("nvrtc", find_nvrtc(major), f"libnvrtc-builtins.so.{major}")
    except LibraryNotFound as error:
        raise CompileError(f"NVRTC was not found: {error}. Install ckjit[cuda]") from None


def _find_system_compiler() -> Compiler:
    import shlex
    import shutil

    try:
        named = shlex.split(os.environ.get("CXX", ""))
    except ValueError as error:
        raise CompileError(f"CXX is not a command: {error}") from None
    commands = [named] if named else [["c++"], ["g++"], ["clang++"]]
    for command in commands:
        if shutil.which(command[0]):
            return SystemCompiler(command)
    tried = ", ".join(command[0] for command in commands)
    raise CompileError(f"no C++ compiler was found (tried {tried}). Install g++, or set CXX to one")


def _fingerprint(files: list[pathlib.Path]) -> str:
    """Tells builds apart without reading 100 MB: a file's start holds its build id and symbols."""
    fingerprint = hashlib.sha256()
    for path in files:
        size = path.stat().st_size
        with path.open("rb") as file:
            fingerprint.update(str(size).encode() + file.read(_FINGERPRINT_BYTES))
            file.seek(max(0, size - _FINGERPRINT_BYTES))
            fingerprint.update(file.read())
    return fingerprint.hexdigest()[:16]


def _scratch_folder() -> AbstractContextManager[str]:
    import tempfile

    try:
        return tempfile.TemporaryDirectory(prefix="ckjit-", ignore_cleanup_errors=True)
    except OSError as error:
        raise CompileError(f"compiling needs a temporary folder ({error}); set TMPDIR") from None

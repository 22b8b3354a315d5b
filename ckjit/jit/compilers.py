"""One compiler per platform: found and identified here, run only in a subprocess.

What only compiling needs is imported where it is used, since a warm process never does.
"""

from __future__ import annotations

import os
import platform
import sys
from abc import ABC, abstractmethod
from functools import cache, partial
from typing import IO

from ckjit.errors import CompileError, reason
from ckjit.runtime import libraries
from ckjit.runtime.libraries import LibraryNotFound, find_hiprtc, find_nvrtc, library_in
from ckjit.support.deferred import hashlib, json, pathlib
from ckjit.targets import Target, find_target

TIMEOUT_SECONDS = 600.0
CODE_FILE, _INPUT_FILE = "kernel.code", "input"
_FINGERPRINT_BYTES = 2**16
# A compiler adds these to its flags, so with one it is another compiler.
_OPTION_VARIABLES = ["HIPRTC_COMPILE_OPTIONS_APPEND", "HIPRTC_LINK_OPTIONS_APPEND"]
_OPTION_VARIABLES += ["AMD_COMGR_DRIVER_OPTIONS_APPEND", "CCC_OVERRIDE_OPTIONS"]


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
    # Loops with a choice or a root in them then vectorise too. No result changes.
    vectors = ["-fno-trapping-math", "-fno-math-errno"]
    return ["-std=c++17", "-O2", "-fno-strict-aliasing", *vectors, *fibers, *library, host]


class Compiler(ABC):
    def __init__(self, files: list[pathlib.Path]) -> None:
        self.path = files[0]
        self.name = self.path.name
        self.build = _fingerprint(files)

    def compile(self, source: str, headers: dict[str, str], flags: list[str]) -> tuple[bytes, str]:
        """Returns the code object and the log."""
        from ckjit.jit.scratch import ScratchFolder

        with ScratchFolder() as folder:
            try:
                command, given = self._prepare(source, headers, flags, folder)
                # A pipe would never reach its end if another thread forked while it was open.
                (folder / _INPUT_FILE).write_bytes(given.encode())
            except OSError as error:
                message = f"cannot write to {folder}: {reason(error)}; set TMPDIR"
                raise CompileError(message) from None
            with (folder / _INPUT_FILE).open("rb") as standard_input:
                return self._run(command, standard_input, folder)

    @abstractmethod
    def _prepare(
        self, source: str, headers: dict[str, str], flags: list[str], folder: pathlib.Path
    ) -> tuple[list[str], str]:
        """Returns a command that writes CODE_FILE in `folder`, and its standard input."""

    def _run(self, command: list[str], given: IO[bytes], folder: pathlib.Path) -> tuple[bytes, str]:
        """Where SIGCHLD is ignored every status is 0, so success is told by the file."""
        import signal
        import subprocess

        # The vendors' own caches would only hold a second copy, and hide the log.
        environment = os.environ | {"AMD_COMGR_CACHE": "0", "TMPDIR": str(folder)}
        # A compiler's driver would inherit that, and lose the status of its own children.
        is_ignored = signal.getsignal(signal.SIGCHLD) == signal.SIG_IGN
        restore = partial(signal.signal, signal.SIGCHLD, signal.SIG_DFL) if is_ignored else None
        try:
            ended = subprocess.run(
                command,
                stdin=given,
                capture_output=True,
                env=environment,
                timeout=TIMEOUT_SECONDS,
                check=False,
                preexec_fn=restore,
            )
        except subprocess.TimeoutExpired as error:
            log = (error.stderr or b"").decode(errors="replace")
            message = f"{self.name} was stopped after {TIMEOUT_SECONDS:g} s"
            raise CompileError(message, log) from None
        except OSError as error:
            raise CompileError(f"cannot start {command[0]}: {reason(error)}") from None
        log = (ended.stdout + ended.stderr).decode(errors="replace")
        if ended.returncode < 0:
            cause = signal.strsignal(-ended.returncode)
            message = f"{self.name} crashed ({cause}); it may not know this architecture"
            raise CompileError(message, log)
        if ended.returncode > 0 or not (folder / CODE_FILE).exists():
            outcome = "reported errors" if log else "ended without a word, and may have crashed"
            raise CompileError(f"{self.name} {outcome}", log)
        return (folder / CODE_FILE).read_bytes(), log


class RuntimeCompiler(Compiler):
    """hiprtc or NVRTC. The worker is told the library's path, so it is the one identified here."""

    def __init__(self, api: str, library: pathlib.Path, companion: str) -> None:
        """`companion` is the part of the compiler that the library opens by name as it runs."""
        beside = library_in(library.parent, companion)
        self._libraries = [library, beside] if beside else [library]
        self._api = api
        super().__init__(self._libraries)

    def _prepare(
        self, source: str, headers: dict[str, str], flags: list[str], folder: pathlib.Path
    ) -> tuple[list[str], str]:
        request = {
            "api": self._api,
            "libraries": [str(path) for path in self._libraries],
            "source": source,
            "headers": headers,
            "flags": flags,
            "output": str(folder / CODE_FILE),
        }
        worker = pathlib.Path(__file__).with_name("rtc_worker.py")
        return [sys.executable, "-P", "-S", str(worker)], json.dumps(request)


class SystemCompiler(Compiler):
    def __init__(self, command: list[str]) -> None:
        import shutil

        # Every program counts, so that `ccache g++` is told from `ccache clang++`.
        programs = [pathlib.Path(found).resolve() for found in map(shutil.which, command) if found]
        super().__init__(programs[::-1])
        self.build = hashlib.sha256(f"{self.build}{command[1:]}".encode()).hexdigest()[:16]
        self._command = command

    def _prepare(
        self, source: str, headers: dict[str, str], flags: list[str], folder: pathlib.Path
    ) -> tuple[list[str], str]:
        return [*self._command, *file_arguments(source, headers, flags, folder, "c++")], ""


def file_arguments(
    source: str, headers: dict[str, str], flags: list[str], folder: pathlib.Path, language: str
) -> list[str]:
    """Writes the files, and returns the arguments with which gcc or clang compiles them.

    These headers are found before the user's of the same name, as by the run-time compilers.
    """
    for name, text in (headers | {"kernel.hip": source}).items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text, encoding="utf-8")
    searched = ["-iquote", str(folder), "-iquote", "."]
    files = ["-x", language, str(folder / "kernel.hip"), "-o", str(folder / CODE_FILE)]
    return [*searched, *flags, "-I", str(folder), *files]


@cache
def find_compiler(platform_name: str) -> Compiler:
    return {"hip": _find_hiprtc, "cuda": _find_nvrtc, "cpu": _find_system_compiler}[platform_name]()


def compiler_build(arch: str) -> str:
    return find_compiler(find_target(arch).platform).build


def _find_hiprtc() -> Compiler:
    try:
        hiprtc = find_hiprtc()
    except LibraryNotFound as error:
        raise CompileError(
            f"hiprtc was not found: {error}. Install ROCm 6.3 or later (conda-forge's "
            "hip-runtime-amd needs no GPU) and set ROCM_PATH to its folder"
        ) from None
    return RuntimeCompiler("hiprtc", hiprtc, "libamd_comgr.so")


def _find_nvrtc() -> Compiler:
    try:
        major = libraries.cuda_bindings_major()
        return RuntimeCompiler("nvrtc", find_nvrtc(major), f"libnvrtc-builtins.so.{major}")
    except LibraryNotFound as error:
        raise CompileError(f"NVRTC was not found: {error}. Install ckjit[cuda]") from None


def named_system_compiler() -> list[str]:
    import shlex

    try:
        return shlex.split(os.environ.get("CXX", ""))
    except ValueError as error:
        raise CompileError(f"CXX is not a command: {error}") from None


def _find_system_compiler() -> Compiler:
    import shutil

    named = named_system_compiler()
    commands = [named] if named else [["c++"], ["g++"], ["clang++"]]
    for command in commands:
        if shutil.which(command[0]):
            return SystemCompiler(command)
    tried = ", ".join(command[0] for command in commands)
    raise CompileError(f"no C++ compiler was found (tried {tried}). Install g++, or set CXX to one")


def option_variables() -> str:
    return " ".join(filter(None, map(os.environ.get, _OPTION_VARIABLES)))


def _fingerprint(files: list[pathlib.Path]) -> str:
    """Tells builds apart without reading 100 MB: a file's start holds its build id and symbols."""
    fingerprint = hashlib.sha256(os.fsencode(option_variables()))
    for path in files:
        size = path.stat().st_size
        with path.open("rb") as file:
            fingerprint.update(str(size).encode() + file.read(_FINGERPRINT_BYTES))
            file.seek(max(0, size - _FINGERPRINT_BYTES))
            fingerprint.update(file.read())
    return fingerprint.hexdigest()[:16]

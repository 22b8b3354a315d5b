"""Finds the vendors' shared libraries without loading them."""

from __future__ import annotations

import os
import platform
import re
import sys
from collections.abc import Iterable
from contextlib import suppress

from ckjit.support.deferred import pathlib

_ROCM_VARIABLES = ["ROCM_PATH", "ROCM_HOME"]
# In the root of PyTorch's wheel, and of a ROCm.
_VERSION_FILES = {
    "version.py": rb"\bhip\b.*= *.([0-9]+)\.([0-9]+)",
    ".info/version": rb"([0-9]+)\.([0-9]+)",
}


class LibraryNotFound(Exception):
    """The message lists where the search looked."""


def find_rocm_library(name: str) -> pathlib.Path:
    folders = [
        *_under_variables(_ROCM_VARIABLES, "lib"),
        *_loader_path(),
        pathlib.Path("/opt/rocm/lib"),
        *_in_packages("_rocm_sdk_core/lib"),
        *_in_packages("torch/lib"),
        *_system_folders(),
    ]
    return _search(f"lib{name}.so", folders)


def find_hip_runtime() -> pathlib.Path:
    """PyTorch's own, even before its import: a second runtime would not know its memory."""
    if loaded := _already_loaded("amdhip64"):
        return loaded
    for torch in _in_packages("torch/lib"):
        if library_in(torch, "libtorch_hip.so"):
            for folder in (torch, torch.parent.parent / "_rocm_sdk_core/lib"):
                if found := library_in(folder, "libamdhip64.so"):
                    return found
    return find_rocm_library("amdhip64")


def find_hiprtc() -> pathlib.Path:
    """That of the runtime's own ROCm, unless ROCM_PATH names one that is known to be later."""
    try:
        own = library_in(find_hip_runtime().parent, "libhiprtc.so")
    except LibraryNotFound:
        own = None
    if own is None:
        return find_rocm_library("hiprtc")
    for folder in _under_variables(_ROCM_VARIABLES, "lib"):
        named = library_in(folder, "libhiprtc.so")
        if named and named != own and (version := rocm_version(own)):
            return named if rocm_version(named)[: len(version)] > version else own
    return own


def rocm_version(library: pathlib.Path) -> tuple[int, ...]:
    """Major and minor, or as much as is known: hiprtcVersion is the same in every release."""
    if found := re.search(r"\.so\.([0-9]+)\.([0-9]+)", library.name):
        return int(found[1]), int(found[2])
    for name, pattern in _VERSION_FILES.items():
        with suppress(OSError):
            if stated := re.search(pattern, (library.parent.parent / name).read_bytes()):
                return int(stated[1]), int(stated[2])
    return tuple(map(int, re.findall(r"\.so\.([0-9]+)", library.name)))


def find_nvrtc(major: int) -> pathlib.Path:
    folders = [
        *_in_packages(f"nvidia/cu{major}/lib"),
        *_in_packages("nvidia/cuda_nvrtc/lib"),
        *_under_variables(["CUDA_HOME", "CUDA_PATH"], "lib64"),
        *_loader_path(),
        pathlib.Path("/usr/local/cuda/lib64"),
        *_system_folders(),
    ]
    return _search(f"libnvrtc.so.{major}", folders)


def cuda_bindings_major() -> int:
    """From the name of its record of installation, since an import would slow a first call."""
    for root in sys.path:
        if os.path.isdir(f"{root}/cuda/bindings"):  # noqa: PTH112 (Path's may raise)
            listed = " ".join(os.listdir(root))  # noqa: PTH208
            if found := re.search(r"\bcuda_bindings-([0-9]+)\.", listed):
                return int(found[1])
    raise LibraryNotFound("cuda-bindings is not installed")


def _already_loaded(name: str) -> pathlib.Path | None:
    """The file of a library that this process has mapped, such as PyTorch's own HIP runtime."""
    maps = os.fsdecode(pathlib.Path("/proc/self/maps").read_bytes())
    found = re.search(rf" (/.*/lib{name}\.so[-.\w]*)$", maps, re.MULTILINE)
    return pathlib.Path(found[1]) if found else None


def library_in(folder: pathlib.Path, filename: str) -> pathlib.Path | None:
    """`filename`, or a versioned file of that name: ROCm's wheels have no other."""
    is_file = os.path.isfile  # Path's raises in a folder that we may not enter.
    found = [folder / filename] if is_file(folder / filename) else folder.glob(f"{filename}.*")
    return next((path.resolve() for path in sorted(found) if is_file(path)), None)


def _search(filename: str, folders: Iterable[pathlib.Path]) -> pathlib.Path:
    looked = list(dict.fromkeys(folders))
    for folder in looked:
        if found := library_in(folder, filename):
            return found
    raise LibraryNotFound(f"{filename} is in none of: {', '.join(map(str, looked))}")


def _under_variables(variables: list[str], subfolder: str) -> list[pathlib.Path]:
    return [pathlib.Path(root, subfolder) for name in variables if (root := os.environ.get(name))]


def _loader_path() -> list[pathlib.Path]:
    folders = os.environ.get("LD_LIBRARY_PATH", "").split(os.pathsep)
    return [pathlib.Path(folder) for folder in folders if folder]


def _in_packages(subfolder: str) -> list[pathlib.Path]:
    """Where wheels are usually installed, and anywhere else on sys.path that has this folder."""
    roots = [pathlib.Path(root) for root in sys.path if root]
    folders = {root / subfolder: root.name.endswith("-packages") for root in roots}
    return [it for it, is_usual in folders.items() if is_usual or os.access(it, os.F_OK)]


def _system_folders() -> list[pathlib.Path]:
    multiarch = f"/usr/lib/{platform.machine()}-linux-gnu"
    folders = (f"{sys.prefix}/lib", "/usr/local/lib", multiarch, "/usr/lib64", "/usr/lib")
    return [pathlib.Path(folder) for folder in folders]

"""What this machine offers ckjit, and how to mend what is missing."""

import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

from ckjit import settings
from ckjit.errors import Error
from ckjit.jit.compilers import find_compiler
from ckjit.runtime import hip
from ckjit.runtime.discovery import GPU_PLATFORMS, default_device, open_device, system_shows_gpu
from ckjit.runtime.libraries import LibraryNotFound, find_hip_runtime, rocm_version
from ckjit.storage.store import all_stores


@dataclass(frozen=True)
class Finding:
    topic: str
    status: str
    """ok; absent, for what this machine can do without; warning; or problem."""
    detail: str


def diagnose() -> list[Finding]:
    try:
        device = default_device()
        needed = None if settings.frozen() else device.target.platform
        default = Finding("default device", "ok", device.name)
    except Error as error:
        needed, default = None, Finding("default device", "problem", str(error))
    return [default, *_devices(), *_compilers(needed), *_rocm(), *_caches()]


def _devices() -> Iterator[Finding]:
    for platform, (count_devices, _) in GPU_PLATFORMS.items():
        try:
            for index in range(count_devices()):
                yield _describe(platform, index)
        except Error as error:
            detail = str(error) if system_shows_gpu(platform) else "this machine shows no such GPU"
            yield Finding(f"device {platform}", "absent", detail)
    yield _describe("cpu", 0)


def _describe(platform: str, index: int) -> Finding:
    device = open_device(platform, index)
    detail = f"{device.product}, {device.target.name}, {device.compute_units} compute units"
    return Finding(f"device {device.name}", "ok", detail)


def _compilers(needed: str | None) -> Iterator[Finding]:
    for platform in (*GPU_PLATFORMS, "cpu"):
        topic = f"compiler {platform}"
        try:
            compiler = find_compiler(platform)
            version = f", {_version_text(rocm_version(compiler.path))}" if platform == "hip" else ""
            yield Finding(topic, "ok", f"{compiler.path}{version}, build {compiler.build}")
        except Error as error:
            yield Finding(topic, "problem" if platform == needed else "absent", str(error))


def _rocm() -> Iterator[Finding]:
    try:
        runtime = find_hip_runtime()
    except LibraryNotFound:
        return
    version = rocm_version(runtime)
    with suppress(Error):  # Why it does not load is told with the devices.
        version = version if len(version) > 1 else hip.runtime_version()
    yield Finding("runtime hip", "ok", f"{runtime}, {_version_text(version)}")
    with suppress(Error):
        compiler = find_compiler("hip").path
        other = rocm_version(compiler)
        known = min(len(version), len(other))
        if compiler.parent != runtime.parent and (not known or other[:known] != version[:known]):
            versions = "the runtime is of {} and hiprtc of {}".format(
                *map(_version_text, (version, other))
            )
            advice = "set ROCM_PATH to a ROCm of the runtime's version"
            risk = "one may not know a card that the other does"
            yield Finding("rocm", "warning", f"{versions}, so {risk}; {advice}")


def _version_text(version: tuple[int, ...]) -> str:
    return f"ROCm {'.'.join(map(str, version))}" if version else "an unknown ROCm"


def _caches() -> Iterator[Finding]:
    for layer, store in enumerate(all_stores()):
        topic, count = "read-only cache" if layer else "cache", len(store.paths())
        detail = f"{store.root}, {count} entries"
        nearest = next(filter(os.path.exists, [store.root, *store.root.parents]))
        try:
            store.require_trust(store.root)
            is_frozen, _ = settings.frozen(), settings.cache_size_limit()
        except (Error, OSError) as error:
            yield Finding(topic, "problem", str(error))
            continue
        if layer or is_frozen:
            yield Finding(topic, "ok" if count else "absent", detail + ", frozen" * (not layer))
        elif nearest.is_dir() and os.access(nearest, os.W_OK):
            yield Finding(topic, "ok", detail)
        else:
            advice = "not writable, so set CKJIT_CACHE_DIR to keep new kernels"
            yield Finding(topic, "absent", f"{detail}; {advice}")

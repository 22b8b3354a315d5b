"""What this machine offers ckjit, and how to mend what is missing."""

import os
from collections.abc import Iterator
from dataclasses import dataclass

from ckjit import settings
from ckjit.cache.store import all_stores
from ckjit.errors import Error
from ckjit.jit.compilers import find_compiler
from ckjit.runtime.discovery import GPU_PLATFORMS, default_device, open_device, system_shows_gpu


@dataclass(frozen=True)
class Finding:
    topic: str
    status: str
    """ok; absent, for what this machine can do without; or problem."""
    detail: str


def diagnose() -> list[Finding]:
    try:
        device = default_device()
        needed = None if settings.frozen() else device.target.platform
        default = Finding("default device", "ok", device.name)
    except Error as error:
        needed, default = None, Finding("default device", "problem", str(error))
    return [default, *_devices(), *_compilers(needed), *_caches()]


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
            yield Finding(topic, "ok", f"{compiler.path}, build {compiler.build}")
        except Error as error:
            yield Finding(topic, "problem" if platform == needed else "absent", str(error))


def _caches() -> Iterator[Finding]:
    writable, *read_only = all_stores()
    detail = f"{writable.root}, {len(writable.paths())} entries"
    nearest = next(filter(os.path.exists, [writable.root, *writable.root.parents]))
    if nearest.is_dir() and os.access(nearest, os.W_OK):
        yield Finding("cache", "ok", detail)
    else:
        yield Finding(
            "cache", "absent", f"{detail}; not writable, so set CKJIT_CACHE_DIR to keep new kernels"
        )
    for store in read_only:
        count = len(store.paths())
        yield Finding(
            "read-only cache", "ok" if count else "absent", f"{store.root}, {count} entries"
        )

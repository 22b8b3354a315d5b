"""Finds and opens devices."""

from __future__ import annotations

import os
import re
import sys
from contextlib import suppress
from functools import cache

from ckjit import settings
from ckjit.errors import ArgumentError, DeviceError
from ckjit.runtime import cuda, hip
from ckjit.runtime.device import Device
from ckjit.support import deferred
from ckjit.support.deferred import pathlib
from ckjit.support.notices import warn_once

GPU_PLATFORMS = {
    "hip": (hip.device_count, hip.HipDevice),
    "cuda": (cuda.device_count, cuda.CudaDevice),
}

_SYSTEM_ROOT = "/"
_DEVICE_NAME = re.compile(r"(cpu)(?::0)?|(hip|cuda)(?::([0-9]{1,4}))?")
_PCI_VENDORS = {"hip": "0x1002", "cuda": "0x10de"}
_PCI_CLASSES = ("0x03", "0x12")  # Display controllers, and accelerators such as the MI300.
_DEVICE_FILES = {"hip": ("dev/kfd", "dev/dxg"), "cuda": ("dev/nvidiactl", "dev/dxg")}

opened: dict[tuple[str, int], Device] = {}


def open_device(platform: str, index: int) -> Device:
    if (platform, index) not in opened:
        opened.setdefault((platform, index), _open(platform, index))
    return opened[platform, index]


def find_device(name: object, argument: str = "device") -> Device:
    """The device of a name such as hip:0, cuda or cpu; the default one for None."""
    if name is None:
        return default_device()
    match = _DEVICE_NAME.fullmatch(str(name).strip().lower())
    if not match:
        raise ArgumentError(f"{argument} is {name!r}; use hip:N, cuda:N or cpu")
    return open_device(match[1] or match[2], int(match[3] or 0))


def default_device() -> Device:
    name = settings.device_name()
    return find_device(name, "CKJIT_DEVICE") if name else _first_device()


def system_shows_gpu(platform: str) -> bool:
    """Whether there is such a GPU, usable or not, that is not hidden on purpose."""
    if any(os.environ.get(name) in ("", "-1") for name in _visibility_variables(platform)):
        return False
    root = pathlib.Path(_SYSTEM_ROOT)
    if any((root / file).exists() for file in _DEVICE_FILES[platform]):
        return True
    for card in root.glob("sys/bus/pci/devices/*"):
        with suppress(OSError):
            vendor, kind = ((card / file).read_text().strip() for file in ("vendor", "class"))
            if vendor == _PCI_VENDORS[platform] and kind.startswith(_PCI_CLASSES):
                return True
    return False


def _visibility_variables(platform: str) -> tuple[str, ...]:
    """HIP reads NVIDIA's variable only where its own is not set."""
    if platform == "cuda":
        return ("CUDA_VISIBLE_DEVICES",)
    prefix = "HIP" if "HIP_VISIBLE_DEVICES" in os.environ else "CUDA"
    return "ROCR_VISIBLE_DEVICES", f"{prefix}_VISIBLE_DEVICES"


def _open(platform: str, index: int) -> Device:
    if sys.platform != "linux":
        raise DeviceError(f"ckjit runs on Linux only, and this is {sys.platform}")
    deferred.load(with_platformdirs=not settings.named_cache_folder())
    if platform == "cpu":
        from ckjit.runtime.cpu import CpuDevice

        return CpuDevice()
    count_devices, device_class = GPU_PLATFORMS[platform]
    if index >= (count := count_devices()):
        raise DeviceError(f"there is no {platform}:{index}; this machine has {count}, from 0")
    return device_class(index)


@cache
def _first_device() -> Device:
    failures = []
    for platform in filter(system_shows_gpu, GPU_PLATFORMS):
        try:
            return open_device(platform, 0)
        except (DeviceError, ArgumentError) as error:
            failures.append(f"this machine has a GPU, but {platform}:0 cannot be opened: {error}.")
    if failures:
        raise DeviceError(" ".join([*failures, "To run without it, set CKJIT_DEVICE=cpu"]))
    warn_once("no GPU found, so running on the cpu; CKJIT_DEVICE=cpu hides this notice")
    return open_device("cpu", 0)

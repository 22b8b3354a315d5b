"""Streams, and waiting for devices."""

from contextlib import suppress
from typing import Any

from ckjit.errors import ArgumentError, ArgumentTypeError
from ckjit.runtime import discovery
from ckjit.runtime.device import Device


class Stream:
    """A queue of work on one device that runs beside the device's other streams."""

    def __init__(self, device: str | None = None) -> None:
        self._device = discovery.find_device(device)
        try:
            self.handle = self._device.spare_streams.pop()
        except IndexError:
            self.handle = self._device.create_stream()

    def __del__(self) -> None:
        # Never destroyed: memory that was used on it, PyTorch's too, is later freed against it.
        with suppress(AttributeError):
            self._device.spare_streams.append(self.handle)

    def __repr__(self) -> str:
        return f"<ckjit.Stream {self.handle:#x} on {self.device}>"

    @property
    def device(self) -> str:
        """The name of its device."""
        return self._device.name

    def synchronize(self) -> None:
        """Waits until all of its work is done."""
        self._device.synchronize(self.handle)


def stream_handle(stream: Any, device: Device) -> int:
    """The handle of a Stream, of PyTorch's or CuPy's, or a raw one."""
    if isinstance(stream, Stream):
        if stream.device != device.name:
            raise ArgumentError(
                f"stream is on {stream.device}, but the call runs on {device.name}; "
                f"use ckjit.Stream({device.name!r})"
            )
        return stream.handle
    index = getattr(stream, "device_index", getattr(stream, "device_id", -1))
    if device.name != "cpu" and index not in (-1, device.index):
        raise ArgumentError(f"stream is of device {index}, but the call runs on {device.name}")
    handle = getattr(stream, "cuda_stream", getattr(stream, "ptr", stream))
    if type(handle) is not int or not 0 <= handle < 2**64:
        raise ArgumentTypeError(
            f"stream is {stream!r}; give a ckjit.Stream, another library's stream or a raw handle"
        )
    return handle


def synchronize() -> None:
    """Waits until every device that ckjit has used is idle."""
    for device in list(discovery.opened.values()):
        device.synchronize()


def release_memory() -> None:
    """Hands the memory that ckjit's pools hold for reuse back to the system."""
    for device in list(discovery.opened.values()):
        device.synchronize()
        device.release_memory()

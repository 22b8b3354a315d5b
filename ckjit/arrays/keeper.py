"""Keeps borrowed memory alive until the device is done with it, so that no caller waits."""

import atexit
from contextlib import suppress
from typing import Any

from ckjit.errors import DeviceError
from ckjit.runtime.device import Device
from ckjit.runtime.gpu import GpuDevice

_queues: dict[Device, Any] = {}


def start(device: Device) -> None:
    """Apart from `keep`, since a finaliser cannot safely start a thread."""
    if device not in _queues and isinstance(device, GpuDevice):
        from queue import SimpleQueue
        from threading import Thread

        if _queues.setdefault(device, queue := SimpleQueue[Any]()) is queue:
            thread = Thread(target=_serve, args=(device, queue), name="ckjit-keeper", daemon=True)
            thread.start()
            # In reverse order: it must have left the runtime before that is torn down.
            atexit.register(thread.join)
            atexit.register(queue.put, None)


def keep(owner: object, device: Device, streams: list[int]) -> None:
    """Until the streams have run what they hold now. What a graph uses is its user's to keep."""
    if isinstance(device, GpuDevice):
        _queues[device].put((owner, [event for it in streams if (event := device.fence(it))]))


def _serve(device: GpuDevice, queue: Any) -> None:
    while kept := queue.get():
        with suppress(DeviceError):
            for event in kept[1]:
                device.sleep_until(event)
                device.spare_events.append(event)
        del kept

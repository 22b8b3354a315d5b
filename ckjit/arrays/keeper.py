"""Keeps borrowed memory alive until the device is done with it, so that no caller waits."""

import atexit
from contextlib import suppress
from typing import Any

from ckjit.errors import DeviceError
from ckjit.runtime.device import Device

_queues: dict[Device, Any] = {}


def start(device: Device) -> None:
    """Apart from `keep`, since a finaliser cannot safely start a thread."""
    if device not in _queues and device.name != "cpu":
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
    if device in _queues:
        running = [stream for stream in streams if not device.is_capturing(stream)]
        _queues[device].put((owner, [device.record_event(it, timed=False) for it in running]))


def _serve(device: Device, queue: Any) -> None:
    while kept := queue.get():
        with suppress(DeviceError):
            for event in kept[1]:
                device.sleep_until(event)
                device.destroy_event(event)
        del kept

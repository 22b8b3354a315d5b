"""The devices of this process, and the handles that belong to them."""

import itertools
import os
import threading
from dataclasses import dataclass, field
from functools import cache
from typing import TypeVar

from amdsim.cards import Card
from amdsim.hip.errors import Code, HipError, require
from amdsim.hip.timeline import Timeline
from amdsim.memory import Memory

CARDS_VARIABLE = "AMDSIM_CARDS"
DEFAULT_STREAMS = (0, 1, 2)  # null, hipStreamLegacy and hipStreamPerThread


@dataclass(eq=False)
class Device:
    ordinal: int
    card: Card
    memory: Memory = field(default_factory=Memory)
    free_bytes: int = 0
    timeline: Timeline = field(default_factory=Timeline)


@dataclass(eq=False)
class Resource:
    device: Device


@dataclass(eq=False)
class Stream(Resource):
    is_blocking: bool


class ThreadState(threading.local):
    ordinal = 0
    capture_mode = 0
    last_error = Code.hipSuccess


Kind = TypeVar("Kind", bound=Resource)

THREAD = ThreadState()
_resources: dict[int, Resource] = {}
_handles = itertools.count(0x5100_0000_0000, 16)


@cache
def _cards() -> list[Device]:
    cards = [Card.parse(text) for text in os.environ.get(CARDS_VARIABLE, "").split()]
    visible = os.environ.get("HIP_VISIBLE_DEVICES", os.environ.get("CUDA_VISIBLE_DEVICES"))
    if visible is not None:
        by_number = {str(ordinal): card for ordinal, card in enumerate(cards)}
        listed = itertools.takewhile(by_number.__contains__, visible.split(","))
        cards = [by_number[number] for number in listed]
    return [Device(ordinal, card, free_bytes=card.memory) for ordinal, card in enumerate(cards)]


def devices() -> list[Device]:
    require(_cards(), f"{CARDS_VARIABLE} names no card that is visible", Code.hipErrorNoDevice)
    return _cards()


def device_at(ordinal: int, code: Code = Code.hipErrorInvalidDevice) -> Device:
    require(0 <= ordinal < len(devices()), f"there is no device {ordinal}", code)
    return devices()[ordinal]


def current_device() -> Device:
    return device_at(THREAD.ordinal)


def register(resource: Resource) -> int:
    handle = next(_handles)
    _resources[handle] = resource
    return handle


def look_up(handle: int, kind: type[Kind], code: Code = Code.hipErrorInvalidHandle) -> Kind:
    resource = _resources.get(handle)
    if not isinstance(resource, kind):
        raise HipError(code, f"{handle:#x} is not a live {kind.__name__.lower()}")
    return resource


def forget(handle: int) -> None:
    del _resources[handle]


def stream_device(handle: int, code: Code = Code.hipErrorContextIsDestroyed) -> Device:
    """A default stream is the current device's."""
    return current_device() if handle in DEFAULT_STREAMS else look_up(handle, Stream, code).device


def require_same(what: str, owner: Device, user: Device, code: Code) -> None:
    explanation = f"the {what} belongs to device {owner.ordinal}, not to device {user.ordinal}"
    require(owner is user, explanation, code)

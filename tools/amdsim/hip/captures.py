"""The captures under way, and the calls that ruin one."""

import itertools
import threading
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from amdsim.hip import state
from amdsim.hip.errors import Code, require

GLOBAL, THREAD_LOCAL, RELAXED = MODES = range(3)
_ids = itertools.count(1)


@dataclass(eq=False)
class UserObject(state.Resource):
    destroy: Callable[[], object]
    references: int


@dataclass(eq=False)
class Graph(state.Resource):
    work: list[Callable[[], object]] = field(default_factory=list)
    owned: list[UserObject] = field(default_factory=list)


@dataclass(eq=False)
class Capture:
    device: state.Device
    graph: int
    origin: int
    mode: int
    id: int = field(default_factory=lambda: next(_ids))
    thread: int = field(default_factory=threading.get_ident)
    is_ruined: bool = False
    unjoined: set[int] = field(default_factory=set)


ACTIVE: dict[int, Capture] = {}
"""By the handle of each stream that is being captured."""


def submit(stream: int, work: Callable[[], object]) -> None:
    refuse_legacy_stream(stream)
    if capture := ACTIVE.get(stream):
        require(
            not capture.is_ruined, "the capture is ruined", Code.hipErrorStreamCaptureInvalidated
        )
        state.look_up(capture.graph, Graph).work.append(work)
    else:
        state.stream_device(stream).timeline.submit(stream)
        work()


def blocking_captures(stream: int) -> list[Capture]:
    """Returns those that work on this stream would wait for, if it is the legacy one."""
    device = state.stream_device(stream)
    return [
        capture
        for member, capture in ACTIVE.items()
        if stream in (0, 1) and capture.device is device
        if state.look_up(member, state.Stream).is_blocking
    ]


def refuse_legacy_stream(stream: int) -> None:
    explanation = "the null stream would wait for a blocking stream that is being captured"
    _ruin(blocking_captures(stream), explanation, Code.hipErrorStreamCaptureImplicit)


def refuse_wait(captures: Iterable[Capture | None]) -> None:
    _ruin(captures, "the host cannot wait for a stream that is being captured")


def refuse_unless_relaxed() -> None:
    mode, thread = state.THREAD.capture_mode, threading.get_ident()
    offended = [
        capture
        for capture in ACTIVE.values()
        if RELAXED not in (mode, capture.mode)
        if capture.thread == thread or mode == capture.mode == GLOBAL
    ]
    _ruin(offended, "during a capture, this call needs the relaxed mode")


def _ruin(
    captures: Iterable[Capture | None],
    explanation: str,
    code: Code = Code.hipErrorStreamCaptureUnsupported,
) -> None:
    ruined = list(filter(None, captures))
    for capture in ruined:
        capture.is_ruined = True
    require(not ruined, explanation, code)

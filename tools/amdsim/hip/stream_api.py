"""Streams and events. Work is done when it is submitted, so a wait only moves the timeline."""

import ctypes
import time
from dataclasses import dataclass, field

from amdsim.hip import captures, state
from amdsim.hip.errors import Code, HipError, require
from amdsim.hip.exports import Int, Pointer, Unsigned, export, host_address, store
from amdsim.hip.timeline import Clock

STREAM_NON_BLOCKING = 1
EVENT_DISABLE_TIMING, EVENT_INTERPROCESS = 2, 4
EVENT_FLAGS = 0xE000_0007


@dataclass(eq=False)
class Event(state.Resource):
    flags: int
    recorded_ns: int | None = None
    stream: int = 0
    capture: captures.Capture | None = None
    clock: Clock = field(default_factory=dict)
    was_queried: bool = False


@export
def hipStreamCreateWithFlags(stream: Pointer, flags: Unsigned) -> None:
    require(flags in (0, STREAM_NON_BLOCKING), f"unknown stream flags {flags:#x}")
    store(stream, state.register(state.Stream(state.current_device(), is_blocking=not flags)))


@export
def hipStreamCreate(stream: Pointer) -> None:
    hipStreamCreateWithFlags(stream, 0)


@export
def hipStreamDestroy(stream: Pointer) -> None:
    is_default = stream in state.DEFAULT_STREAMS
    require(not is_default, "a default stream cannot be destroyed", Code.hipErrorInvalidHandle)
    state.stream_device(stream)
    state.forget(stream)


@export
def hipStreamSynchronize(stream: Pointer) -> None:
    timeline = state.stream_device(stream).timeline
    captures.refuse_wait([captures.ACTIVE.get(stream)])
    timeline.finish(timeline.end_of(stream))


@export
def hipStreamQuery(stream: Pointer) -> None:
    hipStreamSynchronize(stream)


@export
def hipStreamWaitEvent(stream: Pointer, event: Pointer, flags: Unsigned) -> None:
    awaited = state.look_up(event, Event)
    device = state.stream_device(stream, Code.hipErrorInvalidHandle)
    require(flags == 0, "the flags must be 0")
    captures.refuse_legacy_stream(stream)
    capture, explanation = awaited.capture, "a graph cannot wait for work outside it"
    is_within = captures.ACTIVE.get(stream, capture) is capture
    require(is_within, explanation, Code.hipErrorStreamCaptureIsolation)
    if capture and capture in captures.ACTIVE.values():
        captures.ACTIVE[stream] = capture
        capture.unjoined = (capture.unjoined | {stream}) - {awaited.stream, capture.origin}
    elif device is awaited.device:
        device.timeline.wait(stream, awaited.clock)


@export
def hipLaunchHostFunc(stream: Pointer, function: Pointer, argument: Pointer) -> None:
    state.stream_device(stream)
    ctypes.CFUNCTYPE(None, ctypes.c_void_p)(host_address(function))(argument)


@export
def hipEventCreateWithFlags(event: Pointer, flags: Unsigned) -> None:
    require(not flags & ~EVENT_FLAGS, f"unknown event flags {flags:#x}")
    if flags & EVENT_INTERPROCESS:
        require(flags & EVENT_DISABLE_TIMING, "an interprocess event must disable timing")
    store(event, state.register(Event(state.current_device(), flags)))


@export
def hipEventCreate(event: Pointer) -> None:
    hipEventCreateWithFlags(event, 0)


@export
def hipEventRecord(event: Pointer, stream: Pointer) -> None:
    recorded = state.look_up(event, Event)
    device = state.stream_device(stream)
    state.require_same("event", recorded.device, device, Code.hipErrorInvalidHandle)
    captures.refuse_legacy_stream(stream)
    recorded.recorded_ns, recorded.capture = time.perf_counter_ns(), captures.ACTIVE.get(stream)
    recorded.stream, recorded.clock = stream, device.timeline.end_of(stream)
    recorded.was_queried = False


def _for_the_host(event: int) -> Event:
    """As in HIP 6.4, even an event from before its stream's capture ruins that."""
    found = state.look_up(event, Event)
    captures.refuse_wait([found.capture, captures.ACTIVE.get(found.stream)])
    captures.refuse_unless_relaxed()
    return found


@export
def hipEventSynchronize(event: Pointer) -> None:
    awaited = _for_the_host(event)
    awaited.device.timeline.finish(awaited.clock)


@export
def hipEventQuery(event: Pointer) -> Int:
    """Work that nobody has waited for ends between the first query and the second."""
    asked = _for_the_host(event)
    if asked.was_queried:
        asked.device.timeline.finish(asked.clock)
    asked.was_queried = True
    is_done = asked.device.timeline.has_finished(asked.clock)
    return Code.hipSuccess if is_done else Code.hipErrorNotReady


@export
def hipEventElapsedTime(milliseconds: Pointer, start: Pointer, stop: Pointer) -> None:
    first, last = state.look_up(start, Event), state.look_up(stop, Event)
    code = Code.hipErrorInvalidHandle
    state.require_same("second event", last.device, first.device, code)
    require(not (first.flags | last.flags) & EVENT_DISABLE_TIMING, "timing is disabled", code)
    if first.recorded_ns is None or last.recorded_ns is None:
        raise HipError(code, "an event has not been recorded")
    store(milliseconds, (last.recorded_ns - first.recorded_ns) / 1e6, ctypes.c_float)


@export
def hipEventDestroy(event: Pointer) -> None:
    state.look_up(event, Event)
    state.forget(event)

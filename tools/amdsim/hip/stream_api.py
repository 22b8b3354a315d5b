"""Streams and events. Work is done when it is submitted, so waiting only checks handles."""

import ctypes
import time
from dataclasses import dataclass

from amdsim.hip import state
from amdsim.hip.errors import Code, HipError, require
from amdsim.hip.exports import Pointer, Unsigned, export, host_address, store

STREAM_NON_BLOCKING = 1
EVENT_DISABLE_TIMING, EVENT_INTERPROCESS = 2, 4
EVENT_FLAGS = 0xE000_0007


@dataclass(eq=False)
class Event(state.Resource):
    flags: int
    recorded_ns: int | None = None
    graph: state.Graph | None = None


@export
def hipStreamCreateWithFlags(stream: Pointer, flags: Unsigned) -> None:
    require(flags in (0, STREAM_NON_BLOCKING), f"unknown stream flags {flags:#x}")
    store(stream, state.register(state.Stream(state.current_device())))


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
    state.stream_device(stream)
    state.refuse_in_capture(stream in state.CAPTURES)


@export
def hipStreamQuery(stream: Pointer) -> None:
    state.stream_device(stream)


@export
def hipStreamWaitEvent(stream: Pointer, event: Pointer, flags: Unsigned) -> None:
    graph = state.look_up(event, Event).graph
    state.stream_device(stream, Code.hipErrorInvalidHandle)
    require(flags == 0, "the flags must be 0")
    explanation = "a graph cannot wait for work outside it"
    is_within = state.CAPTURES.get(stream, graph) is graph
    require(is_within, explanation, Code.hipErrorStreamCaptureIsolation)
    if graph and graph in state.CAPTURES.values():
        state.CAPTURES[stream] = graph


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
    recorded.recorded_ns, recorded.graph = time.perf_counter_ns(), state.CAPTURES.get(stream)


@export
def hipEventSynchronize(event: Pointer) -> None:
    state.refuse_in_capture(state.look_up(event, Event).graph)


@export
def hipEventQuery(event: Pointer) -> None:
    state.look_up(event, Event)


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

"""Capturing a stream's work in a graph, and replaying it."""

import ctypes

from amdsim.hip import state
from amdsim.hip.errors import Code, require
from amdsim.hip.exports import Int, Pointer, Size, export, load, store

MODES = range(3)


@export
def hipStreamBeginCapture(stream: Pointer, mode: Int) -> None:
    require(mode in MODES, f"unknown capture mode {mode}")
    is_named = stream not in state.DEFAULT_STREAMS
    require(is_named, "a default stream cannot be captured", Code.hipErrorStreamCaptureUnsupported)
    require(stream not in state.CAPTURES, "the stream is being captured already")
    state.CAPTURES[stream] = state.Graph(state.stream_device(stream))


@export
def hipStreamEndCapture(stream: Pointer, graph: Pointer) -> None:
    require(stream in state.CAPTURES, "the stream is not being captured")
    captured = state.CAPTURES[stream]
    for member in [each for each, its in state.CAPTURES.items() if its is captured]:
        del state.CAPTURES[member]
    store(graph, state.register(captured))


@export
def hipStreamIsCapturing(stream: Pointer, status: Pointer) -> None:
    state.stream_device(stream)
    store(status, stream in state.CAPTURES, ctypes.c_int)


@export
def hipThreadExchangeStreamCaptureMode(mode: Pointer) -> None:
    wanted = load(mode, ctypes.c_int)
    require(wanted in MODES, f"unknown capture mode {wanted}")
    store(mode, state.THREAD.capture_mode, ctypes.c_int)
    state.THREAD.capture_mode = wanted


@export
def hipGraphInstantiateWithFlags(executable: Pointer, graph: Pointer, flags: Size) -> None:
    store(executable, state.register(state.look_up(graph, state.Graph)))


@export
def hipGraphLaunch(executable: Pointer, stream: Pointer) -> None:
    for work in state.look_up(executable, state.Graph).work:
        state.submit(stream, work)

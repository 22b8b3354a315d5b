"""Capturing a stream's work in a graph, replaying it, and the objects that it owns."""

import ctypes
from functools import partial

from amdsim.hip import captures, state
from amdsim.hip.captures import ACTIVE, MODES, Capture, Graph, UserObject
from amdsim.hip.errors import Code, require
from amdsim.hip.exports import Int, Pointer, Size, Unsigned, export, host_address, load, store

NO_DESTRUCTOR_SYNC = MOVE = 1


@export
def hipStreamBeginCapture(stream: Pointer, mode: Int) -> None:
    require(mode in MODES, f"unknown capture mode {mode}")
    is_named = stream not in state.DEFAULT_STREAMS
    require(is_named, "a default stream cannot be captured", Code.hipErrorStreamCaptureUnsupported)
    require(stream not in ACTIVE, "the stream is being captured already")
    device = state.stream_device(stream)
    ACTIVE[stream] = Capture(device, state.register(Graph(device)), stream, mode)


@export
def hipStreamEndCapture(stream: Pointer, graph: Pointer) -> None:
    require(stream in ACTIVE, "the stream is not being captured")
    capture = ACTIVE[stream]
    for member in [each for each, its in ACTIVE.items() if its is capture]:
        del ACTIVE[member]
    if capture.is_ruined or capture.unjoined:
        hipGraphDestroy(capture.graph)
    require(not capture.is_ruined, "the capture is ruined", Code.hipErrorStreamCaptureInvalidated)
    explanation = "a stream joined the capture, and was not waited for"
    require(not capture.unjoined, explanation, Code.hipErrorStreamCaptureUnjoined)
    store(graph, capture.graph)


@export
def hipStreamIsCapturing(stream: Pointer, status: Pointer) -> Int:
    if captures.blocking_captures(stream):
        return Code.hipErrorStreamCaptureImplicit
    store(status, 1 + ACTIVE[stream].is_ruined if stream in ACTIVE else 0, ctypes.c_int)
    return Code.hipSuccess


@export
def hipStreamGetCaptureInfo_v2(
    stream: Pointer, status: Pointer, id: Pointer, graph: Pointer, nodes: Pointer, count: Pointer
) -> Int:
    require(not (nodes or count), "a graph's nodes are not simulated", Code.hipErrorNotSupported)
    if capture := ACTIVE.get(stream):
        store(id, capture.id)
        store(graph, capture.graph)
    return hipStreamIsCapturing(stream, status)


@export
def hipThreadExchangeStreamCaptureMode(mode: Pointer) -> None:
    wanted = load(mode, ctypes.c_int)
    require(wanted in MODES, f"unknown capture mode {wanted}")
    store(mode, state.THREAD.capture_mode, ctypes.c_int)
    state.THREAD.capture_mode = wanted


@export
def hipGraphInstantiateWithFlags(executable: Pointer, graph: Pointer, flags: Size) -> None:
    source = state.look_up(graph, Graph)
    for owned in source.owned:
        owned.references += 1
    store(executable, state.register(Graph(source.device, [*source.work], [*source.owned])))


@export
def hipGraphLaunch(executable: Pointer, stream: Pointer) -> None:
    for work in state.look_up(executable, Graph).work:
        captures.submit(stream, work)


@export
def hipGraphDestroy(graph: Pointer) -> None:
    for owned in state.look_up(graph, Graph).owned:
        owned.references -= 1
        if not owned.references:
            owned.destroy()
    state.forget(graph)


@export
def hipGraphExecDestroy(executable: Pointer) -> None:
    hipGraphDestroy(executable)


@export
def hipUserObjectCreate(
    owned: Pointer, argument: Pointer, function: Pointer, references: Unsigned, flags: Unsigned
) -> None:
    require(references and flags == NO_DESTRUCTOR_SYNC, "it needs a reference, and the flag 1")
    destroy = partial(ctypes.CFUNCTYPE(None, ctypes.c_void_p)(host_address(function)), argument)
    store(owned, state.register(UserObject(state.current_device(), destroy, references)))


@export
def hipGraphRetainUserObject(
    graph: Pointer, owned: Pointer, count: Unsigned, flags: Unsigned
) -> None:
    retained = state.look_up(owned, UserObject)
    retained.references += count * (flags != MOVE)
    state.look_up(graph, Graph).owned += [retained] * count

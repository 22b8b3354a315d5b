"""The general path of a call, which takes any arrays on any stream."""

from collections.abc import Callable, Hashable
from functools import partial
from typing import Any

import numpy as np

from ckjit import settings
from ckjit.arrays import transfer
from ckjit.arrays.call import Call
from ckjit.arrays.overlap import overlap
from ckjit.arrays.tensor import Tensor
from ckjit.core.instance import Instance
from ckjit.core.operation import Operation, Request
from ckjit.core.spec import Chooser, Spec
from ckjit.errors import ArgumentError, ArgumentTypeError, CacheMiss
from ckjit.launch import missed
from ckjit.launch.loaded import LoadedPlan, table_of
from ckjit.runtime.device import Device
from ckjit.storage import recording
from ckjit.storage.lines import Table
from ckjit.storage.lookup import counters
from ckjit.support import memos
from ckjit.targets import find_target


def execute(request: Request, instance: Any, stream: Any) -> tuple[Any, LoadedPlan | None]:
    """Returns the result or a tuple of several, and what ran if it merits a fast path.

    Nothing is written until every argument is checked and every kernel is loaded.
    """
    operation, arrays, scalars, options = request
    call = Call(arrays, stream)
    written = [name for name in operation.written(options) if name in arrays]
    tensors = {name: call.view(name, writes=name in written, realigns=False) for name in arrays}
    if recording.is_only_recording():
        return _zeros(request, call, tensors, instance), None
    loaded = prepare(request, call.device, tensors, instance, may_go_ahead=True)
    for name in call.misaligned:
        if name not in loaded.plan.reads_anywhere:
            tensors[name] = call.realigned(tensors[name])
    for name in written:
        _keep_apart(name, written, tensors, call, operation)
    slots = loaded.bind(call, tensors, scalars)
    is_repeat, loaded.has_run = loaded.has_run, True
    counters.memory_hits += is_repeat * len(loaded.launches)
    loaded.launch(call.stream, slots)
    call.finish()
    results = [arrays[it] if it in arrays else call.hand_back(tensors[it]) for it in loaded.results]
    repeatable = loaded if is_repeat and not (loaded.is_fallback or call.misaligned) else None
    return results[0] if len(results) == 1 else tuple(results), repeatable


def prepare(
    request: Request,
    device: Device,
    tensors: dict[str, Any],
    instance: Any,
    may_go_ahead: bool = False,
) -> LoadedPlan:
    """Returns the loaded plan. `tensors` are the request's arrays as the device sees them.

    With `may_go_ahead`, it need not wait for a kernel that compiles in the background.
    """
    spec = Spec.of(request._replace(arrays=tensors), device.target, device.card)
    instance = _chosen(spec, instance)
    interim = None
    if may_go_ahead and instance is None and settings.compiles_in_background():
        from ckjit.launch.interim import interim_plan

        recording.follow_variable()
        interim = interim_plan(spec, device)
    try:
        loaded = interim or _remembered(spec, device, instance)
        if loaded.is_fallback and not interim and not settings.allows_fallback():
            memos.forget_choices()
            loaded = _remembered(spec, device, instance)
    except CacheMiss:
        _record(request, spec, instance)
        missed.note(*_as_recorded(request, spec, instance), None, None)
        raise
    if loaded.is_fallback:
        counters.fallbacks += 1
        running = loaded.plan.launches[0].kernel.id
        if loaded.instance != loaded.preferred:
            running = loaded.instance.id
        missed.note(*_as_recorded(request, spec, instance), loaded.preferred.id, running)
    if recording.active:
        _record(request, spec, instance)
    return loaded


def _chosen(spec: Spec, instance: Any) -> Instance[Any] | str | None:
    if isinstance(instance, Chooser):
        return instance.choose(spec)
    if instance is not None and not isinstance(instance, str | Instance):
        raise ArgumentTypeError(f"instance is {instance!r}; give an Instance or its id")
    return instance


def _zeros(request: Request, call: Call, tensors: dict[str, Tensor], instance: Any) -> Any:
    """Checks and records the call. The results that it makes are zeros, and no other is written."""
    spec = Spec.of(request._replace(arrays=tensors), call.device.target)
    made = {
        name: call.allocate_result(it) for name, it in spec.results.items() if name not in tensors
    }
    _record(request, spec, _chosen(spec, instance))
    for each in made.values():
        transfer.upload(
            call.device, each.pointer, np.zeros(each.layout.nbytes, np.uint8), call.stream
        )
    call.finish()
    results = [
        call.hand_back(made[it]) if it in made else request.arrays[it] for it in spec.results
    ]
    return results[0] if len(results) == 1 else tuple(results)


def record_call(request: Request, instance: Instance[Any] | str | None) -> None:
    """Of a request whose arrays are only Layouts. Any architecture can warm it."""
    _record(request, Spec.of(request, find_target("cpu")), instance)


@memos.remembering
def _remembered(spec: Spec, device: Device, wanted: Instance[Any] | str | None) -> LoadedPlan:
    recording.follow_variable()
    return LoadedPlan(spec, device, wanted)


def _record(request: Request, spec: Spec, wanted: Instance[Any] | str | None) -> None:
    for record in recording.active:
        record.add(*_as_recorded(request, spec, wanted))


def _as_recorded(
    request: Request, spec: Spec, wanted: Instance[Any] | str | None
) -> tuple[Hashable, Callable[[], Table]]:
    """A NumPy array is recorded as it lies on the host, from which each device's view follows."""
    layouts, numpy = dict(spec.layouts), []
    for name, array in request.arrays.items():
        if isinstance(array, np.ndarray) and transfer.is_plain(array):
            layouts[name] = transfer.host_layout(array, layouts[name].dtype)
            numpy.append(name)
    on_host = spec._replace(layouts=tuple(layouts.items()), card=None)
    return (on_host, wanted, *numpy), partial(table_of, on_host, wanted, numpy)


def _keep_apart(
    name: str, written: list[str], tensors: dict[str, Tensor], call: Call, operation: Operation[Any]
) -> None:
    """Gives a private copy to each input that writing the array `name` would spoil."""
    target = tensors[name]
    for other, tensor in tensors.items():
        if other not in written:
            is_same = tensor.pointer == target.pointer and tensor.layout == target.layout
            in_place = is_same and (name, other) in operation.works_in_place
            if not in_place and overlap(tensor, target):
                tensors[other] = call.private_copy(tensor)
        elif other != name and (overlap(tensor, target) or call.overlap_on_host(name, other)):
            raise ArgumentError(f"{name} and {other} share memory, and both are written")

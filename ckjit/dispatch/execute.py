"""The general way to run a call, which takes any arrays on any stream."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np

from ckjit import settings
from ckjit.arrays import transfer
from ckjit.arrays.call import Call
from ckjit.arrays.layout import Layout
from ckjit.arrays.overlap import overlap
from ckjit.arrays.tensor import Tensor
from ckjit.cache.lookup import counters
from ckjit.dispatch.operation import Chooser, Described, Instance, Operation, Request
from ckjit.dispatch.prepared import Prepared, pin_of
from ckjit.errors import ArgumentError, ArgumentTypeError, CacheMiss
from ckjit.manifest import recording
from ckjit.manifest.lines import Spelt
from ckjit.runtime.device import Device

REMEMBERED_CALLS = 4096
choices_revision = 0
forgetters: list[Callable[[], None]] = []
"""Each empties another memo that holds choices of instance."""


def execute(request: Request, instance: Any, stream: Any) -> Any:
    """The result, or a tuple of several."""
    return execute_and_tell(request, instance, stream)[0]


def execute_and_tell(request: Request, instance: Any, stream: Any) -> tuple[Any, Prepared | None]:
    """The result, and what ran if a shortcut may run it again.

    Nothing is written until every argument is checked and every kernel is loaded.
    """
    operation, arrays, scalars, options = request
    call = Call(arrays, stream)
    written = [name for name in operation.written(options) if name in arrays]
    tensors = {name: call.view(name, writes=name in written) for name in arrays}
    prepared = prepare(request, call.device, tensors, instance)
    for name in written:
        _keep_apart(name, written, tensors, call, operation)
    slots = prepared.bind(call, tensors, scalars)
    counters.memory_hits += prepared.has_run * len(prepared.plan.launches)
    prepared.has_run = True
    prepared.launch(call.stream, slots)
    call.finish()
    results = [
        arrays[name] if name in arrays else call.hand_back(tensors[name])
        for name in prepared.results
    ]
    repeatable = None if prepared.is_fallback or call.has_realigned else prepared
    return results[0] if len(results) == 1 else tuple(results), repeatable


def prepare(
    request: Request, device: Device, tensors: dict[str, Tensor], instance: Any
) -> Prepared:
    """`tensors` are the request's arrays as the device sees them."""
    operation, options = request.operation, request.options
    layouts = tuple([(name, tensor.layout) for name, tensor in tensors.items()])
    if instance is not None and not isinstance(instance, str | Instance):
        if not isinstance(instance, Chooser):
            raise ArgumentTypeError(f"instance is {instance!r}; give an Instance or its id")
        described = Described(operation, layouts, options, device.target, device.card)
        instance = instance.choose(described)
    try:
        prepared = _remembered(operation, device, layouts, options, instance)
        if prepared.is_fallback and not settings.allows_fallback():
            forget_choices()
            prepared = _remembered(operation, device, layouts, options, instance)
    except CacheMiss:
        _record(request, Described(operation, layouts, options, device.target), instance)
        raise
    counters.fallbacks += prepared.is_fallback
    if recording.active:
        _record(request, Described(operation, layouts, options, device.target), instance)
    return prepared


def forget_choices() -> None:
    """For when the cache has new tuning results, or kernels that a fallback stood in for."""
    global choices_revision
    choices_revision += 1
    for forget in (_remembered.cache_clear, *forgetters):
        forget()


@lru_cache(maxsize=REMEMBERED_CALLS)
def _remembered(
    operation: Operation[Any],
    device: Device,
    layouts: tuple[tuple[str, Layout], ...],
    options: Any,
    wanted: Instance[Any] | str | None,
) -> Prepared:
    recording.follow_variable()
    call = Described(operation, layouts, options, device.target, device.card)
    return Prepared(call, device, wanted)


def _record(request: Request, call: Described, wanted: Instance[Any] | str | None) -> None:
    """A NumPy array is recorded as it lies on the host, from which each device's view follows."""
    layouts, numpy = dict(call.layouts), []
    for name, array in request.arrays.items():
        if isinstance(array, np.ndarray) and transfer.is_plain(array):
            layouts[name] = transfer.host_layout(array, layouts[name].dtype)
            numpy.append(name)
    on_host = call._replace(layouts=tuple(layouts.items()))

    def spell() -> Spelt:
        from ckjit.manifest.calls import spell_call

        return spell_call(on_host, pin_of(wanted), numpy)

    for record in recording.active:
        record.add((on_host, wanted, *numpy), spell)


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

"""Runs a call. A repeated one is a look-up, an argument pack and a launch."""

import math
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from ckjit.arrays.call import Call
from ckjit.arrays.layout import Layout
from ckjit.arrays.overlap import overlap
from ckjit.arrays.tensor import Tensor
from ckjit.cache.lookup import counters
from ckjit.dispatch.arguments import Arguments
from ckjit.dispatch.operation import Chooser, Described, Instance, Operation, select
from ckjit.dispatch.plan import Launch, Plan, Slot, Struct
from ckjit.errors import ArgumentError, ArgumentTypeError
from ckjit.jit.signature import Parameter
from ckjit.jit.template import load
from ckjit.runtime.device import Device

REMEMBERED_CALLS = 4096
_LARGEST_FP32 = float(np.finfo(np.float32).max)


class Request(NamedTuple):
    """A call, with its arrays and scalars under the names of their slots."""

    operation: Operation[Any]
    arrays: dict[str, Any]
    """The first decides the kind of the results."""
    scalars: dict[str, float]
    options: Any


class LoadedLaunch:
    """A launch whose kernel is on the device."""

    def __init__(self, launch: Launch, device: Device) -> None:
        entry = launch.kernel.compile(device.target.name)
        self._launcher = load(entry, device, launch.start)
        self._geometry = (launch.grid, (launch.threads, 1, 1), launch.shared_bytes)
        self._arguments = Arguments(launch.arguments, device)
        codes = [Parameter(*each).code for each in entry.arguments]
        members = [*zip(codes, launch.arguments, strict=True)]
        members += [
            pair for each in launch.arguments if isinstance(each, Struct) for pair in each.members
        ]
        self.fp32_scalars = {
            each.name for code, each in members if code == "f" and isinstance(each, Slot)
        }

    def __call__(self, stream: int, slots: dict[str, Any]) -> None:
        self._launcher(*self._geometry, stream, self._arguments.filled(slots))


class Prepared:
    """All of a call that follows from its layouts and options."""

    def __init__(
        self,
        operation: Operation[Any],
        device: Device,
        layouts: dict[str, Layout],
        options: Any,
        wanted: Instance[Any] | str | None,
    ) -> None:
        self.results = operation.results(layouts, options)
        problem = operation.describe(layouts | self.results, options)
        self.instance = select(operation, problem, device.target, wanted)
        self.plan = Plan()
        if any(result.size for result in self.results.values()):
            self.plan = self.instance.plan(problem, device.target, device.compute_units)
        self.has_run = False
        self._launches = [LoadedLaunch(launch, device) for launch in self.plan.launches]
        self._workspace_offsets, self._workspace_bytes = self.plan.workspace_offsets()
        self._fp32_scalars = {name for each in self._launches for name in each.fp32_scalars}

    def bind(
        self, call: Call, tensors: dict[str, Tensor], scalars: dict[str, float]
    ) -> dict[str, Any]:
        """The value of each Slot. The workspace lasts as long as `call`."""
        for name in self._fp32_scalars:
            if _LARGEST_FP32 < abs(scalars[name]) < math.inf:
                raise ArgumentError(f"{name} is too large for fp32, in which it is applied")
        slots: dict[str, Any] = scalars.copy()
        for name, layout in self.results.items():
            if name not in tensors:
                tensors[name] = call.allocate_result(layout)
        for name, tensor in tensors.items():
            slots[name] = tensor.pointer
        if self._workspace_bytes:
            start = call.workspace(self._workspace_bytes).pointer
            for name, offset in self._workspace_offsets.items():
                slots[name] = start + offset
        return slots

    def launch(self, stream: int, slots: dict[str, Any]) -> None:
        for launch in self._launches:
            launch(stream, slots)


def execute(request: Request, instance: Any, stream: Any) -> Any:
    """The result, or a tuple of several.

    Nothing is written until every argument is checked and every kernel is loaded.
    """
    arrays = request.arrays
    call = Call(arrays, stream)
    prepared, tensors = prepare(request, call, instance)
    slots = prepared.bind(call, tensors, request.scalars)
    counters.memory_hits += prepared.has_run * len(prepared.plan.launches)
    prepared.has_run = True
    prepared.launch(call.stream, slots)
    call.finish()
    results = [
        arrays[name] if name in arrays else call.hand_back(tensors[name])
        for name in prepared.results
    ]
    return results[0] if len(results) == 1 else tuple(results)


def prepare(request: Request, call: Call, instance: Any) -> tuple[Prepared, dict[str, Tensor]]:
    """The loaded kernels, and the arrays as they are to see them."""
    operation, arrays, _, options = request
    written = [name for name in operation.written(options) if name in arrays]
    tensors = {name: call.view(name, writes=name in written) for name in arrays}
    layouts = tuple([(name, tensor.layout) for name, tensor in tensors.items()])
    if instance is not None and not isinstance(instance, str | Instance):
        if not isinstance(instance, Chooser):
            raise ArgumentTypeError(f"instance is {instance!r}; give an Instance or its id")
        instance = instance.choose(Described(operation, layouts, options, call.device.target))
    prepared = _remembered(operation, call.device, layouts, options, instance)
    for name in written:
        _keep_apart(name, written, tensors, call, operation)
    return prepared, tensors


@lru_cache(maxsize=REMEMBERED_CALLS)
def _remembered(
    operation: Operation[Any],
    device: Device,
    layouts: tuple[tuple[str, Layout], ...],
    options: Any,
    wanted: Instance[Any] | str | None,
) -> Prepared:
    return Prepared(operation, device, dict(layouts), options, wanted)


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

"""Runs a call. A repeated one is a look-up, an argument pack and a launch."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, cast

from ckjit.arrays.call import Call
from ckjit.arrays.layout import Layout
from ckjit.arrays.tensor import Tensor
from ckjit.cache.lookup import counters
from ckjit.dispatch.operation import Instance, Operation, select
from ckjit.dispatch.plan import Launch, Slot, TensorMap
from ckjit.errors import ArgumentTypeError
from ckjit.jit.template import load
from ckjit.runtime.cuda import CudaDevice
from ckjit.runtime.device import Device

REMEMBERED_CALLS = 4096
_REMEMBERED_ADDRESSES = 256


class LoadedLaunch:
    """A launch whose kernel is on the device."""

    def __init__(self, launch: Launch, device: Device) -> None:
        self._launcher = load(launch.kernel.compile(device.target.name), device)
        self._geometry = (launch.grid, (launch.threads, 1, 1), launch.shared_bytes)
        self._arguments = list(launch.arguments)
        self._slots: list[tuple[int, int]] = []
        self._tensor_maps: list[tuple[int, int, Callable[[int], bytes]]] = []
        for position, argument in enumerate(launch.arguments):
            if isinstance(argument, Slot):
                self._slots.append((position, int(argument)))
            elif isinstance(argument, TensorMap):
                encode = _encoder(cast(CudaDevice, device), argument)
                self._tensor_maps.append((position, int(argument.slot), encode))

    def __call__(self, stream: int, slots: list[Any]) -> None:
        values = self._arguments.copy()
        for position, slot in self._slots:
            values[position] = slots[slot]
        for position, slot, encode in self._tensor_maps:
            values[position] = encode(slots[slot])
        self._launcher(*self._geometry, stream, values)


@dataclass
class Prepared:
    instance: Instance[Any]
    result: Layout
    workspace_bytes: int
    launches: list[LoadedLaunch]
    has_run: bool = False

    def bind(
        self, call: Call, inputs: list[Tensor], result: Tensor, alpha: float, beta: float
    ) -> list[Any]:
        """The value of each Slot. The workspace lasts as long as `call`."""
        workspace = call.workspace(self.workspace_bytes).pointer if self.workspace_bytes else 0
        return [result.pointer, workspace, alpha, beta, *[tensor.pointer for tensor in inputs]]

    def launch(self, stream: int, slots: list[Any]) -> None:
        for launch in self.launches:
            launch(stream, slots)


@lru_cache(maxsize=REMEMBERED_CALLS)
def prepare(
    operation: Operation[Any],
    device: Device,
    inputs: tuple[Layout, ...],
    out: Layout | None,
    options: Any,
    wanted: Instance[Any] | str | None,
) -> Prepared:
    result = operation.result(inputs, out, options)
    problem = operation.describe(inputs, result, options)
    instance = select(operation, problem, device.target, wanted)
    if result.size == 0:
        return Prepared(instance, result, 0, [])
    plan = instance.plan(problem, device.target, device.compute_units)
    launches = [LoadedLaunch(launch, device) for launch in plan.launches]
    return Prepared(instance, result, plan.workspace_bytes, launches)


def execute(
    operation: Operation[Any],
    arrays: dict[str, Any],
    options: Any,
    *,
    alpha: float,
    beta: float,
    out: Any,
    instance: Any,
    stream: Any,
) -> Any:
    """Nothing is written until every argument is checked and every kernel is loaded."""
    if instance is not None and not isinstance(instance, str | Instance):
        raise ArgumentTypeError(f"instance is {instance!r}; give an Instance or its id")
    call = Call(arrays if out is None else {**arrays, "out": out}, stream)
    inputs = [call.view(name) for name in arrays]
    result = None if out is None else call.view("out", writes=True)
    layouts = tuple([tensor.layout for tensor in inputs])
    out_layout = None if result is None else result.layout
    prepared = prepare(operation, call.device, layouts, out_layout, options, instance)
    counters.memory_hits += prepared.has_run * len(prepared.launches)
    prepared.has_run = True

    if result is None:
        result = call.allocate_result(prepared.result)
    else:
        inputs = [call.private_copy(each) if _overlap(each, result) else each for each in inputs]
    prepared.launch(call.stream, prepared.bind(call, inputs, result, alpha, beta))
    call.finish()
    return call.hand_back(result) if out is None else out


def _overlap(first: Tensor, second: Tensor) -> bool:
    first_low, first_high = _byte_range(first.layout)
    second_low, second_high = _byte_range(second.layout)
    distance = second.pointer - first.pointer
    return max(first_low, second_low + distance) < min(first_high, second_high + distance)


_byte_range = lru_cache(maxsize=REMEMBERED_CALLS)(Layout.byte_range)


def _encoder(device: CudaDevice, described: TensorMap) -> Callable[[int], bytes]:
    @lru_cache(maxsize=_REMEMBERED_ADDRESSES)
    def encode(pointer: int) -> bytes:
        sizes, pitch_bytes, box = described.sizes, described.pitch_bytes, described.box
        return device.encode_tensor_map(pointer, sizes, pitch_bytes, box)

    return encode

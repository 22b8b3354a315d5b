"""Fills a launch's slots with one call's addresses and scalars."""

from collections.abc import Callable, Sequence
from typing import Any, cast

from ckjit.dispatch.plan import Slot, Struct, TensorMap
from ckjit.runtime.cuda import CudaDevice
from ckjit.runtime.device import Device

Slots = dict[str, Any]


class Arguments:
    """Only a TensorMap needs `device`."""

    def __init__(self, arguments: Sequence[Any], device: Device | None = None) -> None:
        self._values = list(arguments)
        self._slots = [
            (at, each.name) for at, each in enumerate(arguments) if isinstance(each, Slot)
        ]
        self._computed: list[tuple[int, Callable[[Slots], bytes]]] = []
        for position, argument in enumerate(arguments):
            if isinstance(argument, Struct):
                self._computed.append((position, _packer(argument)))
            elif isinstance(argument, TensorMap):
                self._computed.append((position, _encoder(cast(CudaDevice, device), argument)))

    def filled(self, slots: Slots) -> list[Any]:
        values = self._values.copy()
        for position, name in self._slots:
            values[position] = slots.get(name, 0)
        for position, compute in self._computed:
            values[position] = compute(slots)
        return values


def _packer(described: Struct) -> Callable[[Slots], bytes]:
    pack, members = described.packing.pack, Arguments([each for _, each in described.members])
    return lambda slots: pack(*members.filled(slots))


def _encoder(device: CudaDevice, described: TensorMap) -> Callable[[Slots], bytes]:
    name, shape = described.slot.name, (described.sizes, described.pitch_bytes, described.box)
    return lambda slots: device.tensor_map(slots[name], described.itemsize, *shape)

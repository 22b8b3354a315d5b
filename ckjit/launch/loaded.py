"""All of a call that follows from its layouts and options: its instance, and its loaded kernels."""

import math
from collections.abc import Callable, Collection, Iterable
from functools import cached_property, partial
from typing import Any

import numpy as np

from ckjit import settings
from ckjit.arrays.call import Call
from ckjit.arrays.tensor import Tensor
from ckjit.core.instance import Instance, StandIn
from ckjit.core.plan import Launch, Plan, Slot, Struct, TensorMap
from ckjit.core.spec import Spec
from ckjit.errors import ArgumentError, CacheMiss
from ckjit.jit.signature import Parameter
from ckjit.jit.template import load
from ckjit.launch import winners
from ckjit.runtime.device import Device
from ckjit.runtime.launching import WORD_BYTES
from ckjit.storage.lines import Table
from ckjit.support.notices import warn_once

Slots = dict[str, Any]
"""Each address and scalar of a call."""
_LARGEST_FP32 = float(np.finfo(np.float32).max)


def filled(arguments: Iterable[Any], device: Any, slots: Slots) -> list[Any]:
    """Returns a launch's arguments for one call. Only a TensorMap needs `device`."""
    values = []
    for each in arguments:
        kind = type(each)
        if kind is Slot:
            each = slots.get(each.name, 0)
        elif kind is Struct:
            members = [slots.get(it.name, 0) if type(it) is Slot else it for it in each.members]
            each = each.packing.pack(*members)
        elif kind is TensorMap:
            each = device.tensor_map(slots[each.slot.name], *each[1:])
        values.append(each)
    return values


class LoadedLaunch:
    """A launch whose kernel is on the device."""

    def __init__(self, launch: Launch, device: Device, origin: Callable[[], Table]) -> None:
        self._launch, self._device = launch, device
        self._entry = launch.kernel.obtain(device.target, origin)
        self.launcher = load(self._entry, device, launch.start)
        self.geometry = (launch.grid, (launch.threads, 1, 1), launch.shared_bytes)

    @cached_property
    def open_parts(self) -> list[tuple[int, str, Slot | TensorMap]]:
        """The arguments that a call fills in, each after its offset and its format."""
        found = []
        described = self.launcher.layout.offsets, self._entry.arguments, self._launch.arguments
        for offset, each, argument in zip(*described, strict=True):
            whole = argument if type(argument) is Struct else ([Parameter(*each).code], [argument])
            for at, (code, member) in enumerate(zip(*whole, strict=True)):
                if isinstance(member, Slot | TensorMap):
                    found.append((offset + at * WORD_BYTES, code, member))
        return found

    def filled(self, slots: Slots) -> list[Any]:
        return filled(self._launch.arguments, self._device, slots)

    def __call__(self, stream: int, slots: Slots) -> None:
        self.launcher(*self.geometry, stream, self.filled(slots))


class LoadedPlan:
    def __init__(
        self,
        spec: Spec,
        device: Device,
        wanted: Instance[Any] | str | None,
        stand_in: StandIn | None = None,
    ) -> None:
        """`stand_in` runs in place of `wanted`."""
        self.spec, self.device, self.results = spec, device, spec.results
        self.has_run, self.is_fallback = False, stand_in is not None

        tuned = winners.winner_for(spec) if wanted is None else None
        origin = partial(table_of, spec, wanted or tuned)
        self.preferred = self.instance = tuned or spec.select(wanted)
        if stand_in:
            self.instance, plan = stand_in[0] or self.preferred, stand_in[1]
        else:
            plan = spec.plan(self.instance, device.compute_units)
        try:
            self._load(plan, device, origin)
        except CacheMiss:
            if not (settings.allows_fallback() and (other := self._fall_back(plan, wanted))):
                raise
            self.is_fallback = True
            self._load(other, device, origin)

    def _fall_back(self, plan: Plan, wanted: Instance[Any] | str | None) -> Plan | None:
        """Twins give the same bits, so they serve a pinned instance too."""
        from ckjit.launch.fallback import cached_stand_in, from_cache

        target, preferred = self.spec.target, self.instance.id
        if other := from_cache(plan, target):
            pairs = zip(plan.launches, other.launches, strict=True)
            changed = [(old.kernel, new.kernel) for old, new in pairs if old.kernel != new.kernel]
            preferred, running = (", ".join(pair[at].id for pair in changed) for at in (0, 1))
        elif wanted is None and (found := cached_stand_in(self.spec, self.device.compute_units)):
            instance, other = found
            self.instance = instance or self.instance
            is_other = self.instance != self.preferred
            running = self.instance.id if is_other else other.launches[0].kernel.id
        else:
            return None
        warn_once(
            f"{preferred} for {target.name} is not wholly in the cache, so {running} runs in its "
            "place, perhaps more slowly"
        )
        return other

    def _load(self, plan: Plan, device: Device, origin: Callable[[], Table]) -> None:
        self.plan = plan
        self.launches = [LoadedLaunch(launch, device, origin) for launch in plan.launches]
        self.workspace_offsets, self.workspace_bytes = plan.workspace_offsets()

    def check_range(self, scalars: dict[str, float]) -> None:
        for name, value in scalars.items():
            if _LARGEST_FP32 < abs(value) < math.inf:
                parts = (each[1:] for launch in self.launches for each in launch.open_parts)
                if ("f", Slot(name)) in parts:
                    raise ArgumentError(f"{name} is too large for fp32, in which it is applied")

    def bind(self, call: Call, tensors: dict[str, Tensor], scalars: Slots) -> Slots:
        """Returns the value of each Slot. The workspace lasts as long as `call`."""
        self.check_range(scalars)
        slots: dict[str, Any] = scalars.copy()
        for name, layout in self.results.items():
            if name not in tensors:
                tensors[name] = call.allocate_result(layout)
        for name, tensor in tensors.items():
            slots[name] = tensor.pointer
        if self.workspace_bytes:
            start = call.workspace(self.workspace_bytes).pointer
            for name, offset in self.workspace_offsets.items():
                slots[name] = start + offset
        return slots

    def launch(self, stream: int, slots: dict[str, Any]) -> None:
        for launch in self.launches:
            launch(stream, slots)


def table_of(spec: Spec, wanted: Instance[Any] | str | None, numpy: Collection[str] = ()) -> Table:
    from ckjit.core.tables import to_table

    pin = wanted.id if isinstance(wanted, Instance) else wanted and wanted.strip().lower()
    return to_table(spec, pin, numpy)

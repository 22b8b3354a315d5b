"""All of a call that follows from its layouts and options: its instance, and its loaded kernels."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ckjit import settings
from ckjit.arrays.call import Call
from ckjit.arrays.tensor import Tensor
from ckjit.dispatch import winners
from ckjit.dispatch.arguments import Arguments
from ckjit.dispatch.operation import Described, Instance, select
from ckjit.dispatch.plan import Launch, Plan, Slot, Struct
from ckjit.errors import ArgumentError, CacheMiss
from ckjit.jit.signature import Parameter
from ckjit.jit.template import load
from ckjit.manifest.lines import Spelt
from ckjit.notices import warn_once
from ckjit.runtime.device import Device

_LARGEST_FP32 = float(np.finfo(np.float32).max)


class LoadedLaunch:
    """A launch whose kernel is on the device."""

    def __init__(self, launch: Launch, device: Device, origin: Callable[[], Spelt]) -> None:
        entry = launch.kernel.obtain(device.target, origin)
        self.launcher = load(entry, device, launch.start)
        self.geometry = (launch.grid, (launch.threads, 1, 1), launch.shared_bytes)
        self.arguments = Arguments(launch.arguments, device)
        codes = [Parameter(*each).code for each in entry.arguments]
        members = [*zip(codes, launch.arguments, strict=True)]
        members += [
            pair for each in launch.arguments if isinstance(each, Struct) for pair in each.members
        ]
        self.fp32_scalars = {
            each.name for code, each in members if code == "f" and isinstance(each, Slot)
        }

    def __call__(self, stream: int, slots: dict[str, Any]) -> None:
        self.launcher(*self.geometry, stream, self.arguments.filled(slots))


class Prepared:
    def __init__(self, call: Described, device: Device, wanted: Instance[Any] | str | None) -> None:
        self.call, self.device, self.results = call, device, call.results
        self.has_run = self.is_fallback = False

        def origin() -> Spelt:
            from ckjit.manifest.calls import spell_call

            return spell_call(call, pin_of(wanted or tuned))

        tuned = winners.winner_for(call) if wanted is None else None
        self.instance = tuned or select(call.operation, call.problem, call.target, wanted)
        plan = call.plan(self.instance, device.compute_units)
        try:
            self._load(plan, device, origin)
        except CacheMiss:
            if not (settings.allows_fallback() and (other := self._fall_back(plan, wanted))):
                raise
            self.is_fallback = True
            self._load(other, device, origin)

    def _fall_back(self, plan: Plan, wanted: Instance[Any] | str | None) -> Plan | None:
        """Twins give the same bits, so they serve a pinned instance too."""
        from ckjit.dispatch.fallback import cached_stand_in, from_cache

        target, preferred = self.call.target, self.instance.id
        if other := from_cache(plan, target):
            pairs = zip(plan.launches, other.launches, strict=True)
            changed = [
                (old.kernel, new.kernel) for old, new in pairs if old.kernel is not new.kernel
            ]
            preferred, running = (", ".join(pair[at].id for pair in changed) for at in (0, 1))
        elif wanted is None and (found := cached_stand_in(self.call, self.device.compute_units)):
            (self.instance, other), running = found, found[0].id
        else:
            return None
        warn_once(
            f"{preferred} for {target.name} is not wholly in the cache, so {running} runs in its "
            "place, perhaps more slowly"
        )
        return other

    def _load(self, plan: Plan, device: Device, origin: Callable[[], Spelt]) -> None:
        self.plan = plan
        self.launches = [LoadedLaunch(launch, device, origin) for launch in plan.launches]
        self.workspace_offsets, self.workspace_bytes = plan.workspace_offsets()
        self._fp32_scalars = {name for each in self.launches for name in each.fp32_scalars}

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
        if self.workspace_bytes:
            start = call.workspace(self.workspace_bytes).pointer
            for name, offset in self.workspace_offsets.items():
                slots[name] = start + offset
        return slots

    def launch(self, stream: int, slots: dict[str, Any]) -> None:
        for launch in self.launches:
            launch(stream, slots)


def pin_of(wanted: Instance[Any] | str | None) -> str | None:
    return wanted.id if isinstance(wanted, Instance) else wanted and wanted.strip().lower()

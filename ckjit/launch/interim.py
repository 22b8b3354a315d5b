"""What a call runs under CKJIT_COMPILE=background, until its own kernels have been compiled."""

from functools import lru_cache, partial
from importlib import import_module
from typing import Any

from ckjit.core.form import form_of
from ckjit.core.instance import StandIn
from ckjit.core.operation import Operation
from ckjit.core.spec import Spec
from ckjit.errors import CompileError
from ckjit.jit.background import queue
from ckjit.jit.compilers import compiler_build
from ckjit.launch import fallback, winners
from ckjit.launch.loaded import LoadedPlan, table_of
from ckjit.runtime.device import Device
from ckjit.storage import lookup
from ckjit.support import memos

_NEEDED_LATER = (
    *("ckjit.core.tables", "ckjit.jit.build", "ckjit.jit.scratch", "ckjit.launch.fast_path"),
    *("ckjit.storage.eviction", "ckjit.support.quantities", "filelock", "subprocess"),
)


class _Interim:
    def __init__(self, spec: Spec, device: Device, build: str) -> None:
        target, tuned = spec.target, winners.winner_for(spec)
        instance = tuned or spec.select()
        plan = spec.plan(instance, device.compute_units)
        kernels = (each.kernel for each in plan.launches)
        missing = [each for each in kernels if not fallback.is_cached(each, target, build)]
        found: StandIn | None = None
        if missing and (twins := fallback.from_cache(plan, target, build)):
            found = instance, twins
        elif missing:
            found = fallback.quickest_stand_in(spec, device.compute_units, build)
        self._stand_in = found and LoadedPlan(spec, device, instance, found)
        origin = partial(table_of, spec, tuned)
        self._compiles = {
            (target.name, each.hash(target)): partial(each.obtain, target, origin)
            for each in (missing if found else ())
        }

    def plan(self) -> LoadedPlan | None:
        """Asks again for what is missing, since the queue may have been full."""
        missing = [key for key in self._compiles if not lookup.is_in_memory(*key)]
        for key in missing:
            queue.submit(key, self._compiles[key])
        return self._stand_in if missing else None


def import_ahead(operation: Operation[Any]) -> None:
    """A compile's thread would hold up the calls while it imported these."""
    for name in _NEEDED_LATER:
        import_module(name)
    form_of(operation)


def interim_plan(spec: Spec, device: Device) -> LoadedPlan | None:
    """Returns None if the call's own kernels are there, or if nothing can stand in for them."""
    try:
        build = compiler_build(spec.target.name)
    except CompileError:
        return None  # The usual path says so, after any fault of the call's own.
    return _remembered(spec, device, build).plan()


_remembered = lru_cache(maxsize=memos.RECENT_CALLS)(_Interim)
memos.forgetters.append(_remembered.cache_clear)

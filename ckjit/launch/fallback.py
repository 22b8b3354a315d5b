"""What a call runs when the instance that it prefers is not in the cache.

`build` is the compiler whose kernels count. With None, any compiler's do.
"""

from collections.abc import Iterable
from typing import Any

from ckjit.core.instance import Instance, StandIn
from ckjit.core.plan import Plan
from ckjit.core.spec import Spec
from ckjit.jit.includes import Uncacheable
from ckjit.jit.template import Kernel
from ckjit.storage import lookup
from ckjit.storage.store import summaries_for
from ckjit.targets import Target


def cached_stand_in(call: Spec, compute_units: int, build: str | None = None) -> StandIn | None:
    """The best whose every kernel is there. A kernel's hash covers its template's source."""
    every = call.operation.stand_ins(call.problem, call.target, lambda: _cached_ids(call.target))
    return _first_cached(every, call, compute_units, build) or _general(call, compute_units, build)


def quickest_stand_in(call: Spec, compute_units: int, build: str) -> StandIn | None:
    """Looks first in memory, which spares planning each instance and reading the disk."""
    operation, ids = call.operation, lookup.ids_in_memory(call.target.name)
    known = set(map(operation.id_in_common, ids))
    every = operation.stand_ins(call.problem, call.target, lambda: ids)
    likely = (each for each in every if operation.id_in_common(each.id) in known)
    found = _first_cached(likely, call, compute_units, build)
    return found or cached_stand_in(call, compute_units, build)


def from_cache(plan: Plan, target: Target, build: str | None = None) -> Plan | None:
    """Returns the plan with a twin for each kernel that is not cached, or None if one has none."""
    launches = []
    for launch in plan.launches:
        if not (
            kernel := next((it for it in launch.kernels() if is_cached(it, target, build)), None)
        ):
            return None
        launches.append(launch._replace(kernel=kernel))
    return plan._replace(launches=tuple(launches))


def is_cached(kernel: Kernel, target: Target, build: str | None) -> bool:
    try:
        key = target.name, kernel.hash(target)
    except Uncacheable:
        return False
    return lookup.is_in_memory(*key) or lookup.on_disk(*key, build, uses=False) is not None


def _first_cached(
    instances: Iterable[Instance[Any]], call: Spec, compute_units: int, build: str | None
) -> StandIn | None:
    problem, target = call.problem, call.target
    problems = [problem, *call.operation.equivalent_problems(problem)]
    for instance in instances:
        if instance.is_repeatable and instance.unsupported_reason(problem, target) is None:
            for each in problems:
                if plan := from_cache(instance.plan(each, target, compute_units), target, build):
                    return instance, plan
    return None


def _general(call: Spec, compute_units: int, build: str | None) -> StandIn | None:
    cached = (from_cache(each, call.target, build) for each in call.general_plans(compute_units))
    return next(((None, plan) for plan in cached if plan), None)


def _cached_ids(target: Target) -> list[str]:
    return sorted({each.id for each in summaries_for(target.name)})

"""What a frozen process runs when the instance that it prefers is not in the cache."""

from typing import Any

from ckjit.core.instance import Instance
from ckjit.core.plan import Plan
from ckjit.core.spec import Spec
from ckjit.jit.template import Kernel
from ckjit.storage import lookup
from ckjit.storage.store import summaries_for
from ckjit.targets import Target


def cached_stand_in(call: Spec, compute_units: int) -> tuple[Instance[Any], Plan] | None:
    """The best whose every kernel is there. A kernel's hash covers its template's source."""
    problem, target = call.problem, call.target
    for instance in call.operation.stand_ins(problem, target, lambda: _cached_ids(target)):
        can_serve = instance.is_repeatable and instance.unsupported_reason(problem, target) is None
        plan = can_serve and from_cache(instance.plan(problem, target, compute_units), target)
        if plan:
            return instance, plan
    return None


def from_cache(plan: Plan, target: Target) -> Plan | None:
    """Returns the plan with a twin for each kernel that is not cached, or None if one has none."""
    launches = []
    for launch in plan.launches:
        if not (kernel := next((it for it in launch.kernels() if _is_cached(it, target)), None)):
            return None
        launches.append(launch._replace(kernel=kernel))
    return plan._replace(launches=tuple(launches))


def _is_cached(kernel: Kernel, target: Target) -> bool:
    key = target.name, kernel.hash(target)
    return lookup.is_in_memory(*key) or lookup.on_disk(*key, None, uses=False) is not None


def _cached_ids(target: Target) -> list[str]:
    return sorted({each.id for each in summaries_for(target.name)})

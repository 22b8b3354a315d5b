"""A registry as a manifest: each kernel pinned to a few calls that together launch all it needs."""

from ckjit.core.families import configurations_of
from ckjit.core.form import form_of
from ckjit.kernel_sets.registry import Registry
from ckjit.manifest.entries import Entry
from ckjit.ops.catalogue import find_operation
from ckjit.support.notices import warn_once
from ckjit.targets import find_target


def entries_of(registry: Registry, name: str) -> list[Entry]:
    found = []
    for declared, arch, _ in registry.entries:
        operation, target = find_operation(declared.op), find_target(arch)
        configurations = configurations_of(operation)
        usual = form_of(operation).usual_calls(configurations.describe(declared)[0])
        place = f"{name}, {declared.id}"
        kernels: set[object] = set()
        for point in Entry.of({"operation": declared.op} | usual, place).points():
            call = point.spec(target)
            if isinstance(fitted := configurations.fitted(declared, call.problem, target), str):
                continue
            launched = {launch.kernel.identity for launch in call.plan(fitted).launches}
            if not launched <= kernels:
                found.append(Entry(point.table | {"instance": fitted.id}, place, arch=arch))
            kernels |= launched
        if not kernels:
            warn_once(f"{place} serves none of the usual shapes; to warm it, record its calls")
    return found

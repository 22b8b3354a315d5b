"""A registry as a manifest: each kernel pinned to a few calls that together launch all it needs."""

from ckjit.dispatch.catalogue import find_offered
from ckjit.dispatch.registry import Registry
from ckjit.manifest.calls import read_call
from ckjit.manifest.entries import Entry
from ckjit.notices import warn_once
from ckjit.ops.forms import FORMS
from ckjit.targets import find_target


def entries_of(registry: Registry, name: str) -> list[Entry]:
    found = []
    for declared, arch, _ in registry.entries:
        declarable, target = find_offered(declared.op).declarable, find_target(arch)
        samples = FORMS[declared.op].samples(dict(declarable.describe(declared)[0]))
        place = f"{name}, {declared.id}"
        kernels: set[object] = set()
        for point in Entry.of({"operation": declared.op} | samples, place).points():
            call = read_call(point.spelt, target)
            if isinstance(fitted := declarable.fitted(declared, call.problem, target), str):
                continue
            launched = {launch.kernel.identity for launch in call.plan(fitted).launches}
            if not launched <= kernels:
                found.append(Entry(point.spelt | {"instance": fitted.id}, place, arch=arch))
            kernels |= launched
        if not kernels:
            warn_once(f"{place} serves none of the usual shapes; to warm it, record its calls")
    return found

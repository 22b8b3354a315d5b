"""A call's spec, and how an instance is chosen for it."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from functools import lru_cache
from typing import Any, NamedTuple, cast

from ckjit.arrays.layout import Layout, Layouts
from ckjit.core.instance import Instance
from ckjit.core.operation import Operation, Request
from ckjit.core.plan import Plan
from ckjit.core.quantized import with_stand_ins
from ckjit.errors import ArgumentError, ArgumentTypeError, nearest
from ckjit.support.memos import RECENT_CALLS
from ckjit.targets import Target


class Spec(NamedTuple):
    """All of a call that decides its instance: no address, and no scalar."""

    operation: Operation[Any]
    layouts: tuple[tuple[str, Layout], ...]
    options: Any
    target: Target
    card: str | None = None
    """Whose tuning results apply, if the call is on a device."""

    @classmethod
    def of(cls, request: Request, target: Target, card: str | None = None) -> "Spec":
        """Returns the spec of a request whose arrays are Layouts or Tensors."""
        layouts = tuple((name, getattr(it, "layout", it)) for name, it in request.arrays.items())
        return cls(request.operation, layouts, request.options, target, card)

    @property
    def results(self) -> Layouts:
        return _examined(self)[0]

    @property
    def problem(self) -> Any:
        return _examined(self)[1]

    @property
    def all_layouts(self) -> Layouts:
        return dict(self.layouts) | self.results

    @property
    def seen_layouts(self) -> Layouts:
        """The same, as the operation sees them: with a stand-in for each Quantized argument."""
        return with_stand_ins(self.all_layouts, self.options)

    def instances(self) -> list[Instance[Any]]:
        """Returns the instances in the architecture's own order, whatever has been tuned."""
        return list(self.operation.instances(self.problem, self.target))

    def select(self, wanted: Any = None) -> Instance[Any]:
        """Returns the default, or checks an Instance, an id or the name of an algorithm."""
        operation = self.operation
        if wanted is None:
            return operation.default_instance(self.problem, self.target)
        if isinstance(wanted, str):
            id, listed = wanted.strip().lower(), self.instances()
            named = (each for each in listed if id in (each.id, each.algorithm))
            wanted = next(named, None) or operation.parse_id(id)
            if wanted is None:
                names = {each.id: None for each in listed}
                names |= {each.algorithm: None for each in listed if each.algorithm}
                ids = ", ".join(nearest(id, names, cutoff=0))
                raise ArgumentError(f"instance is {id!r}; for this call, use one such as {ids}")
        if wanted.op != operation.name:
            raise ArgumentTypeError(f"instance {wanted.id} is not one of {operation.name}")
        if reason := wanted.unsupported_reason(self.problem, self.target):
            raise ArgumentError(
                f"instance {wanted.id} cannot serve this call on {self.target.name}: {reason}"
            )
        return cast(Instance[Any], wanted)

    def plan(self, instance: Instance[Any], compute_units: int | None = None) -> Plan:
        if not any(result.size for result in self.results.values()):
            return Plan()
        return instance.plan(self.problem, self.target, compute_units or self.target.compute_units)

    def general_plans(self, compute_units: int | None = None) -> Iterator[Plan]:
        units = compute_units or self.target.compute_units
        return self.operation.general_plans(self.seen_layouts, self.options, self.target, units)


@lru_cache(maxsize=RECENT_CALLS)
def _examined(spec: Spec) -> tuple[Layouts, Any]:
    layouts = dict(spec.layouts)
    results = spec.operation.result_layouts(layouts, spec.options)
    seen = with_stand_ins(layouts | results, spec.options)
    return results, spec.operation.describe(seen, spec.options)


class Chooser(ABC):
    """What stands in a call for `instance`, and is asked on every one."""

    @abstractmethod
    def choose(self, call: Spec) -> Instance[Any]:
        """Returns the instance that serves the call. ckjit calls this; a program need not."""

"""The default way for an operation to be in kernel sets, registries and dispatchers.

Its kernels are fitted to a call's axes and alignment, so what is declared is a family of them.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, cast

from ckjit.arrays.dtypes import to_dtype
from ckjit.core import checks
from ckjit.core.configurations import Configurations, Filled, Space, Values
from ckjit.core.instance import Instance, Rejection
from ckjit.core.operation import Operation, part_of
from ckjit.core.plan import Plan
from ckjit.targets import Target

Pairs = tuple[tuple[str, Any], ...]


@dataclass(frozen=True, repr=False)
class Family(Instance[Any]):
    """The instances of one type that have these values. It runs as the best of them for a call."""

    configurations: "Families"
    signature: Pairs
    fields: Pairs

    def __repr__(self) -> str:
        return f"Family({self.id!r})"

    @property
    def op(self) -> str:  # type: ignore[override]
        return self.configurations.operation.name

    @property
    def id(self) -> str:
        named = (f"{name}{it}" if isinstance(it, int) else it for name, it in self.fields)
        return "_".join([self.op, "family", *(value for _, value in self.signature), *named])

    @property
    def algorithm(self) -> str | None:
        return dict(self.fields).get("algorithm")

    def unsupported_reason(self, problem: Any, target: Target) -> str | None:
        fitted = self.configurations.fitted(self, problem, target)
        return fitted if isinstance(fitted, str) else None

    def plan(self, problem: Any, target: Target, compute_units: int) -> Plan:
        fitted = self.configurations.fitted(self, problem, target)
        assert not isinstance(fitted, str), "only what can serve the problem is planned"
        return fitted.plan(problem, target, compute_units)


class Families(Configurations):
    """A Signature has a dtype, and an Algorithm the operation's `algorithm_fields`."""

    def signature_of(self, problem: Any) -> Values:
        return {"dtype": problem.layouts[self.operation.data].dtype.name}

    def rejection(self, values: Values, target: Target) -> Rejection | None:
        """Returns why a family with these fields, of both kinds, would be empty."""
        return None

    def signature_choices(self) -> Mapping[str, Sequence[str]]:
        return {"dtype": [each.name for each in self.operation.dtypes]}

    def canonical(self, field: str, value: Any) -> str:
        checks.require_type(dtype := to_dtype(value, field), field, self.operation.dtypes)
        return dtype.name

    def signature_default(self, field: str, given: Values) -> Filled | None:
        return super().signature_default(field, given) if field == "dtype" else None

    def space(self, signature: Values, target: Target) -> Space:
        return _FamilySpace(self, tuple(signature.items()), target)

    def describe(self, instance: Instance[Any]) -> tuple[Values, Values]:
        assert isinstance(instance, Family), "only families can be declared"
        return dict(instance.signature), dict(instance.fields)

    def fitted(self, declared: Instance[Any], problem: Any, target: Target) -> Instance[Any] | str:
        assert isinstance(declared, Family), "only families can be declared"
        left, signature = self.operation.instances(problem, target), self.signature_of(problem)
        for name, wanted in (*declared.signature, *declared.fields):
            offered = [signature.get(name) or getattr(each, name) for each in left]
            if not (left := [it for it, has in zip(left, offered, strict=True) if has == wanted]):
                listed = ", ".join(dict.fromkeys(map(str, offered)))
                return f"the call's {name} can be {listed}, but not {wanted}"
        return left[0]

    def ranked(
        self, instances: Sequence[Instance[Any]], problem: Any, target: Target
    ) -> list[Instance[Any]]:
        return [each for each in self.operation.instances(problem, target) if each in instances]


class _FamilySpace(Space):
    def __init__(self, configurations: Families, signature: Pairs, target: Target) -> None:
        self.configurations, self.signature, self.target = configurations, signature, target

    def choices(self) -> Mapping[str, Sequence[Any]]:
        return self.configurations.operation.algorithm_fields

    def completions(self, values: Values) -> Iterator[Mapping[str, Filled]]:
        """What is left out stays open, since its best value depends on the call."""
        yield {}

    def build(self, values: Values, sparing: bool) -> Family | Rejection:
        for name, value in values.items():
            if value not in (valid := self.choices()[name]):
                listed = ", ".join(map(str, valid))
                return Rejection(name, "block size", f"{name} is one of {listed}")
        fields = tuple((name, values[name]) for name in self.choices() if name in values)
        family = Family(self.configurations, self.signature, fields)
        return self.configurations.rejection(dict(self.signature, **values), self.target) or family


def configurations_of(operation: Operation[Any]) -> Configurations:
    return cast(Configurations, part_of(operation, "configurations", Families))

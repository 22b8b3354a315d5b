"""Reductions and norms in kernel sets, registries and dispatchers.

Their kernels are fitted to a call's axes and alignment, so what is declared is a family of them.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ckjit.arrays.dtypes import DType, to_dtype
from ckjit.dispatch.declarations import Algorithm, Signature
from ckjit.dispatch.operation import Flaw, Instance, Operation
from ckjit.dispatch.plan import Plan
from ckjit.dispatch.space import Declarable, Filled, Space, Values
from ckjit.ops import checks
from ckjit.targets import Target

Pairs = tuple[tuple[str, Any], ...]


@dataclass(frozen=True)
class Family(Instance[Any]):
    """The instances of one type that have these values. It runs as the best of them for a call."""

    declarable: "DeclarableFamilies"
    signature: Pairs
    fields: Pairs

    @property
    def op(self) -> str:  # type: ignore[override]
        return self.declarable.operation.name

    @property
    def id(self) -> str:
        named = (f"{name}{it}" if isinstance(it, int) else it for name, it in self.fields)
        return "_".join([self.op, "family", *(value for _, value in self.signature), *named])

    @property
    def algorithm(self) -> str | None:
        return dict(self.fields).get("algorithm")

    def obstacle(self, problem: Any, target: Target) -> str | None:
        fitted = self.declarable.fitted(self, problem, target)
        return fitted if isinstance(fitted, str) else None

    def plan(self, problem: Any, target: Target, compute_units: int) -> Plan:
        fitted = self.declarable.fitted(self, problem, target)
        assert not isinstance(fitted, str), "only what has no obstacle is planned"
        return fitted.plan(problem, target, compute_units)


@dataclass(frozen=True, eq=False, repr=False)
class DeclarableFamilies(Declarable):
    operation: Operation[Any]
    dtypes: tuple[DType, ...]
    """The most usual first."""
    fields: Mapping[str, Sequence[Any]]
    """Of an Algorithm, with their values."""
    traits: Callable[[Any, Any], Values]
    """Of a problem and one of its instances: the value of every field of both kinds."""
    flaw: Callable[[Values, Target], Flaw | None] = lambda values, target: None
    reductions: Sequence[str] = ()
    canonical_reduction: Callable[[str], str] = str

    def signature_choices(self) -> Mapping[str, Sequence[str]]:
        dtypes = {"dtype": [each.name for each in self.dtypes]}
        return dtypes | {"reduction": list(self.reductions)} if self.reductions else dtypes

    def canonical(self, field: str, value: Any) -> str:
        if field == "reduction":
            return self.canonical_reduction(value)
        checks.require_type(dtype := to_dtype(value, field), field, self.dtypes)
        return dtype.name

    def signature_default(self, field: str, given: Values) -> Filled | None:
        return None if field == "reduction" else super().signature_default(field, given)

    def space(self, signature: Values, target: Target) -> Space:
        return _Families(self, tuple(signature.items()), target)

    def describe(self, instance: Instance[Any]) -> tuple[Signature, Algorithm]:
        assert isinstance(instance, Family), "only families can be declared"
        return Signature(op=instance.op, **dict(instance.signature)), Algorithm(
            **dict(instance.fields)
        )

    def fitted(self, declared: Instance[Any], problem: Any, target: Target) -> Instance[Any] | str:
        assert isinstance(declared, Family), "only families can be declared"
        left = [(it, self.traits(problem, it)) for it in self.operation.instances(problem, target)]
        for name, wanted in (*declared.signature, *declared.fields):
            offered = ", ".join(dict.fromkeys(str(traits[name]) for _, traits in left))
            left = [(each, traits) for each, traits in left if traits[name] == wanted]
            if not left:
                return f"the call's {name} can be {offered}, but not {wanted}"
        return left[0][0]

    def ranked(
        self, instances: Sequence[Instance[Any]], problem: Any, target: Target
    ) -> list[Instance[Any]]:
        return [each for each in self.operation.instances(problem, target) if each in instances]


class _Families(Space):
    def __init__(self, declarable: DeclarableFamilies, signature: Pairs, target: Target) -> None:
        self.declarable, self.signature, self.target = declarable, signature, target

    def choices(self) -> Mapping[str, Sequence[Any]]:
        return self.declarable.fields

    def completions(self, values: Values) -> Iterator[Mapping[str, Filled]]:
        """What is left out stays open, since its best value depends on the call."""
        yield {}

    def build(self, values: Values, sparing: bool) -> Family | Flaw:
        for name, value in values.items():
            if value not in (valid := self.choices()[name]):
                return Flaw(name, "block size", f"{name} is one of {', '.join(map(str, valid))}")
        fields = tuple((name, values[name]) for name in self.choices() if name in values)
        family = Family(self.declarable, self.signature, fields)
        return self.declarable.flaw({**dict(self.signature), **values}, self.target) or family

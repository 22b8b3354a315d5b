"""The cpu's own instance for plain products."""

import re
from dataclasses import fields, replace

from ckjit.core.instance import Instance
from ckjit.core.plan import Plan
from ckjit.products.packed import ORDERS, SIDES, PackedKernel, lies_in
from ckjit.products.problem import GemmProblem
from ckjit.products.product import Product
from ckjit.products.split import SPLIT_PATTERN, Split, split_suffix
from ckjit.quantization.stored import Stored
from ckjit.support.values import value_class
from ckjit.targets import Target

_ID = rf"gemm_packed_(\w+_by_\w+_to_[a-z0-9]+)_([a-z]+)_([a-z]+)_(\d+x\d+x\d+){SPLIT_PATTERN}"


@value_class
class PackedGemm(Instance[GemmProblem]):
    op = "gemm"

    types: str
    kernel: PackedKernel
    split_k: int | None = None

    @classmethod
    def of(cls, problem: GemmProblem) -> "PackedGemm":
        return cls((product := _as_product(problem)).name, PackedKernel.of(product))

    @classmethod
    def from_id(cls, id: str) -> "PackedGemm | None":
        if not (parts := re.fullmatch(_ID, id)):
            return None
        types, a, b, tile, split = parts.groups()
        sides = next((each for each in SIDES if "x".join(map(str, each)) == tile), None)
        if not (sides and a in ORDERS and b in ORDERS):
            return None
        return cls(types, PackedKernel(sides, (a, b)), int(split) if split else None)

    @property
    def id(self) -> str:
        return f"gemm_packed_{self.types}_{self.kernel.variant}{split_suffix(self.split_k)}"

    @property
    def algorithm(self) -> str:
        return self.kernel.algorithm

    def unsupported_reason(self, problem: GemmProblem, target: Target) -> str | None:
        if not target.has_vector_loops or type(problem) is not GemmProblem:
            return "it takes plain operands on the cpu"
        product = _as_product(problem)
        if product.name != self.types:
            return f"the call's types are {product.name}"
        for (name, order), stored in zip(self._orders.items(), product.stored, strict=False):
            if not lies_in(order, stored):
                return f"the elements of {name} are not adjacent in the way that it needs"
        return Split.unsupported_reason(problem, self.split_k) if self._splits else None

    def plan(self, problem: GemmProblem, target: Target, compute_units: int) -> Plan:
        split = Split.of(problem, self.split_k or 1, 1) if self._splits else None
        product, is_pinned = _as_product(problem), self.split_k is not None
        launch = self.kernel.launch(self.op, product, compute_units, split, is_pinned)
        plan = split.plan(problem, launch) if split else Plan((launch,))
        pairs = zip(product.stored, self._orders.values(), strict=False)
        in_lines = [stored.values.slot.name for stored, order in pairs if order != "anyorder"]
        return plan._replace(reads_anywhere=in_lines)

    @property
    def _splits(self) -> bool:
        return self.split_k not in (None, 1)

    @property
    def _orders(self) -> dict[str, str]:
        a, b = self.kernel.orders
        return {"a": a, "b": b, "gate": b}


def _as_product(problem: GemmProblem) -> Product:
    operands = problem.a, replace(problem.b, gate=None), problem.b.gate
    same = {each.name: getattr(problem, each.name) for each in fields(problem)}
    return Product(**same, stored=tuple(Stored(each) for each in operands if each))

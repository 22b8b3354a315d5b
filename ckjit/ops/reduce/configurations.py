"""reduce in kernel sets, registries and dispatchers."""

from collections.abc import Mapping, Sequence
from typing import Any

from ckjit.arrays.dtypes import DType
from ckjit.core.configurations import Values
from ckjit.core.families import Families
from ckjit.core.instance import Rejection
from ckjit.ops.reduce.instances import ReduceProblem
from ckjit.ops.reduce.reducers import OPS, Reducer, canonical_op, natural_dtype
from ckjit.rows.strategies import ATOMIC, unsplittable
from ckjit.targets import Target


class ReduceConfigurations(Families):
    def signature_choices(self) -> Mapping[str, Sequence[str]]:
        return {**super().signature_choices(), "reduction": OPS}

    def canonical(self, field: str, value: Any) -> str:
        return canonical_op(value) if field == "reduction" else super().canonical(field, value)

    def signature_of(self, problem: ReduceProblem) -> Values:
        return {"dtype": problem.reducer.dtype.name, "reduction": problem.reducer.op}

    def rejection(self, values: Values, target: Target) -> Rejection | None:
        found = unsplittable(values.get("algorithm"), values.get("mapping"))
        if not found and values.get("algorithm") == ATOMIC and (op := values.get("reduction")):
            dtype = DType[values["dtype"]]
            outs = (natural_dtype(op, dtype), DType.fp32, DType.fp64)
            if not any(Reducer(op, dtype, out).can_be_atomic for out in outs):
                return Rejection("algorithm", "algorithm", f"{op} cannot be added up atomically")
        return found

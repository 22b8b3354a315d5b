"""grouped_gemm in kernel sets, registries and dispatchers."""

from typing import Any

from ckjit.core.configurations import Values
from ckjit.core.families import Families


class GroupedGemmConfigurations(Families):
    def signature_of(self, problem: Any) -> Values:
        return {"dtype": problem.stored[0].values.dtype.name}

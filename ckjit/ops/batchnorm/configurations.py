"""batchnorm in kernel sets, registries and dispatchers."""

from ckjit.core.configurations import Values
from ckjit.core.families import Families
from ckjit.core.instance import Rejection
from ckjit.rows.strategies import unsplittable
from ckjit.targets import Target


class BatchnormConfigurations(Families):
    def rejection(self, values: Values, target: Target) -> Rejection | None:
        algorithm, mapping = values.get("algorithm"), values.get("mapping")
        if algorithm == "fused" and target.platform == "cpu":
            return Rejection("algorithm", "algorithm", "only a GPU has the fused algorithm")
        if algorithm == "fused" and mapping:
            return Rejection("algorithm", "algorithm", "the fused algorithm has no mapping")
        return unsplittable(algorithm, mapping)


BatchnormBackwardConfigurations = BatchnormConfigurations

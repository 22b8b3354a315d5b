"""A mixture of experts, from the routing to the weighted sum."""

from collections.abc import Iterator
from typing import Annotated, Any, ClassVar

import numpy as np

from ckjit.arrays.dtypes import DType
from ckjit.arrays.layout import Layouts
from ckjit.core import checks
from ckjit.core import parameters as takes
from ckjit.core.fusion import canonical_activation
from ckjit.core.instance import Instance
from ckjit.core.operation import Choices, Operation, Result
from ckjit.core.plan import Plan
from ckjit.core.quantized import FloatOrQuantized
from ckjit.errors import ArgumentError
from ckjit.launch.function import declares
from ckjit.ops.moe.instances import MoeInstance, general_instance
from ckjit.ops.moe.problem import MAX_CHOICES, MAX_EXPERTS, MoeProblem, hidden_type
from ckjit.products.selection import ALGORITHMS
from ckjit.targets import Target


class Moe(Operation[MoeProblem]):
    data, has_one_result, narrowed = "x", True, ("x", "gate_up", "down")
    algorithm_fields: ClassVar[Choices] = {"algorithm": ALGORITHMS}
    id_differences = r"_gated|_fused-\w+$|_then_.*"

    def check_layouts(self, layouts: Layouts, options: Any) -> None:
        x, gate_up, down, weights, experts = (layouts[name] for name in self.required)
        if len(x.shape) != 2:
            raise ArgumentError(f"x has the shape {x.shape}; give it a row for each token, (T, H)")
        tokens, width = x.shape
        if len(gate_up.shape) != 3 or gate_up.shape[1] % 2 or gate_up.shape[2] != width:
            raise ArgumentError(
                f"gate_up has the shape {gate_up.shape}; give it (E, 2 I, {width}), with each "
                "expert's gate in its first I rows"
            )
        count, both, _ = gate_up.shape
        checks.require_shape(down, "down", (count, width, both // 2), "(E, H, I)")
        if len(experts.shape) != 2 or experts.shape[0] != tokens:
            raise ArgumentError(f"experts has the shape {experts.shape}; give it ({tokens}, top)")
        checks.require_shape(weights, "weights", experts.shape, "that of experts")
        if experts.size > MAX_CHOICES or count > MAX_EXPERTS:
            raise ArgumentError(
                f"there are {experts.size:,} choices among {count:,} experts; a call takes up to "
                f"{MAX_CHOICES:,} among {MAX_EXPERTS:,}"
            )

    def results(self, layouts: Layouts, options: Any, dtype: DType | None) -> dict[str, Result]:
        return {"out": Result(layouts["x"].shape, dtype or hidden_type(layouts["x"]))}

    def describe(self, layouts: Layouts, options: Any) -> MoeProblem:
        return MoeProblem.of(layouts, dict(options.quantized), options.activation)

    def instances(self, problem: MoeProblem, target: Target) -> list[Instance[MoeProblem]]:
        return [*MoeInstance.listed(self, problem, target)]

    def general_plans(
        self, layouts: Layouts, options: Any, target: Target, compute_units: int
    ) -> Iterator[Plan]:
        problem = self.describe(layouts, options)
        yield general_instance(self, problem, target).plan(problem, target, compute_units)

    def flops(self, problem: MoeProblem) -> int:
        return 6 * problem.up.m * problem.up.n * problem.up.k

    def valid_values(self, name: str, drawn: Any, layouts: Layouts, options: Any) -> Any:
        if name != "experts":
            return drawn
        random = np.random.default_rng(np.abs(drawn).flat[:64].astype(np.uint8))
        return random.integers(max(1, layouts["gate_up"].shape[0]), size=drawn.shape)


@declares(Moe)
def moe(
    x: FloatOrQuantized,
    gate_up: FloatOrQuantized,
    down: FloatOrQuantized,
    weights: takes.FloatArray,
    experts: Annotated[Any, takes.ArrayKind([DType.int32, DType.int64])],
    *,
    activation: Annotated[str, takes.Option(canonical_activation, "str")] = "silu",
    out: takes.FloatOutput = None,
    dtype: takes.ResultType = None,
    instance: Any = None,
    stream: Any = None,
) -> Any:
    """For each token, the weighted sum of down @ (activation(gate @ x) * (up @ x)) of its experts.

    x is (T, H). gate_up is (E, 2 I, H), with each expert's gate first, and down is (E, H, I); any
    of the three may be a Quantized. `weights` and `experts` are (T, top), and are read on the
    device. An id outside 0 to E - 1 adds nothing. Every run gives the same bits.
    """

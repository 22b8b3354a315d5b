"""Products whose rows, or whose k, fall into groups of sizes that are read on the device."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Annotated, Any, ClassVar

from ckjit.arrays.dtypes import FP8_TYPES, DType
from ckjit.arrays.layout import Layout, Layouts
from ckjit.core import checks
from ckjit.core import parameters as takes
from ckjit.core.instance import Instance
from ckjit.core.operation import Choices, Operation, Result
from ckjit.core.plan import Plan
from ckjit.core.quantized import Quantizable
from ckjit.errors import ArgumentError
from ckjit.launch.function import declares
from ckjit.products.problem import GemmProblem, check_gate
from ckjit.products.product import Groups, Product
from ckjit.products.selection import ALGORITHMS, ProductInstance, general_kernel, whole_plan
from ckjit.products.types import natural_result
from ckjit.targets import Target

Operand = Annotated[Any, Quantizable((*checks.FLOAT_TYPES, *FP8_TYPES))]
_FORMS = "give (T, K) and (G, K, N) for groups of rows, or (M, T) and (T, N) for groups along k"


class GroupedGemm(Operation[GemmProblem]):
    data, has_one_result, narrowed = "a", True, ("a", "b", "gate", "bias")
    algorithm_fields: ClassVar[Choices] = {"algorithm": ALGORITHMS}
    id_differences = r"_gated|_fused-\w+$"

    def check_layouts(self, layouts: Layouts, options: Any) -> None:
        a, b, ends = (layouts[name].shape for name in self.required)
        if len(a) != 2 or len(b) not in (2, 3) or a[1] != b[-2]:
            advice = "; did you mean b.mT?" * (len(b) > 1 and a[-1:] == b[-1:])
            raise ArgumentError(f"a is {a} and b is {b}; {_FORMS}{advice}")
        if len(ends) != 1 or (len(b) == 3 and ends != b[:1]):
            wanted = b[:1] if len(b) == 3 else "(G,)"
            raise ArgumentError(
                f"ends has the shape {ends}; give each group's, {wanted}, with no leading 0"
            )
        check_gate(layouts, dict(options.quantized))

    def results(self, layouts: Layouts, options: Any, dtype: DType | None) -> dict[str, Result]:
        a, b, ends = (layouts[name] for name in self.required)
        groups = ends.shape[:1] if len(b.shape) == 2 else ()
        shape = (*groups, *a.shape[:1], *b.shape[-1:])
        return {"out": Result(shape, dtype or natural_result(a.dtype, b.dtype, has_scales=True))}

    def describe(self, layouts: Layouts, options: Any) -> Product:
        ends, divide_rows = layouts["ends"], len(layouts["b"].shape) == 3
        stacks = {
            name: layouts[name].with_rank(3).broadcast_to((*ends.shape, *layouts[name].shape[-2:]))
            for name in filter(layouts.get, ("a", "b", "out", "gate"))
        }
        if bias := layouts.get("bias"):
            stacks["bias"] = _bias_stack(bias, stacks["out"].shape, divide_rows)
        groups = Groups(divide_rows, ends.dtype, ends.strides[0] * (ends.size > 1))
        codings = dict(options.quantized)
        return Product.of_stacks(stacks, layouts, codings, options.activation, groups=groups)

    def instances(self, problem: GemmProblem, target: Target) -> list[Instance[GemmProblem]]:
        assert isinstance(problem, Product), "it describes no other"
        return [*ProductInstance.listed(self, problem, target)]

    def general_plans(
        self, layouts: Layouts, options: Any, target: Target, compute_units: int
    ) -> Iterator[Plan]:
        problem = replace(self.describe(layouts, options), is_general=True)
        yield whole_plan(self.name, general_kernel(problem, target), problem, target, compute_units)

    def flops(self, problem: GemmProblem) -> int:
        return 2 * problem.products * problem.m * problem.n * problem.k

    def valid_values(self, name: str, drawn: Any, layouts: Layouts, options: Any) -> Any:
        extent = layouts["a"].shape[len(layouts["b"].shape) == 2]
        return uneven_ends(drawn, extent) if name == "ends" else drawn

    def is_exact_on_integers(self, options: Any) -> bool:
        return True


def _bias_stack(bias: Layout, stack: tuple[int, ...], divide_rows: bool) -> Layout:
    groups, _, n = stack
    if not divide_rows:
        checks.require_broadcast(bias, "bias", stack, "the result's")
        return bias.with_rank(3).broadcast_to(stack)
    stacked = bias.with_axis(1) if len(bias.shape) == 2 else bias
    if not checks.broadcasts(stacked.shape, (groups, 1, n)):
        raise ArgumentError(
            f"bias has the shape {bias.shape}; give one for all groups, {(n,)}, or one for each, "
            f"{(groups, n)}"
        )
    return stacked.with_rank(3).broadcast_to(stack)


def uneven_ends(drawn: Any, extent: int) -> Any:
    """Returns ends that reach the extent, from small made-up integers."""
    running = (abs(drawn.astype("i8")) + 1).cumsum()
    return running * extent // running.max(initial=1)


@declares(GroupedGemm)
def grouped_gemm(
    a: Operand,
    b: Operand,
    ends: Annotated[Any, takes.ArrayKind([DType.int32, DType.int64])],
    *,
    gate: Operand = None,
    bias: takes.FloatArray = None,
    activation: takes.Activation = None,
    out: takes.FloatOutput = None,
    dtype: takes.ResultType = None,
    instance: Any = None,
    stream: Any = None,
) -> Any:
    """A product for each group, where group g runs from ends[g - 1], or 0, up to ends[g].

    With a (T, K) and b (G, K, N), each group of a's rows meets its own matrix, and the result is
    (T, N). Rows past the last group are zeros, and `bias` is (N,) or (G, N). With a (M, T) and
    b (T, N), the groups divide k, and the result is (G, M, N).

    `ends` is read on the device. One that is below an earlier one gives an empty group, and one
    past T counts as T. `gate` and `activation` are gemm's, and a matrix may be a Quantized.
    """

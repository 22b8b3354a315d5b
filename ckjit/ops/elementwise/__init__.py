"""An expression at every place of some arrays, which is also a permute and a cast."""

from collections.abc import Iterator, Mapping
from typing import Annotated, Any

from ckjit.arrays.dtypes import FP64, DType
from ckjit.arrays.layout import Layouts
from ckjit.core import checks, fusion
from ckjit.core import parameters as takes
from ckjit.core.operation import Request, Result
from ckjit.core.plan import OUT, Launch, Slot
from ckjit.core.sharding import Sharding, along
from ckjit.errors import ArgumentError
from ckjit.jit.source import digest
from ckjit.launch.function import declares
from ckjit.ops.elementwise.inputs import (
    common_shape,
    input_layouts,
    promoted_type,
    refuse_fractions_among_integers,
    seen_type,
)
from ckjit.rows.patch_operation import PatchOperation, PatchProblem
from ckjit.rows.patches import Operand, Patches

_TYPES = tuple(DType)


class _InPlace(frozenset[tuple[str, str]]):
    """A thread loads all of its patch before it stores any, so `out` may be any input."""

    def __contains__(self, pair: object) -> bool:
        return True


class _RequiredInputs(takes.InputsKind):
    def to_members(self, value: Any) -> list[Any]:
        return [each or [] for each in super().to_members(value)]


class Elementwise(PatchOperation):
    data, has_one_result, works_in_place = "out", True, _InPlace()

    def check_arguments(self, request: Request) -> None:
        if not input_layouts(request.arrays):
            raise ArgumentError("inputs has no array; give at least one, by its name")
        if request.options.dtype is None and "out" not in request.arrays:
            refuse_fractions_among_integers(request.arrays, request.scalars)

    def check_layouts(self, layouts: Layouts, options: Any) -> None:
        inputs = input_layouts(layouts)
        shape, whose = common_shape(inputs), "that of the others"
        if "out" in layouts:
            shape, whose = layouts["out"].shape, "that of out"
        for name, layout in inputs.items():
            checks.require_broadcast(layout, name, shape, whose)

    def results(self, layouts: Layouts, options: Any, dtype: DType | None) -> dict[str, Result]:
        inputs = input_layouts(layouts)
        shape = layouts["out"].shape if "out" in layouts else common_shape(inputs)
        like = next((name for name, each in inputs.items() if each.shape == shape), None)
        return {"out": Result(shape, dtype or promoted_type(inputs), like)}

    def shardings(self, layouts: Layouts, options: Any) -> Iterator[Sharding]:
        return (along(axis, layouts, layouts) for axis in range(-len(common_shape(layouts)), 0))

    def operands(self, problem: PatchProblem) -> tuple[tuple[int, ...], list[Operand]]:
        out = problem.layouts["out"]
        arrays = (out, *input_layouts(problem.layouts).values())
        return out.shape, [Operand.of(each, out.shape) for each in arrays]

    def start_of_id(self, problem: PatchProblem) -> str:
        fused = digest(_parameters(problem))[:8]
        return f"elementwise_{problem.layouts['out'].dtype.name}_fused-{fused}"

    def launches(self, problem: PatchProblem, patches: Patches) -> list[Launch]:
        inputs = (Slot(fusion.slot_name(name)) for name in problem.options.inputs)
        id, parameters = self.start_of_id(problem), _parameters(problem)
        return [patches.launch("elementwise/elementwise.hip", id, (OUT, *inputs), **parameters)]


def _parameters(problem: PatchProblem) -> dict[str, str]:
    """A user's names appear only as the parameters of the function that holds the expression."""
    layouts, out = input_layouts(problem.layouts), problem.layouts["out"].dtype
    floats = [it.dtype for it in problem.layouts.values() if it.dtype.is_float]
    real = checks.real_type(*floats) if floats else FP64
    declared, operands, named = "", "", []
    for number, name in enumerate(problem.options.inputs):
        slot, variable = fusion.slot_name(name), f"input{number}"
        seen = seen_type(layouts[slot].dtype, out, real) if slot in layouts else real
        named.append(f"{seen.cpp} {name}")
        if slot in layouts:
            array = 1 + list(layouts).index(slot)
            declared += f", const {layouts[slot].dtype.cpp}* {variable}"
            operands += f", seen_as<{seen.cpp}>(patch.template load<{array}>({variable}))"
        else:
            declared += f", Real {variable}"
            operands += f", everywhere({variable})"
    return {
        **{
            "OUT_TYPE": out.cpp,
            "REAL_TYPE": real.cpp,
            "EXPRESSION": problem.options.expression.cpp,
        },
        **{"INPUT_PARAMETERS": declared, "OPERANDS": operands},
        "EXPRESSION_PARAMETERS": ", ".join(named),
    }


@declares(Elementwise)
def elementwise(
    expression: Annotated[str, takes.ExpressionIn()],
    inputs: Annotated[Mapping[str, Any], _RequiredInputs()],
    *,
    out: Annotated[Any, takes.Output(_TYPES)] = None,
    dtype: takes.ResultType = None,
    instance: Any = None,
    stream: Any = None,
) -> Any:
    """A C++ `expression` at every place of `inputs`, which gives its names: arrays or numbers.

    The arrays broadcast to each other, and to `out`, which may be one of them. The result's type is
    `dtype`, else that of `out`, else the one that PyTorch promotes the arrays to. With the
    expression "x" it is a cast, and into an `out` with other strides a permute.
    """

"""Matrix multiplication."""

import re
from collections.abc import Callable, Iterator
from typing import Annotated, Any

from ckjit.arrays.dtypes import DType
from ckjit.arrays.layout import Layout as Layout
from ckjit.arrays.layout import Layouts
from ckjit.core import checks as checks
from ckjit.core import fusion as fusion
from ckjit.core import parameters as takes
from ckjit.core.instance import Instance
from ckjit.core.operation import Operation, Result
from ckjit.core.operation import Request as Request
from ckjit.core.plan import Plan
from ckjit.core.quantized import Quantizable
from ckjit.core.sharding import Sharding, along
from ckjit.errors import ArgumentError
from ckjit.launch.function import declares
from ckjit.ops.gemm import stand_ins
from ckjit.ops.gemm.repack import REPACKED_ID, Repacked
from ckjit.ops.gemm.selection import ranked_instances
from ckjit.ops.gemm.shapes import Shapes
from ckjit.ops.gemm.skinny import SkinnyGemm
from ckjit.ops.gemm.sm90 import Sm90Gemm
from ckjit.products.problem import GemmProblem, check_gate
from ckjit.products.split import Split
from ckjit.products.tiled import TiledGemm
from ckjit.products.types import OPERAND_TYPES, RESULT_TYPES, natural_result
from ckjit.targets import Target

_SCALES = frozenset({"scale_a", "scale_b"})
Operand = Annotated[Any, Quantizable(OPERAND_TYPES)]


class Gemm(Operation[GemmProblem]):
    has_one_result, autocast = True, "warns"
    id_differences = r"(?<=_direct)-[a-z]+|_(batched|split)\d+|_gated|_fused-\w+$|_repack-[abk-]+"
    id_differences += "|_permuted|_dequantized"

    def check_layouts(self, layouts: Layouts, options: Any) -> None:
        Shapes(layouts["a"], layouts["b"]).check()
        check_gate(layouts, dict(options.quantized))

    def results(self, layouts: Layouts, options: Any, dtype: DType | None) -> dict[str, Result]:
        a, b, has_scales = layouts["a"], layouts["b"], not _SCALES.isdisjoint(layouts)
        dtype = dtype or natural_result(a.dtype, b.dtype, has_scales)
        return {"out": Result(Shapes(a, b).result, dtype)}

    def shardings(self, layouts: Layouts, options: Any) -> Iterator[Sharding]:
        ranks = [len(layouts[name].shape) for name in "ab"]
        if min(ranks) < 2 or options.quantized or not _SCALES.isdisjoint(layouts):
            return
        for axis in range(-max(ranks), 0):
            lacking = {-1: ("a",), -2: ("b", "gate")}.get(axis, ())
            yield along(axis, layouts, (name for name in layouts if name not in lacking))
        if not (options.activation or options.epilogue or "gate" in layouts):
            yield along(-1, layouts, "a") | along(-2, layouts, "b") | {"bias": None}

    def describe(self, layouts: Layouts, options: Any) -> GemmProblem:
        problem = _problem(layouts, options)
        if reason := Split.unsupported_reason(problem, None):
            raise ArgumentError(
                f"k is {problem.k:,}, over which a sum of int8 products must be split lest it "
                f"wrap, but {reason}; multiply in pieces"
            )
        return problem if problem.c.along_rows or problem.b.gate else problem.transposed

    def instances(self, problem: GemmProblem, target: Target) -> list[Instance[GemmProblem]]:
        return list(dict.fromkeys(self._ranked(problem, target)))

    def default_instance(self, problem: GemmProblem, target: Target) -> Instance[GemmProblem]:
        return next(self._ranked(problem, target))

    def _ranked(self, problem: GemmProblem, target: Target) -> Iterator[Instance[GemmProblem]]:
        if type(problem) is GemmProblem:
            return ranked_instances(problem, target)
        from ckjit.ops.gemm.quantized import quantized_instances

        return quantized_instances(self, problem, target)

    def parse_id(self, id: str) -> Instance[GemmProblem] | None:
        plain_id, _, last = id.rpartition("_")
        if last == "dequantized" and (plain := self.parse_id(plain_id)):
            from ckjit.ops.gemm.dequantized import Dequantized

            return Dequantized(plain)
        parts = re.fullmatch(REPACKED_ID, id)
        inner_id = parts["inner"] if parts else id
        found = (kind.from_id(inner_id) for kind in (TiledGemm, Sm90Gemm, SkinnyGemm))
        inner: Instance[GemmProblem] | None = next(filter(None, found), None)
        if "_packed_" in inner_id:
            from ckjit.ops.gemm.packed import PackedGemm

            inner = PackedGemm.from_id(inner_id)
        if parts and inner:
            return Repacked(inner, parts["operands"], bool(parts["along_k"]))
        return inner

    def stand_ins(
        self, problem: GemmProblem, target: Target, cached_ids: Callable[[], list[str]]
    ) -> Iterator[Instance[GemmProblem]]:
        """A kernel serves any size, so whatever is cached may do, if need be without a split."""
        if type(problem) is not GemmProblem:
            yield from self._ranked(problem, target)
            return
        yield from stand_ins.with_unsplit(ranked_instances(problem, target))
        cached = filter(None, (self.parse_id(self.id_in_common(id)) for id in cached_ids()))
        yield from stand_ins.with_unsplit(stand_ins.with_repacked([*dict.fromkeys(cached)]))

    def equivalent_problems(self, problem: GemmProblem) -> list[GemmProblem]:
        return stand_ins.equivalents(problem)

    def general_plans(
        self, layouts: Layouts, options: Any, target: Target, compute_units: int
    ) -> Iterator[Plan]:
        rank = len(Shapes(layouts["a"], layouts["b"]).batch)
        problem = _problem(layouts, options).with_batch_rank(rank)
        if options.quantized:
            from ckjit.ops.gemm.quantized import general_plan

            yield general_plan(problem, target)
            return
        for each in stand_ins.general_instances(problem, target):
            yield each.plan(problem, target, compute_units)

    def flops(self, problem: GemmProblem) -> int:
        return 2 * problem.products * problem.batches * problem.m * problem.n * problem.k

    def is_exact_on_integers(self, options: Any) -> bool:
        return True

    def with_batch_axis(self, arguments: dict[str, Any], batched: set[str]) -> Any:
        """The new axis must be the result's first, with nothing else broadcast along it."""
        if "b" in batched and arguments["gate"] is not None:
            return None
        ranks = {name: arguments[name].ndim - (name in batched) for name in "ab"}
        if batched == {"a"} and ranks["a"] == 1 and arguments["scale_a"] is None:
            return arguments if ranks["b"] <= 2 else None
        is_first = all(ranks.get(name) == max(2, *ranks.values()) for name in batched)
        return arguments if is_first else None


@declares(Gemm)
def gemm(
    a: Operand,
    b: Operand,
    *,
    alpha: takes.Real = 1,
    beta: takes.OutScale = 0,
    scale_a: takes.AnyArray = None,
    scale_b: takes.AnyArray = None,
    bias: takes.AnyArray = None,
    activation: takes.Activation = None,
    epilogue: Annotated[str | None, takes.ExpressionIn("acc")] = None,
    inputs: takes.Inputs = None,
    out: Annotated[Any, takes.Output(RESULT_TYPES)] = None,
    dtype: takes.ResultType = None,
    instance: Any = None,
    stream: Any = None,
    gate: Operand = None,
) -> Any:
    """activation(alpha * scale_a * scale_b * (a @ b) + beta * out + bias), shaped as in matmul.

    A scale is an array of one value, or of one for each row of a or column of b. `epilogue` is a
    C++ expression in acc, that value, whose own value is stored; `inputs` gives its other names:
    numbers, or arrays that broadcast to the result. With beta 0, `out` is not read.

    With a `gate` of b's shape and type, the activation is of alpha * scale_a * (a @ gate) instead.
    That multiplies the scaled a @ b plus bias, and then beta * out is added.

    `a`, `b` and `gate` may each be a Quantized, which counts as 8 bits wide.

    The result's type is `dtype`, else that of `out`, else the wider operand's: int32 for int8, and
    bf16 for fp8 and for int8 with scales.
    """


def _problem(layouts: Layouts, options: Any) -> GemmProblem:
    stacks, fusion = _stacks(layouts), (options.activation, options.epilogue)
    if not options.quantized:
        return GemmProblem.of(stacks, *fusion)
    from ckjit.products.product import Product

    return Product.of_stacks(stacks, layouts, dict(options.quantized), *fusion)


def _stacks(layouts: Layouts) -> Layouts:
    """a, b, out and then the others, each as a stack of matrices."""
    shapes = Shapes(layouts["a"], layouts["b"])
    stacks = dict(zip("ab", shapes.operands, strict=True))
    for name in ("out", *(each for each in layouts if each.partition(".")[0] == each)):
        if name == "gate":
            stacks[name] = Shapes(layouts["a"], layouts[name]).operands[1]
        elif name not in stacks:
            as_stack = shapes.scale if name in _SCALES else shapes.like_result
            stacks[name] = as_stack(layouts[name], name)
    return stacks

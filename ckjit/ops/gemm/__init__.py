"""Matrix multiplication."""

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from ckjit.arrays.dtypes import DType
from ckjit.arrays.layout import Layout
from ckjit.dispatch.entrance import Entrance
from ckjit.dispatch.operation import Data, Instance, Layouts, Operation, Request
from ckjit.errors import ArgumentError
from ckjit.ops import checks, fusion
from ckjit.ops.gemm.problem import GemmProblem
from ckjit.ops.gemm.repack import REPACKED_ID, Repacked
from ckjit.ops.gemm.selection import ranked_instances
from ckjit.ops.gemm.shapes import Shapes
from ckjit.ops.gemm.skinny import SkinnyGemm
from ckjit.ops.gemm.sm90 import Sm90Gemm
from ckjit.ops.gemm.split import Split
from ckjit.ops.gemm.tiled import TiledGemm
from ckjit.ops.gemm.types import OPERAND_TYPES, RESULT_TYPES, natural_result
from ckjit.ops.naming import id_in_common
from ckjit.targets import Target

_SCALES = ("scale_a", "scale_b")


def gemm(
    a: Any,
    b: Any,
    *,
    alpha: float = 1,
    beta: float = 0,
    scale_a: Any = None,
    scale_b: Any = None,
    bias: Any = None,
    activation: str | None = None,
    epilogue: str | None = None,
    inputs: Mapping[str, Any] | None = None,
    out: Any = None,
    dtype: Any = None,
    instance: Any = None,
    stream: Any = None,
) -> Any:
    """activation(alpha * scale_a * scale_b * (a @ b) + beta * out + bias), shaped as in matmul.

    A scale is an array of one value, or of one for each row of a or column of b. `epilogue` is a
    C++ expression in acc, that value, whose own value is stored; `inputs` gives its other names:
    numbers, or arrays that broadcast to the result. With beta 0, `out` is not read.

    The result's type is `dtype`, else that of `out`, else the wider operand's: int32 for int8, and
    bf16 for fp8 and for int8 with scales.
    """
    settings = alpha, beta, activation, epilogue, inputs, dtype, instance, getattr(b, "shape", None)
    return _ENTRANCE.enter((a, b, scale_a, scale_b, bias, out), settings, stream)


def gemm_request(
    a: Any,
    b: Any,
    alpha: Any = 1,
    beta: Any = 0,
    scale_a: Any = None,
    scale_b: Any = None,
    bias: Any = None,
    activation: Any = None,
    epilogue: Any = None,
    inputs: Any = None,
    out: Any = None,
    dtype: Any = None,
) -> Request:
    arrays = {"a": a, "b": b, **checks.given(out=out, scale_a=scale_a, scale_b=scale_b, bias=bias)}
    scalars, expression = checks.scaling(alpha, beta, out), None
    if epilogue is not None or inputs is not None:
        (parsed,), extra = fusion.parse({("epilogue", "acc"): epilogue}, inputs)
        expression = None if epilogue is None else parsed
        arrays |= extra.arrays
        scalars |= extra.scalars
    options = Options(
        checks.optional_dtype(dtype), fusion.canonical_activation(activation), expression
    )
    return Request(GEMM, arrays, scalars, options)


class Options(NamedTuple):
    dtype: DType | None = None
    activation: str | None = None
    epilogue: fusion.Expression | None = None


class Gemm(Operation[GemmProblem]):
    name = "gemm"

    def results(self, layouts: Layouts, options: Options) -> Layouts:
        a, b = layouts["a"], layouts["b"]
        checks.require_type(a.dtype, "a", OPERAND_TYPES)
        checks.require_type(b.dtype, "b", OPERAND_TYPES)
        shapes = Shapes(a, b)
        shapes.check()
        has_scales = any(name in layouts for name in _SCALES)
        natural = Layout.row_major(shapes.result, natural_result(a.dtype, b.dtype, has_scales))
        return {
            "out": checks.result_layout(natural, options.dtype, layouts.get("out"), RESULT_TYPES)
        }

    def describe(self, layouts: Layouts, options: Options) -> GemmProblem:
        shapes = Shapes(layouts["a"], layouts["b"])
        stacks = dict(zip("ab", shapes.operands, strict=True))
        for name in ("out", *layouts):
            if name not in stacks:
                as_stack = shapes.scale if name in _SCALES else shapes.like_result
                stacks[name] = as_stack(layouts[name], name)
        problem = GemmProblem.of(stacks)
        if obstacle := Split.obstacle(problem, None):
            raise ArgumentError(
                f"k is {problem.k:,}, over which a sum of int8 products must be split lest it "
                f"wrap, but {obstacle}; multiply in pieces"
            )
        return replace(problem, activation=options.activation, epilogue=options.epilogue)

    def instances(self, problem: GemmProblem, target: Target) -> list[Instance[GemmProblem]]:
        return ranked_instances(problem, target)

    def parse_id(self, id: str) -> Instance[GemmProblem] | None:
        parts = re.fullmatch(REPACKED_ID, id)
        inner_id = parts["inner"] if parts else id
        inner = (
            TiledGemm.from_id(inner_id)
            or Sm90Gemm.from_id(inner_id)
            or SkinnyGemm.from_id(inner_id)
        )
        return (
            Repacked(inner, parts["operands"], bool(parts["along_k"])) if parts and inner else inner
        )

    def stand_ins(
        self, problem: GemmProblem, target: Target, cached_ids: Callable[[], list[str]]
    ) -> Iterator[Instance[GemmProblem]]:
        """A kernel serves any size, so whatever is cached may do, if need be without a split."""
        listed = self.instances(problem, target)
        yield from (each for instance in listed for each in (instance, _unsplit(instance)))
        cached = filter(None, (self.parse_id(id_in_common(id)) for id in cached_ids()))
        unlisted = list(dict.fromkeys(cached))
        unlisted += [Repacked(each, operands) for operands in ("a", "b", "ab") for each in unlisted]
        yield from (each for instance in unlisted for each in (instance, _unsplit(instance)))

    def flops(self, problem: GemmProblem, layouts: Layouts) -> int:
        return 2 * problem.batches * problem.m * problem.n * problem.k

    def telling_data(self, name: str, options: Options) -> Data:
        """Their sums are exact in any order, so even an epilogue with a step cannot part them."""
        return Data.SMALL_INTEGERS


def _unsplit(instance: Any) -> Any:
    if isinstance(instance, Repacked):
        return replace(instance, inner=_unsplit(instance.inner))
    return replace(instance, split_k=1)


GEMM = Gemm()
_ENTRANCE = Entrance(
    gemm_request,
    ("a", "b", *_SCALES, "bias", "out"),
    ("alpha", "beta", "activation", "epilogue", "inputs", "dtype"),
)

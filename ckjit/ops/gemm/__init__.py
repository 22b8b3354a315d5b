"""Matrix multiplication."""

from typing import Any

from ckjit.arrays.dtypes import BF16, FP16, FP32, DType
from ckjit.arrays.layout import Layout
from ckjit.dispatch.execute import Request, execute
from ckjit.dispatch.operation import Instance, Layouts, Operation
from ckjit.errors import ArgumentError
from ckjit.ops import checks
from ckjit.ops.gemm.problem import GemmProblem
from ckjit.ops.gemm.selection import ranked_instances
from ckjit.ops.gemm.sm90 import Sm90Gemm
from ckjit.ops.gemm.tiled import TiledGemm
from ckjit.targets import Target

TYPES = (FP16, BF16, FP32)


def gemm(
    a: Any,
    b: Any,
    *,
    alpha: float = 1,
    beta: float = 0,
    out: Any = None,
    dtype: Any = None,
    instance: Any = None,
    stream: Any = None,
) -> Any:
    """alpha * (a @ b) + beta * out, for fp16, bf16 and fp32 matrices with any strides.

    Sums are made in fp32. The result is an array of a's kind, or `out`. Its type is `dtype`, else
    that of `out`, else the wider operand's. With beta 0, `out` is not read.
    """
    return execute(gemm_request(a, b, alpha, beta, out, dtype), instance, stream)


def gemm_request(
    a: Any, b: Any, alpha: Any = 1, beta: Any = 0, out: Any = None, dtype: Any = None
) -> Request:
    arrays = {"a": a, "b": b} if out is None else {"a": a, "b": b, "out": out}
    return Request(GEMM, arrays, checks.scaling(alpha, beta, out), checks.optional_dtype(dtype))


class Gemm(Operation[GemmProblem]):
    name = "gemm"

    def results(self, layouts: Layouts, options: DType | None) -> Layouts:
        a, b = layouts["a"], layouts["b"]
        for name, operand in (("a", a), ("b", b)):
            checks.require_type(operand.dtype, name, TYPES)
            if len(operand.shape) != 2:
                raise ArgumentError(f"{name} has the shape {operand.shape}; reshape it to a matrix")
        if a.shape[1] != b.shape[0]:
            raise ArgumentError(
                f"a is {a.shape} and b is {b.shape}; a needs as many columns as b has rows"
                + ("; did you mean b.T?" if a.shape[1] == b.shape[1] else "")
            )
        wider = a.dtype if a.dtype == b.dtype else FP32
        natural = Layout.row_major((a.shape[0], b.shape[1]), wider)
        return {"out": checks.result_layout(natural, options, layouts.get("out"), TYPES)}

    def describe(self, layouts: Layouts, options: Any) -> GemmProblem:
        return GemmProblem.of(layouts["a"], layouts["b"], layouts["out"])

    def instances(self, problem: GemmProblem, target: Target) -> list[Instance[GemmProblem]]:
        return ranked_instances(problem, target)

    def parse_id(self, id: str) -> Instance[GemmProblem] | None:
        return TiledGemm.from_id(id) or Sm90Gemm.from_id(id)


GEMM = Gemm()

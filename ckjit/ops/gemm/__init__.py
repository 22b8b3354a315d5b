"""Matrix multiplication."""

from collections.abc import Sequence
from typing import Any

from ckjit.arrays.dtypes import FP32, DType
from ckjit.arrays.layout import Layout
from ckjit.dispatch.execute import execute
from ckjit.dispatch.operation import Instance, Operation
from ckjit.errors import ArgumentError
from ckjit.ops import checks
from ckjit.ops.gemm.problem import GemmProblem
from ckjit.ops.gemm.selection import ranked_instances
from ckjit.ops.gemm.sm90 import Sm90Gemm
from ckjit.ops.gemm.tiled import TiledGemm
from ckjit.targets import Target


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
    alpha, beta = checks.scaling(alpha, beta, out)
    return execute(
        GEMM,
        {"a": a, "b": b},
        checks.optional_dtype(dtype),
        alpha=alpha,
        beta=beta,
        out=out,
        instance=instance,
        stream=stream,
    )


class Gemm(Operation[GemmProblem]):
    name = "gemm"

    def result(self, inputs: Sequence[Layout], out: Layout | None, options: DType | None) -> Layout:
        a, b = inputs
        for name, operand in (("a", a), ("b", b)):
            checks.require_float(operand.dtype, name)
            if len(operand.shape) != 2:
                raise ArgumentError(f"{name} has the shape {operand.shape}; reshape it to a matrix")
        if a.shape[1] != b.shape[0]:
            raise ArgumentError(
                f"a is {a.shape} and b is {b.shape}; a needs as many columns as b has rows"
                + ("; did you mean b.T?" if a.shape[1] == b.shape[1] else "")
            )
        wider = a.dtype if a.dtype == b.dtype else FP32
        return checks.result_layout((a.shape[0], b.shape[1]), wider, options, out)

    def describe(self, inputs: Sequence[Layout], result: Layout, options: Any) -> GemmProblem:
        return GemmProblem.of(inputs[0], inputs[1], result)

    def instances(self, problem: GemmProblem, target: Target) -> list[Instance[GemmProblem]]:
        return ranked_instances(problem, target)

    def parse_id(self, id: str) -> Instance[GemmProblem] | None:
        return TiledGemm.from_id(id) or Sm90Gemm.from_id(id)


GEMM = Gemm()

"""quantize and dequantize."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, NamedTuple

from ckjit.arrays.dtypes import BF16, DType
from ckjit.arrays.layout import Layouts
from ckjit.core import checks
from ckjit.core import parameters as takes
from ckjit.core.instance import Instance
from ckjit.core.listed import ListedInstance
from ckjit.core.matrix import matrices_of
from ckjit.core.operation import Choices, Operation, Request, Result
from ckjit.core.plan import Plan
from ckjit.core.quantized import FloatOrQuantizedOutput, Quantizable
from ckjit.errors import ArgumentTypeError
from ckjit.launch.function import declares
from ckjit.ops.quantize.repack import repack as repack
from ckjit.quantization.decoding import Decoding
from ckjit.quantization.encoding import GENERAL, Encoding, Method
from ckjit.quantization.formats import Block, Format, coding_of, quantized_results
from ckjit.quantization.stored import Stored, parts_of
from ckjit.targets import Target


class QuantizeProblem(NamedTuple):
    layouts: Layouts
    encoding: Encoding


class Quantize(Operation[QuantizeProblem]):
    algorithm_fields: ClassVar[Choices] = {"algorithm": ("resident", "twopass")}
    coding_options, result_coding = ("format", "block"), staticmethod(coding_of)
    id_differences = r"_(whole|split|merge)|_batched\d+"

    def results(self, layouts: Layouts, options: Any, dtype: DType | None) -> dict[str, Result]:
        return quantized_results(layouts["x"], options.format, options.block, dtype)

    def describe(self, layouts: Layouts, options: Any) -> QuantizeProblem:
        coding = coding_of(layouts["x"].shape, options.format, options.block)
        return QuantizeProblem(layouts, Encoding.of(layouts, coding))

    def instances(
        self, problem: QuantizeProblem, target: Target
    ) -> list[Instance[QuantizeProblem]]:
        name, methods = problem.encoding.name, problem.encoding.methods()
        return [QuantizeInstance(self, f"quantize_{name}_{it.name}", it) for it in methods]

    def general_plans(
        self, layouts: Layouts, options: Any, target: Target, compute_units: int
    ) -> Iterator[Plan]:
        coding = coding_of(layouts["x"].shape, options.format, options.block)
        encoding = Encoding.of(layouts, coding, is_general=True)
        yield encoding.plan(self.name, GENERAL, target, may_split=False)


@dataclass(frozen=True, repr=False)
class QuantizeInstance(ListedInstance[QuantizeProblem]):
    method: Method

    @property
    def algorithm(self) -> str:
        return self.method.algorithm

    def plan(self, problem: QuantizeProblem, target: Target, compute_units: int) -> Plan:
        return problem.encoding.plan(self.op, self.method, target)


class DequantizeProblem(NamedTuple):
    layouts: Layouts
    decoding: Decoding


class Dequantize(Operation[DequantizeProblem]):
    data, has_one_result, id_differences = "out", True, r"_batched\d+"

    def check_arguments(self, request: Request) -> None:
        if not request.options.quantized:
            raise ArgumentTypeError("q is not a Quantized; make one with quantize or Quantized")

    def results(self, layouts: Layouts, options: Any, dtype: DType | None) -> dict[str, Result]:
        of_scale = layouts["q.scale"].dtype
        dtype = dtype or (of_scale if of_scale.is_float else BF16)
        return {"out": Result(layouts["q"].shape, dtype, like="q")}

    def describe(self, layouts: Layouts, options: Any) -> DequantizeProblem:
        return DequantizeProblem(layouts, _decoding(layouts, options, is_general=False).along_lines)

    def instances(
        self, problem: DequantizeProblem, target: Target
    ) -> list[Instance[DequantizeProblem]]:
        name, widths = problem.decoding.name, dict.fromkeys([problem.decoding.width, 1])
        return [DequantizeInstance(self, f"dequantize_{name(it)}", it) for it in widths]

    def general_plans(
        self, layouts: Layouts, options: Any, target: Target, compute_units: int
    ) -> Iterator[Plan]:
        decoding = _decoding(layouts, options, is_general=True)
        yield Plan((decoding.launch(self.name, 1),))


@dataclass(frozen=True, repr=False)
class DequantizeInstance(ListedInstance[DequantizeProblem]):
    width: int

    def plan(self, problem: DequantizeProblem, target: Target, compute_units: int) -> Plan:
        return Plan((problem.decoding.launch(self.op, self.width),))


def _decoding(layouts: Layouts, options: Any, is_general: bool) -> Decoding:
    ((_, coding),) = options.quantized
    stacks = {"out": layouts["out"], **parts_of("q", coding, layouts)}
    batch_sizes, matrices = matrices_of(stacks, is_general)
    return Decoding(Stored.of("q", coding, layouts, matrices), matrices["out"], batch_sizes)


@declares(Quantize)
def quantize(
    x: takes.FloatArray,
    format: Format,
    *,
    block: Block,
    out: FloatOrQuantizedOutput = None,
    dtype: takes.ResultType = None,
    instance: Any = None,
    stream: Any = None,
) -> Any:
    """x as a Quantized of an fp8 type, "int8", "int4" or "mxfp4", rounded to the nearest.

    `block` has a size for each of the last two axes, or -1 for all of one. A block's scale makes
    its largest magnitude the format's; for mxfp4 it is the next power of two. `dtype` is the
    scales' type, by default fp32. `out` is the result of a like call, or an array for 8-bit values.
    """


@declares(Dequantize)
def dequantize(
    q: Annotated[Any, Quantizable(checks.FLOAT_TYPES)],
    *,
    out: takes.FloatOutput = None,
    dtype: takes.ResultType = None,
    instance: Any = None,
    stream: Any = None,
) -> Any:
    """The array that a Quantized stands for, by default in the scales' type, or bf16 for mxfp4."""

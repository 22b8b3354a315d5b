"""For many tokens, quantised operands are written out to workspace for a plain product's kernel."""

from collections.abc import Iterator
from dataclasses import replace

from ckjit.arrays.dtypes import BF16, FP16, FP32, FP64, DType
from ckjit.core.instance import Instance
from ckjit.core.matrix import Matrix
from ckjit.core.plan import Plan, Slot
from ckjit.ops.gemm.selection import ranked_instances
from ckjit.products.ordering import in_stored_order
from ckjit.products.problem import GemmProblem
from ckjit.products.product import Product
from ckjit.products.reading import fastest_reading
from ckjit.products.sm90_selection import sm90_kernels
from ckjit.quantization.decoding import Decoding
from ckjit.quantization.stored import Stored
from ckjit.support.values import value_class
from ckjit.targets import Target

MOST_TOKENS_WITHOUT_A_COPY = 64
# The copy costs about what reading 16-bit weights twice does, whatever the tokens. Hopper's own
# kernel for quantised operands is an eighth slower than its plain one, and any other far slower.
_TOKENS_TO_REPAY_A_COPY, _TOKENS_ON_HOPPER, _TOKENS_BESIDE_ITS_OWN = 1024, 128, 4096


@value_class
class Dequantized(Instance[GemmProblem]):
    op = "gemm"

    inner: Instance[GemmProblem]

    @property
    def id(self) -> str:
        return f"{self.inner.id}_dequantized"

    def unsupported_reason(self, problem: GemmProblem, target: Target) -> str | None:
        if not isinstance(problem, Product):
            return "no operand is a Quantized"
        if _tokens(problem) <= MOST_TOKENS_WITHOUT_A_COPY or problem.k == 0:
            return f"no copy is made for {MOST_TOKENS_WITHOUT_A_COPY} tokens or fewer"
        if _copy_type(problem) is FP16 and any(
            it.scale and it.scale.dtype is not FP16 for it in problem.stored
        ):
            return "a copy in fp16 may not have the range of the scales"
        return self.inner.unsupported_reason(dequantized(problem), target)

    def plan(self, problem: GemmProblem, target: Target, compute_units: int) -> Plan:
        assert isinstance(problem, Product), "it serves no other"
        launches, workspace = [], {}
        for stored, seen in zip(problem.stored, _operands(problem), strict=True):
            if stored.scale:
                decoding = _decoding(problem, stored, seen).along_lines
                launches.append(decoding.launch(self.op, decoding.width))
                workspace[decoding.out.slot] = decoding.out.dense_bytes(decoding.batch_sizes)
        product = self.inner.plan(dequantized(problem), target, compute_units)
        return Plan(tuple(launches), workspace).then(product)


def dequantized(problem: Product) -> GemmProblem:
    """Returns the same product, of the copies."""
    a, b, *gate = (
        _decoding(problem, stored, seen).out if stored.scale else stored.values
        for stored, seen in zip(problem.stored, _operands(problem), strict=True)
    )
    b = replace(b, gate=gate[0]) if gate else b
    fusion = problem.extras, problem.activation, problem.epilogue
    return GemmProblem(a, b, problem.c, problem.batch_sizes, *fusion, False)


def dequantized_instances(problem: Product, target: Target) -> Iterator[Dequantized]:
    if _tokens(problem) > MOST_TOKENS_WITHOUT_A_COPY:
        for each in map(Dequantized, ranked_instances(dequantized(problem), target)):
            if not each.unsupported_reason(problem, target):
                yield each


def copy_pays(problem: Product, target: Target) -> bool:
    """Not where the values themselves multiply faster than a copy would."""
    if target.has_vector_loops:
        return False
    ordered, enough = in_stored_order(problem), _TOKENS_TO_REPAY_A_COPY
    reading = fastest_reading(ordered, target)
    if target.name == "sm_90":
        has_own = not reading.is_by_element and sm90_kernels(ordered, reading, target)
        enough = _TOKENS_BESIDE_ITS_OWN if has_own else _TOKENS_ON_HOPPER
    return reading.is_by_element or (reading.operand.itemsize > 1 and _tokens(problem) >= enough)


def _operands(problem: Product) -> list[Matrix]:
    return [problem.a, problem.b, *filter(None, [problem.b.gate])]


def _tokens(problem: Product) -> int:
    """The fewest rows that meet one quantised operand in a matrix of the batch."""
    a, b, *_ = problem.stored
    return min([problem.n] * bool(a.scale) + [problem.m] * bool(b.scale))


def _copy_type(problem: Product) -> DType:
    plain = [
        it.values.dtype for it in problem.stored if not it.scale and it.values.dtype.itemsize > 1
    ]
    return plain[0] if plain else FP32 if problem.c.dtype in (FP32, FP64) else BF16


def _decoding(problem: Product, stored: Stored, seen: Matrix) -> Decoding:
    """The copy lies as the values do. A matrix that several batches share is copied once."""
    strides = zip(*(each.batch_strides for each in stored.matrices), strict=True)
    sizes = tuple(
        size if any(it) else 1 for size, it in zip(problem.batch_sizes, strides, strict=True)
    )
    slot, dtype = Slot(f"dequantized {seen.slot.name}"), _copy_type(problem)
    if stored.is_turned or not (stored.packing or stored.values.along_rows):
        return Decoding(
            stored, Matrix.dense(slot, dtype, seen.length, seen.rows, sizes).transposed, sizes
        )
    return Decoding(stored, Matrix.dense(slot, dtype, seen.rows, seen.length, sizes), sizes)

"""How a kernel reads the operands of a Product, and in which type it multiplies them."""

from dataclasses import replace
from typing import NamedTuple

from ckjit.arrays.dtypes import BF16, FP32, FP64, DType
from ckjit.core.matrix import Matrix
from ckjit.products.access import Access
from ckjit.products.problem import Signature
from ckjit.products.product import Product
from ckjit.products.tiled import fastest_access, matrix_warps
from ckjit.products.types import OPERAND_TYPES, multiplied_type
from ckjit.quantization.stored import Stored
from ckjit.targets import Target

DECODED, SCALED = "Decoded", "Scaled"
"""Of kernel_src/tile/quantized_loaders.h. Any other operand is read as stored, by an Access."""
ANY_DEPTH = 2**30
_LEAST_DEPTH = 32
_E4M3 = {DType.e4m3fn, DType.e4m3fnuz}


class Reading(NamedTuple):
    operand: DType
    a: Access | str
    b: Access | str
    along_k: tuple[bool, bool] = (True, True)
    depth: int = ANY_DEPTH
    """The most k, a power of two, that is sure to lie within one block of each scale."""

    @property
    def is_by_element(self) -> bool:
        return self.a == SCALED

    def signature(self, problem: Product) -> Signature:
        """Returns that of the plain product with the same shared tiles."""
        return Signature(self.operand, self.operand, problem.c.dtype, *self.along_k)

    def named(self, access: Access) -> str:
        """Returns the operands that have it."""
        return "a" * (self.a is access) + "b" * (self.b is access)

    def cpp(self, side: int) -> str:
        how, rows = (self.a, self.b)[side], f"Rows{'AB'[side]}"
        if isinstance(how, Access):
            return f"AsStored<{rows}, {self.along_k[side]:d}, {how.value}>"
        return f"{how}<{rows}>"


def by_element(problem: Product) -> Reading:
    """Returns the one that takes anything."""
    return Reading(FP64 if problem.signature.sum is FP64 else FP32, SCALED, SCALED)


def fastest_reading(problem: Product, target: Target) -> Reading:
    """Values are multiplied exactly and their sums scaled, wherever the blocks allow that."""
    a, b, *_ = stored = problem.stored
    depth = min(
        (it.block[1] & -it.block[1] for it in stored if it.varies_along_rows), default=ANY_DEPTH
    )
    is_quantised = any(each.scale for each in stored)
    starts_anywhere = problem.grouping == "kGroupedDepth"
    if (
        depth < (ANY_DEPTH if starts_anywhere else _LEAST_DEPTH)
        or (is_quantised and problem.signature.sum is FP64)
        or problem.k > ANY_DEPTH
        or (a.packing and b.packing)  # Neither could pad k with zeros.
        or any(each.is_turned or each.positions for each in stored)
    ):
        return by_element(problem)

    values = values_of(problem)
    of_a, of_b = map(fastest_access, values)
    if problem.groups and problem.gathers:
        is_near = problem.groups.gathers_from * values[0].pitch_bytes < 2**32
        of_a = of_a if is_near and values[0].along_rows else Access.ANY_STRIDES
    along_k = values[0].along_rows or problem.gathers, values[1].along_rows
    # A group starts at any element of a line that runs along what is divided.
    divides_rows = problem.grouping == "kGroupedRows"
    are_cut = along_k if starts_anywhere else (divides_rows and not along_k[0], False)
    accesses = [
        Access.UNALIGNED if is_cut and access is Access.ALIGNED else access
        for is_cut, access in zip(are_cut, (of_a, of_b), strict=True)
    ]
    can_decode = [
        along and it is Access.ALIGNED for along, it in zip(along_k, accesses, strict=True)
    ]
    if not all(
        can_decode[side] and _is_exact(it) for side, it in enumerate((a, b)) if _is_coded(it)
    ):
        return by_element(problem)

    operand = _operand_type(a, b, depth, all(can_decode), target)
    hows = [
        DECODED if can_decode[side] and _is_worth_decoding(it, operand) else accesses[side]
        for side, it in enumerate((a, b))
    ]
    return Reading(operand, hows[0], hows[1], along_k, depth)


def values_of(problem: Product) -> tuple[Matrix, Matrix]:
    """Returns those of A, and those of B with its gate's."""
    a, b, *gate = (each.values for each in problem.stored)
    return a, replace(b, gate=gate[0]) if gate else b


def is_halved(stored: Stored, operand: DType) -> bool:
    """kIsHalved, of kernel_src/tile/decoding.h."""
    return operand is DType.e4m3fnuz and stored.values.dtype is DType.e4m3fn


def _is_coded(stored: Stored) -> bool:
    """Whether its values mean nothing until they are decoded."""
    return bool(stored.packing or stored.zero)


def _is_exact(stored: Stored) -> bool:
    """Whether bf16 holds each value less its zero."""
    zero, dtype = stored.zero, stored.values.dtype
    return bool(not zero or stored.packing or (zero.dtype is dtype and not dtype.is_float))


def _is_worth_decoding(stored: Stored, operand: DType) -> bool:
    is_widened = stored.values.dtype.itemsize == 1 and operand.itemsize == 2
    return _is_coded(stored) or is_widened or is_halved(stored, operand)


def _operand_type(a: Stored, b: Stored, depth: int, can_decode: bool, target: Target) -> DType:
    plain = [
        it.values.dtype for it in (a, b) if it.values.dtype in OPERAND_TYPES and not _is_coded(it)
    ]
    if len(plain) < 2:
        return plain[0] if plain and plain[0].itemsize > 1 else BF16
    operand = multiplied_type(plain[0], plain[1], target)
    if target.fp8_flavour == "fnuz" and can_decode and _E4M3.issuperset(plain):
        operand = DType.e4m3fnuz
    warps = matrix_warps(target, Signature(operand, operand, operand, True, True))
    is_too_deep = warps and not any(m == 16 and k <= depth for m, _, k in warps)
    return BF16 if is_too_deep and operand.itemsize == 1 else operand

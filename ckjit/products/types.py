"""The types in which a product is multiplied, summed and returned."""

from functools import cache

from ckjit.arrays.dtypes import BF16, FP8_TYPES, FP16, FP32, FP64, DType
from ckjit.targets import Target

INT8, INT32 = DType.int8, DType.int32
OPERAND_TYPES = (FP16, BF16, FP32, FP64, INT8, *FP8_TYPES)
RESULT_TYPES = (*OPERAND_TYPES, INT32, DType.int64)


def meeting_type(a: DType, b: DType) -> DType:
    """The narrowest that holds every value of both. Either 16-bit type holds every 8-bit one."""
    if a.itemsize != b.itemsize or a is b:
        return max(a, b, key=lambda dtype: dtype.itemsize)
    return BF16 if a.itemsize == 1 else FP32


def multiplied_type(a: DType, b: DType, target: Target) -> DType:
    """A flavour of fp8 that the chip lacks is widened."""
    common = meeting_type(a, b)
    return BF16 if common in FP8_TYPES and common not in native_fp8(target) else common


def native_fp8(target: Target) -> tuple[DType, ...]:
    """Its e4m3 and its e5m2."""
    flavours = {"ocp": (DType.e4m3fn, DType.e5m2), "fnuz": (DType.e4m3fnuz, DType.e5m2fnuz)}
    return flavours.get(target.fp8_flavour or "", ())


@cache
def sum_type(a: DType, b: DType) -> DType:
    return {INT8: INT32, FP64: FP64}.get(meeting_type(a, b), FP32)


def natural_result(a: DType, b: DType, has_scales: bool) -> DType:
    common = meeting_type(a, b)
    if common is INT8 and not has_scales:
        return INT32
    return BF16 if common.itemsize == 1 else common

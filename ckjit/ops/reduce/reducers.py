"""What each op of `reduce` computes, and in which types."""

from dataclasses import dataclass

from ckjit.arrays.dtypes import FP32, FP64, DType, dtype_of_kind
from ckjit.errors import ArgumentError, unknown_choice

_ARITHMETIC = {"sum": "Sum", "prod": "Product", "mean": "Mean", "norm1": "Norm1", "norm2": "Norm2"}
_ARITHMETIC |= {"var": "Variance", "std": "Deviation", "logsumexp": "LogSumExp"}
_ORDERS = {"min": "Least", "max": "Greatest", "absmax": "GreatestMagnitude"}
_ORDERS |= {"argmin": "Least", "argmax": "Greatest"}
_ALIASES = {"add": "sum", "mul": "prod", "avg": "mean"}

INPUT_TYPES = (DType.fp16, *(each for each in DType if each is not DType.fp16))
OPS = (*_ARITHMETIC, *_ORDERS)
EXTREMES = ("min", "max", "absmax")
INDEX_OPS = ("argmin", "argmax")
SPREADS = ("var", "std")


def canonical_op(op: str, argument: str = "op") -> str:
    name = op.strip().lower() if isinstance(op, str) else ""
    if name == "amax":
        raise ArgumentError(
            "op 'amax' is ambiguous: NumPy means 'max' by it, and Composable Kernel 'absmax'; "
            "say which"
        )
    if name not in OPS and name not in _ALIASES:
        raise unknown_choice(argument, op, OPS)
    return _ALIASES.get(name, name)


def natural_dtype(op: str, dtype: DType) -> DType:
    """NumPy's result type."""
    if op in INDEX_OPS:
        return DType.int64
    if op in EXTREMES or dtype.is_float:
        return dtype
    return _long_integer(dtype) if op in ("sum", "prod") else FP64


@dataclass(frozen=True)
class Reducer:
    op: str
    dtype: DType
    out_dtype: DType
    stores_indices: bool = False
    skips_nan: bool = False

    @property
    def name(self) -> str:
        types = "-".join(dict.fromkeys((self.dtype.name, self.out_dtype.name)))
        return f"{self.op}{'-indices' * self.stores_indices}{'-skipnan' * self.skips_nan}_{types}"

    @property
    def tracks_index(self) -> bool:
        return self.stores_indices or self.op in INDEX_OPS

    @property
    def can_be_atomic(self) -> bool:
        adds = self.op in ("sum", "mean") and self.dtype.is_float and not self.skips_nan
        return adds and self.out_dtype in (FP32, FP64)

    @property
    def accumulator(self) -> DType:
        dtype, to_float = self.dtype, self.out_dtype.is_float
        if dtype.is_float:
            return FP64 if FP64 in (dtype, self.out_dtype) else FP32
        if self.op in _ORDERS:
            kind = "u" if self.op == "absmax" or dtype.kind == "u" else "i"
            return dtype_of_kind(kind, max(4, dtype.itemsize)) or dtype
        # NumPy gets a float result by adding floats, which do not wrap. Shorter integers add
        # exactly in 64 bits, and faster.
        could_wrap = self.op == "prod" or dtype.itemsize == 8
        if self.op in ("sum", "prod"):
            return FP64 if could_wrap and to_float else _long_integer(dtype)
        return _long_integer(dtype) if self.op == "mean" and not could_wrap else FP64

    @property
    def rounds(self) -> bool:
        """Whether its result depends on the order of the elements."""
        return self.op in _ARITHMETIC and self.accumulator.is_float

    @property
    def real(self) -> DType:
        """The type in which alpha and beta are applied."""
        return FP32 if self.accumulator is FP32 else FP64

    def cpp(self, wide: bool) -> str:
        """The operation, from kernel_src/reduce/operations.h or extremes.h."""
        total, count = self.accumulator.cpp, "u64" if wide else "u32"
        if self.op in _ARITHMETIC:
            plain = f"{_ARITHMETIC[self.op]}<{total}>"
            return f"SkippingNan<{plain}, {count}>" if self.skips_nan else plain
        plain = f"Extreme<{_ORDERS[self.op]}, {total}, {'false' if self.skips_nan else 'true'}>"
        wrapper = "IndexOnly" if self.op in INDEX_OPS else "WithIndex"
        return f"{wrapper}<{plain}, {count}>" if self.tracks_index else plain

    def state_bytes(self, wide: bool) -> int:
        total = self.accumulator.itemsize
        size = total * (3 if self.op in SPREADS else 2 if self.op == "logsumexp" else 1)
        if self.tracks_index or (self.skips_nan and self.op in _ARITHMETIC):
            alignment = max(total, 8 if wide else 4)
            return size + -size % alignment + alignment
        return size


def _long_integer(dtype: DType) -> DType:
    return DType.uint64 if dtype.kind == "u" else DType.int64

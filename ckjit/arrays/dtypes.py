"""Element types."""

import builtins
from enum import Enum
from functools import cache
from importlib import import_module
from typing import Any

import numpy as np

from ckjit.errors import ArgumentTypeError, suggestion


class DType(Enum):
    """ckjit's own, since bf16 as a NumPy dtype needs ml_dtypes, whose import can take a second."""

    fp16 = "float16", "ckjit::f16", "f", 2
    bf16 = "bfloat16", "ckjit::bf16", "B", 2
    e4m3fn = "float8_e4m3fn", "ckjit::e4m3fn", "4", 1
    e5m2 = "float8_e5m2", "ckjit::e5m2", "5", 1
    e4m3fnuz = "float8_e4m3fnuz", "ckjit::e4m3fnuz", "6", 1
    e5m2fnuz = "float8_e5m2fnuz", "ckjit::e5m2fnuz", "7", 1
    fp32 = "float32", "float", "f", 4
    fp64 = "float64", "double", "f", 8
    int4 = "int4", "ckjit::i4", "N", 1
    int8 = "int8", "signed char", "i", 1
    int16 = "int16", "short", "i", 2
    int32 = "int32", "int", "i", 4
    int64 = "int64", "long long", "i", 8
    uint8 = "uint8", "unsigned char", "u", 1
    uint16 = "uint16", "unsigned short", "u", 2
    uint32 = "uint32", "unsigned", "u", 4
    uint64 = "uint64", "unsigned long long", "u", 8
    bool = "bool", "bool", "b", 1

    # Enum's own is written in Python, and every call hashes its dtypes.
    __hash__ = object.__hash__

    def __init__(self, full_name: str, cpp: str, kind: str, itemsize: int) -> None:
        """`full_name` is NumPy's and PyTorch's; `kind` is as in kernel_src/common/signature.h."""
        self.full_name = full_name
        self.cpp = cpp
        self.kind = kind
        self.itemsize = itemsize

    @property
    def is_float(self) -> builtins.bool:
        return self.kind in "fB" or self in FP8_TYPES

    @property
    def is_numpys(self) -> builtins.bool:
        """Whether NumPy has it without ml_dtypes."""
        return self.kind in "fiub"

    @property
    def numpy(self) -> np.dtype[Any]:
        if not self.is_numpys:
            import_module("ml_dtypes")  # Teaches NumPy the name.
        return np.dtype(self.full_name)


FP16, BF16, FP32, FP64 = DType.fp16, DType.bf16, DType.fp32, DType.fp64
FP8_TYPES = (DType.e4m3fn, DType.e5m2, DType.e4m3fnuz, DType.e5m2fnuz)

_BY_KIND = {(dtype.kind, dtype.itemsize): dtype for dtype in DType}
_BY_NAME = {
    **{name: dtype for dtype in DType for name in (dtype.name, dtype.full_name)},
    **{"half": FP16, "f16": FP16, "f32": FP32, "double": FP64, "f64": FP64},
    **{"i8": DType.int8, "i32": DType.int32},
}


def is_dtype(value: object) -> bool:
    """Whether it is ckjit's, NumPy's or PyTorch's dtype object."""
    is_scalar_type = isinstance(value, type) and issubclass(value, np.generic)
    is_known = isinstance(value, (DType, np.dtype))  # Before 2.10, PyTorch cannot trace a union.
    return is_scalar_type or is_known or type(value).__name__ == "dtype"


def to_dtype(given: Any, argument: str) -> DType:
    """From a dtype object, or a name such as fp16 or float16."""
    name = _name_of_object(given) if is_dtype(given) else str(given).strip().lower()
    if name not in _BY_NAME:
        known = ", ".join(dtype.name for dtype in DType)
        raise ArgumentTypeError(
            f"{argument} has the dtype {name!r}; ckjit knows {known}"
            + suggestion(name, _BY_NAME) * isinstance(given, str)
        )
    return _BY_NAME[name]


def dtype_of_kind(kind: str, size: int) -> DType | None:
    return _BY_KIND.get((kind, size))


@cache
def _name_of_object(dtype: Any) -> str:
    if isinstance(dtype, type):
        dtype = np.dtype(dtype)
    return str(getattr(dtype, "name", dtype)).removeprefix("torch.")

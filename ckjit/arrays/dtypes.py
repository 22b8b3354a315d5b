"""Element types. Inside ckjit a dtype is always a NumPy dtype."""

from typing import Any, NamedTuple

import ml_dtypes
import numpy as np

from ckjit.errors import ArgumentTypeError

DType = np.dtype[Any]

FP16, BF16, FP32 = np.dtype(np.float16), np.dtype(ml_dtypes.bfloat16), np.dtype(np.float32)


class _Facts(NamedTuple):
    name: str
    cpp: str
    kind: str
    """As in kernel_src/common/signature.h."""


_FACTS: dict[DType, _Facts] = {
    FP16: _Facts("fp16", "ckjit::f16", "f"),
    BF16: _Facts("bf16", "ckjit::bf16", "B"),
    FP32: _Facts("fp32", "float", "f"),
    np.dtype(np.float64): _Facts("fp64", "double", "f"),
    np.dtype(np.int8): _Facts("int8", "signed char", "i"),
    np.dtype(np.int16): _Facts("int16", "short", "i"),
    np.dtype(np.int32): _Facts("int32", "int", "i"),
    np.dtype(np.int64): _Facts("int64", "long long", "i"),
    np.dtype(np.uint8): _Facts("uint8", "unsigned char", "u"),
    np.dtype(np.uint16): _Facts("uint16", "unsigned short", "u"),
    np.dtype(np.uint32): _Facts("uint32", "unsigned", "u"),
    np.dtype(np.uint64): _Facts("uint64", "unsigned long long", "u"),
    np.dtype(np.bool_): _Facts("bool", "bool", "b"),
}
_BY_KIND = {(facts.kind, dtype.itemsize): dtype for dtype, facts in _FACTS.items()}
_BY_NAME: dict[str, DType] = {
    **{dtype.name: dtype for dtype in _FACTS},
    **{facts.name: dtype for dtype, facts in _FACTS.items()},
    **{"half": FP16, "f16": FP16, "f32": FP32, "double": np.dtype("f8"), "f64": np.dtype("f8")},
}


def is_dtype(value: object) -> bool:
    is_scalar_type = isinstance(value, type) and issubclass(value, np.generic)
    return is_scalar_type or isinstance(value, np.dtype) or type(value).__name__ == "dtype"


def to_dtype(given: Any, argument: str) -> DType:
    """From a name such as fp16 or float16, or from NumPy's, ml_dtypes' or PyTorch's dtype."""
    if isinstance(given, np.dtype) and given in _FACTS:
        return given
    name = np.dtype(given).name if isinstance(given, type | np.dtype) else str(given)
    name = name.strip().lower().removeprefix("torch.")
    if name not in _BY_NAME:
        known = ", ".join(facts.name for facts in _FACTS.values())
        raise ArgumentTypeError(f"{argument} has the dtype {name!r}; ckjit knows {known}")
    return _BY_NAME[name]


def name_of(dtype: DType) -> str:
    return _FACTS[dtype].name


def cpp_type(dtype: DType) -> str:
    return _FACTS[dtype].cpp


def kind_of(dtype: DType) -> str:
    return _FACTS[dtype].kind


def dtype_of_kind(kind: str, size: int) -> DType | None:
    return _BY_KIND.get((kind, size))

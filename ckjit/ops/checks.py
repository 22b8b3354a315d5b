"""Checks of the arguments that the operations share."""

import math
from typing import Any

import numpy as np

from ckjit.arrays.dtypes import BF16, FP16, FP32, DType, to_dtype
from ckjit.arrays.layout import Layout
from ckjit.errors import ArgumentError, ArgumentTypeError

FLOAT_TYPES = (FP16, BF16, FP32)
_LARGEST_FLOAT = float(np.finfo(np.float32).max)


def scaling(alpha: Any, beta: Any, out: Any) -> tuple[float, float]:
    alpha, beta = _scalar(alpha, "alpha"), _scalar(beta, "beta")
    if beta != 0 and out is None:
        raise ArgumentError(f"beta is {beta:g}, but there is no out to scale; pass out=")
    return alpha, beta


def optional_dtype(dtype: Any) -> DType | None:
    return None if dtype is None else to_dtype(dtype, "dtype")


def require_float(dtype: DType, argument: str) -> None:
    if dtype not in FLOAT_TYPES:
        raise ArgumentTypeError(
            f"{argument} is {dtype.name}, but this operation takes fp16, bf16 or fp32; "
            "convert it to one of them"
        )


def result_layout(
    shape: tuple[int, ...], natural: DType, dtype: DType | None, out: Layout | None
) -> Layout:
    """The result's type is `dtype`, else that of `out`, else the natural one."""
    if dtype is not None:
        require_float(dtype, "dtype")
    if out is None:
        return Layout.row_major(shape, natural if dtype is None else dtype)
    require_float(out.dtype, "out")
    if dtype is not None and out.dtype != dtype:
        raise ArgumentTypeError(
            f"out is {out.dtype.name}, but dtype is {dtype.name}; leave dtype out"
        )
    if out.shape != shape:
        raise ArgumentError(f"out has the shape {out.shape}; give it the result's, {shape}")
    if out.may_repeat_elements():
        raise ArgumentError(
            f"out has the strides {out.strides}, under which elements may share memory; "
            "give an array of its own"
        )
    return out


def _scalar(value: Any, argument: str) -> float:
    if type(value) is int and abs(value) <= 1:  # The defaults, which most calls have.
        return value
    try:
        if isinstance(value, str | bytes | np.complexfloating):
            raise TypeError
        number = float(value)
    except OverflowError:
        number = _LARGEST_FLOAT * 2
    except (TypeError, ValueError, RuntimeError):
        raise ArgumentTypeError(f"{argument} is {value!r}; give one real number") from None
    if _LARGEST_FLOAT < abs(number) < math.inf:
        raise ArgumentError(f"{argument} is too large for fp32, in which it is applied")
    return number

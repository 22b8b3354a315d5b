"""Quantising and dequantising on the host, for the operations' references."""

from typing import Any

import numpy as np

from ckjit.arrays.coding import CODES_IN_WORD, WHOLE_AXIS, Coding
from ckjit.arrays.dtypes import DType
from ckjit.core.reference import Array, Expected, HostCall

FP4_VALUES = np.array([0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6])
SHIFTS = np.array([0, 16, 4, 20, 8, 24, 12, 28])
"""Of each code in a word."""
_LEAST_FP8_MAGNITUDE = 1e-4


def operand(call: HostCall, name: str) -> Array:
    """Returns an argument's elements, whether it is an array or a Quantized."""
    if not (coding := dict(call.options.quantized).get(name)):
        return call.arrays[name]
    parts = {
        part: call.arrays[it] for part, it in zip(coding.parts, coding.slots(name), strict=True)
    }
    values, scale = parts["values"], parts["scale"].astype(np.float64)
    if coding.packing:
        codes = values[..., None] >> SHIFTS & 15
        values = codes.reshape(*values.shape[:-1], values.shape[-1] * CODES_IN_WORD)[
            ..., : coding.length
        ]
    if coding.packing == "mxfp4":
        values, scale = FP4_VALUES[values], np.exp2(scale - 127)
    zero = parts.get("zero", np.full(scale.shape, 8 * (coding.packing == "int4")))
    zero, scale = (spread(it.astype(np.float64), coding, values.shape) for it in (zero, scale))
    stored = (values.astype(np.float64) - zero) * scale
    return _turned(stored[..., parts.get("positions", slice(None))], coding)


def spread(of_blocks: Array, coding: Coding, shape: tuple[int, ...]) -> Array:
    """Returns each block's number at each of its stored elements."""
    down, across = _block_indices(coding, shape)
    return of_blocks[..., down[:, None], across]


def largest_in_blocks(stored: Array, coding: Coding) -> Array:
    down, across = _block_indices(coding, stored.shape)
    largest = np.zeros(coding.scale_shape(stored.shape), stored.dtype)
    places: Any = (..., down[:, None], across)
    np.maximum.at(largest, places, np.abs(stored))
    return largest


def scales_for(largest: Array, format: str) -> Array:
    if format == "mxfp4":
        return np.asarray(np.exp2(np.ceil(np.log2(np.maximum(largest / 6, 2.0**-127)))))
    if format.startswith("int"):
        return largest / (127 if format == "int8" else 7)
    import ml_dtypes

    highest = float(ml_dtypes.finfo(DType[format].numpy).max)  # type: ignore[no-untyped-call]
    return np.asarray(np.maximum(largest, _LEAST_FP8_MAGNITUDE) / highest)


def quantized(x: Array, format: str, coding: Coding, scale_type: Any) -> tuple[Array, Array]:
    """Returns the values and the scale. They are defined by a division in fp32, or in fp64."""
    real = np.float64 if np.float64 in (x.dtype, scale_type) else np.float32
    stored = _turned(x, coding).astype(real)
    scale = scales_for(largest_in_blocks(stored, coding), format).astype(scale_type)
    divisor = spread(scale.astype(real), coding, stored.shape)
    ratios = np.zeros_like(stored, shape=(*stored.shape[:-1], _padded_length(coding, stored)))
    np.divide(stored, divisor, out=ratios[..., : stored.shape[-1]], where=divisor != 0)
    if format == "mxfp4":
        evens_first = np.array([0, 2, 4, 6, 1, 3, 5, 7])
        distances = np.abs(np.abs(ratios)[..., None] - FP4_VALUES[evens_first])
        return words_of(evens_first[distances.argmin(-1)] + 8 * (ratios < 0)), np.log2(scale) + 127
    if format == "int4":
        return words_of(np.clip(np.rint(ratios), -8, 7).astype(np.int64) + 8), scale
    return np.clip(np.rint(ratios), -128, 127) if format == "int8" else ratios, scale


def near_quantized(x: Expected, format: str, block: tuple[int, int], dtype: Any) -> list[Expected]:
    """Returns the fp8 values and the scale of a result that was first rounded to `dtype`."""
    exact, coding = np.asarray(x.exact), Coding(block)
    error = np.asarray(x.error) + np.abs(exact) * float(np.spacing(np.ones((), dtype)))
    largest, stray = (largest_in_blocks(each, coding) for each in (exact, error))
    scale, share = scales_for(largest, format), stray / np.maximum(largest, _LEAST_FP8_MAGNITUDE)
    divisor = spread(scale, coding, exact.shape)
    error += np.abs(exact) * spread(share, coding, exact.shape)
    return [Expected(exact / divisor, error / divisor), Expected(scale, scale * share)]


def words_of(codes: Array) -> Array:
    eights = codes.reshape(*codes.shape[:-1], codes.shape[-1] // CODES_IN_WORD, CODES_IN_WORD)
    return np.asarray((eights << SHIFTS).sum(-1).astype(np.int32))


def _padded_length(coding: Coding, stored: Array) -> int:
    return coding.values_shape(stored.shape)[-1] * (CODES_IN_WORD if coding.packing else 1)


def _block_indices(coding: Coding, shape: tuple[int, ...]) -> list[Array]:
    sides = zip(coding.block, shape[-2:], strict=True)
    return [np.arange(side) // (max(1, side) if it == WHOLE_AXIS else it) for it, side in sides]


def _turned(matrices: Array, coding: Coding) -> Array:
    return matrices.swapaxes(-1, -2) if coding.is_transposed else matrices

"""Arithmetic that NumPy lacks, or defines differently from the hardware."""

from typing import Any

import ml_dtypes
import numpy as np

from amdsim.memory import Array

DEKKER_SPLITTER = 2.0**27 + 1
REVERSED_BYTES = np.array([int(f"{byte:08b}"[::-1], 2) for byte in range(256)], np.uint8)


def bits(value: Array) -> Array:
    return value.view(f"u{value.dtype.itemsize}")


def width(value: Array) -> int:
    return 8 * value.dtype.itemsize


def wide(value: Array) -> Array:
    return value.astype(np.int64)


def identity(value: Array) -> Array:
    return value


def carry(exact: Array) -> tuple[Array, Array]:
    """A 32-bit sum or difference, and its carry or borrow."""
    return exact, exact >> 32 != 0


def shift_left(value: Array, amount: Array) -> Any:
    return value << (amount & width(value) - 1).astype(value.dtype)


def shift_right(value: Array, amount: Array) -> Any:
    return value >> (amount & width(value) - 1).astype(value.dtype)


def low_bits(value: Array, count: Array) -> Any:
    """The lowest `count` bits, extended as the value's type is."""
    spare = (width(value) - np.minimum(count, width(value))).astype(value.dtype)
    return np.where(count == 0, 0, value << spare >> spare)


def low_24(value: Array) -> Any:
    spare = width(value) - 24
    return value << spare >> spare


def multiply_high(a: Array, b: Array) -> Any:
    return np.multiply(a, b, dtype=f"{a.dtype.kind}8") >> 32


def leading_zeros(value: Array) -> Any:
    """-1 for zero, as every bit search returns."""
    smeared = bits(value)
    for power in range(width(value).bit_length() - 1):
        smeared = smeared | smeared >> (1 << power)
    return np.where(value == 0, -1, width(value) - wide(np.bitwise_count(smeared)))


def leading_sign_bits(value: Array) -> Any:
    return leading_zeros(np.where(value < 0, ~value, value))


def trailing_zeros(value: Array) -> Any:
    return np.where(value == 0, -1, wide(np.bitwise_count(~value & value - 1)))


def reverse_bits(value: Array) -> Any:
    as_bytes = np.array(value, order="C")[..., None].view(np.uint8)
    return np.ascontiguousarray(REVERSED_BYTES[as_bytes[..., ::-1]]).view(value.dtype)[..., 0]


def concatenate(high: Array, low: Array) -> Any:
    return high.astype(np.uint64) << 32 | low


def pack(low: Array, high: Array) -> Any:
    """Two 16-bit values of any type in one dword."""
    return bits(high).astype(np.uint32) << 16 | bits(low)


def unpack(value: Array, dtype: Any) -> Any:
    """A dword's elements, along a new last axis."""
    return np.array(value, order="C")[..., None].view(dtype)


def permute_bytes(high: Array, low: Array, selectors: Array) -> Any:
    source = concatenate(high, low)
    result = np.uint64(0)
    for position in range(0, 32, 8):
        selector = (selectors >> position & 0xFF).astype(np.uint64)
        byte = source >> (selector & 7) * 8 & 0xFF
        if selector.max() > 7:
            sign = (source >> (selector & 3) * 16 + 15 & 1) * 0xFF
            filler = (selector > 12) * np.uint64(0xFF)
            byte = np.where(selector < 8, byte, np.where(selector < 12, sign, filler))
        result = result | byte << position
    return result


def fma(a: Array, b: Array, c: Array) -> Any:
    """For operands of up to 32 bits, whose product is exact as a double."""
    return np.multiply(a, b, dtype=np.float64) + c


def fma_double(a: Array, b: Array, c: Array) -> Any:
    """Recovers the rounding errors of the product and the sum, which Newton steps depend on."""
    product = a * b
    (a_high, a_low), (b_high, b_low) = _split_double(a), _split_double(b)
    product_error = a_high * b_high - product + a_high * b_low + a_low * b_high + a_low * b_low
    total, sum_error = _two_sum(product, c)
    error, lost = _two_sum(sum_error, product_error)
    # Rounding the error to odd keeps the last addition from seeing a false tie.
    needs_nudge = (np.abs(lost) > 0) & (bits(error) & 1 == 0)
    error = np.where(needs_nudge, np.nextafter(error, np.copysign(np.inf, lost)), error)
    result = np.where(error == 0, total, total + error)
    if np.isfinite(error).all():
        return result
    # The split overflows near the top of the range, where the host's widest type has to do.
    rough = (np.multiply(a, b, dtype=np.longdouble) + c).astype(np.float64)
    return np.where(np.isfinite(error), result, rough)


def _two_sum(a: Array, b: Array) -> tuple[Array, Array]:
    """The rounded sum, and exactly what the rounding lost."""
    total = a + b
    b_share = total - a
    return total, (a - (total - b_share)) + (b - b_share)


def _split_double(value: Array) -> tuple[Array, Array]:
    scaled = value * DEKKER_SPLITTER
    high = scaled - (scaled - value)
    return high, value - high


def max_number(a: Array, b: Array) -> Array:
    """Prefers a number to a NaN, and +0 to -0."""
    return np.where((a > b) | np.isnan(b) | ((a == b) & np.signbit(b)), a, b)


def min_number(a: Array, b: Array) -> Array:
    return np.where((a < b) | np.isnan(b) | ((a == b) & np.signbit(a)), a, b)


def maximum(a: Array, b: Array) -> Array:
    return np.where(np.isnan(a) | np.isnan(b), np.nan, max_number(a, b))


def minimum(a: Array, b: Array) -> Array:
    return np.where(np.isnan(a) | np.isnan(b), np.nan, min_number(a, b))


def median(a: Array, b: Array, c: Array) -> Array:
    middle = max_number(min_number(a, b), min_number(max_number(a, b), c))
    any_nan = np.isnan(a) | np.isnan(b) | np.isnan(c)
    return np.where(any_nan, min_number(min_number(a, b), c), middle)


def fraction(value: Array) -> Any:
    below_one = 1 - np.finfo(value.dtype).epsneg
    return np.minimum(value - np.floor(value), below_one)


def to_integer(value: Array, dtype: type[np.integer[Any]]) -> Array:
    """Truncates and saturates; NaN becomes zero."""
    limits = np.iinfo(dtype)
    clipped = np.clip(value.astype(np.float64), limits.min, limits.max)
    return np.where(np.isnan(value), 0, clipped).astype(dtype)


def to_half_toward_zero(value: Array) -> Array:
    nearest = value.astype(np.float16)
    too_large = np.abs(nearest.astype(np.float32)) > np.abs(value)
    return (bits(nearest) - too_large).astype(np.uint16)


def to_bfloat16(value: Array) -> Array:
    return np.asarray(value).astype(ml_dtypes.bfloat16)


def is_in_class(value: Array, classes: Array) -> Any:
    """Class bits: signalling NaN, quiet NaN, then from -infinity through the zeros to +infinity."""
    info = np.finfo(value.dtype)
    magnitude = np.abs(value)
    rank = wide(magnitude > 0) + (magnitude >= info.smallest_normal) + np.isinf(value)
    is_quiet = wide(bits(value) >> info.nmant - 1 & 1)
    position = np.where(np.isnan(value), is_quiet, np.where(np.signbit(value), 5 - rank, 6 + rank))
    return wide(classes) >> position & 1 == 1

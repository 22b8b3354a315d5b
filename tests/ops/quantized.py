"""Quantized matrices for tests, each beside the float64 values that it stands for."""

from typing import Any, NamedTuple

import ml_dtypes
import numpy as np

import ckjit
from tests.support import FP16, FP32, f64

E4M3 = np.dtype(ml_dtypes.float8_e4m3fn)
FP4 = np.array([0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6])
AWQ_ORDER = [0, 2, 4, 6, 1, 3, 5, 7]


class Known(NamedTuple):
    given: Any
    exact: np.ndarray

    @property
    def mT(self):
        return Known(self.given.mT, self.exact.mT)


def random_for(*seeds):
    return np.random.default_rng([abs(int(each)) for each in seeds])


def words(codes, axis=-1, order=range(8)):
    """Eight codes to an int32, from the low bits."""
    codes = np.moveaxis(np.asarray(codes, np.uint32), axis, -1)
    codes = np.pad(codes, [(0, 0)] * (codes.ndim - 1) + [(0, -codes.shape[-1] % 8)])
    eights = codes.reshape(*codes.shape[:-1], -1, 8)[..., list(order)]
    packed = (eights << np.arange(0, 32, 4, dtype=np.uint32)).sum(-1, dtype=np.uint32)
    return np.ascontiguousarray(np.moveaxis(packed, -1, axis)).view(np.int32)


def spread(of_blocks, block, shape):
    for axis, size in zip((-2, -1), block, strict=True):
        of_blocks = np.repeat(f64(of_blocks), shape[axis] if size == -1 else size, axis)
    return of_blocks[..., : shape[-2], : shape[-1]]


def blocks_of(shape, block):
    sides = zip(shape[-2:], block, strict=True)
    return (*shape[:-2], *(1 if size == -1 else -(-side // size) for side, size in sides))


def scales(shape, random, dtype=FP32, octaves=2):
    """Powers of two, so that products of small values are exact."""
    return np.exp2(random.integers(-octaves, octaves + 1, shape)).astype(dtype)


def plain(shape, dtype, seed=0):
    values = random_for(seed, *shape).integers(-3, 4, shape).astype(dtype)
    return Known(values, f64(values))


def bytes_in_blocks(shape, dtype, block, zero=False, octaves=2, seed=0):
    random = random_for(seed, *shape)
    low = 0 if dtype == np.uint8 else -7
    values = random.integers(low, 8, shape).astype(dtype)
    scale = scales(blocks_of(shape, block), random, octaves=octaves)
    zeros = random.integers(low, 4, scale.shape).astype(dtype) if zero else None
    less = spread(zeros, block, shape) if zero else 0
    exact = (f64(values) - less) * spread(scale, block, shape)
    return Known(ckjit.Quantized(values, scale, block=block, zero=zeros), exact)


def gptq(n, k, group, act_order=False, seed=0, octaves=2):
    random, groups = random_for(seed, n, k), -(-k // group)
    codes, zeros = random.integers(16, size=(k, n)), random.integers(16, size=(groups, n))
    scale, g_idx = scales((groups, n), random, FP16, octaves), np.arange(k, dtype=np.int32) // group
    if act_order:
        random.shuffle(g_idx)
    given = ckjit.Quantized.from_gptq(words(codes, 0), scale, words(zeros), g_idx, version=2)
    return Known(given, ((codes - zeros[g_idx]) * f64(scale)[g_idx]).T)


def mxfp4(shape, seed=0, octaves=2):
    random = random_for(seed, *shape)
    codes = random.integers(16, size=shape, dtype=np.uint8)
    exponents = random.integers(-octaves, octaves + 1, blocks_of(shape, (1, 32)))
    blocks = (codes[..., ::2] | codes[..., 1::2] << 4).reshape(*exponents.shape, 16)
    given = ckjit.Quantized.from_mxfp4(blocks, (exponents + 127).astype(np.uint8))
    return Known(given, FP4[codes] * spread(np.exp2(exponents), (1, 32), shape))


def assert_product(result, a, b, added=0):
    """To within the result's rounding, and fp32's error in a sum of these terms."""
    result, exact = np.asarray(result), a @ b + added
    assert result.shape == exact.shape
    rounding = float(ml_dtypes.finfo(result.dtype).eps) * np.abs(exact)
    assert (np.abs(f64(result) - exact) <= rounding + 2.0**-21 * (np.abs(a) @ np.abs(b))).all()

"""What the reductions and normalisations should give, from NumPy in float64."""

import math

import numpy as np

from tests.support import f64

ACTIVATIONS = {
    "relu": lambda x: np.maximum(x, 0),
    "gelu": lambda x: x * np.vectorize(math.erfc)(-x / 2**0.5) / 2,
    "gelu_tanh": lambda x: x * (1 + np.tanh((2 / np.pi) ** 0.5 * (x + 0.044715 * x**3))) / 2,
    "silu": lambda x: x * (1 + np.tanh(x / 2)) / 2,
    "sigmoid": lambda x: (1 + np.tanh(x / 2)) / 2,
    "tanh": np.tanh,
    "hardswish": lambda x: x * np.clip(x + 3, 0, 6) / 6,
}


def reduced(x, op, axis=None, keepdims=False, **options):
    """Indices are flat over the reduced axes."""
    x = np.asarray(x)
    axes = sorted(
        np.atleast_1d(range(x.ndim) if axis is None else axis).astype(int) % max(1, x.ndim)
    )
    kept = [size for at, size in enumerate(x.shape) if at not in axes]
    rows = np.moveaxis(f64(x), axes, range(len(kept), x.ndim))
    rows = rows.reshape(*kept, math.prod(x.shape[at] for at in axes))
    if op in ("norm1", "norm2"):
        result = np.linalg.norm(rows, int(op[-1]), -1)
    elif op == "logsumexp":
        result = np.logaddexp.reduce(rows, -1)
    elif op in ("absmax", "argabsmax"):
        result = getattr(np, op.replace("abs", ""))(np.abs(rows), -1)
    else:
        result = getattr(np, op)(rows, -1, **options)
    return np.expand_dims(result, axes) if keepdims else result


def standardised(x, axis, eps=1e-5, centred=True):
    """With the mean and the inverse deviation."""
    x = f64(x)
    mean = x.mean(axis, keepdims=True) * centred
    inverse = 1 / np.sqrt(np.square(x - mean).mean(axis, keepdims=True) + eps)
    return (x - mean) * inverse, mean.squeeze(axis), inverse.squeeze(axis)


def batch_axes(x, channel_axis):
    return tuple(axis for axis in range(x.ndim) if axis != channel_axis % x.ndim)


def batchnorm(x, weight, bias, channel_axis, eps=1e-5):
    axes = batch_axes(x, channel_axis)
    standard, mean, inverse = standardised(x, axes, eps)
    weight, bias = (np.expand_dims(f64(each), axes) for each in (weight, bias))
    return standard * weight + bias, mean, inverse


def batchnorm_inference(x, weight, bias, mean, var, channel_axis, eps=1e-5):
    axes = batch_axes(x, channel_axis)
    weight, bias, mean, var = (
        np.expand_dims(f64(each), axes) for each in (weight, bias, mean, var)
    )
    return (f64(x) - mean) / np.sqrt(var + eps) * weight + bias


def batchnorm_backward(dy, x, weight, channel_axis, eps=1e-5):
    axes, dy = batch_axes(x, channel_axis), f64(dy)
    standard, _, inverse = standardised(x, axes, eps)
    along = (dy * standard).mean(axes, keepdims=True)
    dx = dy - dy.mean(axes, keepdims=True) - standard * along
    return dx * np.expand_dims(f64(weight) * inverse, axes), (dy * standard).sum(axes), dy.sum(axes)

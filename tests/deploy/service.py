"""A program that uses every operation, on arrays as they come, and prints what the cache did."""

import json

import numpy as np

import ckjit

random = np.random.default_rng(0)


def values(*shape, dtype="f2"):
    return random.integers(-3, 4, shape).astype(dtype)


def check(result, exact):
    np.testing.assert_allclose(np.asarray(result, "f8"), exact, rtol=2e-3, atol=2e-3)


def standardised(x, axis):
    x = x.astype("f8")
    return (x - x.mean(axis, keepdims=True)) / np.sqrt(x.var(axis, keepdims=True) + 1e-5)


# On a GPU these are packed and aligned on their way there, and on the cpu they are not.
a, w = values(72, 130)[:, 1:129], values(96, 128)[::2]
bias, extra = values(48), values(72, 48)
fused = {"bias": bias, "activation": "relu", "epilogue": "acc * s + d"}
product = a.astype("f8") @ w.T
check(
    ckjit.gemm(a, w.T, **fused, inputs={"d": extra, "s": 0.5}), (product + bias).clip(0) / 2 + extra
)

# Deep enough to be split, which takes a helper kernel.
row, deep = values(1, 4096), values(16, 4096)
check(ckjit.gemm(ckjit.tensor(row), ckjit.tensor(deep).T), row.astype("f8") @ deep.T)

x = values(40, 64, dtype="f4")
check(ckjit.reduce(x, "mean", 0, instance="twocall"), x.mean(0, "f8"))
check(ckjit.layernorm(x, residual=np.broadcast_to(x[0], x.shape)), standardised(x + x[0], 1))
check(ckjit.rmsnorm(x[::-1], eps=0), x[::-1] / np.sqrt(np.square(x[::-1]).mean(1, keepdims=True)))
y, mean, inv_std = ckjit.batchnorm(x, return_stats=True)
check(y, standardised(x, 0))
check(ckjit.batchnorm_backward(x, x, mean=mean, inv_std=inv_std)[2], x.sum(0))

doubling = ckjit.Template("__global__ void twice(T* x) { x[threadIdx.x] *= 2; }")
doubling.specialize(T="float").launch(1, 64, doubled := x[0].copy())
check(doubled, 2 * x[0])

print(json.dumps(vars(ckjit.cache.stats())))

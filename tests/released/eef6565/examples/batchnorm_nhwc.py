"""A training step, its gradients and inference, on NHWC (16, 8, 128, 256)."""

import numpy as np

import ckjit

random = np.random.default_rng(0)
x, dy = random.standard_normal((2, 16, 8, 128, 256), np.float32)
weight, bias = random.standard_normal((2, 256), np.float32)
running = {"running_mean": np.zeros(256, np.float32), "running_var": np.ones(256, np.float32)}

y, mean, inv_std = ckjit.batchnorm(
    x, weight, bias, **running, training=True, channel_axis=-1, return_stats=True
)
dx, dweight, dbias = ckjit.batchnorm_backward(
    dy, x, weight, mean=mean, inv_std=inv_std, channel_axis=-1
)
inferred = ckjit.batchnorm(x, weight, bias, **running, training=False, channel_axis=-1)


def check(result: np.ndarray, expected: np.ndarray) -> None:
    np.testing.assert_allclose(result, expected, rtol=1e-4, atol=1e-3)


batch, exact = (0, 1, 2), x.astype(np.float64)
deviation = np.sqrt(exact.var(batch) + 1e-5)
standard = (exact - exact.mean(batch)) / deviation
check(y, standard * weight + bias)
check(running["running_mean"], 0.1 * exact.mean(batch))
check(running["running_var"], 0.9 + 0.1 * exact.var(batch, ddof=1))
check(dweight, (dy * standard).sum(batch))
check(dbias, dy.sum(batch, np.float64))
check(dx, (dy - dy.mean(batch) - standard * (dy * standard).mean(batch)) * weight / deviation)
check(
    inferred, (x - running["running_mean"]) / np.sqrt(running["running_var"] + 1e-5) * weight + bias
)
print(f"PASS: {y.shape} {y.dtype}")

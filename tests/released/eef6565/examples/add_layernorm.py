"""layernorm(x + residual) in one kernel, on 12288 x 1024 fp16."""

import numpy as np

import ckjit

random = np.random.default_rng(0)
x, residual = random.standard_normal((2, 12288, 1024), np.float32).astype(np.float16)
weight, bias = random.standard_normal((2, 1024)).astype(np.float16)

y = ckjit.layernorm(x, weight, bias, residual=residual)

total = x.astype(np.float64) + residual
deviation = np.sqrt(total.var(axis=1, keepdims=True) + 1e-5)
expected = (total - total.mean(axis=1, keepdims=True)) / deviation * weight + bias
np.testing.assert_allclose(y, expected, rtol=1e-3, atol=1e-3)
print(f"PASS: {y.shape} {y.dtype}")

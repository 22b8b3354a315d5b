"""A product and a reduction that stay on the device between the calls."""

import numpy as np

import ckjit

random = np.random.default_rng(0)
x = random.standard_normal((128, 256)).astype(np.float16)
weight = random.standard_normal((64, 256)).astype(np.float16)

product = ckjit.gemm(ckjit.tensor(x), ckjit.tensor(weight).T, dtype="fp32")
lengths = ckjit.reduce(product, "norm2", axis=1)

expected = np.linalg.norm(x.astype(np.float64) @ weight.astype(np.float64).T, axis=1)
np.testing.assert_allclose(lengths.numpy(), expected, rtol=1e-4)
print(f"PASS on {lengths.device}: {ckjit.cache.stats()}")

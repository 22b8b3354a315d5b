"""Keeps kernels for throughput and for latency apart, each behind its own dispatcher."""

import numpy as np

import ckjit
from ckjit import Algorithm, Signature

signature = Signature(dtype="fp16", layout="rcr")
ckjit.KernelSet("compute").add(signature, Algorithm(tile=(128, 128, 64)))
ckjit.KernelSet("latency").add(signature, Algorithm(tile=(32, 32, 32), wave=(2, 2, 1))).add(
    Signature(op="layernorm", dtype="fp16"), Algorithm(algorithm="resident")
)
compute, latency = (
    ckjit.Dispatcher(ckjit.Registry(name).register(name)) for name in ("compute", "latency")
)

random = np.random.default_rng(0)
weight = random.standard_normal((136, 128)).astype(np.float16)
for dispatcher, rows in [(compute, 160), (latency, 8)]:
    x = random.standard_normal((rows, 128)).astype(np.float16)
    y = dispatcher.gemm(x, weight.T)
    np.testing.assert_allclose(y, x.astype(np.float64) @ weight.T, rtol=1e-3, atol=1e-3)
np.testing.assert_allclose(latency.layernorm(y).std(axis=1), 1, rtol=1e-2)

print("PASS", compute.registry, latency.registry, sep="\n")

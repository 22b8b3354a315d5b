"""Checks a product against float64, then times it on one set of arrays and on several in turn."""

import numpy as np

import ckjit

random = np.random.default_rng(0)
a, b = random.standard_normal((2, 96, 128)).astype(np.float16)
exact = a.astype(np.float64) @ b.T
np.testing.assert_allclose(ckjit.gemm(a, b.T), exact, rtol=1e-3, atol=1e-3)

on_device = ckjit.tensor(a), ckjit.tensor(b).T
lines = []
for copies in (1, 8):
    config = ckjit.StreamConfig(warmup=5, iterations=100, rotating_count=copies, max_seconds=0.5)
    timing = ckjit.benchmark(ckjit.gemm, *on_device, config=config)
    assert 0 < timing.min <= timing.median <= timing.max
    lines.append(
        f"{copies} in turn: median {timing.median * 1e6:.1f} µs, mean {timing.mean * 1e6:.1f} µs, "
        f"{timing.tflops:.3g} TFLOPS, {timing.gbps:.3g} GB/s"
    )
print(f"PASS: {timing.id}", *lines, sep="\n")

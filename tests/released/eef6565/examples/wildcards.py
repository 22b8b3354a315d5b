"""Expands wildcards into every valid tile, and lets a dispatcher pick one for each size."""

import numpy as np

import ckjit
from ckjit import ANY, Algorithm, Signature

kernels = ckjit.KernelSet("every tile").add(
    Signature(dtype="fp16", layout="rcr"), Algorithm(tile=(ANY, ANY, 32), wave=(2, 2, 1))
)
dispatcher = ckjit.Dispatcher(ckjit.Registry().register(kernels))

random, lines = np.random.default_rng(0), []
for m, n, k in [(32, 32, 64), (96, 160, 64), (250, 130, 77)]:
    a, b = (random.standard_normal((rows, k)).astype(np.float16) for rows in (m, n))
    c = dispatcher.gemm(a, b.T)
    np.testing.assert_allclose(c, a.astype(np.float64) @ b.T, rtol=1e-3, atol=1e-3)
    # Only what is chosen is compiled.
    lines.append(f"{m}x{n}x{k}: {dispatcher.select(ckjit.gemm, a, b.T).id}")

print("PASS", *(note for note in kernels.report if note.kind != "filled"), *lines, sep="\n")

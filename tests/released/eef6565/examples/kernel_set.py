"""Declares gemm kernels in three ways: autofill, autocorrect and a full specification."""

import numpy as np

import ckjit
from ckjit import Algorithm, Signature

signature = Signature(dtype="fp16", layout="rcr")
# With no architecture named, each is declared for the default device.
kernels = ckjit.KernelSet("basic")
kernels.add(signature, Algorithm(tile=(64, 64, 64)))  # The rest is filled in.
kernels.add(signature, Algorithm(tile=(60, 30, 32), wave=(2, 2, 1)))  # The tile is corrected.
# Every chip has the warp tile 16x16x4, which is plain arithmetic.
in_full = Algorithm(
    tile=(32, 32, 16), wave=(1, 2, 1), warp=(16, 16, 4), pipeline="compv4", scheduler="intrawave"
)
kernels.add(signature, in_full, strict=True)

random = np.random.default_rng(0)
a, b = (random.standard_normal((rows, 96)).astype(np.float16) for rows in (80, 72))
dispatcher = ckjit.Dispatcher(ckjit.Registry().register(kernels))
for instance in kernels:
    c = dispatcher.gemm(a, b.T, instance=instance)
    np.testing.assert_allclose(c, a.astype(np.float64) @ b.T, rtol=1e-3, atol=1e-3)

print("PASS", *(instance.id for instance in kernels), *kernels.report, sep="\n")

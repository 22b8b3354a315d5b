"""Exports a registry for several architectures as JSON, loads it back, and runs from it."""

import json

import numpy as np

import ckjit
from ckjit import Algorithm, Signature

signature = Signature(dtype="fp16", layout="rcr")
algorithm = Algorithm(tile=(64, 64, 32), wave=(2, 2, 1))
kernels = ckjit.KernelSet("exported")
kernels.add(signature, algorithm)
kernels.add(signature, algorithm, ["gfx942", "gfx1100"])  # Neither need be present.

document = ckjit.Registry("shipped").register(kernels).to_json()
registry = ckjit.Registry.from_json(document)

a = np.random.default_rng(0).standard_normal((80, 96)).astype(np.float16)
c = ckjit.Dispatcher(registry).gemm(a, a.T)
np.testing.assert_allclose(c, a.astype(np.float64) @ a.T, rtol=1e-3, atol=1e-3)

print("PASS", registry, json.loads(document)["statistics"], sep="\n")

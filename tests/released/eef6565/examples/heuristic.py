"""Chooses among a registry's kernels by a rule of one's own."""

from typing import Any

import numpy as np

import ckjit
from ckjit import Algorithm, Signature

kernels = ckjit.KernelSet("two sizes")
for tile in [(32, 32, 32), (64, 64, 32)]:
    kernels.add(Signature(dtype="fp16", layout="rcr"), Algorithm(tile=tile, wave=(2, 2, 1)))
small, large = kernels


def by_size(problem: Any) -> list[ckjit.Instance] | str | None:
    if problem.k < 32:
        return None  # The default order decides.
    return [large, small] if problem.m * problem.n >= 64 * 64 else small.id


dispatcher = ckjit.Dispatcher(ckjit.Registry().register(kernels))
dispatcher.set_heuristic(by_size)

random, choices = np.random.default_rng(0), []
for m, k in [(24, 64), (96, 64), (96, 16)]:
    a = random.standard_normal((m, k)).astype(np.float16)
    c = dispatcher.gemm(a, a.T)
    np.testing.assert_allclose(c, a.astype(np.float64) @ a.T, rtol=1e-3, atol=1e-3)
    choices.append(dispatcher.explain(ckjit.gemm, a, a.T))

assert [choice.registered for choice in choices[:2]] == [small, large]
print("PASS", *choices, sep="\n")

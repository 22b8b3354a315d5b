"""The benchmark's workloads, as far as they can be checked without a GPU."""

from collections import Counter

import model_workloads
import pytest
from workloads import Gemm

import ckjit


def test_each_band_of_tokens_has_as_many_products_and_another_seed_draws_others():
    first, second = model_workloads.inference(0), model_workloads.inference(1)
    bands = model_workloads.TOKEN_BANDS
    counts = Counter(band for each in first for band in bands if band[0] <= each.m <= band[1])
    assert counts == dict.fromkeys(bands, 24)
    assert first == model_workloads.inference(0)
    assert len(set(first) & set(second)) < 10
    layers = {layer for model in model_workloads.MODELS.values() for layer in model.layers}
    assert {(each.n, each.k) for each in first} == layers


@pytest.mark.parametrize(
    "workload",
    [
        Gemm("", 24, 40, 16, "fp32", "crr", batch=3),
        Gemm("", 24, 40, 16, "fp32", gated=True),
        Gemm("", 24, 40, 16, "fp32", "rrr", fused=True),
    ],
    ids=str,
)
def test_the_peer_computes_what_ckjit_does(workload):
    torch = pytest.importorskip("torch")
    from peers import eager

    torch.manual_seed(0)
    inputs = {
        name: torch.randn(layout.nbytes // 4).as_strided(layout.shape, layout.strides)
        for name, layout in workload.layouts().items()
    }
    result = ckjit.gemm(**inputs, **workload.call()[1])
    torch.testing.assert_close(result, eager(workload)(**inputs), atol=1e-4, rtol=1e-4)

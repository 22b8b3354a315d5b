"""The benchmark's workloads, as far as they can be checked without a GPU."""

from collections import Counter

import model_workloads
import pytest
from attention_workloads import ATTENTION, Attention
from quantized_workloads import QUANTIZED, Product
from workloads import Gemm

import ckjit
from ckjit.core.spec import Spec
from ckjit.ops.catalogue import find_operation
from ckjit.targets import find_target


def test_each_band_of_tokens_has_as_many_products_and_another_seed_draws_others():
    first, second = model_workloads.inference(0), model_workloads.inference(1)
    bands = model_workloads.TOKEN_BANDS
    counts = Counter(band for each in first for band in bands if band[0] <= each.m <= band[1])
    assert counts == dict.fromkeys(bands, 24)
    assert first == model_workloads.inference(0)
    assert len(set(first) & set(second)) < 10
    layers = {layer for model in model_workloads.MODELS.values() for layer in model.layers}
    assert {(each.n, each.k) for each in first} == layers


@pytest.mark.parametrize("arch", ["cpu", "gfx942", "sm_90"])
def test_a_kernel_set_can_declare_each_algorithm_that_they_list(arch):
    for workload in (*ATTENTION, *QUANTIZED):
        op = workload.call()[0]
        request = find_operation(op).bind(workload.arguments(workload.layouts()))
        listed = Spec.of(request, find_target(arch)).instances() if op != "gemm" else ()
        for name in {each.algorithm for each in listed}:
            declared = ckjit.Signature(op=op, dtype="bf16"), ckjit.Algorithm(algorithm=name), arch
            assert [each.algorithm for each in ckjit.KernelSet(op).add(*declared)] == [name]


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


@pytest.mark.parametrize(
    "workload",
    [
        Product("", 5, 16, 128, "int4"),
        Product("", 9, 16, 32, groups=3),
        Product("", 5, 16, 32, groups=4, top=2),
    ],
    ids=str,
)
def test_the_quantised_and_grouped_peers_compute_what_ckjit_does(workload, torch):
    import quantized_peers

    torch.manual_seed(0)
    inputs = quantized_peers.make_inputs(workload, "cpu")
    exact, ours = quantized_peers.exact(workload, inputs), getattr(ckjit, workload.call()[0])
    (peer,) = quantized_peers.peers(workload, with_compile=False).values()
    for result in (ours(**workload.arguments(inputs)), peer(**inputs)):
        assert (result - exact).norm() < 0.01 * exact.norm()


@pytest.mark.parametrize(
    "workload",
    [
        Attention("", 2, 4, 2, 32, 16, queries=1, page_size=16),
        Attention("attention-training", 2, 4, 2, 20, 16, True),
    ],
    ids=str,
)
def test_attentions_peers_compute_what_ckjit_does(workload, torch):
    import attention_peers

    torch.manual_seed(0)
    inputs = attention_peers.make_inputs(workload, "cpu")
    exact = attention_peers.exact(workload, inputs)
    for contender in (attention_peers.ours(workload), attention_peers.peers(workload)["flash"]):
        result = contender(**inputs)
        assert ((result[0] if workload.trains else result) - exact).norm() < 0.01 * exact.norm()

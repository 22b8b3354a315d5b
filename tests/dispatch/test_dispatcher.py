import numpy as np
import pytest

import ckjit
from ckjit import ANY, Algorithm, Dispatcher, KernelSet, Registry, Signature
from tests.support import FP16, FP32, assert_close, assert_rounded, f64, integers

A = integers((72, 64), FP16)
RCR = Signature(dtype="fp16", layout="rcr")


def tile_set(side, arch=None, signature=RCR):
    return KernelSet("test").add(signature, Algorithm(tile=(side, side, 32), wave=(2, 2, 1)), arch)


def dispatcher_of(*sets):
    registry = Registry("mine")
    for kernels in sets:
        registry.register(kernels)
    return Dispatcher(registry)


@pytest.mark.two_cards
def test_a_declared_gemm_serves_any_sizes_and_fusion(device):
    dispatcher = dispatcher_of(tile_set(32, signature=Signature(dtype="fp16", layout="rrr")))
    for m, n, k in [(40, 24, 64), (33, 21, 45), (9, 1, 20), (5, 9, 0)]:
        a, b, bias = integers((m, k), FP16), integers((k, n), FP16), integers((n,), FP16)
        assert_rounded(dispatcher.gemm(a, b, bias=bias), f64(a) @ f64(b) + bias)
        assert "_32x32x32_" in dispatcher.select(ckjit.gemm, a, b).id


def test_a_column_major_result_is_served_by_its_own_declaration():
    signature = Signature(dtype="fp16", dtype_b="int8", layout="rrc")
    a, b, out = A, integers((64, 48), "int8"), np.empty((72, 48), FP16, order="F")
    dispatcher_of(tile_set(32, signature=signature)).gemm(a, b, out=out)
    assert_rounded(out, f64(a) @ f64(b))


def test_hoppers_kernel_is_fitted_to_unaligned_operands_and_results():
    dispatcher = dispatcher_of(KernelSet().add(RCR, None, "sm_90"))
    chosen = dispatcher.select(ckjit.gemm, A[1:, 1:], A[1:, 1:].T, arch="sm_90")
    assert chosen.id.endswith("_direct_repack-ab")


@pytest.mark.two_cards
def test_the_other_operations_run_their_families(device):
    kernels = KernelSet()
    for op in ("reduce", "batchnorm", "batchnorm_backward"):
        kernels.add(Signature(op=op, dtype="fp32"), Algorithm(algorithm="threadwise"))
    for op in ("layernorm", "rmsnorm"):
        kernels.add(Signature(op=op, dtype="fp32"), Algorithm(threads=4))
    dispatcher, x = dispatcher_of(kernels), integers((24, 16), FP32)
    exact = f64(x)

    assert_rounded(dispatcher.reduce(x, "sum", 1), exact.sum(1))
    assert dispatcher.select(ckjit.reduce, x, "sum", 1).algorithm == "threadwise"
    assert "resident_4x" in dispatcher.select(ckjit.layernorm, x).id
    for run, axis in ((dispatcher.layernorm, 1), (dispatcher.batchnorm, 0)):
        centred = exact - exact.mean(axis, keepdims=True)
        assert_close(run(x), centred / np.sqrt(exact.var(axis, keepdims=True) + 1e-5))
    assert_close(dispatcher.rmsnorm(x), exact / np.sqrt((exact**2).mean(1, keepdims=True) + 1e-5))
    assert_rounded(dispatcher.batchnorm_backward(x, x)[2], exact.sum(0))


def test_with_every_family_it_selects_as_a_plain_call_does():
    kernels = KernelSet().add(Signature(op="reduce"), Algorithm(algorithm=ANY), "gfx942")
    for shape in [(4, 2**20), (4096, 512), (2**16, 3)]:
        call = (ckjit.reduce, np.empty(shape, FP16), "sum", 1)
        default = ckjit.instances(*call, arch="gfx942")[0]
        assert dispatcher_of(kernels).select(*call, arch="gfx942") == default


def test_priority_comes_before_the_default_order_and_later_registrations_count():
    dispatcher = dispatcher_of(tile_set(32, "gfx942"), tile_set(128, "gfx942"))
    large = np.empty((8192, 64), FP16)

    def side(a):
        return dispatcher.select(ckjit.gemm, a, a.T, arch="gfx942").tile[0]

    assert (side(A), side(large)) == (32, 128)
    dispatcher.registry.register(tile_set(64, "gfx942"), priority=5)
    assert (side(A), side(large)) == (64, 64)


def test_a_heuristic_is_asked_on_every_call_and_may_pass():
    bf16 = tile_set(64, signature=Signature(dtype="bf16"))
    dispatcher = dispatcher_of(tile_set(32), tile_set(64), bf16)
    small, large, unfit = dispatcher.registry
    default = dispatcher.select(ckjit.gemm, A, A.T)
    other = large if default == small else small
    seen = []
    for answer, expected in [
        (other, other),
        (f" {other.id.upper()}", other),
        ([unfit, other, default], other),
        ([unfit], default),
        ([], default),
        (None, default),
    ]:
        dispatcher.set_heuristic(
            lambda it, answer=answer: seen.append((it.m, it.n, it.k)) or answer
        )
        assert dispatcher.select(ckjit.gemm, A, A.T) == expected
    for _ in range(2):
        assert_rounded(dispatcher.gemm(A, A.T), f64(A) @ f64(A).T)
    assert seen == [(72, 72, 64)] * 8


def test_explain_gives_the_reason_and_why_not_the_others():
    bf16 = tile_set(64, signature=Signature(dtype="bf16"))
    selection = dispatcher_of(tile_set(32), bf16).explain(ckjit.gemm, A, A.T)
    assert "highest priority" in selection.reason
    assert list(selection.rejected.values()) == ["the call's types and layouts are fp16_rcr"]
    assert selection.instance.id in str(selection)


def test_nothing_outside_the_registry_is_run():
    with pytest.raises(ValueError, match=r"'mine' has no gemm kernel .* cpu, only for gfx942"):
        dispatcher_of(tile_set(32, "gfx942")).gemm(A, A.T)
    dispatcher = dispatcher_of(tile_set(32))
    with pytest.raises(ValueError, match="has no reduce kernel"):
        dispatcher.reduce(A)
    with pytest.raises(ValueError, match=r"none of the 1 gemm kernels .* layouts are fp16_crr"):
        dispatcher.gemm(A.T, A)
    foreign = ckjit.instances(ckjit.gemm, A, A.T)[0]
    with pytest.raises(ValueError, match="must be in registry 'mine'"):
        dispatcher.gemm(A, A.T, instance=foreign)
    with pytest.raises(ValueError, match="must be in registry 'mine'"):
        dispatcher.set_heuristic(lambda problem: foreign.id).gemm(A, A.T)
    with pytest.raises(TypeError, match="the heuristic's choice is 3"):
        dispatcher.set_heuristic(lambda problem: 3).gemm(A, A.T)

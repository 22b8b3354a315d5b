"""ckjit.torch.attention: PyTorch's own samples, autograd, autocast and the largest sizes."""

from importlib import import_module

import pytest

import ckjit
from tests.ops.test_attention import formula

pytestmark = pytest.mark.hardware


def as_pytorch_takes_them(q, k, v, attn_mask=None, is_causal=False, scale=None, **_):
    return ckjit.torch.attention(
        q,
        k,
        v,
        mask=None if attn_mask is None else attn_mask.detach(),
        causal=is_causal and "top_left",
        scale=scale,
    )


def test_pytorchs_samples_without_dropout(torch, place, thorough):
    every = import_module("torch.testing._internal.common_methods_invocations").op_db
    info = next(it for it in every if it.name == "nn.functional.scaled_dot_product_attention")
    samples = info.sample_inputs(place, torch.float32, requires_grad=True)
    samples = [each for each in samples if not each.kwargs.get("dropout_p")]
    assert len(samples) > 5
    for sample in samples if thorough else samples[::3]:
        leaves = (sample.input, *sample.args)
        wide = {
            name: it.double() if torch.is_tensor(it) else it for name, it in sample.kwargs.items()
        }
        exact = info.op(*(each.double() for each in leaves), **wide)
        found, dout = as_pytorch_takes_them(*leaves, **sample.kwargs), torch.randn_like(exact)
        ours, theirs = (
            (it.float(), *torch.autograd.grad(it, leaves, dout.to(it.dtype)))
            for it in (found, exact)
        )
        torch.testing.assert_close(ours, theirs, atol=2e-3, rtol=1e-3)  # The inputs reach 9.


@pytest.mark.parametrize("compiles", [False, True])
def test_n8_gradients_with_sinks_shared_keys_and_other_strides(torch, place, compiles):
    torch.manual_seed(0)
    leaves = [
        torch.randn(it).requires_grad_() for it in ((2, 9, 4, 8), (1, 9, 2, 8), (9, 2, 8), (4,))
    ]

    def attend(function, q, k, v, sinks):
        views = (each.transpose(-2, -3) for each in (q, k, v))
        return function(*views, causal=True, window=(4, None), sinks=sinks)

    ours = (
        torch.compile(attend, fullgraph=True, dynamic=True, backend="aot_eager")
        if compiles
        else attend
    )
    for dout in (torch.randn(8, 9, 4, 2).permute(3, 2, 1, 0), torch.randn(8).expand(2, 4, 9, 8)):
        found = ours(ckjit.torch.attention, *(each.to(place) for each in leaves))
        assert found.transpose(1, 2).is_contiguous()
        exact = attend(lambda *it, **options: formula(torch, *it, **options)[0], *leaves)
        torch.testing.assert_close(
            *(torch.autograd.grad(it.cpu(), leaves, dout) for it in (found, exact))
        )


def test_a_mask_and_a_paged_cache_have_no_gradient(torch, place):
    q, mask = (torch.ones(it, device=place, requires_grad=True) for it in ((1, 1, 2, 8), (2, 2)))
    table = torch.zeros((1, 1), dtype=torch.int32, device=place)
    for options in ({"mask": mask}, {"block_table": table}):
        with pytest.raises(NotImplementedError, match="q, k, v and sinks, without block_table"):
            ckjit.torch.attention(q, q, q, **options).sum().backward()


def test_autocast_narrows_attention_and_the_grouped_products(torch, place):
    x, ends = torch.ones((1, 4, 8), device=place), torch.tensor([4], device=place)
    routing = x[0, :, :1], ends.new_zeros(4, 1)
    with torch.autocast(place.partition(":")[0], torch.bfloat16):
        results = (
            ckjit.torch.attention(x, x, x),
            ckjit.torch.grouped_gemm(x[0], x.mT, ends),
            ckjit.torch.moe(x[0], x, x.mT[..., :2], *routing),
        )
    assert {each.dtype for each in results} == {torch.bfloat16}


def test_n8_a_cache_past_2_to_the_31(torch, place):
    """Only its pages are touched, so the cpu needs no memory for the gaps."""
    q, near = (torch.randn(it, device=place).half() for it in ((1, 4, 1, 64), (2, 1, 16, 64)))
    far = torch.empty_strided(near.shape, (2**31 + 64, 0, 64, 1), dtype=q.dtype, device=place)
    far.copy_(near)
    table = torch.tensor([[1, 0, 1]], device=place)
    assert torch.equal(*(ckjit.attention(q, it, it, block_table=table) for it in (near, far)))
    q = q.expand(2, -1, -1, -1)
    assert torch.equal(*(ckjit.attention(q, it, it) for it in (near, far)))


def test_n1_results_are_rounded(torch, place):
    torch.manual_seed(0)
    q, k, v = (torch.randn(1, tokens, 64, device=place).bfloat16() for tokens in (2**14, 4, 4))
    exact = formula(torch, *(each.double().cpu() for each in (q, k, v.abs())))[0]
    shares = ckjit.attention(q, k, v.abs()).cpu() / exact
    assert abs(shares.mean() - 1) < 2.0**-7 / 50


@pytest.mark.gpu
def test_131072_tokens_forward_and_backward_with_the_same_bits(torch, place):
    leaves = [torch.randn(2, 2**17, 128, device=place).bfloat16().requires_grad_() for _ in "qkv"]
    torch.cuda.reset_peak_memory_stats(place)
    before, runs = torch.cuda.memory_allocated(place), []
    for _ in range(2):
        out = ckjit.torch.attention(*leaves, causal=True)
        runs.append((out, *torch.autograd.grad(out, leaves, leaves[0].detach())))
    assert torch.cuda.max_memory_allocated(place) - before < 10 * leaves[0].nbytes
    torch.testing.assert_close(*runs, rtol=0, atol=0)
    last = (each.detach().double().cpu() for each in (leaves[0][:, -1:], *leaves[1:]))
    torch.testing.assert_close(
        out[:, -1:].double().cpu(), formula(torch, *last)[0], atol=1e-3, rtol=0
    )

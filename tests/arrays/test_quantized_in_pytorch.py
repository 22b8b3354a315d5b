"""Quantized, grouped_gemm and moe in ckjit.torch, and on PyTorch's largest tensors."""

import pytest

import ckjit

pytestmark = pytest.mark.hardware
BY_ROWS, ALONG_K = ((7, 4), (3, 4, 2)), ((4, 7), (7, 2))


@pytest.fixture
def drawn(torch, place):
    torch.manual_seed(0)
    return lambda *shape, dtype=torch.float32: torch.randn(shape, device=place).to(dtype)


@pytest.mark.parametrize(
    ("shapes", "bias", "activation", "gated"),
    [
        (BY_ROWS, (2,), None, False),
        (BY_ROWS, (3, 2), "silu", True),
        (BY_ROWS, (3, 1, 2), "silu", False),
        (ALONG_K, (3, 1, 2), None, True),
    ],
)
def test_grouped_gemms_gradients(torch, drawn, shapes, bias, activation, gated):
    a, b, bias, gate = (drawn(*it).double().requires_grad_() for it in (*shapes, bias, shapes[1]))
    ends = a.new_tensor([2, 2, 6]).int()

    def product(a, b, bias, gate=None):
        return ckjit.torch.grouped_gemm(a, b, ends, bias=bias, activation=activation, gate=gate)

    assert torch.autograd.gradcheck(product, (a, b, bias, gate)[: 3 + gated], fast_mode=True)


def test_n8_a_gradient_with_other_strides_than_its_result(torch, drawn):
    a, weights = drawn(9, 8).requires_grad_(), drawn(2, 5, 8).requires_grad_()
    result = ckjit.torch.grouped_gemm(a, weights.mT, a.new_tensor([4, 9]).long())
    exact = torch.cat([a[:4] @ weights[0].T, a[4:] @ weights[1].T])
    for gradient in (drawn(5, 9).T, drawn(5).expand(9, 5)):
        ours, theirs = (
            torch.autograd.grad(it, (a, weights), gradient, retain_graph=True)
            for it in (result, exact)
        )
        torch.testing.assert_close(ours, theirs)
        assert ours[1].is_contiguous()


@pytest.mark.parametrize("compiles", [False, True])
def test_a_quantised_layer_passes_gradients_to_its_input_and_bias(torch, drawn, compiles):
    x, bias = drawn(2, 3, 64).requires_grad_(), drawn(8).requires_grad_()
    weight = ckjit.quantize(drawn(8, 64), "int4", block=(1, 32))
    layer = ckjit.torch.linear
    if compiles:
        layer = torch.compile(layer, fullgraph=True, backend="aot_eager")
    results = layer(x, weight, bias), torch.nn.functional.linear(x, weight.dequantize(), bias)
    ours, theirs = ((it, *torch.autograd.grad(it.square().sum(), (x, bias))) for it in results)
    torch.testing.assert_close(ours, theirs, rtol=1e-4, atol=1e-3)


def test_no_gradient_is_dropped_in_silence(torch, drawn):
    x, q = drawn(4, 64).requires_grad_(), ckjit.quantize(drawn(8, 64), "int8", block=(1, -1))
    rounded = ckjit.torch.rmsnorm(x, quantize="e4m3fn", block=(1, 32))
    learnt = ckjit.Quantized(q.values, q.scale.clone().requires_grad_(), block=q.block)
    for result in (ckjit.torch.dequantize(rounded), ckjit.torch.gemm(x.detach(), learnt.T)):
        with pytest.raises(NotImplementedError, match="no gradient"):
            result.sum().backward()


def test_a_block_scaled_layer_compiles_whole_for_any_count_of_tokens(torch, drawn):
    values, scale = drawn(24, 256, dtype=torch.float8_e4m3fn), drawn(1, 2).abs()

    def layer(x):
        tokens = ckjit.torch.rmsnorm(x, quantize="e4m3fn", block=(1, 128))
        weight = ckjit.Quantized(values, scale, block=(128, 128))
        return ckjit.torch.gemm(tokens, weight.T) + 1, tokens.dequantize()

    compiled = torch.compile(layer, fullgraph=True, dynamic=True, backend="aot_eager")
    for x in (drawn(3, 256), drawn(5, 256)):
        torch.testing.assert_close(compiled(x), layer(x), rtol=0, atol=0)


def test_n8_experts_past_2_to_the_32(torch, drawn, place):
    """Only the matrices are touched, so the cpu needs no memory for the gaps."""
    if place != "cpu" and torch.cuda.get_device_properties(place).total_memory < 20e9:
        pytest.skip("needs a GPU with 20 GB")
    step = 2**31 + 2**12
    space = torch.empty(2 * step + 2**13, dtype=torch.int8, device=place)
    far = []
    for shape, start in (((3, 64, 64), 0), ((3, 64, 32), 2**12)):
        near = ckjit.quantize(drawn(*shape), "int8", block=(1, 32))
        values = space.as_strided(shape, (step, shape[2], 1), start).copy_(near.values)
        far.append((near, ckjit.Quantized(values, near.scale, block=(1, 32))))
    for tokens in (2, 70):
        x, weights = drawn(tokens, 64, dtype=torch.bfloat16), drawn(tokens, 2)
        experts = torch.randint(1, 3, (tokens, 2), device=place)
        expected, found = (ckjit.moe(x, *it, weights, experts) for it in zip(*far, strict=True))
        assert torch.equal(found, expected)
        assert found.any()
    assert torch.equal(far[0][1].dequantize(), far[0][0].dequantize())


@pytest.mark.gpu
def test_a_graph_follows_the_routing_of_each_replay(torch, drawn, place):
    x, gate_up, down = (drawn(*it).bfloat16() for it in ((40, 64), (4, 128, 64), (4, 64, 64)))
    weights, experts = drawn(40, 2), torch.zeros((40, 2), dtype=torch.int64, device=place)
    ends, packed = experts.new_zeros(4), ckjit.quantize(down, "int4", block=(1, 32))

    def work():
        tokens = ckjit.rmsnorm(x, quantize="e4m3fn", block=(1, 32))
        grouped = ckjit.grouped_gemm(tokens, packed.mT, ends)
        return ckjit.moe(x, gate_up, packed, weights, experts), grouped, ckjit.gemm(x, packed[0].T)

    work()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        captured = work()
    for _ in range(3):
        experts.random_(-1, 4), ends.copy_(ends.random_(41).sort().values), x.normal_()
        graph.replay()
        torch.testing.assert_close(captured, work(), rtol=0, atol=0)

"""ckjit's ops among PyTorch's tools: distribution, counting, profiling and users' own ops."""

import subprocess

import numpy as np
import pytest

import ckjit
from tests.support import python_command, require_compiler

SCALE = "__global__ void scale(const T* x, T* y, int count, float by) {"
SCALE += " int at = blockIdx.x * 32 + threadIdx.x; if (at < count) y[at] = x[at] * by; }"


def test_ddp_fsdp_and_tensor_parallelism_in_two_processes(torch, tmp_path):
    ranks = [
        subprocess.Popen(
            **python_command(
                "-m", "tests.models.two_ranks", rank, tmp_path / "store", GLOO_SOCKET_IFNAME="lo"
            ),
            stderr=(tmp_path / str(rank)).open("w"),
        )
        for rank in range(2)
    ]
    try:
        statuses = [each.wait(600) for each in ranks]
    finally:
        for each in ranks:
            each.kill()
    assert statuses == [0, 0], [(tmp_path / str(rank)).read_text()[-3000:] for rank in range(2)]


def test_flops_are_counted_as_for_pytorchs_own(torch):
    from torch.utils.flop_counter import FlopCounterMode

    def count(linear, attend):
        x, weight = (
            torch.ones(2, 3, 5, 16, requires_grad=True),
            torch.ones(16, 16, requires_grad=True),
        )
        with FlopCounterMode(display=False) as training:
            linear(x, weight).sum().backward()
        with FlopCounterMode(display=False) as attention, torch.no_grad():
            attend(x, x, x)
        return training.get_total_flops(), attention.get_total_flops()

    expected = count(torch.nn.functional.linear, lambda q, k, v: (q @ k.mT).softmax(-1) @ v)
    assert count(ckjit.torch.linear, ckjit.torch.attention) == expected


def test_a_kernels_symbol_tells_its_instance(tmp_path, empty_cache):
    require_compiler("gfx942")
    x = np.ones((64, 64), np.float16)
    with ckjit.record(tmp_path / "calls.jsonl", run=False):
        ckjit.gemm(x, x.T, activation="relu")
    ckjit.warm(tmp_path / "calls.jsonl", "gfx942", general=False)
    (entry,) = ckjit.cache.entries()
    (file,) = (
        each for each in empty_cache.rglob("*") if each.is_file() and each.stat().st_size > 4096
    )
    assert f"ckjit_{entry.id.replace('-', '_')}.kd".encode() in file.read_bytes()


@pytest.mark.hardware
def test_a_template_as_an_op_is_compiled_into_one_graph(torch, place):
    scale = ckjit.torch.template_op("tests::scale", ckjit.Template(SCALE), T=np.float32)

    def doubled(x):
        scale((x.numel() + 31) // 32, 32, x + 1, y := torch.empty_like(x), x.numel(), 2.0)
        return y - 2

    compiled = torch.compile(doubled, fullgraph=True, dynamic=True, backend="aot_eager")
    for function, length in ((doubled, 5), (compiled, 40), (compiled, 100)):
        x = torch.arange(float(length), device=place)
        assert torch.equal(function(x), 2 * x)
    with pytest.raises(ckjit.Error, match="argument 1 requires a gradient"):
        doubled(x.requires_grad_())
    with pytest.raises(ckjit.Error, match="takes 4 arguments, but got 1"):
        scale(1, 32, x)


def test_what_cannot_be_an_op_is_named(torch):
    with pytest.raises(ckjit.Error, match="name is 'scale'; give one such as"):
        ckjit.torch.template_op("scale", ckjit.Template(SCALE), T="float")
    with pytest.raises(ckjit.Error, match="argument1 is a struct"):
        ckjit.torch.template_op(
            "tests::f", ckjit.Template("struct S { int a, b; }; __global__ void f(S s) {}")
        )


def test_inductor_moves_a_residual_into_the_norm_after_it(torch):
    """It runs the pass alone, since the rest of inductor compiles C++ for a minute."""
    from torch._inductor.fx_passes.post_grad import pass_patterns
    from torch.fx.experimental.proxy_tensor import make_fx

    def layers(x, weight):
        first = x + ckjit.torch.linear(x, weight)
        normalised, mean, _ = ckjit.torch.layernorm(first, return_stats=True)
        second = first + ckjit.torch.linear(normalised, weight)
        doubled = 2 * second  # It reads this sum before the norm does.
        return first, mean, doubled, ckjit.torch.rmsnorm(second)

    given = torch.randn(5, 16), torch.randn(16, 16)
    traced = make_fx(layers, tracing_mode="fake")(*given)
    pass_patterns[1].apply(traced.graph)
    traced.recompile()
    assert traced.code.count("aten.add") == 1
    torch.testing.assert_close(traced(*given), layers(*given))

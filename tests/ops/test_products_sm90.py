"""Hopper's own kernel for quantised, grouped and gathered products."""

import numpy as np
import pytest

import ckjit
from ckjit.ops.catalogue import spec_of_call
from tests.ops.quantized import E4M3, assert_product, bytes_in_blocks, gptq, mxfp4, plain
from tests.ops.test_grouped_gemm import by_rows
from tests.support import BF16, FP16, Placed, assert_rounded, f64, require_compiler

N, K = 328, 1376
OPERANDS = {
    "gptq": lambda m: (plain((m, K), FP16), gptq(N, K, 32)),
    "mxfp4": lambda m: (plain((m, K), BF16), mxfp4((N, K))),
    "int8": lambda m: (plain((m, K), BF16), bytes_in_blocks((N, K), np.int8, (1, -1))),
    "uint8": lambda m: (plain((m, K), FP16), bytes_in_blocks((N, K), np.uint8, (1, -1), True)),
    "fp8 blocks": lambda m: (
        bytes_in_blocks((m, K), E4M3, (1, 128)),
        bytes_in_blocks((N, K), E4M3, (128, 128)),
    ),
    "int8 rows": lambda m: tuple(bytes_in_blocks((it, K), np.int8, (1, -1)) for it in (m, N)),
}


def own_instances(op, *arguments, **options):
    found = [it for it in ckjit.instances(op, *arguments, **options) if it.algorithm == "sm90"]
    if not found:
        pytest.skip("the device is no Hopper")
    return found


@pytest.mark.gpu
@pytest.mark.parametrize("format", OPERANDS)
def test_every_instance(device, format):
    """The larger has more tiles than the chip has blocks, and the smaller splits k."""
    for m in (70, 6000):
        a, b = OPERANDS[format](m)
        for instance in own_instances("gemm", a.given, b.given.T):
            assert_product(ckjit.gemm(a.given, b.given.T, instance=instance), a.exact, b.exact.T)


@pytest.mark.gpu
@pytest.mark.parametrize(("order", "n"), [("C", N), ("F", N), ("F", 13 * N)])
def test_n5_every_instance_in_groups(device, order, n):
    """In the widest, each block takes several tiles from the queue."""
    a, b = plain((2300, 200), BF16), plain((9, n, 200), BF16).mT
    weights = np.ascontiguousarray(b.given) if order == "C" else b.given
    ends = np.array([0, 1, 16, 49, 300, 250, 1400, 1913, 2290], np.int32)
    for instance in own_instances("grouped_gemm", a.given, weights, ends):
        out = Placed(np.full((2300, n), np.nan, BF16))
        ckjit.grouped_gemm(a.given, weights, ends, out=out.tensor, instance=instance)
        assert_rounded(out.tensor.numpy(), by_rows(a.exact, b.exact, ends))
        out.assert_guards_intact()


@pytest.mark.gpu
@pytest.mark.parametrize("format", ["plain", "mxfp4", "fp8"])
def test_every_instance_of_a_mixture(device, format):
    x, random = plain((3000, 256), BF16), np.random.default_rng(0)
    make = {
        "plain": lambda shape: plain(shape, BF16),
        "mxfp4": mxfp4,
        "fp8": lambda shape: bytes_in_blocks(shape, E4M3, (128, 128)),
    }[format]
    gate_up, down = make((5, 2 * 192, 256)), make((5, 256, 192))
    weights, experts = random.random((3000, 2), np.float32), random.integers(5, size=(3000, 2))
    gate, up = np.split(x.exact @ gate_up.exact.mT, 2, -1)
    results = f64((np.maximum(gate, 0) * up).astype(BF16)) @ down.exact.mT
    exact = (results[experts, np.arange(3000)[:, None]] * weights[..., None]).sum(1)
    given = x.given, gate_up.given, down.given, weights, experts
    for instance in own_instances("moe", *given, activation="relu"):
        found = f64(ckjit.moe(*given, activation="relu", instance=instance))
        np.testing.assert_allclose(found, exact, 2.0**-7, 2.0**-7 * abs(exact).max())


@pytest.mark.parametrize(
    ("format", "tokens"), [("gptq", 4000), ("fp8 blocks", 4000), ("int8", 20), ("mxfp4", 20)]
)
def test_it_is_the_default_and_its_multiplies_stay_asynchronous(format, tokens):
    require_compiler("sm_90")
    a, b = OPERANDS[format](tokens)
    call = spec_of_call("gemm", (a.given, b.given.T), {}, "sm_90")
    assert call.select().algorithm == "sm90"
    assert "serialized" not in call.plan(call.select()).launches[0].kernel.compile("sm_90").log

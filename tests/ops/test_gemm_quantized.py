"""gemm with Quantized operands."""

import ml_dtypes
import numpy as np
import pytest

import ckjit
from ckjit.ops.catalogue import spec_of_call
from ckjit.targets import LISTED_TARGETS
from tests.ops.quantized import E4M3, assert_product, bytes_in_blocks, gptq, mxfp4, plain
from tests.support import BF16, FP16, FP32, FP64, assert_rounded, f64

WEIGHTS = {
    "gptq": lambda n, k, **more: gptq(n, k, 128, **more),
    "act-order": lambda n, k, **more: gptq(n, k, 64, act_order=True, **more),
    "mxfp4": lambda n, k, **more: mxfp4((n, k), **more),
    "int8": lambda n, k, **more: bytes_in_blocks((n, k), np.int8, (1, -1), **more),
    "uint8": lambda n, k, **more: bytes_in_blocks((n, k), np.uint8, (1, 64), zero=True, **more),
    "fp8": lambda n, k, **more: bytes_in_blocks((n, k), E4M3, (128, 128), **more),
}


def check(a, b, **options):
    assert_product(ckjit.gemm(a.given, b.given, **options), a.exact, b.exact)


@pytest.mark.parametrize("tokens", [3, 21])
@pytest.mark.parametrize(
    ("format", "dtype"),
    [
        ("gptq", BF16),
        ("act-order", FP16),
        ("mxfp4", BF16),
        ("int8", BF16),
        ("uint8", FP16),
        ("fp8", FP16),
    ],
    ids=str,
)
def test_n4_weights_with_a_partial_last_block_and_widely_different_scales(
    device, format, dtype, tokens
):
    weights = WEIGHTS[format](40, 704, octaves=12)
    check(plain((tokens, 704), dtype), weights.mT, dtype="fp32")


@pytest.mark.parametrize("tokens", [2, 70])
@pytest.mark.parametrize("dtype", [E4M3, np.int8], ids=["fp8", "int8"])
def test_n4_block_scaled_products_with_a_block_of_zeros(device, dtype, tokens):
    k = 704 if device.is_simulated else 2880
    a = bytes_in_blocks((tokens, k), dtype, (1, 128), octaves=20)
    b = bytes_in_blocks((136, k), dtype, (128, 128), octaves=20)
    a.given.values[:, 128:256] = a.exact[:, 128:256] = -0.0  # In fp8, the byte 0x80.
    a.given.scale[:, 1] = 0
    check(a, b.mT)


@pytest.mark.parametrize("rows", [16, 32])
@pytest.mark.parametrize("other", [FP16, BF16, E4M3], ids=str)
def test_every_fp8_code_keeps_its_value(device, other, rows):
    """Each is alone in its row, since a NaN spoils all that it is summed with."""
    values = np.zeros((256, 64), np.uint8)
    values[np.arange(256), np.arange(256) % rows] = np.arange(256)
    q = ckjit.Quantized(values.view(E4M3), np.ones((256, 1), FP32), block=(1, -1))
    result = ckjit.gemm(np.ones((rows, 64), other), q.T, dtype="fp32")
    np.testing.assert_array_equal(result[-1], f64(np.arange(256, dtype=np.uint8).view(E4M3)))


@pytest.mark.parametrize("dtype", [FP16, BF16], ids=str)
@pytest.mark.parametrize("format", ["gptq", "mxfp4", "int8"])
def test_every_integer_and_4_bit_code_keeps_its_value(device, format, dtype):
    weights = WEIGHTS[format](16, 256)
    if format == "int8":
        weights.given.values[:, :16] = np.arange(-128, 128).reshape(16, 16)
    else:
        assert len(np.unique(weights.exact[:, :16] / f64(weights.exact[:, :32]).std())) >= 16
    exact = weights.exact if format != "int8" else weights.given.values * f64(weights.given.scale)
    assert_rounded(
        ckjit.gemm(np.eye(16, 256, dtype=dtype), weights.given.T, dtype="fp32"), exact.T[:16]
    )


def test_ocp_fp8_runs_on_the_fp8_matrix_cores_of_gfx942():
    a, b = (bytes_in_blocks((rows, 256), E4M3, (1, 128)).given for rows in (512, 256))
    assert "_in_e4m3fnuz_" in ckjit.instances("gemm", a, b.T, arch="gfx942")[0].id


@pytest.mark.two_cards
def test_every_instance(device):
    a, b = plain((33, 384), BF16), gptq(72, 384, 128).mT
    for instance in ckjit.instances("gemm", a.given, b.given, dtype="fp32"):
        check(a, b, instance=instance.id, dtype="fp32")


@pytest.mark.parametrize("tokens", [5, 40])
def test_the_gate_and_all_of_the_epilogue(device, tokens):
    x, bias, out = plain((tokens, 256), BF16), plain((48,), FP32), plain((tokens, 48), FP32)
    up, gate = (gptq(48, 256, 64, seed=seed).mT for seed in range(2))
    fusion = {"bias": bias.given, "activation": "relu", "alpha": 0.5, "beta": 2, "out": out.given}
    ckjit.gemm(x.given, up.given, gate=gate.given, **fusion)
    gated = np.maximum(x.exact @ gate.exact / 2, 0) * (x.exact @ up.exact / 2 + bias.exact)
    np.testing.assert_allclose(out.given, gated + 2 * out.exact, rtol=1e-6)


@pytest.mark.cpu_and_one_card
@pytest.mark.parametrize("format", ["gptq", "act-order"])
def test_weights_on_the_left_and_a_column_major_result(device, format):
    weights, x = WEIGHTS[format](40, 256), plain((3, 256), FP16).mT
    check(weights, x, dtype="fp32")
    check(weights, x, out=np.empty((40, 3), FP32, order="F"))


@pytest.mark.cpu_and_one_card
@pytest.mark.parametrize("tokens", [1, 24])
def test_a_long_k_is_split(device, tokens):
    check(plain((tokens, 12288), BF16), gptq(16, 12288, 128).mT, dtype="fp32")


@pytest.mark.hardware
def test_int8_sums_do_not_wrap(device):
    k, options = 2**17 + 128, {"block": (1, -1)}
    a = ckjit.Quantized(np.full((64, k), -128, np.int8), np.ones((64, 1), FP32), **options)
    assert (ckjit.gemm(a, a.T, dtype="fp32") == 2**14 * k).all()


@pytest.mark.hardware
def test_any_formats_blocks_sizes_and_orders(device, thorough):
    random = np.random.default_rng(5)

    def drawn(batch, rows, k, may_be_plain):
        if may_be_plain and random.random() < 0.5:
            return plain((*batch, rows, k), [BF16, FP32, FP64, np.int8][random.integers(4)])
        if k and rows and not batch and random.random() < 0.3:
            return gptq(rows, k, int(random.choice([8, 32])), random.random() < 0.5)
        dtype = [np.int8, np.uint8, ml_dtypes.int4, E4M3, ml_dtypes.float8_e5m2][random.integers(5)]
        block = tuple(random.choice([-1, 1, 5, 32], 2).tolist())
        return bytes_in_blocks((*batch, rows, k), dtype, block, zero=random.random() < 0.3)

    for _ in range(100 if thorough else 10):
        m, n, k = random.choice([0, 1, 7, 32, 70, 96], 3, p=[0.05] + [0.19] * 5).tolist()
        batches = [(), (), (2,)]
        a, b = (
            drawn(batches[random.integers(3)], *sides[::order], side == 0)
            for side, sides in enumerate([(m, k), (k, n)])
            for order in [int(random.choice([1, -1]))]
        )
        a, b = (
            it if it.exact.shape[-2:] == wanted else it.mT
            for it, wanted in ((a, (m, k)), (b, (k, n)))
        )
        check(a, b, dtype="fp32")


@pytest.mark.hardware
@pytest.mark.parametrize("block", [(1, 64), (2, 64), (-1, -1)])
def test_a_batch_of_quantised_tokens_shares_its_weights(device, block):
    check(bytes_in_blocks((3, 5, 128), E4M3, block), WEIGHTS["fp8"](24, 128).mT)


@pytest.mark.cpu_and_one_card
def test_many_tokens_may_have_a_copy_for_the_call(device):
    a, b = plain((72, 128), FP16), gptq(40, 128, 32, act_order=True).mT
    ids = [each.id for each in ckjit.instances("gemm", a.given, b.given, dtype="fp32")]
    check(a, b, instance=next(id for id in ids if id.endswith("_dequantized")), dtype="fp32")


@pytest.mark.parametrize("format", WEIGHTS)
def test_no_copy_of_a_weight_is_made_for_64_tokens_or_fewer(format):
    weights = WEIGHTS[format](512, 512).given
    for target in LISTED_TARGETS:
        for tokens in (1, 17, 64):
            for b in (weights, weights.T):
                call = spec_of_call("gemm", (np.ones((tokens, 512), BF16), b), {}, target.name)
                slots = {it.name for each in call.instances() for it in call.plan(each).workspace}
                assert slots <= {"partials", "ordered"}


def test_a_gate_is_quantised_as_b_is():
    x, b = plain((2, 64), BF16).given, gptq(8, 64, 32).given.T
    with pytest.raises(TypeError, match="gate and b differ in format, block or order"):
        ckjit.gemm(x, b, gate=gptq(8, 64, 64).given.T)
    with pytest.raises(ValueError, match=r"did you mean b\.T"):
        ckjit.gemm(x, b.T)

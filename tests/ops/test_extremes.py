"""Values and lengths at the ends of what the types hold."""

import numpy as np
import pytest

import ckjit
from ckjit.core.fusion import ACTIVATIONS
from tests.ops import references
from tests.support import BF16, FP32, FP64, f64, normal


def ulps(found, exact):
    return np.max(np.abs(f64(found) - exact) / np.spacing(np.abs(exact).astype(FP32)))


@pytest.mark.two_cards
def test_f11_a_long_sum_of_int8_products_does_not_wrap(device):
    a = np.full((1, 140_000), -128, np.int8)
    assert ckjit.gemm(a, a.T, dtype="int64") == 2_293_760_000
    assert ckjit.gemm(a, a.T) == 2**31 - 1
    assert ckjit.gemm(a, a.T, scale_a=np.ones(1, FP32), dtype="fp32") == 2_293_760_000


@pytest.mark.hardware
@pytest.mark.every_card
def test_f11_nor_in_any_instance_that_is_told_not_to_split(device):
    a, b = np.full((16, 2**17), -128, np.int8), np.full((16, 2**17), -128, np.int8)
    for instance in ckjit.instances(ckjit.gemm, a, b.T, dtype="int64"):
        assert (ckjit.gemm(a, b.T, dtype="int64", instance=f"{instance.id}_split1") == 2**31).all()


def test_f11_a_sum_that_cannot_be_split_is_refused():
    a = np.broadcast_to(np.int8(1), (1, 2**34))
    with pytest.raises(ValueError, match="must be split lest it wrap"):
        ckjit.gemm(a, a.T)


@pytest.mark.hardware
@pytest.mark.every_card
@pytest.mark.parametrize("order", "CF")
def test_f12_every_instance_of_batchnorm_keeps_a_large_mean(device, order):
    x = np.asarray(1000 + normal((36_640, 8), FP64), BF16, order=order)
    _, mean, inv_std = references.standardised(x, 0)
    for instance in ckjit.instances(ckjit.batchnorm, x, return_stats=True):
        _, *found = ckjit.batchnorm(x, return_stats=True, instance=instance)
        assert ulps(found[0], mean) < 8, instance.id
        np.testing.assert_allclose(found[1], inv_std, rtol=2e-5, err_msg=instance.id)


@pytest.mark.two_cards
def test_f12_one_thread_to_a_channel_forward_and_backward(device):
    x = (1000 + normal((9000, 8), FP64)).astype(BF16)
    dy = (1 + normal(x.shape, FP64, 1) / 8).astype(FP32)
    mean = ckjit.batchnorm(x, return_stats=True, instance="threadwise")[1]
    assert ulps(mean, f64(x).mean(0)) < 4
    assert ulps(ckjit.batchnorm_backward(dy, x, instance="threadwise")[2], f64(dy).sum(0)) < 4


@pytest.mark.hardware
@pytest.mark.every_card
@pytest.mark.parametrize(
    ("op", "skips_nan"), [("sum", False), ("norm2", False), ("var", False), ("mean", True)]
)
def test_f12_every_instance_of_a_long_reduction(device, op, skips_nan):
    x = np.where(np.arange(2**21) % 3, 0.1, 0.7).astype(FP32)
    arguments, exact = {"propagate_nan": not skips_nan}, references.reduced(x, op)
    for instance in ckjit.instances(ckjit.reduce, x, op, **arguments):
        assert ulps(ckjit.reduce(x, op, **arguments, instance=instance), exact) < 32, instance.id


@pytest.mark.hardware
@pytest.mark.every_card
def test_f12_every_instance_of_layernorm_down_long_columns(device):
    x = (1000 + normal((2**19, 32), FP64)).astype(BF16)
    for instance in ckjit.instances(ckjit.layernorm, x, axis=0, return_stats=True):
        mean = ckjit.layernorm(x, axis=0, return_stats=True, instance=instance)[1]
        assert ulps(mean, f64(x).mean(0)) < 8, instance.id


@pytest.mark.gpu
def test_f12_the_fused_batchnorm_of_very_many_rows(device, torch, place):
    if not device.name.startswith("cuda"):
        pytest.skip("it is NVIDIA's")
    x = (1000 + torch.randn(2**24, 64, device=place)).bfloat16()
    mean = ckjit.batchnorm(x, return_stats=True, instance="fused")[1]
    assert ulps(mean.cpu(), x.mean(0, dtype=torch.float64).cpu().numpy()) < 4


@pytest.mark.two_cards
@pytest.mark.parametrize(("shape", "axis"), [((3,), 0), ((40, 3), 1), ((9, 300), 1), ((9, 64), 0)])
def test_f14_any_byte_but_0_is_true(device, shape, axis):
    mask = np.resize(np.array([2, 0, 255, 1, 128], "u1"), shape).view(bool)
    truth = mask.view("u1") != 0
    np.testing.assert_array_equal(ckjit.reduce(mask, "sum", axis), truth.sum(axis))
    np.testing.assert_array_equal(ckjit.reduce(mask, "argmax", axis), truth.argmax(axis))


@pytest.mark.two_cards
def test_f14_also_in_an_expressions_inputs(device):
    mask = np.resize(np.array([2, 0, 255], "u1"), (8, 16)).view(bool)
    truth, x = mask.view("u1") != 0, np.ones((8, 16), FP32)
    inputs, exact = {"m": mask, "r": mask[:, :1]}, truth + 2 * truth[:, :1]
    product = ckjit.gemm(x[:, :4], x[:4], epilogue="m + 2 * r", inputs=inputs)
    np.testing.assert_array_equal(product, exact)
    np.testing.assert_array_equal(ckjit.rmsnorm(x, epilogue="m + 2 * r", inputs=inputs), exact)


def test_f14_an_array_with_no_axes_has_axis_0(torch):
    x = torch.tensor(3.0, requires_grad=True)
    for axis in (0, -1, (0,)):
        assert ckjit.reduce(np.float32(3), "sum", axis, keepdims=True).tolist() == 3
        assert torch.autograd.grad(ckjit.torch.reduce(x, "mean", axis), x)[0] == 1
    with pytest.raises(ValueError, match="axis 1 is out of range"):
        ckjit.reduce(np.float32(3), "sum", 1)


@pytest.mark.two_cards
@pytest.mark.parametrize(("dtype", "length"), [(FP32, 4), (FP32, 3000), (FP64, 300)], ids=str)
def test_f15_a_variance_that_overflows_is_infinite(device, dtype, length):
    most = np.finfo(dtype).max
    large = 20 * np.sqrt(most)
    pairs = [(large, -large), (most, -most), (most, most), (np.inf, 1), (np.nan, most)]
    x = np.zeros((len(pairs) + 1, length), dtype)
    x[:-1, 0], x[:-1, length // 2], x[-1] = *np.transpose(pairs), most
    for op, instance in [("var", None), ("std", "twocall")]:
        found = ckjit.reduce(x, op, 1, instance=instance)
        np.testing.assert_array_equal(found, [np.inf] * 3 + [np.nan] * 2 + [0])
    skipping = ckjit.reduce(x, "var", 1, propagate_nan=False)
    np.testing.assert_array_equal(skipping, [np.inf] * 3 + [np.nan, np.inf, 0])


@pytest.mark.two_cards
def test_f15_activations_and_their_slopes_far_from_0(device):
    x = np.array([3e38, 1e20, 1e13, 100, -100, -1e13, -1e20, -3e38], FP32)
    calls = "".join(
        f"y[{16 * at}] = ckjit::activation::{name}(x[i]);"
        f"y[{16 * at + 8}] = ckjit::slope::{name}(x[i]);"
        for at, name in enumerate(ACTIVATIONS)
    )
    kernel = ckjit.Template(f"""
        #include "common/activations.h"
        __global__ void far(const float* x, float* y) {{ int i = threadIdx.x; y += i; {calls} }}
    """).specialize()
    kernel.launch(1, 8, x, found := np.empty((len(ACTIVATIONS), 2, 8), FP32))
    for name, (values, slopes) in zip(ACTIVATIONS, found, strict=True):
        is_bounded = name in ("sigmoid", "tanh")
        np.testing.assert_allclose(values, references.ACTIVATIONS[name](f64(x)), 1e-7, 1e-30)
        np.testing.assert_allclose(slopes, (x > 0) * (not is_bounded), 0, 1e-30, err_msg=name)

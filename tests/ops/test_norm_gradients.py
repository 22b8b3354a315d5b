"""What is particular to layernorm_backward and rmsnorm_backward, and to fused batchnorm."""

import numpy as np
import pytest

import ckjit
from tests.ops.references import standardised
from tests.support import BF16, FP16, FP32, FP64, assert_close, f64, normal


def exact(dy, x, weight, axis, centred):
    standard, _, inverse = standardised(x, axis, centred=centred)
    scaled = f64(dy) * np.expand_dims(f64(weight), 1 - axis)
    tilt, shift = ((scaled * it).mean(axis, keepdims=True) for it in (standard, centred))
    dx = (scaled - shift - standard * tilt) * np.expand_dims(inverse, axis)
    return dx, (f64(dy) * standard).sum(1 - axis), f64(dy).sum(1 - axis)


@pytest.mark.parametrize(
    ("op", "shape", "axis", "dtype", "instance"),
    [
        ("layernorm", (77, 768), 1, BF16, None),
        ("rmsnorm", (21, 4096), 1, FP16, None),
        ("layernorm", (3001, 3), 1, FP32, None),
        ("rmsnorm", (37, 70), 0, FP32, None),
        ("layernorm", (5, 9001), 1, FP64, "chunked"),
        ("rmsnorm", (5, 20_000), 1, FP32, "split"),
        ("layernorm", (1500, 5), 0, FP32, "chunked"),
    ],
)
def test_every_way_to_sum_the_columns(device, op, shape, axis, dtype, instance):
    dy, x, passed = (normal(shape, dtype, seed) for seed in range(3))
    weight, function = normal((shape[axis],), dtype), getattr(ckjit, f"{op}_backward")
    over = ckjit.tensor(dy)
    dx, *others = function(
        over, x, weight, dresidual=passed, axis=axis, out=over, instance=instance
    )
    expected = exact(dy, x, weight, axis, op == "layernorm")
    assert_close(dx, expected[0] + f64(passed), 1e-3 if shape[axis] == 3 else 1e-5)
    for found, wanted in zip(others, expected[1:], strict=False):
        assert_close(found, wanted, 1e-12 if dtype == FP64 else 2e-4)


@pytest.mark.two_cards
def test_k6_a_large_mean_and_the_same_bits_every_time(device):
    dy, x, weight = normal((300, 512), FP32), normal((300, 512), FP32, 1) + 1e4, np.ones(512, FP32)
    first, second = (ckjit.layernorm_backward(dy, x, weight) for _ in range(2))
    for found, again, wanted in zip(first, second, exact(dy, x, weight, 1, True), strict=True):
        np.testing.assert_array_equal(found, again)
        np.testing.assert_allclose(found, wanted, atol=2e-3 * np.abs(wanted).max())


@pytest.mark.cpu_and_one_card
def test_no_rows_give_zeros(device):
    dx, dweight, dbias = ckjit.layernorm_backward(*[np.ones((0, 8), FP32)] * 2)
    assert (dx.shape, dweight.tolist(), dbias.tolist()) == ((0, 8), [0] * 8, [0] * 8)


@pytest.mark.parametrize(
    ("shape", "axis", "has_residual"),
    [((900, 64), 1, False), ((50, 7, 9), 2, True), ((6, 5, 200), 1, True)],
)
def test_batchnorm_with_a_residual_and_an_activation(device, torch, shape, axis, has_residual):
    x, residual, dy = (normal(shape, FP16, seed) for seed in range(3))
    weight, bias = (normal((shape[axis],), FP32, seed) for seed in range(2))
    leaves = [torch.tensor(f64(it), requires_grad=True) for it in (x, weight, bias, residual)]
    normalised = torch.nn.functional.batch_norm(
        leaves[0].movedim(axis, 1), None, None, *leaves[1:3], True
    )
    y = torch.nn.functional.gelu(normalised.movedim(1, axis) + leaves[3] * has_residual)
    y.backward(torch.tensor(f64(dy)))

    fused = {"bias": bias, "channel_axis": axis, "activation": "gelu"}
    fused |= {"residual": residual} if has_residual else {}
    can_fuse = device.name != "cpu" and not has_residual
    instance = "fused" if can_fuse else None
    found, mean, inv_std = ckjit.batchnorm(x, weight, **fused, return_stats=True, instance=instance)
    assert_close(found, y.detach().numpy())
    for saved in ({}, {"mean": mean, "inv_std": inv_std}):
        gradients = ckjit.batchnorm_backward(dy, x, weight, **fused, **saved, instance="twocall")
        for ours, leaf in zip(gradients, leaves[: 3 + has_residual], strict=True):
            assert_close(ours, leaf.grad.numpy(), 2e-4)


@pytest.mark.parametrize("name", ["bias", "residual"])
def test_batchnorm_backward_takes_nothing_that_it_would_ignore(name):
    x = np.ones((4, 4), FP32)
    with pytest.raises(ValueError, match=f"{name} is given, but with no activation"):
        ckjit.batchnorm_backward(x, x, **{name: x if name == "residual" else x[0]})

"""What is particular to groupnorm. tests/conformance has the rest."""

import numpy as np
import pytest

import ckjit
from tests.support import BF16, FP16, FP32, assert_close, f64, normal


def by_pytorch(torch, x, groups, weight, bias, axis, dy):
    """Returns the result after SiLU, and the three gradients."""
    leaves = [torch.tensor(f64(each), requires_grad=True) for each in (x, weight, bias)]
    functions = torch.nn.functional
    y = functions.group_norm(leaves[0].movedim(axis, 1).contiguous(), groups, *leaves[1:])
    (y := functions.silu(y).movedim(1, axis)).backward(torch.tensor(f64(dy)))
    return y.detach().numpy(), *(each.grad.numpy() for each in leaves)


@pytest.mark.parametrize(
    ("shape", "groups", "axis", "dtype", "order", "instances"),
    [
        ((2, 900, 320), 32, 2, FP16, "C", ("twocall", "twocall")),
        ((3, 12, 8, 8), 3, 1, BF16, "C", ("resident", None)),
        ((5, 6, 49), 6, 1, FP32, "C", ("blockwise", "threadwise")),
        ((8, 6, 50), 2, 1, FP32, "F", ("twocall", "twocall")),
        ((70, 24), 1, 1, FP32, "C", (None, None)),
    ],
)
def test_both_ways(device, torch, shape, groups, axis, dtype, order, instances):
    x, dy = np.asarray(normal(shape, dtype), order=order), normal(shape, dtype, 1)
    weight, bias = (normal((shape[axis],), dtype, seed) for seed in range(2))
    shared = {"weight": weight, "bias": bias, "channel_axis": axis, "activation": "silu"}
    y, mean, inv_std = ckjit.groupnorm(
        x, groups, **shared, return_stats=True, instance=instances[0]
    )
    saved = {"mean": mean, "inv_std": inv_std} if dtype != FP32 else {}
    gradients = ckjit.groupnorm_backward(dy, x, groups, **shared, **saved, instance=instances[1])
    exact = by_pytorch(torch, x, groups, weight, bias, axis, dy)
    for found, wanted in zip((y, *gradients), exact, strict=True):
        assert_close(found, wanted, 3e-4)


@pytest.mark.hardware
def test_more_samples_than_a_grid_has_rows_with_a_large_mean(device):
    x = normal((66_000, 2, 4), FP32) + np.float32(1000)
    exact = (f64(x) - f64(x).mean((1, 2), keepdims=True)) / np.sqrt(
        f64(x).var((1, 2), keepdims=True) + 1e-5
    )
    assert_close(ckjit.groupnorm(x, 1, channel_axis=1, instance="threadwise"), exact, 2e-3)


@pytest.mark.parametrize("shape", [(0, 4, 3), (2, 4, 0), (2, 0, 3)])
def test_empty_arrays(shape):
    x = np.ones(shape, FP32)
    y, mean, _ = ckjit.groupnorm(x, 2, channel_axis=1, return_stats=True)
    assert (y.shape, mean.shape, np.isnan(mean).all()) == (shape, (shape[0], 2), True)
    _, dweight, dbias = ckjit.groupnorm_backward(x, x, 2, channel_axis=1)
    assert dweight.tolist() == dbias.tolist() == [0] * shape[1]


@pytest.mark.parametrize(
    ("changed", "message"),
    [
        ({"groups": 4}, "a divisor of the 6 channels"),
        ({"groups": 0}, "a divisor"),
        ({"groups": 2.0}, "one integer"),
        ({"channel_axis": None}, "1 for NCHW.*-1 for NHWC"),
        ({"channel_axis": 0}, "the batch's"),
        ({"weight": np.ones(3, FP32)}, "one value for each channel"),
    ],
)
def test_a_mistake_is_named(changed, message):
    with pytest.raises(ckjit.Error, match=message):
        ckjit.groupnorm(np.ones((2, 6, 5), FP32), **{"groups": 3, "channel_axis": 1} | changed)


def test_a_manifest_must_give_the_groups():
    with pytest.raises(ValueError, match="it has no groups"):
        ckjit.warm({"groupnorm": {"dtype": "fp16", "shape": [4, 8]}}, dry_run=True)

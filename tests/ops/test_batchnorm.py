import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ckjit
from ckjit.arrays.call import Call
from ckjit.core import axes
from tests.ops import references
from tests.support import (
    BF16,
    FLOATS,
    FP16,
    FP32,
    FP64,
    Placed,
    assert_close,
    f64,
    instances_of,
    normal,
    request_of,
)


def parameters(channels, dtype=FP32):
    """A weight, a bias, a running mean and a running variance."""
    *signed, var = (normal((channels,), FP64, seed) for seed in range(1, 5))
    return [each.astype(dtype) for each in (*signed, abs(var) + 0.5)]


def assert_all_close(results, expected, error=1e-4):
    for result, exact in zip(results, expected, strict=True):
        assert_close(result, exact, error)


def check_training(x, axis, dtype=FP32, **options):
    weight, bias, mean, var = parameters(x.shape[axis], dtype)
    running = {"running_mean": mean.copy(), "running_var": var.copy()}
    results = ckjit.batchnorm(
        x, weight, bias, **running, training=True, channel_axis=axis, return_stats=True, **options
    )
    assert_all_close(results, references.batchnorm(x, weight, bias, axis))
    values, over = f64(x), references.batch_axes(x, axis)
    unbiased = values.var(over, ddof=1) if values.size > len(mean) else 0
    assert_close(running["running_mean"], 0.9 * f64(mean) + 0.1 * values.mean(over))
    assert_close(running["running_var"], 0.9 * f64(var) + 0.1 * unbiased)


def check_inference(x, axis, dtype=FP32, **options):
    weight, bias, mean, var = every = parameters(x.shape[axis], dtype)
    y = ckjit.batchnorm(
        x,
        weight,
        bias,
        running_mean=mean,
        running_var=var,
        training=False,
        channel_axis=axis,
        **options,
    )
    assert_close(y, references.batchnorm_inference(x, *parameters(len(mean), dtype), axis))
    assert_all_close(every, map(f64, parameters(len(mean), dtype)), 0)


def check_backward(x, axis, dtype=FP32, dy=None, **options):
    weight = parameters(x.shape[axis], dtype)[0]
    dy = normal(x.shape, x.dtype, 9) if dy is None else dy
    results = ckjit.batchnorm_backward(dy, x, weight, channel_axis=axis, **options)
    assert results[0].dtype == dy.dtype
    assert_all_close(results, references.batchnorm_backward(dy, x, weight, axis), 5e-4)


CHECKS = [check_training, check_inference, check_backward]


@pytest.mark.parametrize("check", CHECKS)
@pytest.mark.parametrize(
    ("shape", "axis"), [((20, 9, 11, 72), -1), ((9, 5, 16, 24), 1)], ids=["nhwc", "nchw"]
)
def test_both_layouts(device, check, shape, axis):
    check(normal(shape, FP16), axis)


@pytest.mark.two_cards
@pytest.mark.parametrize(
    ("shape", "axis"),
    [
        ((70, 24), 1),
        ((1003, 3), 1),
        ((9, 5, 7), 1),
        ((3, 2, 4, 6, 8), 1),
        ((1, 3, 999), 1),
        ((1, 8), 1),
    ],
    ids=str,
)
def test_ranks_and_odd_sizes(device, shape, axis):
    for check in CHECKS if device.is_fast else (check_training, check_backward):
        check(normal(shape, BF16), axis)


@pytest.mark.two_cards
@pytest.mark.parametrize(
    ("shape", "axis"), [((1501, 3), 1), ((400, 40), 1), ((3, 5, 1001), 1)], ids=str
)
def test_every_algorithm(device, shape, axis):
    x = ckjit.tensor(values := normal(shape, FP32))
    weight, bias, mean, var = map(ckjit.tensor, parameters(shape[axis]))
    running = {"running_mean": mean, "running_var": var, "training": True}
    requests = {
        check_training: request_of("batchnorm", x, weight, bias, **running, channel_axis=axis),
        check_backward: request_of("batchnorm_backward", x, x, weight, channel_axis=axis),
    }
    for check, request in requests.items():
        instances = instances_of(request, device.target)
        for instance in instances if device.is_fast else instances[-1:]:
            check(values, axis, instance=instance.id)


@pytest.mark.two_cards
def test_any_views_and_types(device):
    @settings(max_examples=4 if device.is_simulated else 45 if device.is_fast else 15)
    @given(st.data(), st.sampled_from(CHECKS), st.sampled_from([*FLOATS, FP64]), st.booleans())
    def agrees(data, check, dtype, has_fp32_parameters):
        shape = data.draw(st.lists(st.sampled_from([3, 5, 8, 16]), min_size=2, max_size=4))
        index = tuple(slice(None, None, data.draw(st.sampled_from([1, 1, 1, -1]))) for _ in shape)
        order = data.draw(st.permutations(range(len(shape))))
        x = ckjit.tensor(normal(shape, dtype))[index].transpose(order)
        check(x, data.draw(st.sampled_from(order)), FP32 if has_fp32_parameters else dtype)

    agrees()


@pytest.mark.two_cards
def test_dy_may_be_fp32_or_broadcast_and_the_statistics_saved(device):
    x = normal((300, 24), BF16)
    _, mean, inv_std = ckjit.batchnorm(x, return_stats=True)
    check_backward(x, 1, BF16, normal(x.shape, FP32, 9), mean=mean, inv_std=inv_std)
    check_backward(x, 1, dy=np.broadcast_to(normal((300, 1), BF16), x.shape))


@pytest.mark.two_cards
def test_saved_statistics_are_used_as_given(device):
    x, dy = normal((300, 24), FP32), normal((300, 24), FP32, 9)
    _, _, mean, inv_std = parameters(24)
    dweight = ckjit.batchnorm_backward(dy, x, mean=mean, inv_std=inv_std)[1]
    assert_close(dweight, (f64(dy) * (x - mean) * inv_std).sum(0), 1e-3)


@pytest.mark.two_cards
def test_momentum_and_a_biased_running_variance_in_one_array(device):
    x, both = normal((5, 24), FP32), ckjit.tensor(np.ones((24, 2), FP32))
    running = {"running_mean": both[:, 0], "running_var": both[:, 1], "training": True}
    ckjit.batchnorm(x, **running, momentum=0.25, unbiased_running_var=False)
    assert_close(both, 0.75 + 0.25 * np.stack([f64(x).mean(0), f64(x).var(0)], 1))


@pytest.mark.two_cards
@pytest.mark.parametrize(("shape", "axis"), [((3000, 8), 1), ((3, 4, 2000), 1)], ids=str)
def test_a_large_mean_and_constant_channels(device, shape, axis):
    x, dy = normal(shape, FP32) + 1e4, normal(shape, FP32, 9)
    x[:, 1] = 1e4 / 3
    ones = np.ones(shape[1])
    y, _, inv_std = ckjit.batchnorm(x, channel_axis=axis, return_stats=True)
    expected, _, exact_inv_std = references.batchnorm(x, ones, 0 * ones, axis)
    assert_close(y, expected, 3e-3)
    np.testing.assert_allclose(inv_std, exact_inv_std, 2e-4)
    assert not y[:, 1].any()
    dx = ckjit.batchnorm_backward(dy, x, channel_axis=axis)[0]
    np.testing.assert_allclose(dx, references.batchnorm_backward(dy, x, ones, axis)[0], 1e-3, 1e-3)


@pytest.mark.two_cards
@pytest.mark.parametrize("name", ["x", "dy", "out"])
def test_misaligned_after_aligned(device, name):
    values = {"x": normal((24, 72), FP16), "dy": normal((24, 72), FP16, 9)}
    values["out"] = np.full((24, 72), np.nan, FP16)
    for placement in [{}, *({"offset": offset} for offset in range(1, 8)), {"pitch": 1025}]:
        x, dy, out = (
            Placed(values[each], **(placement if each == name else {})) for each in values
        )
        check_backward(x.tensor, 1, dy=dy.tensor, out=out.tensor)
        if name != "dy":
            check_training(x.tensor, 1, out=out.tensor)
        out.assert_guards_intact()


@pytest.mark.two_cards
def test_in_place_with_no_copy_and_other_overlaps(device, monkeypatch):
    values, ones = normal((300, 24), FP32), np.ones(24)
    x = ckjit.tensor(values)
    ckjit.batchnorm(x[:-1], out=x[1:])
    assert_close(x[1:], references.batchnorm(values[:-1], ones, 0 * ones, 1)[0])

    monkeypatch.delattr(Call, "private_copy")
    x, dy = ckjit.tensor(values), ckjit.tensor(gradient := normal((300, 24), FP32, 9))
    ckjit.batchnorm_backward(dy, x, out=dy)
    assert_close(dy, references.batchnorm_backward(gradient, values, ones, 1)[0])
    assert ckjit.batchnorm(x, out=x) is x
    assert_close(x, references.batchnorm(values, ones, 0 * ones, 1)[0])


@pytest.mark.two_cards
def test_64_bit_offsets(device, monkeypatch):
    monkeypatch.setattr(axes, "_NARROW_LIMIT", 0)
    check_training(normal((11, 7, 13), FP32), 1)


@pytest.mark.two_cards
def test_an_empty_batch_changes_nothing(device):
    x, running = np.empty((0, 8), FP32), np.ones((2, 8), FP32)
    options = {"running_mean": running[0], "running_var": running[1], "training": True}
    y, mean, _ = ckjit.batchnorm(x, **options, return_stats=True)
    assert y.shape == (0, 8)
    assert np.isnan(mean).all()
    assert (running == 1).all()
    assert not np.any(ckjit.batchnorm_backward(x, x)[1:])
    assert ckjit.batchnorm(x.T).shape == (8, 0)


@pytest.mark.hardware
def test_70000_channels(device):
    for shape in [(4, 70_000), (3, 70_000, 5)]:
        x = normal(shape, FP32)
        check_training(x, 1)
        check_inference(x, 1)


@pytest.mark.gpu
@pytest.mark.parametrize(
    "shape", [(70_001, 72), (300_001, 64), (50_001, 520), (3, 40_008)], ids=str
)
def test_more_than_the_chip_holds_or_several_rounds(device, shape):
    check_training(normal(shape, FP16), 1)


def in_registers(x):
    return next(each.id for each in ckjit.instances("batchnorm", x) if "_items" in each.id)


@pytest.mark.one_card
@pytest.mark.parametrize("order", ["together", "reverse"])
def test_fused_blocks_take_over_from_those_that_have_not_started(device, monkeypatch, order):
    values = normal((600, 72), FP16)
    x = ckjit.tensor(values)
    assert ckjit.instances("batchnorm", x)[0].id == in_registers(x)
    all_at_once = ckjit.batchnorm(x).numpy()
    monkeypatch.setattr("amdsim.launch.LANES_PER_BATCH", 2 * 256)
    monkeypatch.setenv("AMDSIM_ORDER", order)
    check_training(values, 1)
    np.testing.assert_array_equal(ckjit.batchnorm(x, out=x), all_at_once)


@pytest.mark.gpu
@pytest.mark.parametrize("shape", [(100, 24), (9001, 72), (100_001, 256), (3, 40_008)], ids=str)
def test_fused_in_registers_in_place_and_again(device, shape):
    x = ckjit.tensor(values := normal(shape, FP16))
    fused, ones = {"instance": in_registers(x)}, np.ones(shape[1])
    first = ckjit.batchnorm(x, **fused).numpy()
    assert_close(first, references.batchnorm(values, ones, 0 * ones, 1)[0], 1e-4)
    for out in (None, None, x):
        np.testing.assert_array_equal(ckjit.batchnorm(x, out=out, **fused), first)


@pytest.mark.hardware
def test_agrees_with_pytorch_and_keeps_channels_last(device, place, torch):
    x, dy = (
        torch.tensor(normal((6, 16, 5, 7), FP32, seed)).to(place, memory_format=torch.channels_last)
        for seed in (0, 9)
    )
    weight, bias, mean, var = (torch.tensor(each).to(place) for each in parameters(16))
    running = {"running_mean": mean.clone(), "running_var": var.clone()}
    y = ckjit.batchnorm(x, weight, bias, **running, training=True, channel_axis=1)
    gradients = ckjit.batchnorm_backward(dy, x, weight, channel_axis=1)

    leaves = [each.requires_grad_() for each in (x, weight, bias)]
    expected = torch.nn.functional.batch_norm(x, mean, var, weight, bias, True)
    assert y.stride() == gradients[0].stride() == x.stride()
    torch.testing.assert_close([y, *running.values()], [expected, mean, var])
    torch.testing.assert_close(gradients, torch.autograd.grad(expected, leaves, dy))

"""Past the limits of a grid and of 32 bits. test_planning.py checks the same launches for AMD."""

import pytest

import ckjit

pytestmark = pytest.mark.gpu
ROWS = [2**21 + 3, 2**22 + 3]
"""Of 1024 elements: over 2^31 in all, and over 2^32."""


def assert_near(torch, result, expected):
    torch.testing.assert_close(result.double(), expected, rtol=2e-3, atol=2e-3)


@pytest.mark.parametrize("rows", ROWS)
def test_reduce(device, large_place, torch, rows):
    x = torch.zeros((rows, 1024), device=large_place, dtype=torch.float16)
    x[-1, -1], x[2**21 + 1, 5] = 5, 3
    assert ckjit.reduce(x, "sum").item() == 8
    assert ckjit.reduce(x, "argmax").item() == x.numel() - 1
    assert ckjit.reduce(x[:-1], "argmax").item() == 2**31 + 1029
    assert torch.equal(ckjit.reduce(x, "max", 0), x.amax(0))
    assert torch.equal(ckjit.reduce(x, "max", 1), x.amax(1))
    assert ckjit.reduce(x.view(-1, 2), "max", 1)[-2:].tolist() == [0, 5]
    assert ckjit.reduce(x.view(-1, 2), "argmax", 0).tolist() == [0, x.numel() // 2 - 1]
    assert ckjit.reduce(x.view(torch.uint8).fill_(255), "sum").item() == 255 * 2 * x.numel()


def test_layernorm_of_more_rows_than_a_grid_has_threads(device, place, torch):
    x = torch.randn((2**24 + 1, 3), device=place)
    expected = (x - x.mean(1, True)).double() / (x.double().var(1, False, True) + 1e-5).sqrt()
    assert_near(torch, ckjit.layernorm(x), expected)


@pytest.mark.parametrize("rows", ROWS)
def test_layernorm(device, large_place, torch, rows):
    x = torch.randn((rows, 1024), device=large_place, dtype=torch.float16)
    expected = torch.nn.functional.layer_norm(x[-9:].double(), (1024,))
    assert_near(torch, ckjit.layernorm(x)[-9:], expected)
    # Over this many normal values the mean is 0 and the variance 1.
    assert_near(torch, ckjit.layernorm(x.view(-1))[-9:], x[-1, -9:].double())


@pytest.mark.parametrize("rows", ROWS)
def test_batchnorm(device, large_place, torch, rows):
    x = torch.ones((rows, 1024), device=large_place, dtype=torch.float16)
    x[rows // 2 :] = 3
    y, mean, inv_std = ckjit.batchnorm(x, return_stats=True)
    assert_near(torch, mean, torch.full_like(mean, 2).double())
    assert_near(torch, y[[0, -1]], x[[0, -1]].double() - 2)
    dx, dweight, _ = ckjit.batchnorm_backward(y, x, mean=mean, inv_std=inv_std, out=y)
    assert_near(torch, dweight, torch.full_like(mean, rows).double())
    assert dx[[0, -1]].abs().max() < 2e-3

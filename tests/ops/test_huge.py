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


def test_n8_logits_past_32_bits_with_a_gradient_in_place(device, large_place, torch):
    logits = torch.randn((2**16 + 3, 2**16 + 1), device=large_place, dtype=torch.bfloat16)
    target = torch.randint(2**16 + 1, logits.shape[:1], device=large_place)
    last = logits[-3:].double().requires_grad_()
    expected = torch.nn.functional.cross_entropy(last, target[-3:], reduction="none")
    expected.sum().backward()
    logs = ckjit.softmax(logits, log=True)[-3:]
    torch.testing.assert_close(logs, last.detach().log_softmax(1).bfloat16())
    loss, lse = ckjit.cross_entropy(logits, target, reduction="none", return_lse=True, dtype="fp32")
    assert_near(torch, loss[-3:], expected.detach())
    ckjit.cross_entropy_backward(loss.fill_(1), logits, target, lse, reduction="none", out=logits)
    assert_near(torch, logits[-3:], last.grad)


def test_n8_the_other_row_operations_past_31_bits(device, large_place, torch):
    x = torch.randn((ROWS[0], 8, 128), device=large_place, dtype=torch.float16)
    last, angles = x[-3:].double(), torch.ones(64, device=large_place)
    assert_near(torch, ckjit.elementwise("2 * x", {"x": x})[-3:], 2 * last)
    assert_near(torch, ckjit.rope(x, angles, 0 * angles)[-3:], last)
    grouped = torch.nn.functional.group_norm(last, 2)
    assert_near(torch, ckjit.groupnorm(x, 2, channel_axis=1)[-3:], grouped)
    dx, _, dbias = ckjit.layernorm_backward(x[:1].expand_as(x), x)
    torch.testing.assert_close(dbias, x[0].float().sum(0) * len(x), rtol=1e-4, atol=10)
    assert_near(torch, dx[-3:], ckjit.layernorm_backward(x[:1].double().expand_as(last), last)[0])

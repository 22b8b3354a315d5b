"""The drop-in modules, against PyTorch's."""

import pytest

import ckjit
from tests.models.comparing import assert_near, assert_same_gradients, operations_run, shaken

CASES = [
    ("Linear", (24, 16), {}, (3, 5, 24), "gemm"),
    ("Linear", (24, 16), {"bias": False}, (24,), "gemm"),
    ("LayerNorm", (24,), {}, (3, 5, 24), "layernorm"),
    ("LayerNorm", ((5, 24),), {"elementwise_affine": False}, (3, 5, 24), "layernorm"),
    ("RMSNorm", (24,), {}, (3, 5, 24), "rmsnorm"),
    ("GroupNorm", (2, 6), {}, (3, 6, 4, 5), "groupnorm"),
    ("BatchNorm2d", (6,), {"momentum": 0.3}, (3, 6, 4, 5), "batchnorm"),
    ("BatchNorm2d", (6,), {"track_running_stats": False}, (3, 6, 4, 5), "batchnorm"),
    ("BatchNorm2d", (6,), {"momentum": None}, (3, 6, 4, 5), None),
]


def both(torch, name, arguments, options, place="cpu"):
    torch.manual_seed(0)
    theirs = shaken(getattr(torch.nn, name)(*arguments, **options)).to(place)
    ours = getattr(ckjit.torch.nn, name)(*arguments, **options).to(place)
    ours.load_state_dict(theirs.state_dict())
    return ours, theirs


@pytest.mark.hardware
@pytest.mark.parametrize(("name", "arguments", "options", "shape", "op"), CASES)
def test_results_gradients_and_state(torch, place, name, arguments, options, shape, op):
    ours, theirs = both(torch, name, arguments, options, place)
    for training in (True, False):
        x = torch.randn(shape, device=place)
        inputs = [x.clone().requires_grad_() for _ in "ab"]
        with operations_run() as run:
            found = ours.train(training)(inputs[0])
        expected = theirs.train(training)(inputs[1])
        assert run == ({op} if op else set())
        assert found.stride() == expected.stride()
        assert_near(found, expected)
        incoming = torch.randn_like(expected)
        found.backward(incoming), expected.backward(incoming)
        assert_near(inputs[0].grad, inputs[1].grad)
        assert_same_gradients(ours, theirs)
        torch.testing.assert_close(ours.state_dict(), theirs.state_dict())


@pytest.mark.hardware
@pytest.mark.parametrize(("name", "arguments", "options", "shape", "op"), CASES[::2])
def test_under_autocast(torch, place, name, arguments, options, shape, op):
    ours, theirs = both(torch, name, arguments, options, place)
    x = torch.randn(shape, device=place).bfloat16()
    with torch.autocast(x.device.type, torch.bfloat16):
        assert_near(ours(x), theirs(x), 2e-2)


@pytest.mark.parametrize("reduction", ["mean", "none"])
def test_cross_entropy(torch, reduction):
    options = {"weight": torch.rand(7), "label_smoothing": 0.1, "ignore_index": 2}
    ours, theirs = both(torch, "CrossEntropyLoss", (), options | {"reduction": reduction})
    logits = torch.randn(4, 7, 3)
    for target, ops in ((torch.randint(7, (4, 3)), {"cross_entropy"}), (logits.softmax(1), set())):
        ours.ignore_index = theirs.ignore_index = 2 if ops else -100
        with operations_run() as run:
            assert_near(ours(logits, target), theirs(logits, target))
        assert run == ops


def test_what_ckjit_does_not_take_goes_to_pytorch(torch):
    ours, theirs = both(torch, "Linear", (4, 3), {"dtype": torch.complex64})
    x = torch.randn(2, 4, dtype=torch.complex64)
    torch.testing.assert_close(ours(x), theirs(x))
    ours, theirs = both(torch, "LayerNorm", (4,), {})
    x = torch.randn(4)
    torch.testing.assert_close(torch.func.jacrev(ours)(x), torch.func.jacrev(theirs)(x))
    with pytest.raises(RuntimeError, match="normalized_shape"):
        ours(torch.ones(3, 1))
    with pytest.raises(ValueError, match="more than 1 value per channel"):
        ckjit.torch.nn.BatchNorm2d(3)(torch.ones(1, 3, 1, 1))

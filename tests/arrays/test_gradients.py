"""The gradients of ckjit.torch's row operations, against finite differences and PyTorch's own."""

import pytest

import ckjit

pytestmark = pytest.mark.hardware
X, ROW, IMAGES, CHANNELS = (3, 4), (4,), (2, 4, 3), (4,)
SMOOTHED = {"label_smoothing": 0.2, "ignore_index": 1}


def targets(x):
    return x.new_tensor([3, 1, 0]).long()


def inference(ops, x, weight, bias, residual):
    running = {"running_mean": x.new_full(ROW, 0.5), "running_var": x.new_full(ROW, 2)}
    fused = {"residual": residual, "activation": "tanh"}
    return ops.batchnorm(x, weight, bias, **running, training=False, **fused)


CALLS = {
    "softmax": (lambda ops, x: ops.softmax(x), X),
    "log-softmax": (lambda ops, x: ops.softmax(x, 0, log=True), X),
    "cross_entropy": (lambda ops, x: ops.cross_entropy(x, targets(x)), X),
    "smoothed": (lambda ops, x: ops.cross_entropy(x, targets(x), **SMOOTHED, reduction="none"), X),
    "layernorm": (lambda ops, *arrays: ops.layernorm(*arrays), X, ROW, ROW),
    "with the sum": (
        lambda ops, x, weight, added: ops.layernorm(x, weight, residual=added, return_sum=True),
        *(X, ROW, X),
    ),
    "rmsnorm": (
        lambda ops, x, w, b, r: ops.rmsnorm(x, w, bias=b, residual=r, activation="silu", axis=0),
        *(X, (3,), (3,), ROW),
    ),
    "groupnorm": (
        lambda ops, x, w, b: ops.groupnorm(x, 2, w, b, channel_axis=1, activation="gelu"),
        *(IMAGES, CHANNELS, CHANNELS),
    ),
    "batchnorm": (
        lambda ops, x, w, b, r: ops.batchnorm(x, w, b, residual=r, activation="silu"),
        *(X, ROW, ROW, X),
    ),
    "batchnorm + residual": (lambda ops, x, added: ops.batchnorm(x, residual=added), X, X),
    "batchnorm inference": (inference, X, ROW, ROW, X),
    "rope": (lambda ops, *arrays: ops.rope(*arrays), (2, 3, 5), (3, 2), (3, 2)),
    "whole rope": (lambda ops, *arrays: ops.rope(*arrays), (2, 3, 4), (3, 4), (3, 4)),
    "whole inverse rope": (
        lambda ops, *arrays: ops.rope(*arrays, inverse=True),
        (3, 4),
        (4,),
        (4,),
    ),
    "inverse rope": (
        lambda ops, *arrays: ops.rope(*arrays, interleaved=True, inverse=True),
        *(X, (2,), (3, 2)),
    ),
}
REDUCTIONS = {
    "prod": lambda x: x.prod(1),
    "min": lambda x: x.amin(1),
    "max": lambda x: x.amax(1),
    "absmax": lambda x: x.abs().amax(1),
    "norm1": lambda x: x.norm(1, 1),
    "norm2": lambda x: x.norm(2, 1),
    "var": lambda x: x.var(1),
    "std": lambda x: x.std(1),
    "logsumexp": lambda x: x.logsumexp(1),
}


@pytest.fixture
def leaves(torch, place):
    def leaves(*shapes):
        torch.manual_seed(0)
        return [
            torch.randn(it, dtype=torch.float64, device=place).requires_grad_() for it in shapes
        ]

    return leaves


@pytest.mark.parametrize("name", CALLS)
def test_gradcheck_and_the_same_when_compiled(torch, leaves, name):
    call, *shapes = CALLS[name]
    arrays = leaves(*shapes)
    before = [each.detach().clone() for each in arrays]

    def function(*arrays):
        return call(ckjit.torch, *arrays)

    def gradients(function):
        results = function(*arrays)
        total = sum(it.sin().sum() for it in (results if type(results) is tuple else [results]))
        return torch.autograd.grad(total, arrays)

    assert torch.autograd.gradcheck(function, arrays)
    torch.compiler.reset()
    compiled = torch.compile(function, fullgraph=True, backend="aot_eager")
    torch.testing.assert_close(gradients(compiled), gradients(function))
    torch.testing.assert_close(arrays, before, rtol=0, atol=0)  # N3


@pytest.mark.parametrize("op", REDUCTIONS)
def test_reductions_with_zeros_ties_and_equal_values(torch, place, op):
    rows = [[1.5, -2, 0.5, 3], [0, 2, -2, 1], [0, 0, 4, 4], [0, 0, 0, 0]]
    x = torch.tensor(rows, dtype=torch.float64, device=place, requires_grad=True)
    dy = x.new_tensor([1, -2, 3, 4])
    result = ckjit.torch.reduce(x, op, 1, alpha=2, ddof=int(op in ("var", "std")))
    found, expected = (torch.autograd.grad(it, x, dy) for it in (result, 2 * REDUCTIONS[op](x)))
    torch.testing.assert_close(found, expected)


def test_an_index_takes_the_whole_gradient_and_a_missing_element_none(torch, place):
    x = torch.tensor([[1, 5, 5], [float("nan"), 2, 4]], device=place, requires_grad=True)
    values, _ = ckjit.torch.reduce(x, "max", 1, indices=True, propagate_nan=False)
    assert torch.autograd.grad(values.sum(), x)[0].tolist() == [[0, 1, 0], [0, 0, 1]]
    mean = ckjit.torch.reduce(x, "mean", 0, propagate_nan=False)
    assert torch.autograd.grad(mean.sum(), x)[0].tolist() == [[1, 0.5, 0.5], [0, 0.5, 0.5]]


def test_mixed_types_give_each_gradient_its_arrays_type(torch, place):
    torch.manual_seed(0)
    kinds = (((6, 64), torch.bfloat16), ((6, 64), torch.float32), ((64,), torch.float32))
    x, stream, weight = arrays = [
        torch.randn(shape, dtype=it, device=place).requires_grad_() for shape, it in kinds
    ]
    y, total = ckjit.torch.rmsnorm(x, weight, residual=stream, return_sum=True)
    exact = torch.nn.functional.rms_norm(added := x + stream, (64,), weight, 1e-5).bfloat16()
    found = torch.autograd.grad((y.float() + total).sum(), arrays)
    torch.testing.assert_close(found, torch.autograd.grad((exact.float() + added).sum(), arrays))

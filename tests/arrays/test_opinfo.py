"""PyTorch's own sample calls of each namesake, forward and backward."""

import math
from importlib import import_module

import pytest

import ckjit

pytestmark = pytest.mark.hardware
SAMPLES_UNLESS_THOROUGH = 3


def softmax(log):
    return lambda x, dim, dtype=None: ckjit.torch.softmax(x, dim, log=log)


def row_norm(name):
    def call(x, shape, weight=None, bias=None, eps=None):
        usual = 1e-5 if name == "layernorm" else 2.0**-52
        eps = usual if eps is None else eps
        return getattr(ckjit.torch, name)(
            x, weight, bias=bias, eps=eps, axis=[*range(-len(shape), 0)]
        )

    return call


def cross_entropy(x, target, **options):
    if not target.is_floating_point():  # ckjit takes no probabilities.
        return ckjit.torch.cross_entropy(x.movedim(min(1, x.ndim - 1), -1), target, **options)
    return None


def group_norm(x, groups, weight=None, bias=None, eps=1e-5):
    return ckjit.torch.groupnorm(x, groups, weight, bias, channel_axis=1, eps=eps)


def batch_norm(x, mean, var, weight=None, bias=None, training=False, **options):
    if x.ndim < 2:  # It has no channels.
        return None
    running = {} if mean is None else {"running_mean": mean.clone(), "running_var": var.clone()}
    return ckjit.torch.batchnorm(
        x, weight, bias, **running, training=training, channel_axis=1, **options
    )


def reduction(op):
    def call(x, dim=None, keepdim=False, **options):
        every = not x.ndim or dim in (None, (), [])
        return ckjit.torch.reduce(x, op, None if every else dim, keepdims=keepdim, **options)

    return call


def spread(op):
    def call(x, dim=None, keepdim=False, correction=None, unbiased=True):
        ddof = int(unbiased) if correction is None else correction
        return reduction(op)(x, dim, keepdim, ddof=ddof) if ddof >= 0 else None

    return call


def vector_norm(x, ord=2, **options):
    op = {1: "norm1", 2: "norm2", math.inf: "absmax"}.get(ord)
    return reduction(op)(x, **options) if op else None


NAMESAKES = {
    "softmax": softmax(False),
    "log_softmax": softmax(True),
    **{op: reduction(op) for op in ("logsumexp", "sum", "mean", "prod")},
    **{f"a{op}": reduction(op) for op in ("min", "max")},
    **{op: spread(op) for op in ("var", "std")},
    "linalg.vector_norm": vector_norm,
    "nn.functional.batch_norm": batch_norm,
    "nn.functional.layer_norm": row_norm("layernorm"),
    "nn.functional.rms_norm": row_norm("rmsnorm"),
    "nn.functional.group_norm": group_norm,
    "nn.functional.cross_entropy": cross_entropy,
}


@pytest.mark.parametrize("name", NAMESAKES)
def test_its_samples(torch, place, thorough, name):
    every = import_module("torch.testing._internal.common_methods_invocations").op_db
    info = next(each for each in every if each.name == name)
    samples, compared = list(info.sample_inputs(place, torch.float64, requires_grad=True)), 0
    for sample in samples[:: 1 if thorough else -(-len(samples) // SAMPLES_UNLESS_THOROUGH)]:
        arguments = (sample.input, *sample.args)
        for option in ("eps", "momentum"):  # ckjit refuses those that mean nothing.
            if not 0 <= (sample.kwargs.get(option) or 0) <= 1:
                sample.kwargs[option] = abs(sample.kwargs[option]) % 1
        if (found := NAMESAKES[name](*arguments, **sample.kwargs)) is None:
            continue
        expected = info.op(*arguments, **sample.kwargs)
        torch.testing.assert_close(found, expected, equal_nan=True)
        given = (*arguments, *sample.kwargs.values())
        leaves = [it for it in given if torch.is_tensor(it) and it.requires_grad]
        dy, compared = torch.randn_like(expected), compared + 1
        if sample.input.numel():
            both = (torch.autograd.grad(it, leaves, dy) for it in (found, expected))
            torch.testing.assert_close(*both, equal_nan=True)
    assert compared

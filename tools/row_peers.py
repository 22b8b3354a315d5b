"""The workloads of row_workloads.py in PyTorch, and a training step on either library."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from row_workloads import Groupnorm, Permute, Rope, Softmax, Training
from torch.nn import functional
from workloads import Workload

import ckjit.torch

Contender = Callable[..., Any]
_EPS = 1e-5


def eager(workload: Workload) -> Contender:
    """For a training step, this is its forward pass."""
    if isinstance(workload, Softmax):
        return lambda x: x.softmax(*workload.axes)
    if isinstance(workload, Groupnorm):
        return partial(_groupnorm, workload.axes[0])
    if isinstance(workload, Permute):
        return lambda x, out: out.copy_(x)
    if isinstance(workload, Rope):
        return _interleaved_rope if workload.call()[1]["interleaved"] else _rope
    assert isinstance(workload, Training)
    if workload.op == "layernorm":
        return lambda x, weight, bias: functional.layer_norm(x, weight.shape, weight, bias, _EPS)
    if workload.op == "rmsnorm":
        return lambda x, weight: functional.rms_norm(x, weight.shape, weight, _EPS)
    return lambda logits, target: functional.cross_entropy(logits, target)


def step(workload: Training, forward: Contender | None = None) -> Contender:
    """Returns the gradients of `forward`, or else of ckjit's operation."""
    run = forward or getattr(ckjit.torch, workload.op)

    def of_loss(dloss: Any, logits: Any, target: Any, lse: Any) -> Any:
        leaf = logits.detach().requires_grad_()
        return torch.autograd.grad(run(leaf, target), leaf, dloss)

    def of_norm(dy: Any, x: Any, weight: Any) -> Any:
        arrays = (x, weight, weight) if workload.op == "layernorm" else (x, weight)
        leaves = [each.detach().requires_grad_() for each in arrays]
        return torch.autograd.grad(run(*leaves), leaves, dy)

    return of_loss if workload.op == "cross_entropy" else of_norm


def _groupnorm(axis: int, x: Any, weight: Any, bias: Any) -> Any:
    normalised = functional.group_norm(x.movedim(axis, 1), 32, weight, bias, _EPS)
    return functional.silu(normalised).movedim(1, axis)


def _rope(x: Any, cos: Any, sin: Any) -> Any:
    a, b = x.chunk(2, -1)
    return torch.cat([a * cos - b * sin, b * cos + a * sin], -1).to(x.dtype)


def _interleaved_rope(x: Any, cos: Any, sin: Any) -> Any:
    a, b = x[..., ::2], x[..., 1::2]
    return torch.stack([a * cos - b * sin, b * cos + a * sin], -1).flatten(-2).to(x.dtype)

"""Each workload's inputs and result in PyTorch."""

import math
from collections.abc import Callable
from functools import cache
from typing import Any

import attention_peers
import quantized_peers
import row_peers
import torch
from attention_workloads import Attention
from quantized_workloads import Product
from torch.nn import functional
from workloads import AddNorm, Batchnorm, Gemm, Reduce, Workload

from ckjit.arrays.layout import Layout

Contender = Callable[..., Any]
_EPS = 1e-5


def make_inputs(workload: Workload) -> dict[str, Any]:
    if isinstance(workload, Attention):
        return attention_peers.make_inputs(workload)
    if isinstance(workload, Product):
        return quantized_peers.make_inputs(workload)
    inputs = {name: _random(layout) for name, layout in workload.layouts().items()}
    if "running_var" in inputs:
        inputs["running_var"].abs_().add_(0.5)
    if "target" in inputs:
        inputs["target"].random_(inputs["logits"].shape[-1])
    return inputs


def eager(workload: Workload) -> Contender:
    """It takes the inputs by name, and returns a tensor, or several with the main result first."""
    if isinstance(workload, Gemm):
        return _fused if workload.fused else _gated if workload.gated else _product
    if isinstance(workload, Reduce):
        return _reduction(workload)
    if isinstance(workload, AddNorm):
        return _add_layernorm if workload.op == "add+layernorm" else _add_rmsnorm
    return _batchnorm(workload) if isinstance(workload, Batchnorm) else row_peers.eager(workload)


def vendor_fused(workload: Workload) -> dict[str, Contender]:
    """By name, the calls in which the vendor's library fuses what eager PyTorch does not."""
    if isinstance(workload, Gemm) and workload.fused:
        return {"blaslt": lambda a, b, bias: torch._addmm_activation(bias, a, b, use_gelu=True)}
    return {}


def _random(layout: Layout) -> Any:
    dtype = getattr(torch, layout.dtype.full_name)
    elements = math.ceil(layout.byte_range()[1] / dtype.itemsize)
    if layout.dtype.is_float:
        values = torch.randn(elements, device="cuda").to(dtype)
    else:
        values = torch.randint(-100, 100, (elements,), device="cuda", dtype=dtype)
    return values.as_strided(layout.shape, layout.strides)


def _product(a: Any, b: Any) -> Any:
    if a.dtype == torch.int8:
        return torch._int_mm(a, b)
    if a.dtype.itemsize == 1:
        return torch._scaled_mm(a, b, _one(), _one(), out_dtype=torch.bfloat16)
    return a @ b


@cache
def _one() -> Any:
    return torch.ones((), device="cuda")


def _fused(a: Any, b: Any, bias: Any) -> Any:
    return functional.gelu(torch.addmm(bias, a, b), approximate="tanh")


def _gated(a: Any, b: Any, gate: Any) -> Any:
    return functional.silu(a @ gate) * (a @ b)


def _reduction(workload: Reduce) -> Contender:
    op, axes = workload.op, workload.axes
    if op == "argmax":
        return lambda x: x.argmax(*axes)
    if op == "var":
        return lambda x: x.var(axes, correction=0)
    peer = torch.linalg.vector_norm if op == "norm2" else getattr(torch, op.replace("max", "amax"))
    return lambda x: peer(x, dim=axes)


def _add_layernorm(x: Any, residual: Any, weight: Any, bias: Any) -> Any:
    return functional.layer_norm(x + residual, weight.shape, weight, bias, _EPS)


def _add_rmsnorm(x: Any, residual: Any, weight: Any, residual_out: Any) -> Any:
    """The sum is a new tensor, which spares PyTorch a copy into `residual_out`."""
    total = x + residual
    return functional.rms_norm(total, weight.shape, weight, _EPS), total


def _batchnorm(workload: Batchnorm) -> Contender:
    """PyTorch takes NHWC as a channels-last view."""
    (axis,), training = workload.axes, workload.op == "batchnorm training"

    def forward(x: Any, weight: Any, bias: Any, running_mean: Any, running_var: Any) -> Any:
        view = x.movedim(axis, 1)
        y = functional.batch_norm(view, running_mean, running_var, weight, bias, training, eps=_EPS)
        return y.movedim(1, axis)

    def backward(dy: Any, x: Any, weight: Any, mean: Any, inv_std: Any) -> Any:
        views = dy.movedim(axis, 1), x.movedim(axis, 1)
        dx, *others = torch.ops.aten.native_batch_norm_backward(
            *views, weight, None, None, mean, inv_std, True, _EPS, [True] * 3
        )
        return dx.movedim(1, axis), *others

    return backward if workload.op == "batchnorm backward" else forward

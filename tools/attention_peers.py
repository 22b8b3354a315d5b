"""The workloads of attention_workloads.py in PyTorch."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from attention_workloads import FLASH, Attention
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

import ckjit.torch

Contender = Callable[..., Any]


def make_inputs(workload: Attention, device: str = "cuda") -> dict[str, Any]:
    """The peers take no pages, so they get the same keys in one piece."""
    layouts = workload.layouts()
    names = (name for name in ("q", "k", "v", "dout") if name in layouts)
    inputs: dict[str, Any] = {
        it: torch.randn(layouts[it].shape, device=device).bfloat16() for it in names
    }
    if table := layouts.get("block_table"):
        pages = inputs["block_table"] = (
            torch.randperm(table.size, device=device).int().view(table.shape)
        )
        inputs["whole"] = [inputs[name][pages].transpose(1, 2).flatten(2, 3) for name in "kv"]
    return inputs


def ours(workload: Attention) -> Contender:
    def attend(q: Any, k: Any, v: Any, block_table: Any = None, **_: Any) -> Any:
        options: dict[str, Any] = workload.call()[1] | {"instance": _instance(workload)}
        return ckjit.torch.attention(q, k, v, block_table=block_table, **options)

    def pinned_both_ways(q: Any, k: Any, v: Any, dout: Any) -> Any:
        options, (ahead, back) = workload.call()[1], (_instance(workload, it) for it in (128, 64))
        saved = ckjit.attention(q, k, v, **options, return_lse=True, instance=ahead)
        return ckjit.attention_backward(dout, q, k, v, *saved, **options, instance=back)

    return pinned_both_ways if workload.trains and workload in FLASH else _stepped(workload, attend)


def peers(workload: Attention) -> dict[str, Contender]:
    """Neither back end has windows, so such a row is timed beside the whole causal call."""
    backends = {"flash": SDPBackend.FLASH_ATTENTION}
    if workload not in FLASH and torch.version.cuda:
        backends["cudnn"] = SDPBackend.CUDNN_ATTENTION
    return {
        name: _stepped(workload, partial(_attend, workload, it)) for name, it in backends.items()
    }


def exact(workload: Attention, inputs: dict[str, Any]) -> Any:
    """Returns the result, or dq. It takes a head at a time, for the room that its scores need."""
    q, (k, v) = inputs["q"], inputs.get("whole") or (inputs["k"], inputs["v"])
    seen = q.new_ones((q.shape[-2], k.shape[-2]), dtype=torch.bool)
    seen = seen.tril().triu(1 - (workload.window or workload.keys)) if workload.causal else seen
    found = []
    for head in range(workload.heads):
        own, shared = (
            q[:, head].double().requires_grad_(),
            head * workload.key_heads // workload.heads,
        )
        scores = own @ k[:, shared].double().mT * workload.depth**-0.5
        out = scores.masked_fill(~seen, -torch.inf).softmax(-1) @ v[:, shared].double()
        if workload.trains:
            (out,) = torch.autograd.grad(out, own, inputs["dout"][:, head].double())
        found.append(out.detach())
    return torch.stack(found, 1)


def _instance(workload: Attention, deepest_large: int = 128) -> str | None:
    if workload not in FLASH:
        return None
    if "staged" in workload.group:
        return "staged"
    return "large" if workload.depth <= deepest_large else "medium"


def _attend(
    workload: Attention, backend: Any, q: Any, k: Any, v: Any, whole: Any = None, **_: Any
) -> Any:
    with sdpa_kernel(backend):
        options = {"is_causal": workload.causal, "enable_gqa": workload.heads > workload.key_heads}
        return functional.scaled_dot_product_attention(q, *whole or (k, v), **options)


def _stepped(workload: Attention, forward: Contender) -> Contender:
    def step(dout: Any, **inputs: Any) -> Any:
        leaves = [inputs[name].detach().requires_grad_() for name in "qkv"]
        return torch.autograd.grad(forward(*leaves), leaves, dout)

    return step if workload.trains else forward

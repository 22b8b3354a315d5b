"""The workloads of quantized_workloads.py in PyTorch."""

from collections.abc import Callable
from typing import Any

import torch
from quantized_workloads import Product
from torch.nn import functional

import ckjit

Contender = Callable[..., Any]
_GROUP, _INNER_K_TILES = 128, 8


def make_inputs(workload: Product, device: str = "cuda") -> dict[str, Any]:
    """Returns an array for each of ckjit's slots, and those that only the peers take."""
    m, n, k, groups = workload.m, workload.n, workload.k, workload.groups

    def drawn(*shape: int) -> Any:
        return torch.randn(shape, device=device, dtype=torch.bfloat16)

    a = drawn(m, k)
    if workload.top:
        weights, experts = torch.randn(m, groups, device=device).softmax(-1).topk(workload.top)
        gate_up, down = drawn(groups, 2 * n, k) * k**-0.5, drawn(groups, k, n) * n**-0.5
        return {"x": a, "gate_up": gate_up, "down": down, "weights": weights, "experts": experts}
    if groups:
        chosen = torch.multinomial(torch.rand(groups, device=device) + 0.25, m, replacement=True)
        ends = chosen.bincount(minlength=groups).cumsum(0).int()
        return {"a": a, "b": drawn(groups, n, k).mT, "ends": ends}

    wanted, inputs = workload.arguments(workload.layouts()), {"a": a}
    for name, array in (("a", a), ("b", drawn(n, k))):
        if isinstance(like := wanted[name], ckjit.Quantized):
            scale_type = like.arrays[1].dtype
            q = ckjit.quantize(array, like.format, block=like.coding.block, dtype=scale_type)
            inputs |= dict(zip(q.coding.slots(name), q.arrays, strict=True))
            inputs[f"{name}.exact"] = q.dequantize(torch.float32)
    inputs["weight"] = inputs["b.exact"].bfloat16()
    if workload.weights == "fp8 blocks":
        inputs["scale_a"] = inputs["a.scale"].mT.contiguous().mT
    if workload.weights == "int4" and device == "cuda":
        inputs |= _int4_packed(inputs["b.exact"], inputs["b.scale"])
    return inputs


def exact(workload: Product, inputs: dict[str, Any]) -> Any:
    if workload.weights:
        return inputs.get("a.exact", inputs["a"]).double() @ inputs["b.exact"].double().T
    if not workload.top:
        rows = inputs["a"].double().tensor_split(inputs["ends"].tolist())
        return torch.cat([own @ b.double() for own, b in zip(rows, inputs["b"], strict=False)])
    x = inputs["x"].double()
    total = torch.zeros_like(x)
    for expert, (gate_up, down) in enumerate(zip(inputs["gate_up"], inputs["down"], strict=True)):
        tokens, choices = torch.where(inputs["experts"] == expert)
        gate, up = (x[tokens] @ gate_up.double().T).chunk(2, -1)
        results = functional.silu(gate) * up @ down.double().T
        total.index_add_(0, tokens, results * inputs["weights"][tokens, choices, None])
    return total


def peers(workload: Product, with_compile: bool) -> dict[str, Contender]:
    if workload.top:
        compiled = {"compile": torch.compile(_moe, dynamic=False)} if with_compile else {}
        return {"eager": _moe, **compiled}
    if workload.groups:
        return {"grouped": lambda a, b, ends: torch._grouped_mm(a, b, ends)}
    if workload.weights == "fp8 blocks":
        return {"scaled": _scaled}
    found: dict[str, Contender] = {"bf16": lambda a, weight, **_: a @ weight.T}
    return found | {"int4pack": _int4} if workload.group == "quant-int4-decode" else found


def _scaled(a: Any, b: Any, scale_a: Any, **others: Any) -> Any:
    return torch._scaled_mm(a, b.T, scale_a, others["b.scale"].T, out_dtype=torch.bfloat16)


def _int4(a: Any, packed: Any, scales_and_zeros: Any, **_: Any) -> Any:
    return torch._weight_int4pack_mm(a, packed, _GROUP, scales_and_zeros)


def _int4_packed(weight: Any, scale: Any) -> dict[str, Any]:
    codes = (weight / scale.repeat_interleave(_GROUP, 1)).round().add(8).byte()
    pairs = codes[:, ::2] << 4 | codes[:, 1::2]
    return {
        "packed": torch._convert_weight_to_int4pack(pairs, _INNER_K_TILES),
        "scales_and_zeros": torch.stack([scale.T, torch.zeros_like(scale.T)], -1).contiguous(),
    }


def _moe(x: Any, gate_up: Any, down: Any, weights: Any, experts: Any) -> Any:
    ids, order = experts.flatten().sort()
    every = torch.arange(len(down), device=x.device)
    ends = torch.searchsorted(ids, every, right=True, out_int32=True)
    gate, up = torch._grouped_mm(x[order // experts.shape[1]], gate_up.mT, ends).chunk(2, -1)
    results = torch._grouped_mm(functional.silu(gate) * up, down.mT, ends)
    places = torch.empty_like(order).scatter_(0, order, torch.arange(len(order), device=x.device))
    return (results[places].unflatten(0, experts.shape) * weights[..., None]).sum(1).to(x.dtype)

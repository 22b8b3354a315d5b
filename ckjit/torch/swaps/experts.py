"""ckjit's experts in transformers' ExpertsInterface."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from transformers.integrations import moe

from ckjit.core.fusion import ACTIVATIONS
from ckjit.torch import autocast
from ckjit.torch.eligibility import have_type, needs_gradient, takes
from ckjit.torch.functions import FUNCTIONS
from ckjit.torch.swaps import activations
from ckjit.torch.swaps.probing import agree, probing, stand_in, traced
from ckjit.torch.swaps.report import Report, Unsuited, change

_NAME = "ckjit"


class Experts(NamedTuple):
    replaced: str | None
    activation: str | None
    """If they are those of ckjit.moe."""


def _forward(module: Any, hidden_states: Any, top_k_index: Any, top_k_weights: Any) -> Any:
    x, experts = hidden_states, getattr(module, "_ckjit", None)
    first = "gate_up_proj" if module.has_gate else "up_proj"
    up, down = getattr(module, first), module.down_proj
    is_taken = experts and takes(x, up, down, top_k_weights) and x.ndim == 2
    if not (experts and is_taken and (autocast.is_on_for(x) or have_type((x.dtype,), up, down))):
        return _original(module, experts)(module, x, top_k_index, top_k_weights)
    if module.is_transposed:
        up, down = up.mT, down.mT
    if experts.activation and not needs_gradient(x, up, down, top_k_weights):
        options = {"activation": experts.activation, "dtype": x.dtype}
        return FUNCTIONS.moe(x, up, down, top_k_weights, top_k_index, **options)

    ids, order = top_k_index.flatten().sort(stable=True)
    ends = torch.searchsorted(ids, torch.arange(up.shape[0], device=x.device), right=True)
    up_bias = getattr(module, f"{first}_bias") if module.has_bias else None
    down_bias = module.down_proj_bias if module.has_bias else None
    hidden = FUNCTIONS.grouped_gemm(x[order // top_k_index.shape[-1]], up.mT, ends, bias=up_bias)
    hidden = module._apply_gate(hidden) if module.has_gate else module.act_fn(hidden)
    results = FUNCTIONS.grouped_gemm(hidden, down.mT, ends, bias=down_bias)
    by_token = results[order.argsort()].unflatten(0, top_k_index.shape)
    return (by_token * top_k_weights[..., None]).sum(1).to(x.dtype)


def _original(module: Any, experts: Experts | None) -> Callable[..., Any]:
    own = type(module).forward.__wrapped__
    return moe.ALL_EXPERTS_FUNCTIONS.get(experts and experts.replaced, own)  # type: ignore[no-any-return]


def swap_experts(report: Report, modules: dict[str, Any]) -> None:
    users = {name: each for name, each in modules.items() if _uses_interface(each)}
    replaced = {name: each.config._experts_implementation for name, each in users.items()}
    for name, module in users.items():
        reasons = {
            "it runs on ckjit already": replaced[name] == _NAME,
            "it has a norm after each expert": getattr(module, "has_post_expert_norm", False),
            "its weights are not dense tensors of floats": not takes(*module.parameters()),
            "another module's experts have an interface of their own": any(
                getattr(each, "config", None) is module.config and _has_own_interface(each)
                for each in modules.values()
            ),
        }
        if reason := next(filter(reasons.get, reasons), None):
            report.left[name] = reason
            continue
        experts = Experts(replaced[name], _activation_of(module))
        change(report, module, "_ckjit", experts)
        change(report, module.config, "_experts_implementation_internal", _NAME)
        report.swapped[name] = "moe in inference, else " * bool(experts.activation) + "grouped_gemm"


def _interface_of(module: Any) -> Any:
    forward = type(module).forward
    cells = getattr(forward, "__closure__", None) or ()
    found = (each.cell_contents for each in cells if forward.__globals__ is vars(moe))
    return next((each for each in found if isinstance(each, moe.ExpertsInterface)), None)


def _uses_interface(module: Any) -> bool:
    return _interface_of(module) is moe.ALL_EXPERTS_FUNCTIONS


def _has_own_interface(module: Any) -> bool:
    return not (_interface_of(module) is None or _uses_interface(module))


def _activation_of(module: Any) -> str | None:
    """Returns that of plain gated experts, whose gate's half comes first."""
    if not module.has_gate or module.has_bias or not getattr(module, "is_concatenated", True):
        return None
    fitting = list(ACTIVATIONS)
    try:
        with probing():
            twin = stand_in(module)
            twin.forward = twin._apply_gate
            for scale in activations.SCALES:
                x = torch.randn(3, 16).double() * scale
                found, _ = traced(twin, x, ("split", "slice", *activations.STEPS))
                exact = {it: activations.in_pytorch(it)(x[:, :8]) * x[:, 8:] for it in fitting}
                fitting = [it for it in fitting if agree(found, exact[it], activations.TOLERANCE)]
    except Unsuited:
        return None
    return fitting[0] if fitting else None


moe.ExpertsInterface.register(_NAME, _forward)

"""`accelerate`, and the swaps that it makes."""

import sys
from importlib.util import find_spec
from typing import Any

import torch

from ckjit.errors import ArgumentTypeError
from ckjit.quantization.formats import canonical_format
from ckjit.torch import nn
from ckjit.torch.swaps import gated_mlps, linears, norms
from ckjit.torch.swaps.classes import require_swappable, swap_class
from ckjit.torch.swaps.report import Report, Unsuited

_DROP_INS = {getattr(torch.nn, name): getattr(nn, name) for name in nn.__all__}
_DROP_INS |= dict.fromkeys((torch.nn.BatchNorm1d, torch.nn.BatchNorm3d), nn.BatchNorm)
_OURS = (*_DROP_INS.values(), norms.ProbedNorm, gated_mlps.GatedMlp)


def accelerate(model: Any, *, quantize: Any = None) -> Report:
    """Makes a model run on ckjit, in place, and leaves whatever it does not understand.

    It swaps linear layers, norms and gated MLPs, and a transformers model's attention and experts.
    Parameters, their ties and the state's keys stay. With `quantize`, a format of ckjit.quantize's,
    each linear layer also gets a quantised copy of its weight, which it multiplies by.
    """
    if not isinstance(model, torch.nn.Module):
        raise ArgumentTypeError(f"model is a {type(model).__name__}; give a torch.nn.Module")
    format = None if quantize is None else canonical_format(quantize, "quantize")
    report, modules = Report(), dict(model.named_modules())
    try:
        for name, module in reversed(modules.items()):  # Children come before their parent.
            try:
                if running := _swap(report, module, format):
                    report.swapped[name] = running
            except Unsuited as reason:
                report.left[name] = str(reason)
        _swap_in_transformers(report, modules)
    except BaseException:
        report.undo()
        raise
    left = report.left.keys() - report.swapped
    report.left = {it: report.left[it] for it in modules if it in left}
    report.swapped = {it: report.swapped[it] for it in modules if it in report.swapped}
    return report


def _swap(report: Report, module: Any, format: str | None) -> str | None:
    """Returns what it now runs, or None if it only holds other modules."""
    if linears.is_linear(module):
        return linears.swap_linear(report, module, format)
    if isinstance(module, _OURS):
        raise Unsuited("it runs on ckjit already")
    for theirs, ours in _DROP_INS.items():
        if isinstance(module, theirs) and type(module).forward is theirs.forward:
            require_swappable(module)
            swap_class(report, module, ours)
            return f"ckjit's {theirs.__name__}"
    if gated_mlps.looks_like_gated_mlp(module):
        return gated_mlps.swap_gated_mlp(report, module)
    if norms.looks_like_norm(module):
        return norms.swap_norm(report, module)
    if list(module.parameters(recurse=False)):
        raise Unsuited(f"ckjit has no {type(module).__name__}")
    return None


def _swap_in_transformers(report: Report, modules: dict[str, Any]) -> None:
    library = sys.modules.get("transformers.modeling_utils")
    if hasattr(library, "AttentionInterface") and find_spec("transformers.masking_utils"):
        from ckjit.torch.swaps.attention import swap_attention

        swap_attention(report, modules)
    if hasattr(sys.modules.get("transformers.integrations.moe"), "ExpertsInterface"):
        from ckjit.torch.swaps.experts import swap_experts

        swap_experts(report, modules)

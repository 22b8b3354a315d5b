"""Has inductor move the addition of a residual into the norm that follows it.

A model's code adds it between two modules, where no swap can reach.
"""

import operator
import sys
from functools import cache
from typing import Any

import torch

_PASSES = "torch._inductor.fx_passes.post_grad"
_UNUSED = ("residual", "prologue", "return_sum", "instance", "quantize")


def offer_to_inductor() -> None:
    """As an op is traced. Unless inductor is what compiles it, that is not imported."""
    if _PASSES in sys.modules:
        _register()


@cache
def _register() -> None:
    from torch._inductor.pattern_matcher import CallFunctionVarArgs, register_graph_pattern

    norms = [torch.ops.ckjit.rmsnorm.default, torch.ops.ckjit.layernorm.default]
    table = sys.modules[_PASSES].pass_patterns[1]
    register_graph_pattern(CallFunctionVarArgs(norms), _adds_residual, pass_dict=table)(_fuse)


def _arguments(norm: Any) -> dict[str, Any]:
    defaults = {each.name: each.default_value for each in norm.target._schema.arguments}
    return defaults | dict(zip(defaults, norm.args, strict=False)) | dict(norm.kwargs)


def _adds_residual(match: Any) -> bool:
    """Only after one of ckjit's ops. After any other, inductor may fuse the addition with that."""
    given = _arguments(norm := match.output_node())
    total = given["x"]
    if total.target is not torch.ops.aten.add.Tensor or total.kwargs:
        return False
    if any(given[name] for name in _UNUSED) or any(user < norm for user in total.users):
        return False
    if not all(isinstance(each, torch.fx.Node) and _lies_as(each, total) for each in total.args):
        return False
    is_read_once = sum(each is total for each in given.values()) == 1
    follows_ours = any(getattr(it.target, "namespace", None) == "ckjit" for it in total.args)
    return is_read_once and follows_ours and all(it.target is operator.getitem for it in norm.users)


def _lies_as(addend: Any, total: Any) -> bool:
    ours, theirs = addend.meta["val"], total.meta["val"]
    if not isinstance(ours, torch.Tensor) or (ours.dtype, ours.device) != (
        theirs.dtype,
        theirs.device,
    ):
        return False
    # As text, so that comparing symbolic sizes adds no guard.
    return str((ours.shape, ours.stride())) == str((theirs.shape, theirs.stride()))


def _fuse(match: Any, *_: Any, **__: Any) -> None:
    """The sum becomes the norm's second result."""
    given = _arguments(norm := match.output_node())
    total = given["x"]
    given |= {"x": total.args[0], "residual": total.args[1], "return_sum": True}
    norm.args, norm.kwargs = tuple(given.values()), {}
    first, *others = norm.meta["val"]
    norm.meta["val"] = [first, total.meta["val"], *others]
    norm.meta.pop("eager_input_vals", None)
    for user in list(norm.users):
        user.update_arg(1, user.args[1] + (user.args[1] > 0))
    with match.graph.inserting_after(norm):
        returned = match.graph.call_function(operator.getitem, (norm, 1))
    returned.meta["val"] = total.meta["val"]
    total.replace_all_uses_with(returned)
    match.graph.erase_node(total)

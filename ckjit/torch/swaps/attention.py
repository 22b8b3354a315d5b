"""ckjit's attention in transformers' AttentionInterface.

It has a name for each implementation that it replaces. That one still makes the masks, and runs any
call that ckjit does not take.
"""

import dis
import inspect
import sys
from collections.abc import Callable, Iterator
from functools import partial
from types import CodeType, FunctionType
from typing import Any, NamedTuple

import torch
from transformers import AttentionInterface, AttentionMaskInterface, PreTrainedModel
from transformers.masking_utils import ALL_MASK_ATTENTION_FUNCTIONS
from transformers.modeling_utils import ALL_ATTENTION_FUNCTIONS

from ckjit.ops.attention.shapes import MAX_DEPTH
from ckjit.torch import autocast
from ckjit.torch.eligibility import have_type, needs_gradient, takes
from ckjit.torch.functions import FUNCTIONS
from ckjit.torch.swaps.probing import agree, probing, stand_in
from ckjit.torch.swaps.report import Report, Unsuited, change
from ckjit.torch.swaps.rotary import swap_rotary

_NAMES = {"sdpa": "ckjit_sdpa", "eager": "ckjit_eager"}
_UNDERSTOOD = {"module", "query", "key", "value", "attention_mask", "scaling", "dropout", "softcap"}
_NEED_THE_ORIGINAL = ("position_bias", "head_mask", "cache")


class Original(NamedTuple):
    function: Callable[..., Any] | None
    """The model's own. For sdpa, None."""
    caps: bool = False
    has_sinks: bool = False


def _attend(
    replaced: str,
    module: Any,
    query: Any,
    key: Any,
    value: Any,
    attention_mask: Any,
    **options: Any,
) -> Any:
    original, mask = getattr(module, "_ckjit_attention", None), attention_mask
    sinks = module.sinks if original and original.has_sinks else None
    if original and _is_taken(original, query, key, value, mask, sinks, options):
        is_causal = options.get("is_causal")
        is_causal = getattr(module, "is_causal", True) if is_causal is None else is_causal
        is_causal = replaced == "sdpa" and mask is None and is_causal and query.shape[2] > 1
        result = FUNCTIONS.attention(
            query,
            key,
            value,
            causal="top_left" if is_causal else False,
            scale=options.get("scaling"),
            mask=mask,
            softcap=options.get("softcap"),
            sinks=sinks,
        )
        return result.transpose(1, 2).contiguous(), None
    if replaced == "sdpa":
        function = ALL_ATTENTION_FUNCTIONS["sdpa"]
    else:
        function = original.function if original else _eager_function(module)
    return function(module, query, key, value, mask, **options)


def _is_taken(
    original: Original, q: Any, k: Any, v: Any, mask: Any, sinks: Any, options: Any
) -> bool:
    if options.get("dropout") or options.get("output_attentions"):
        return False
    if any(options.get(name) is not None for name in _NEED_THE_ORIGINAL):
        return False
    if options.get("softcap") is not None and not original.caps:
        return False
    if not (takes(q, k, v, sinks) and q.ndim == k.ndim == v.ndim == 4 and q.dtype != torch.float64):
        return False
    if not (autocast.is_on_for(q) or have_type((q.dtype,), k, v)):
        return False
    has_groups = q.shape[1] % k.shape[1] == 0 and k.shape[1] == v.shape[1]
    if not (has_groups and q.shape[0] == k.shape[0] and max(q.shape[3], v.shape[3]) <= MAX_DEPTH):
        return False
    if mask is None:
        return True
    if not isinstance(mask, torch.Tensor) or mask.shape[-1] != k.shape[2]:
        return False
    if mask.dtype == torch.bool:
        return original.function is None  # An eager function would add it.
    # Under a mask of huge negative numbers, a row with no key has an lse that has lost its sum.
    return takes(mask) and not needs_gradient(mask, *([q, k, v] if sinks is None else []))


def swap_attention(report: Report, modules: dict[str, Any]) -> None:
    """Switches each configuration whose modules use the interface."""
    users: dict[int, dict[str, Any]] = {}
    for name, module in modules.items():
        if hasattr(module, "config") and _users_of_interface(type(module)):
            users.setdefault(id(module.config), {})[name] = module
    for group in users.values():
        config = next(iter(group.values())).config
        replaced = config._attn_implementation
        try:
            _require_switchable(config, modules)
            if replaced == "eager":
                for each in group.values():
                    _eager_function(each)
        except Unsuited as reason:
            report.left |= dict.fromkeys(group, str(reason))
            continue
        for name, module in group.items():
            try:
                original = _probe(module) if replaced == "eager" else Original(None)
            except Unsuited as reason:
                report.left[name] = str(reason)
            else:
                change(report, module, "_ckjit_attention", original)
                report.swapped[name] = "attention" + " and rope" * swap_rotary(report, module)
        if any(name in report.swapped for name in group):
            change(report, config, "_attn_implementation_internal", _NAMES[replaced])


def _require_switchable(config: Any, modules: dict[str, Any]) -> None:
    replaced = config._attn_implementation
    if replaced in _NAMES.values():
        raise Unsuited("it runs on ckjit already")
    if replaced not in _NAMES:
        raise Unsuited(f"its attention is {replaced}; ckjit replaces sdpa and eager")
    if getattr(config, "output_attentions", False):
        raise Unsuited("its configuration asks for attention's weights")
    models = [it for it in modules.values() if isinstance(it, PreTrainedModel)]
    others = ("_supports_sdpa", "_supports_flash_attn", "_supports_flex_attn")
    for model in (each for each in models if each.config is config):
        if replaced == "eager" and not any(getattr(model, name, False) for name in others):
            raise Unsuited("its model may use attention's weights, since it supports only eager")
    for code in _own_code({type(each) for each in modules.values()}):
        if "_attn_implementation" in code.co_names and replaced in _constants(code):
            raise Unsuited(f"{code.co_qualname} treats {replaced} in a way of its own")


def _probe(module: Any) -> Original:
    function = _eager_function(module)
    code, parameters = function.__code__, inspect.signature(function).parameters.values()
    named = {each.name for each in parameters if each.kind is not each.VAR_KEYWORD}
    rest = next((each.name for each in parameters if each.kind is each.VAR_KEYWORD), None)
    if named - _UNDERSTOOD or rest is None or rest in _variables_read(code):
        raise Unsuited("its attention has arguments that ckjit's has not")
    own = dict(module.named_parameters(recurse=False))
    original = Original(function, "softcap" in named, "sinks" in code.co_names and "sinks" in own)
    group = getattr(module, "num_key_value_groups", 1)
    heads = len(own["sinks"]) if original.has_sinks else 2 * group
    with probing():
        sinks = {"sinks": torch.randn(heads).double()} if original.has_sinks else {}
        twin = stand_in(module, **sinks)
        for size, cap in ((1, None), (6, None), (6, 20.0))[: 2 + original.caps]:
            q, mask = torch.randn(2, heads, 3, 8).double() * size, torch.randn(2, 1, 3, 5).double()
            k, v = torch.randn(2, 2, heads // group, 5, 8).double() * size
            found, _ = function(twin, q, k, v, mask, scaling=0.3, dropout=0.0, softcap=cap)
            logits = q @ k.repeat_interleave(group, 1).mT * 0.3
            logits = (cap * (logits / cap).tanh() if cap else logits) + mask
            total = logits.logsumexp(-1, keepdim=True)
            total = total.logaddexp(sinks["sinks"][:, None, None]) if sinks else total
            exact = (logits - total).exp() @ v.repeat_interleave(group, 1)
            if not agree(found, exact.transpose(1, 2), 1e-4):
                raise Unsuited("its attention's results are not those of ckjit's")
    return original


def _eager_function(module: Any) -> Any:
    found = {
        function.__globals__.get(name)
        for function in _users_of_interface(type(module))
        for name in function.__code__.co_names
        if name.endswith("eager_attention_forward")
    }
    if len(found) != 1 or not isinstance(function := found.pop(), FunctionType):
        raise Unsuited("its eager attention is not one function of the usual name")
    return function


def _users_of_interface(kind: type) -> list[FunctionType]:
    own = (each for each in kind.__mro__ if not _is_common(each))
    functions = (function for each in own for function in _functions_of(each))
    return [each for each in functions if "ALL_ATTENTION_FUNCTIONS" in each.__code__.co_names]


def _own_code(kinds: set[type]) -> Iterator[CodeType]:
    """Yields that of their methods, and of the functions that their files define or import."""
    classes = {each for kind in kinds for each in kind.__mro__ if not _is_common(each)}
    files = {sys.modules.get(each.__module__) for each in classes} - {None}
    functions = [function for each in classes for function in _functions_of(each)]
    functions += [function for file in files for function in _functions_of(file)]
    return (each.__code__ for each in functions)


def _is_common(kind: type) -> bool:
    return issubclass(PreTrainedModel, kind) or kind.__module__.startswith("torch.")


def _functions_of(owner: Any) -> list[FunctionType]:
    members = (
        getattr(each, "__func__", each) if type(each) in (staticmethod, classmethod) else each
        for each in list(vars(owner).values())
    )
    unwrapped = (inspect.unwrap(each) for each in members if isinstance(each, FunctionType))
    return [each for each in unwrapped if isinstance(each, FunctionType)]


def _constants(code: CodeType) -> list[Any]:
    return [
        it
        for each in code.co_consts
        for it in (each if type(each) in (tuple, frozenset) else [each])
    ]


def _variables_read(code: CodeType) -> set[str]:
    loads = (each.argval for each in dis.get_instructions(code) if "LOAD_FAST" in each.opname)
    return {it for each in loads for it in (each if type(each) is tuple else [each])} | {
        *code.co_cellvars
    }


for _replaced, _name in _NAMES.items():
    AttentionInterface.register(_name, partial(_attend, _replaced))
    AttentionMaskInterface.register(_name, ALL_MASK_ATTENTION_FUNCTIONS[_replaced])

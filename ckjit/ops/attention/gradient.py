"""The gradients of attention."""

from collections.abc import Collection, Sequence
from types import SimpleNamespace
from typing import Any

from ckjit.core.gradient import Gradient, Gradients, Saved, summed_to

_ARRAYS = ("mask", "cu_seqlens_q", "cu_seqlens_k", "seqlens_k")
_OPTIONS = ("causal", "scale", "window", "softcap")


class AttentionGradient(Gradient):
    covers = "q, k, v and sinks, without block_table"
    statistics_switch = "return_lse"

    def save(self, call: SimpleNamespace, results: Sequence[Any]) -> Saved | None:
        if call.block_table is not None:
            return None
        arrays = (getattr(call, name) for name in ("q", "k", "v", "sinks", *_ARRAYS))
        return (*results, *arrays), {name: getattr(call, name) for name in _OPTIONS}

    def backward(self, ops: Any, saved: Saved, needs: Collection[str], gradient: Any) -> Gradients:
        (result, lse, q, k, v, sinks, *others), options = saved
        options = dict(zip(_ARRAYS, others, strict=True), **options)
        every = ops.attention_backward(gradient.to(q.dtype), q, k, v, result, lse, **options)
        found = {
            name: summed_to(ops, own, like.shape, like.dtype)
            for name, own, like in zip("qkv", every, (q, k, v), strict=True)
            if name in needs
        }
        if "sinks" in needs:
            deltas = (gradient.float() * result).sum(-1)
            shares = (sinks[:, None] - lse).exp().nan_to_num(0)
            found["sinks"] = summed_to(ops, -(shares * deltas).sum(-1), sinks.shape, sinks.dtype)
        return found

"""The float64 references, sample calls and flags of attention, both ways."""

from collections.abc import Iterator
from functools import partial
from typing import Annotated, Any, NamedTuple

import numpy as np
import typer

from ckjit.core.reference import Array, Comparison, Expected, HostCall, Reference, Workload
from ckjit.ops.attention.options import NO_BOUND

_SIZES = {"heads": 4, "key_heads": 2, "queries": 9, "keys": 20, "depth": 16}
_STARTS = {"cu_seqlens_q": {"shape": [3]}, "cu_seqlens_k": {"shape": [3]}}
_SCORING = {"scale": 0.5, "softcap": 3.0, "mask": True, "seqlens_k": True}
_BAND = {"causal": "bottom_right", "window": [5, 0], "out_dtype": "fp32"}


class _Head(NamedTuple):
    """One head of one sequence: where its rows and keys lie, and its logits."""

    rows: Any
    keys: Any
    logits: Array
    slopes: Array
    error: Array
    """A bound on each weight's, as a share of it."""


def _product(call: HostCall, a: Array, b: Array) -> Array:
    return np.asarray(call.widen(a) @ call.widen(b))


def _operands(call: HostCall) -> list[Array]:
    """Returns q, k and v in float64, with their pages gathered and their batch axes broadcast."""
    q, k, v = (call.arrays[name].astype(np.float64) for name in "qkv")
    if (table := call.arrays.get("block_table")) is not None:
        gathered = (np.moveaxis(each[table], -4, -3) for each in (k, v))
        k, v = (
            it.reshape(*it.shape[:-3], it.shape[-3] * it.shape[-2], it.shape[-1]) for it in gathered
        )
        return [q, k, v]
    batch = np.broadcast_shapes(*(each.shape[:-3] for each in (q, k, v)))
    return [np.broadcast_to(each, batch + each.shape[-3:]) for each in (q, k, v)]


def _sequences(
    arrays: dict[str, Array], q: Array, k: Array
) -> Iterator[tuple[Any, Any, range, range]]:
    """Yields each one's batch in q and in k, its queries and its keys."""
    starts, key_starts = arrays.get("cu_seqlens_q"), arrays.get("cu_seqlens_k")
    for at in np.ndindex(q.shape[:-3] if starts is None else (len(starts) - 1,)):
        queries, keys = (
            range(it.shape[-2]) if ends is None else range(*ends[at[0] : at[0] + 2])
            for ends, it in ((starts, q), (key_starts, k))
        )
        keys = keys[: arrays["seqlens_k"][at]] if "seqlens_k" in arrays else keys
        yield at[: q.ndim - 3], at[: k.ndim - 3], queries, keys


def _heads(call: HostCall, q: Array, k: Array) -> Iterator[_Head]:
    options, arrays = call.options, call.arrays
    scale = max(1, q.shape[-1]) ** -0.5 if options.scale is None else options.scale
    left, right = (np.inf if it == NO_BOUND else it for it in options.window or [NO_BOUND] * 2)
    mask = np.broadcast_to(arrays.get("mask", True), (*q.shape[:-1], k.shape[-2]))
    rounding = float(np.spacing(np.ones((), arrays["q"].dtype)))
    for batch, key_batch, queries, keys in _sequences(arrays, q, k):
        diagonal = (len(keys) - len(queries)) * (options.causal != "top_left")
        ahead = np.arange(len(keys)) - np.arange(len(queries))[:, None] - diagonal
        is_seen = (ahead >= -left) & (ahead <= (0 if options.causal else right))
        for head in range(q.shape[-3]) if queries and keys else ():
            rows = (*batch, head, slice(queries.start, queries.stop))
            own = (*key_batch, head * k.shape[-3] // q.shape[-3], slice(keys.start, keys.stop))
            logits, slopes = (
                scale * _product(call, q[rows], k[own].T),
                np.full(is_seen.shape, scale),
            )
            if cap := options.softcap:
                logits = cap * np.tanh(logits / cap)
                slopes = scale * (1 - (logits / cap) ** 2)
            given = mask[rows][:, own[-1]]
            logits = np.where(given, logits, -np.inf) if given.dtype == bool else logits + given
            size = 1 + abs(scale) * _product(call, abs(q[rows]), abs(k[own].T)).max(
                -1, keepdims=True
            )
            error = rounding + call.error_share("q") * size
            yield _Head(rows, own, np.where(is_seen, logits, -np.inf), slopes, error)


class AttentionReference(Reference):
    samples = (
        _SIZES | {"batch": 2},
        _SIZES | {"batch": 2, "value_depth": 8, **_SCORING, "sinks": True, "return_lse": True},
        _SIZES | _STARTS | _BAND,
        _SIZES | {"batch": 3, "block_table": {"shape": ["batch", 2]}, "seqlens_k": True},
    )

    def workload(
        self,
        batch: Annotated[int, typer.Option(min=1, help="Sequences.")] = 2,
        heads: Annotated[int, typer.Option(min=1, help="Of q.")] = 8,
        key_heads: Annotated[int, typer.Option(min=0, help="Of k and v; 0 for as many.")] = 0,
        queries: Annotated[int, typer.Option(min=1, help="In a sequence.")] = 512,
        keys: Annotated[int, typer.Option(min=0, help="In a sequence; 0 for as many.")] = 0,
        depth: Annotated[int, typer.Option(min=1, help="Of a head.")] = 64,
        causal: Annotated[bool, typer.Option("--causal", help="Aligned at the ends.")] = False,
    ) -> Workload:
        """Attention over a batch of even sequences."""
        key_heads, keys = key_heads or heads, keys or queries
        sizes = zip(
            ("batch", *_SIZES), (batch, heads, key_heads, queries, keys, depth), strict=True
        )
        lengths = f"{batch}x{heads}/{key_heads}x{queries}/{keys}x{depth}"
        title = f"{'causal ' * causal}{self.operation.name} {lengths} {{}}"
        return Workload(title, dict(sizes) | {"causal": causal and "bottom_right"})

    def comparisons(self, side: int) -> list[Comparison]:
        def attend(torch: Any, q: Any, k: Any, v: Any, causal: bool) -> Any:
            peer = torch.nn.functional.scaled_dot_product_attention
            return peer(q, k, v, is_causal=causal, enable_gqa=True)

        prefill, decode = (
            self.workload(1, 8, 2, side, 0, 128, True),
            self.workload(side // 128, 8, 2, 1, side, 128),
        )
        return [
            Comparison(it, "bf16", partial(attend, causal=it is prefill))
            for it in (prefill, decode)
        ]

    def expected(self, call: HostCall) -> list[Expected]:
        q, k, v = _operands(call)
        sinks = call.arrays.get("sinks", np.full(q.shape[-3], -np.inf)).astype(np.float64)
        exact, error = np.zeros((2, *q.shape[:-1], v.shape[-1]))
        lse, lse_error = (
            np.broadcast_to(sinks[:, None], q.shape[:-1]).copy(),
            np.full(q.shape[:-1], 2.0**-20),
        )
        for head in _heads(call, q, k):
            logs = np.logaddexp(np.logaddexp.reduce(head.logits, -1), lse[head.rows])
            weights = np.exp(head.logits - np.where(logs == -np.inf, 0, logs)[:, None])
            exact[head.rows], lse[head.rows] = _product(call, weights, v[head.keys]), logs
            error[head.rows] = head.error * _product(call, weights, abs(v[head.keys]))
            lse_error[head.rows] = head.error[:, 0]
        return [Expected(exact, error), Expected(lse, lse_error)][: 1 + call.options.return_lse]


class AttentionBackwardReference(AttentionReference):
    samples = (  # type: ignore[assignment]
        _SIZES | {"batch": 2},
        _SIZES | {"batch": 2, "value_depth": 8, **_SCORING},
        _SIZES | _STARTS | _BAND,
    )

    def comparisons(self, side: int) -> list[Comparison]:
        """PyTorch has no public call for the backward pass alone."""
        return [super().comparisons(side)[0]._replace(in_pytorch=None)]

    def expected(self, call: HostCall) -> list[Expected]:
        q, k, v = operands = _operands(call)
        dout, result, lse = (call.arrays[it].astype(np.float64) for it in ("dout", "result", "lse"))
        found = [np.zeros((2, *each.shape)) for each in operands]
        for rows, keys, logits, slopes, share in _heads(call, q, k):
            weights = np.exp(logits - np.where(lse[rows] == -np.inf, np.inf, lse[rows])[:, None])
            terms = dout[rows] * result[rows]
            inner = _product(call, dout[rows], v[keys].T) - terms.sum(-1, keepdims=True)
            size = _product(call, abs(dout[rows]), abs(v[keys].T)) + abs(terms).sum(
                -1, keepdims=True
            )
            dlogits, stray = weights * inner * slopes, weights * size * abs(slopes).max() * share
            products = (
                (rows, dlogits, stray, k[keys]),
                (keys, dlogits.T, stray.T, q[rows]),
                (keys, weights.T, (weights * share).T, dout[rows]),
            )
            for (exact, error), (place, factors, bounds, other) in zip(
                found, products, strict=True
            ):
                exact[place] += _product(call, factors, other)
                error[place] += _product(call, bounds, abs(other))
        return [Expected(*each) for each in found]

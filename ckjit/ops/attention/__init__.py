"""Scaled dot-product attention, and its gradients."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Annotated, Any, ClassVar

import numpy as np

from ckjit.arrays.dtypes import FP32, DType
from ckjit.arrays.layout import Layouts
from ckjit.core import checks
from ckjit.core import parameters as takes
from ckjit.core.instance import Instance
from ckjit.core.operation import Choices, Operation, Request, Result
from ckjit.core.plan import Plan
from ckjit.core.sharding import Sharding, along
from ckjit.launch.function import declares
from ckjit.ops.attention.instances import ALGORITHMS, AttentionInstance, ranked_instances
from ckjit.ops.attention.options import Causal, Indices, Mask, Out, Scale, Softcap, Tokens, Window
from ckjit.ops.attention.packed import PackedAttention
from ckjit.ops.attention.problem import INDEX_ARRAYS, AttentionProblem
from ckjit.ops.attention.shapes import Shapes, check_combination
from ckjit.targets import Target


class Attention(Operation[AttentionProblem]):
    data = "q"
    narrowed: ClassVar[tuple[str, ...]] = ("q", "k", "v")
    algorithm_fields: ClassVar[Choices] = {"algorithm": (*ALGORITHMS, "sm90", "packed")}
    id_differences = r"_d[qkv]+\d.*"
    products: ClassVar[tuple[int, int]] = (1, 1)
    """Those over q's depth, and over v's, that the mathematics needs."""

    def check_arguments(self, request: Request) -> None:
        check_combination(request.arrays)

    def check_layouts(self, layouts: Layouts, options: Any) -> None:
        Shapes(layouts).check(options)

    def results(self, layouts: Layouts, options: Any, dtype: DType | None) -> dict[str, Result]:
        shapes, q = Shapes(layouts), layouts["q"]
        out = Result(shapes.result, dtype or q.dtype, "q" if shapes.result == q.shape else None)
        return {"out": out} | ({"lse": Result(shapes.rows, FP32)} if options.return_lse else {})

    def shardings(self, layouts: Layouts, options: Any) -> Iterator[Sharding]:
        """By sequences, or by heads."""
        if layouts.keys().isdisjoint(INDEX_ARRAYS):
            others = [name for name in layouts if name not in ("lse", "sinks")]
            for axis in range(-2 - len(Shapes(layouts).rows[:-1]), -2):
                heads = along(axis + 2, layouts, ["sinks"])
                yield along(axis, layouts, others) | along(axis + 1, layouts, ["lse"]) | heads

    def describe(self, layouts: Layouts, options: Any) -> AttentionProblem:
        return AttentionProblem(layouts, options._replace(dtype=None))

    def instances(
        self, problem: AttentionProblem, target: Target
    ) -> list[Instance[AttentionProblem]]:
        has_own = target.has_vector_loops and "dout" not in problem.layouts
        own = [PackedAttention.of(self, problem)] if has_own else []
        return [*own, *ranked_instances(self, problem, target)]

    def general_plans(
        self, layouts: Layouts, options: Any, target: Target, compute_units: int
    ) -> Iterator[Plan]:
        problem = replace(self.describe(layouts, options), is_general=True)
        yield AttentionInstance.of(self, problem, target, "medium").plan(
            problem, target, compute_units
        )

    def flops(self, problem: AttentionProblem) -> int:
        """As if every sequence had its full share of the keys."""
        shapes, (left, right) = problem.shapes, problem.bounds
        queries, keys = problem.queries, shapes.keys
        if shapes.is_packed:
            queries //= max(1, problem.sequences)
            keys //= max(1, problem.sequences) if "cu_seqlens_k" in problem.layouts else 1
        places = np.arange(queries) + (keys - queries) * (problem.options.causal != "top_left")
        seen = np.clip(places + right + 1, 0, keys) - np.clip(places - left, 0, keys)
        depth = sum(count * it for count, it in zip(self.products, problem.depths, strict=True))
        return 2 * problem.sequences * math.prod(shapes.rows[-2:-1]) * int(seen.sum()) * depth

    def valid_values(self, name: str, drawn: Any, layouts: Layouts, options: Any) -> Any:
        """Sequences are even and long, and their pages scattered, as in a server."""
        if name.startswith("cu_seqlens"):
            return np.linspace(0, layouts[name[-1]].shape[-2], drawn.size).astype(np.int64)
        if name == "seqlens_k":
            return np.maximum(0, Shapes(layouts).keys - np.abs(drawn))
        if name == "block_table":
            scattered = np.random.default_rng(0).permutation(drawn.size).reshape(drawn.shape)
            return scattered % max(1, layouts["k"].shape[0])
        return np.abs(drawn) + 3 if name == "lse" else drawn


class AttentionBackward(Attention):
    narrowed, products = (), (3, 2)

    def check_layouts(self, layouts: Layouts, options: Any) -> None:
        (shapes := Shapes(layouts)).check(options)
        for name in ("dout", "result"):
            checks.require_shape(layouts[name], name, shapes.result, "that of attention's result")
        checks.require_shape(layouts["lse"], "lse", shapes.rows, "one for each head and query")

    def results(self, layouts: Layouts, options: Any, dtype: DType | None) -> dict[str, Result]:
        batch, results = Shapes(layouts).batch, {}
        for result, name in (("out", "q"), ("dk", "k"), ("dv", "v")):
            shape = (*batch, *layouts[name].shape[-3:])
            like = name if shape == layouts[name].shape else None
            results[result] = Result(shape, dtype or layouts["q"].dtype, like)
        return results


@declares(Attention)
def attention(
    q: Tokens,
    k: Tokens,
    v: Tokens,
    *,
    causal: Causal = False,
    scale: Scale = None,
    mask: Mask = None,
    window: Window = None,
    softcap: Softcap = None,
    sinks: takes.FloatArray = None,
    cu_seqlens_q: Indices = None,
    cu_seqlens_k: Indices = None,
    seqlens_k: Indices = None,
    block_table: Indices = None,
    return_lse: takes.Switch = False,
    out: Out = None,
    dtype: takes.ResultType = None,
    instance: Any = None,
    stream: Any = None,
) -> Any:
    """softmax(scale * q @ k.mT) @ v, where the last three axes are (heads, tokens, depth).

    k and v may have fewer heads, and v another depth. `scale` is by default 1 / sqrt(depth).
    `causal` is "top_left" or "bottom_right", or True where the lengths are equal. `window` is
    (left, right), inclusive, with None for no bound. `mask` is bool, where True keeps, or is added.
    `softcap` c gives c tanh(score / c). `sinks` has a logit for each head, which has no value.

    `cu_seqlens_q` and `cu_seqlens_k` have a 0 and each end of sequences that are packed, with no
    batch axis. `seqlens_k` has each sequence's count of keys. With `block_table`, a row of page
    numbers for each sequence, k and v are (pages, heads, page size, depth).

    A query with no key gives 0. With `return_lse`, the result is (out, lse), and its lse is -inf.
    """


@declares(AttentionBackward)
def attention_backward(
    dout: Tokens,
    q: Tokens,
    k: Tokens,
    v: Tokens,
    result: Tokens,
    lse: Annotated[Any, takes.ArrayKind([FP32])],
    *,
    causal: Causal = False,
    scale: Scale = None,
    mask: Mask = None,
    window: Window = None,
    softcap: Softcap = None,
    cu_seqlens_q: Indices = None,
    cu_seqlens_k: Indices = None,
    seqlens_k: Indices = None,
    out: Out = None,
    dtype: takes.ResultType = None,
    instance: Any = None,
    stream: Any = None,
) -> Any:
    """(dq, dk, dv) of attention, given the gradient `dout` of its `result`, and its `lse`.

    The options are those of the forward call, whose sinks are already in `lse`. It takes no paged
    cache. The gradients have the result's batch axes, and the same bits on every run.
    """

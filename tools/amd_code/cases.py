"""The calls whose code is checked, each with a miniature that the simulator can run."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from attention_workloads import Attention
from quantized_workloads import Product
from row_workloads import Softmax, Training
from workloads import AddNorm, Gemm, OnOneShape, Workload

from ckjit.arrays.layout import VECTOR_BYTES, Layout, Layouts
from ckjit.core.instance import Instance
from ckjit.core.operation import Request
from ckjit.core.spec import Spec
from ckjit.errors import ArgumentError
from ckjit.ops.catalogue import find_operation
from ckjit.ops.gemm.dequantized import Dequantized
from ckjit.ops.gemm.repack import Repacked
from ckjit.ops.gemm.skinny import SkinnyGemm
from ckjit.products.kernels import StreamedKernel
from ckjit.products.problem import GemmProblem, Signature
from ckjit.products.tiled import TiledGemm, loads_vectors
from ckjit.targets import Target, find_target

# Enough for the deepest pipeline's steady loop to run more often than its drain.
_MINIATURE_K_TILES, _MINIATURE_ROUNDS = 48, 4
_MINIATURE_ELEMENTS, _MINIATURE_KEYS = 2**19, 512


@dataclass(frozen=True)
class Call:
    request: Request
    """With layouts in place of its arrays."""

    @property
    def layouts(self) -> Layouts:
        """With those of the results."""
        return self.spec(find_target("cpu")).all_layouts

    @property
    def problem(self) -> Any:
        return self.spec(find_target("cpu")).problem

    def spec(self, target: Target) -> Spec:
        return Spec.of(self.request, target)

    @property
    def allows_vectors(self) -> bool:
        """Whether every line of each matrix or larger input is whole, aligned 16-byte vectors."""

        def allows(layout: Layout) -> bool:
            axes = zip(layout.shape, layout.strides, strict=True)
            steps = [size if stride == 1 else stride for size, stride in axes]
            return all(step * layout.dtype.itemsize % VECTOR_BYTES == 0 for step in steps)

        others = ("weights", "experts", "a.scale", "b.scale", "block_table", "lse")
        arrays = (each for name, each in self.request.arrays.items() if name not in others)
        return all(allows(each) for each in arrays if len(each.shape) > 1)


@dataclass(frozen=True)
class Case:
    name: str
    instance: Instance[Any]
    miniature: Call
    workload: Call | None = None
    """None for an instance that is looked at on its own."""


def case_of_workload(workload: Workload, target: Target) -> Case:
    call = _call(workload)
    instance = call.spec(target).select()
    if isinstance(workload, Gemm):
        return Case(str(workload), instance, _gemm_miniature(instance, target), call)
    if isinstance(workload, Product):
        return Case(str(workload), instance, _call(_product_miniature(workload, instance)), call)
    if isinstance(workload, Attention):
        queries = workload.queries or (_MINIATURE_KEYS if workload.trains else 128)
        sizes: dict[str, Any] = {
            "batch": 1,
            "heads": 1,
            "key_heads": 1,
            "keys": _MINIATURE_KEYS,
            "queries": queries,
        }
        miniature = replace(workload, **sizes, causal=False, window=None)
        return Case(str(workload), instance, _call(miniature), call)
    assert isinstance(workload, OnOneShape)
    return Case(str(workload), instance, _call(_shrunk(workload)), call)


def _call(workload: Workload) -> Call:
    return Call(find_operation(workload.call()[0]).bind(workload.arguments(workload.layouts())))


def case_of_id(id: str, target: Target) -> Case:
    instance = TiledGemm.from_id(id) or SkinnyGemm.from_id(id)
    if instance is None:
        raise ArgumentError(f"{id!r} is not the id of a tiled or skinny gemm instance")
    miniature = _gemm_miniature(instance, target)
    return Case("", miniature.spec(target).select(instance), miniature)


def default_gemm_cases(target: Target) -> Iterator[Case]:
    """Every instance that some product of one type, or of a few mixed ones, gets by default."""
    types = ["fp16", "bf16", "fp32", "fp64", "int8-int8-int32", "fp16-fp16-fp32", "fp16-fp32-fp32"]
    types += ["fp16-int8-fp16", "e4m3fn-e4m3fn-bf16", "e4m3fnuz-e4m3fnuz-bf16"]
    seen = set()
    for names, layout in itertools.product(types, ("rcr", "rrr", "crr", "ccr")):
        for m, n, k in itertools.product((64, 63, 16, 15), (64, 63, 16, 15), (64, 63)):
            problem = _gemm_call(m, n, k, Signature.parse(names, layout)).problem
            for instance in find_operation("gemm").instances(problem, target):
                if instance not in seen and _may_be_a_default(instance, problem):
                    seen.add(instance)
                    yield Case("", instance, _gemm_miniature(instance, target))


def _may_be_a_default(instance: Instance[Any], problem: GemmProblem) -> bool:
    """A repacked one is met again with aligned operands, and the general one is a last resort."""
    if isinstance(instance, TiledGemm) and instance.strided == "ab":
        return not (loads_vectors(problem.a) or loads_vectors(problem.b))
    return not isinstance(instance, Repacked)


def _gemm_miniature(instance: Instance[Any], target: Target) -> Call:
    inner = instance.inner if isinstance(instance, Repacked) else instance
    assert isinstance(inner, TiledGemm | SkinnyGemm), "AMD has no other gemm kernel"
    if isinstance(inner, TiledGemm):
        m, n, k = inner.tile
        return _gemm_call(m, n, k * _MINIATURE_K_TILES, inner.signature)
    m, n, k = inner.tile(target)
    return _gemm_call(m, n, k * _MINIATURE_ROUNDS, inner.signature)


def _product_miniature(workload: Product, instance: Any) -> Product:
    if isinstance(instance, Dequantized):
        kernel: Any = instance.inner
    else:
        kernel = instance.up if workload.top else instance.kernel
    m, n, k = kernel.tile
    k *= _MINIATURE_ROUNDS if isinstance(kernel, StreamedKernel) else _MINIATURE_K_TILES
    if workload.top:  # Each of n and k is the other product's k.
        n = k = max(k, instance.down.tile[2] * _MINIATURE_ROUNDS)
    return workload.one_tile(m, n, k)


def _gemm_call(m: int, n: int, k: int, signature: Signature) -> Call:
    a = Layout((m, k), (k, 1) if signature.a_along_k else (1, m), signature.a)
    b = Layout((k, n), (1, k) if signature.b_along_k else (n, 1), signature.b)
    return Call(find_operation("gemm").bind({"a": a, "b": b, "dtype": signature.c}))


def _shrunk(workload: OnOneShape) -> OnOneShape:
    """Halves the longest axis, again and again, and keeps what it has over whole vectors."""
    sizes, unit = list(workload.shape), VECTOR_BYTES
    while math.prod(sizes) > _MINIATURE_ELEMENTS:
        # A normalisation's kernel depends on the length of its rows.
        axis = (
            0
            if isinstance(workload, AddNorm | Softmax | Training) and sizes[0] > 3
            else sizes.index(max(sizes))
        )
        size = sizes[axis]
        sizes[axis] = size // (2 * unit) * unit + size % unit if size >= 2 * unit else size // 2
    return replace(workload, shape=tuple(sizes))

"""The calls whose code is checked, each with a miniature that the simulator can run."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from workloads import Gemm, Reduce

from ckjit.arrays.dtypes import to_dtype
from ckjit.arrays.layout import VECTOR_BYTES, Layout
from ckjit.dispatch.operation import Instance, Operation, select
from ckjit.errors import ArgumentError
from ckjit.ops.gemm import GEMM
from ckjit.ops.gemm.problem import Signature
from ckjit.ops.gemm.tiled import TiledGemm
from ckjit.ops.reduce import REDUCE, Options
from ckjit.targets import Target

# Enough for the deepest pipeline's steady loop to run more often than its drain.
_MINIATURE_K_TILES = 48
_MINIATURE_ELEMENTS = 2**19


@dataclass(frozen=True)
class Call:
    operation: Operation[Any]
    inputs: list[Layout]
    options: Any

    @property
    def result(self) -> Layout:
        return self.operation.result(self.inputs, None, self.options)

    @property
    def problem(self) -> Any:
        return self.operation.describe(self.inputs, self.result, self.options)

    @property
    def allows_vectors(self) -> bool:
        """Whether each input's contiguous axis is a whole number of 16-byte vectors."""
        return all(
            any(
                stride == 1 and size * layout.dtype.itemsize % VECTOR_BYTES == 0
                for size, stride in zip(layout.shape, layout.strides, strict=True)
            )
            for layout in self.inputs
        )


@dataclass(frozen=True)
class Case:
    name: str
    instance: Instance[Any]
    miniature: Call
    workload: Call | None = None
    """None for an instance that is looked at on its own."""


def case_of_workload(workload: Gemm | Reduce, target: Target) -> Case:
    dtype = to_dtype(workload.dtype, "dtype")
    if isinstance(workload, Gemm):
        signature = Signature.parse(workload.dtype, workload.layout)
        call = _gemm_call(workload.m, workload.n, workload.k, signature)
        instance = select(GEMM, call.problem, target)
        return Case(str(workload), instance, _gemm_miniature(instance), call)
    options = Options(workload.op, workload.axes)
    call = Call(REDUCE, [Layout.row_major(workload.shape, dtype)], options)
    miniature = Call(REDUCE, [Layout.row_major(_shrunk(workload), dtype)], options)
    return Case(str(workload), select(REDUCE, call.problem, target), miniature, call)


def case_of_id(id: str, target: Target) -> Case:
    instance = TiledGemm.from_id(id)
    if instance is None:
        raise ArgumentError(f"{id!r} is not the id of a tiled gemm instance")
    miniature = _gemm_miniature(instance)
    return Case("", select(GEMM, miniature.problem, target, instance), miniature)


def default_gemm_cases(target: Target) -> Iterator[Case]:
    """Every instance that some product of one type, or of fp16 with fp32, gets by default."""
    types = ("fp16", "bf16", "fp32", "fp16-fp16-fp32", "fp16-fp32-fp32")
    seen = set()
    for names, layout in itertools.product(types, ("rcr", "rrr", "crr", "ccr")):
        for m, n, k in itertools.product((64, 63), repeat=3):
            problem = _gemm_call(m, n, k, Signature.parse(names, layout)).problem
            instances = GEMM.instances(problem, target)
            for instance in instances:
                is_fallback = _tiled(instance).strided != _tiled(instances[0]).strided
                if instance not in seen and not is_fallback:
                    seen.add(instance)
                    yield Case("", instance, _gemm_miniature(instance))


def _tiled(instance: Instance[Any]) -> TiledGemm:
    assert isinstance(instance, TiledGemm), "every gemm instance for AMD is a tiled one"
    return instance


def _gemm_miniature(instance: Instance[Any]) -> Call:
    m, n, k = _tiled(instance).tile
    return _gemm_call(m, n, k * _MINIATURE_K_TILES, _tiled(instance).signature)


def _gemm_call(m: int, n: int, k: int, signature: Signature) -> Call:
    a = Layout((m, k), (k, 1) if signature.a_along_k else (1, m), signature.a)
    b = Layout((k, n), (1, k) if signature.b_along_k else (n, 1), signature.b)
    return Call(GEMM, [a, b], signature.c)


def _shrunk(workload: Reduce) -> tuple[int, ...]:
    """Cuts the kept axes first, and leaves the innermost axis in whole vectors if it was."""
    sizes = list(workload.shape)
    for axis in sorted(range(len(sizes)), key=lambda axis: axis in workload.axes):
        is_last = axis == len(sizes) - 1
        while math.prod(sizes) > _MINIATURE_ELEMENTS and sizes[axis] >= 4:
            if is_last and sizes[axis] % (2 * VECTOR_BYTES):
                break
            sizes[axis] //= 2
    return tuple(sizes)

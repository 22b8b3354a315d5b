"""Random inputs for an operation, and the answer that float64 gives."""

import math
import os
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

import numpy as np
from numpy.typing import NDArray

from ckjit.arrays.dtypes import DType
from ckjit.dispatch.operation import Operation
from ckjit.errors import ArgumentError
from ckjit.ops.gemm import GEMM, gemm
from ckjit.ops.reduce import REDUCE, Options, reduce

Array = NDArray[Any]

# Rounding in an fp32 sum stays far below this share of the terms' total size.
_ACCUMULATION_ERROR = 2.0**-18
_HOST_BYTES_PER_ELEMENT = 24


class Workload(ABC):
    operation: ClassVar[Operation[Any]]
    rate_unit: ClassVar[str]

    @abstractmethod
    def inputs(self, random: np.random.Generator) -> list[Array]: ...

    @abstractmethod
    def options(self) -> Any: ...

    @abstractmethod
    def run(self, inputs: list[Any], out: Any, instance: str | None) -> None: ...

    @abstractmethod
    def reference(self, inputs: list[Array]) -> tuple[Array, Array]:
        """The exact result, and how far accumulation in fp32 may stray from it."""

    @abstractmethod
    def work(self, result_bytes: int) -> float:
        """In the unit of which `rate_unit` counts one a second."""

    def out_order(self) -> Literal["C", "F"]:
        return "C"


@dataclass(frozen=True)
class GemmWorkload(Workload):
    operation = GEMM
    rate_unit = "TFLOPS"

    m: int
    n: int
    k: int
    dtype: DType
    layout: str

    def __post_init__(self) -> None:
        if len(self.layout) != 3 or set(self.layout) - {"r", "c"}:
            raise ArgumentError(
                f"layout is {self.layout!r}; give r or c for each of A, B and C, as in rcr"
            )
        _require_room(self.m * self.k + self.k * self.n + self.m * self.n)

    def __str__(self) -> str:
        return f"gemm {self.m}x{self.n}x{self.k} {self.dtype.name} {self.layout}"

    def inputs(self, random: np.random.Generator) -> list[Array]:
        shapes = ((self.m, self.k), (self.k, self.n))
        return [
            _normal(random, shape, self.dtype)
            if order == "r"
            else _normal(random, shape[::-1], self.dtype).T
            for shape, order in zip(shapes, self.layout, strict=False)
        ]

    def out_order(self) -> Literal["C", "F"]:
        return "C" if self.layout[2] == "r" else "F"

    def options(self) -> None:
        return None

    def run(self, inputs: list[Any], out: Any, instance: str | None) -> None:
        gemm(*inputs, out=out, instance=instance)

    def reference(self, inputs: list[Array]) -> tuple[Array, Array]:
        a, b = (matrix.astype(np.float64) for matrix in inputs)
        largest_total = np.outer(np.linalg.norm(a, axis=1), np.linalg.norm(b, axis=0))
        return a @ b, _ACCUMULATION_ERROR * largest_total

    def work(self, result_bytes: int) -> float:
        return 2 * self.m * self.n * self.k / 1e12


@dataclass(frozen=True)
class ReduceWorkload(Workload):
    operation = REDUCE
    rate_unit = "GB/s"

    op: str
    shape: tuple[int, ...]
    axes: tuple[int, ...] | None
    dtype: DType

    def __post_init__(self) -> None:
        if min(self.shape) < 1:
            raise ArgumentError(f"the lengths are {self.shape}; each must be 1 or more")
        self.options().reduced_axes(self.shape)
        _require_room(math.prod(self.shape))

    def __str__(self) -> str:
        axes = "all" if self.axes is None else ",".join(map(str, self.axes))
        shape = ",".join(map(str, self.shape))
        return f"reduce {self.op} ({shape}) axes {axes} {self.dtype.name}"

    def inputs(self, random: np.random.Generator) -> list[Array]:
        return [_normal(random, self.shape, self.dtype)]

    def options(self) -> Options:
        return Options(self.op, self.axes)

    def run(self, inputs: list[Any], out: Any, instance: str | None) -> None:
        reduce(inputs[0], self.op, self.axes, out=out, instance=instance)

    def reference(self, inputs: list[Array]) -> tuple[Array, Array]:
        x = inputs[0].astype(np.float64)
        if self.op == "norm2":
            exact = np.sqrt(np.square(x, out=x).sum(self.axes))
            return exact, _ACCUMULATION_ERROR * exact
        exact = getattr(x, self.op)(self.axes)
        if self.op in ("min", "max"):
            return exact, np.zeros_like(exact)
        return exact, _ACCUMULATION_ERROR * getattr(np.abs(x, out=x), self.op)(self.axes)

    def work(self, result_bytes: int) -> float:
        return (math.prod(self.shape) * self.dtype.itemsize + result_bytes) / 1e9


def _normal(random: np.random.Generator, shape: tuple[int, ...], dtype: DType) -> Array:
    return random.standard_normal(shape, np.float32).astype(dtype.numpy, copy=False)


def _require_room(elements: int) -> None:
    installed = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    if elements * _HOST_BYTES_PER_ELEMENT > installed:
        raise ArgumentError(
            f"{elements:,} elements and their float64 reference do not fit in this machine's "
            f"{installed / 2**30:.0f} GiB of memory; use smaller sizes"
        )

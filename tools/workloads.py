"""The problems by which ckjit's speed is judged. Nothing in the package may know them."""

import random
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

from ckjit.arrays.dtypes import FP32, DType
from ckjit.arrays.layout import Layout

Shape = tuple[int, ...]


@dataclass(frozen=True)
class Workload(ABC):
    group: str

    @abstractmethod
    def layouts(self) -> dict[str, Layout]:
        """Of the arrays that the call is given."""

    @abstractmethod
    def call(self) -> tuple[str, dict[str, Any]]:
        """ckjit's operation, and its other arguments."""

    def arguments(self, arrays: dict[str, Any]) -> dict[str, Any]:
        """All those of the call, given arrays for `layouts`."""
        return arrays | self.call()[1]


@dataclass(frozen=True)
class Gemm(Workload):
    m: int
    n: int
    k: int
    dtype: str = "fp16"
    layout: str = "rcr"
    fused: bool = False
    """With a bias and tanh GELU."""
    gated: bool = False
    """With a gate and SiLU."""
    batch: int | None = None

    def __str__(self) -> str:
        batch = f"{self.batch} of " if self.batch else ""
        fusion = " + bias + gelu" * self.fused + " gated by silu" * self.gated
        return f"{self.dtype} {self.layout} {batch}{self.m}x{self.n}x{self.k}{fusion}"

    def layouts(self) -> dict[str, Layout]:
        a = self._operand(self.m, self.k, self.layout[0])
        b = self._operand(self.k, self.n, self.layout[1])
        bias = {"bias": Layout.row_major([self.n], b.dtype)} if self.fused else {}
        return {"a": a, "b": b} | bias | ({"gate": b} if self.gated else {})

    def call(self) -> tuple[str, dict[str, Any]]:
        return "gemm", {"activation": "gelu_tanh" if self.fused else "silu" if self.gated else None}

    def _operand(self, rows: int, columns: int, order: str) -> Layout:
        strides = (columns, 1) if order == "r" else (1, rows)
        if self.batch is None:
            return Layout((rows, columns), strides, DType[self.dtype])
        return Layout((self.batch, rows, columns), (rows * columns, *strides), DType[self.dtype])


@dataclass(frozen=True)
class OnOneShape(Workload):
    op: str
    shape: Shape
    axes: Shape
    dtype: str
    pitch: int | None = None
    """Between the rows of a matrix that is a view."""

    @property
    def data(self) -> Layout:
        dense = Layout.row_major(self.shape, DType[self.dtype])
        return dense._replace(strides=(self.pitch, 1)) if self.pitch else dense

    def _name(self, axes: str) -> str:
        pitch = f" pitch {self.pitch}" if self.pitch else ""
        return f"{self.dtype} {self.op} ({_listed(self.shape)}){pitch}{axes}"


class Reduce(OnOneShape):
    def __str__(self) -> str:
        return self._name(f" axes {_listed(self.axes)}")

    def layouts(self) -> dict[str, Layout]:
        return {"x": self.data}

    def call(self) -> tuple[str, dict[str, Any]]:
        return "reduce", {"op": self.op, "axis": self.axes}


class AddNorm(OnOneShape):
    """add+layernorm has a weight and a bias. add+rmsnorm has a weight, and stores the sum too."""

    def __str__(self) -> str:
        return self._name("")

    def layouts(self) -> dict[str, Layout]:
        row = Layout.row_major(self.shape[-1:], self.data.dtype)
        last = {"bias": row} if self.op == "add+layernorm" else {"residual_out": self.data}
        return {"x": self.data, "residual": self.data, "weight": row, **last}

    def call(self) -> tuple[str, dict[str, Any]]:
        return self.op.removeprefix("add+"), {}


class Batchnorm(OnOneShape):
    """`axes` holds the channel axis. The parameters are fp32."""

    def __str__(self) -> str:
        return self._name(" NCHW" if self.axes == (1,) else " NHWC")

    def layouts(self) -> dict[str, Layout]:
        channels = Layout.row_major([self.shape[self.axes[0]]], FP32)
        if self.op == "batchnorm backward":
            parameters = dict.fromkeys(("weight", "mean", "inv_std"), channels)
            return {"dy": self.data, "x": self.data, **parameters}
        parameters = dict.fromkeys(("weight", "bias", "running_mean", "running_var"), channels)
        return {"x": self.data, **parameters}

    def call(self) -> tuple[str, dict[str, Any]]:
        if self.op == "batchnorm backward":
            return "batchnorm_backward", {"channel_axis": self.axes[0]}
        training = self.op == "batchnorm training"
        return "batchnorm", {"channel_axis": self.axes[0], "training": training}


def _listed(values: Shape) -> str:
    return ",".join(map(str, values))


_PRIME = 2**24 + 43

WORKLOADS: list[Workload] = [
    *(Gemm("gemm-large", side, side, side) for side in (1024, 2048, 4096, 8192)),
    Gemm("gemm-large", 4096, 14336, 4096, "bf16"),
    Gemm("gemm-large", 4096, 4096, 14336, "bf16"),
    Gemm("gemm-large", 4096, 4096, 4096, "bf16", "rrr"),
    Gemm("gemm-skinny", 1, 4096, 4096),
    Gemm("gemm-skinny", 16, 14336, 4096),
    Gemm("gemm-skinny", 128, 4096, 14336),
    Gemm("gemm-skinny", 256, 256, 65536),
    Gemm("gemm-ragged", 4096, 50257, 768),
    Gemm("gemm-ragged", 4095, 4097, 4093),
    Gemm("gemm-fused", 8192, 3072, 768, fused=True),
    Gemm("gemm-8bit", 4096, 4096, 4096, "e4m3fn"),
    Gemm("gemm-8bit", 4096, 4096, 4096, "int8"),
    Gemm("gemm-fp32", 4096, 4096, 4096, "fp32"),
    Gemm("gemm-fp64", 4096, 4096, 4096, "fp64"),
    Reduce("reduce", "mean", (16, 64, 32, 960), (0, 1, 2), "fp16"),
    Reduce("reduce", "mean", (16, 64, 32, 960), (0, 1, 2), "fp32"),
    Reduce("reduce", "norm2", (64, 320, 80, 4, 128), (3, 4), "fp16"),
    Reduce("reduce", "sum", (2**28,), (0,), "fp32"),
    Reduce("reduce", "sum", (16384, 16384), (1,), "bf16"),
    Reduce("reduce", "sum", (16384, 16384), (0,), "bf16"),
    Reduce("reduce", "argmax", (256, 128256), (1,), "bf16"),
    Reduce("reduce", "mean", (256, 64, 56, 56), (0, 2, 3), "fp16"),
    Reduce("reduce", "max", (2**24, 3), (1,), "fp32"),
    Reduce("reduce", "var", (8192, 8192), (1,), "fp32"),
    Reduce("reduce-more", "sum", (8191, 8191), (1,), "fp16"),
    Reduce("reduce-more", "sum", (8191, 8191), (0,), "fp16"),
    Reduce("reduce-more", "var", (10007, 3001), (0,), "fp32"),
    Reduce("reduce-more", "argmax", (512, 50257), (1,), "fp32"),
    Reduce("reduce-more", "sum", (_PRIME, 3), (0,), "fp32"),
    Reduce("reduce-more", "sum", (3, _PRIME), (0,), "fp16"),
    Reduce("reduce-more", "sum", (3, _PRIME), (1,), "fp16"),
    Reduce("reduce-more", "sum", (2, 2**25), (0,), "fp16"),
    Reduce("reduce-more", "max", (2**23, 5), (1,), "fp16"),
    Reduce("reduce-more", "sum", (2**22, 16), (1,), "bf16"),
    Reduce("reduce-more", "sum", (2**20, 7, 3), (1,), "fp32"),
    Reduce("reduce-more", "mean", (512, 2048, 7, 7), (2, 3), "fp16"),
    Reduce("reduce-more", "mean", (512, 2048, 7, 7), (0, 2, 3), "fp16"),
    Reduce("reduce-more", "sum", (65536, 1024), (1,), "bf16", pitch=1025),
    Reduce("reduce-more", "sum", (65536, 1024), (0,), "bf16", pitch=1025),
    Reduce("reduce-more", "sum", (64, 1024, 501), (1,), "fp16"),
    Reduce("reduce-more", "sum", (256, 255, 513), (1,), "fp16"),
    Reduce("reduce-more", "sum", (2**22,), (0,), "fp32"),
    Reduce("reduce-more", "sum", (8192, 16384), (1,), "int8"),
    AddNorm("norm", "add+layernorm", (12288, 1024), (1,), "fp16"),
    AddNorm("norm", "add+layernorm", (32768, 4096), (1,), "fp16"),
    AddNorm("norm", "add+layernorm", (4096, 16384), (1,), "fp16"),
    Batchnorm("norm", "batchnorm training", (16, 8, 128, 256), (3,), "fp32"),
    Batchnorm("norm", "batchnorm training", (256, 56, 56, 64), (3,), "fp16"),
    Batchnorm("norm", "batchnorm training", (256, 14, 14, 1024), (3,), "fp16"),
    *(AddNorm("norm-more", "add+rmsnorm", (rows, 8192), (1,), "bf16") for rows in (1, 64, 8192)),
    AddNorm("norm-more", "add+layernorm", (8191, 4099), (1,), "fp16"),
    AddNorm("norm-more", "add+layernorm", (32749, 769), (1,), "fp16"),
    AddNorm("norm-more", "add+layernorm", (32768, 1024), (1,), "fp16", pitch=1025),
    AddNorm("norm-more", "add+layernorm", (2**22 + 1, 3), (1,), "fp32"),
    AddNorm("norm-more", "add+layernorm", (2_000_003, 15), (1,), "fp16"),
    AddNorm("norm-more", "add+layernorm", (2**19, 64), (1,), "bf16"),
    AddNorm("norm-more", "add+layernorm", (512, 65536), (1,), "fp16"),
    AddNorm("norm-more", "add+layernorm", (3, 2**23), (1,), "fp16"),
    Batchnorm("norm-more", "batchnorm training", (64, 64, 112, 112), (1,), "fp16"),
    Batchnorm("norm-more", "batchnorm training", (256, 2048, 7, 7), (1,), "fp16"),
    Batchnorm("norm-more", "batchnorm training", (127, 223, 223, 3), (3,), "fp32"),
    Batchnorm("norm-more", "batchnorm training", (251, 43, 43, 67), (3,), "fp16"),
    Batchnorm("norm-more", "batchnorm inference", (256, 56, 56, 64), (3,), "fp16"),
    Batchnorm("norm-more", "batchnorm backward", (256, 56, 56, 64), (3,), "fp16"),
]


def _sweep(count: int) -> list[Workload]:
    """Sides from 1 to 16384, evenly in their logarithm. Half the products have theirs in eights."""
    draw, found = random.Random(0), []
    for number in range(count):
        unit = 8 if number % 2 else 1
        m, n, k = (max(1, round(2 ** draw.uniform(0, 14) / unit)) * unit for _ in range(3))
        layout = draw.choice(["rcr", "rrr", "crr", "ccr"])
        found.append(Gemm("gemm-sweep", m, n, k, draw.choice(["fp16", "bf16"]), layout))
    return list(found)


SWEEP = _sweep(40)

PORTABLE: list[Workload] = [
    *(Gemm("gemm-portable", 4096, 4096, 4096, "bf16", each) for each in ("rcr", "rrr", "crr")),
    Gemm("gemm-portable", 2048, 2048, 2048, "bf16"),
    Gemm("gemm-portable", 512, 4096, 4096, "bf16"),
]
"""Timed with sm_80's default instance, and STAGED with the best that stages through registers."""
STAGED: list[Workload] = [Gemm("gemm-staged", 4096, 4096, 4096, "bf16")]

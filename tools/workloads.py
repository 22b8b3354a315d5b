"""The problems by which ckjit's speed is judged. Nothing in the package may know them."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Gemm:
    group: str
    m: int
    n: int
    k: int
    dtype: str = "fp16"
    layout: str = "rcr"

    def __str__(self) -> str:
        return f"{self.dtype} {self.layout} {self.m}x{self.n}x{self.k}"

    def input_shapes(self) -> list[tuple[int, ...]]:
        return [(self.m, self.k), (self.k, self.n)]

    def input_orders(self) -> str:
        return self.layout[:2]


@dataclass(frozen=True)
class Reduce:
    op: str
    shape: tuple[int, ...]
    axes: tuple[int, ...]
    dtype: str
    group: str = "reduce"

    def __str__(self) -> str:
        shape, axes = (",".join(map(str, values)) for values in (self.shape, self.axes))
        return f"{self.dtype} {self.op} ({shape}) axes {axes}"

    def input_shapes(self) -> list[tuple[int, ...]]:
        return [self.shape]

    def input_orders(self) -> str:
        return "r"


WORKLOADS: list[Gemm | Reduce] = [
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
    Gemm("gemm-fp32", 4096, 4096, 4096, "fp32"),
    Reduce("mean", (16, 64, 32, 960), (0, 1, 2), "fp16"),
    Reduce("mean", (16, 64, 32, 960), (0, 1, 2), "fp32"),
    Reduce("norm2", (64, 320, 80, 4, 128), (3, 4), "fp16"),
    Reduce("sum", (2**28,), (0,), "fp32"),
    Reduce("sum", (16384, 16384), (1,), "bf16"),
    Reduce("sum", (16384, 16384), (0,), "bf16"),
    Reduce("mean", (256, 64, 56, 56), (0, 2, 3), "fp16"),
    Reduce("max", (2**24, 3), (1,), "fp32"),
]

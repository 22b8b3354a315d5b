"""The workloads of quantised products, grouped products and mixtures of experts."""

from dataclasses import dataclass, replace
from typing import Any

from workloads import Workload

from ckjit.arrays.layout import Layout
from ckjit.arrays.quantized import Quantized, assembled
from ckjit.core.tables import read_arguments
from ckjit.ops.catalogue import find_operation
from ckjit.targets import find_target

_WEIGHTS = {
    "int4": {"format": "int4", "block": [128, 1], "scale": "bf16"},
    "int8": {"format": "int8", "block": [-1, 1], "scale": "bf16"},
    "fp8": {"format": "e4m3fn", "block": [-1, 1], "scale": "bf16"},
    "fp8 blocks": {"format": "e4m3fn", "block": [128, 128]},
}


@dataclass(frozen=True)
class Product(Workload):
    """In bf16, with weights as a linear layer has them. Beside fp8 blocks, the tokens are too."""

    m: int
    n: int
    k: int
    weights: str = ""
    groups: int = 0
    top: int = 0
    """For a mixture of experts, whose width is n, and whose tokens are k wide."""

    def __str__(self) -> str:
        groups = f"{self.top} of " * bool(self.top) + f"{self.groups} groups " * bool(self.groups)
        return f"{self.weights or 'bf16'} {groups}{self.m}x{self.n}x{self.k}"

    def call(self) -> tuple[str, dict[str, Any]]:
        return "moe" if self.top else "grouped_gemm" if self.groups else "gemm", {}

    def layouts(self) -> dict[str, Layout]:
        """By slot, so a Quantized has several."""
        return find_operation(self.call()[0]).bind(self._with_layouts()).arrays

    def arguments(self, arrays: dict[str, Any]) -> dict[str, Any]:
        return {
            name: assembled([arrays[slot] for slot in it.coding.slots(name)], it.coding)
            if isinstance(it, Quantized)
            else arrays[name]
            for name, it in self._with_layouts().items()
        }

    def one_tile(self, m: int, n: int, k: int) -> "Product":
        return replace(self, m=m, n=n, k=k, groups=min(1, self.groups), top=min(1, self.top))

    def _with_layouts(self) -> dict[str, Any]:
        entry: dict[str, Any] = {"m": self.m, "n": self.n, "k": self.k}
        if self.top:
            entry = {"tokens": self.m, "intermediate": self.n, "hidden": self.k, "top": self.top}
        if self.groups:
            entry["groups"] = self.groups
        if self.weights:
            entry["quantized"] = {"b": _WEIGHTS[self.weights]}
        if self.weights == "fp8 blocks":
            entry["quantized"]["a"] = {"format": "e4m3fn", "block": [1, 128]}
        operation = find_operation(self.call()[0])
        return read_arguments(operation, entry | {"dtype": "bf16"}, find_target("cpu"))


_BLOCKS = ((4096, 7168, 16384), (4096, 4096, 7168), (128, 7168, 2048), (64, 24576, 1536))
_DECODE = ((1, 4096, 4096), (1, 28672, 4096), (16, 28672, 4096), (32, 4096, 14336))
QUANTIZED: list[Workload] = [
    *(Product("quant-fp8-blocks", *sizes, "fp8 blocks") for sizes in _BLOCKS),
    *(Product("quant-int4-decode", *sizes, "int4") for sizes in _DECODE),
    Product("quant-int4-prefill", 256, 28672, 4096, "int4"),
    Product("quant-int4-prefill", 2048, 4096, 14336, "int4"),
    *(
        Product("quant-8bit", m, 8192, 2048, it)
        for it in ("int8", "fp8")
        for m in (1, 16, 64, 256, 2048)
    ),
    *(Product("quant-grouped", rows, 1536, 2048, groups=128) for rows in (32768, 512)),
    Product("quant-grouped", 4096, 4096, 14336, groups=8),
    *(Product("quant-moe", tokens, 768, 2048, groups=128, top=8) for tokens in (4096, 32, 1)),
]

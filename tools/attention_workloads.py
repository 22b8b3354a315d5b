"""The workloads of attention."""

from dataclasses import dataclass
from typing import Any

from workloads import Workload

from ckjit.arrays.dtypes import BF16, FP32, DType
from ckjit.arrays.layout import Layout


@dataclass(frozen=True)
class Attention(Workload):
    """In bf16. Training is timed both ways through autograd; its call is the backward one."""

    batch: int
    heads: int
    key_heads: int
    keys: int
    depth: int
    causal: bool = False
    queries: int | None = None
    """By default, as many as keys."""
    window: int | None = None
    page_size: int | None = None

    def __str__(self) -> str:
        sizes = f"{self.batch}, {self.heads}/{self.key_heads}, {self.keys}, {self.depth}"
        others = {"queries": self.queries, "window": self.window, "pages of": self.page_size}
        named = "".join(f" {name} {it}" for name, it in others.items() if it)
        return f"{'causal ' * self.causal}{sizes}{named}{' both ways' * self.trains}"

    @property
    def trains(self) -> bool:
        return self.group.endswith("-training")

    def layouts(self) -> dict[str, Layout]:
        rows, page = (
            (self.batch, self.heads, self.queries or self.keys),
            self.page_size or self.keys,
        )
        pages = self.keys // page
        q = Layout.row_major((*rows, self.depth), BF16)
        k = Layout.row_major((self.batch * pages, self.key_heads, page, self.depth), BF16)
        found = {"q": q, "k": k, "v": k}
        if self.page_size:
            found["block_table"] = Layout.row_major((self.batch, pages), DType.int32)
        if self.trains:
            found |= {"dout": q, "result": q, "lse": Layout.row_major(rows, FP32)}
        return found

    def call(self) -> tuple[str, dict[str, Any]]:
        options = {"causal": self.causal, "window": self.window and (self.window - 1, 0)}
        return "attention_backward" if self.trains else "attention", options


_PREFILL = (
    *((4, 32, 8, 4096, 128, True), (16, 32, 8, 1024, 128, True), (2, 8, 4, 4096, 256, True)),
    *((2, 16, 16, 8192, 128), (8, 16, 16, 4096, 64), (256, 12, 12, 197, 64)),
)
_DECODE = ((1, 32, 8, 32768, 128), (64, 32, 8, 2048, 128), (1, 32, 8, 1024, 64))
_TRAINING = ((4, 32, 8, 4096, 128, True), (16, 12, 12, 1024, 64, True))
ATTENTION: list[Workload] = [
    *(Attention("attention-prefill", *sizes) for sizes in _PREFILL),
    *(Attention("attention-decode", *sizes, queries=1) for sizes in _DECODE),
    *(Attention("attention-training", *sizes) for sizes in _TRAINING),
    *(Attention("attention-more", 2, 32, 8, 8192, 128, True, window=it) for it in (None, 1024)),
    Attention("attention-more", *_DECODE[1], queries=1, page_size=16),
]
FLASH: list[Workload] = [
    Attention(f"attention-{kernel}{ending}", *sizes)
    for ending, rows in (("", _PREFILL), ("-training", _TRAINING))
    for kernel in ("portable", "staged")
    for sizes in rows
]
"""Timed against PyTorch's flash back end alone, which has the same instructions."""

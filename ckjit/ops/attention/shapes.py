"""The sizes of a call of attention, and whether its arrays agree on them."""

from collections.abc import Collection
from typing import Any, NamedTuple

from ckjit.arrays.layout import Layouts
from ckjit.core import checks
from ckjit.errors import ArgumentError, ArgumentTypeError

MAX_DEPTH = 256
MAX_TOKENS = 2**28
"""Of keys, and of queries times the heads in a group. Sums of a few then fit in 31 bits."""
_MAX_TILES, _MAX_PACKED = 2**31, 2**20


class Shapes(NamedTuple):
    """Sizes may be PyTorch's symbols, but for `check`."""

    layouts: Layouts

    @property
    def is_packed(self) -> bool:
        return "cu_seqlens_q" in self.layouts

    @property
    def is_paged(self) -> bool:
        return "block_table" in self.layouts

    @property
    def batch(self) -> tuple[int, ...]:
        """That of the results."""
        batch: tuple[int, ...] = ()
        for name in "q" if self.is_paged else "qkv":
            short, long = sorted((batch, self.layouts[name].shape[:-3]), key=len)
            lead = len(long) - len(short)
            pairs = zip(long[lead:], short, strict=True)
            batch = (*long[:lead], *(other if size == 1 else size for size, other in pairs))
        return batch

    @property
    def sequences(self) -> tuple[int, ...]:
        """The shape of an array with one element for each."""
        return (self.layouts["cu_seqlens_q"].shape[0] - 1,) if self.is_packed else self.batch

    @property
    def rows(self) -> tuple[int, ...]:
        """The shape of lse."""
        return (*self.batch, *self.layouts["q"].shape[-3:-1])

    @property
    def result(self) -> tuple[int, ...]:
        return (*self.rows, *self.layouts["v"].shape[-1:])

    @property
    def keys(self) -> int:
        """The most that a sequence can have."""
        pages = self.layouts["block_table"].shape[-1] if self.is_paged else 1
        return pages * self.layouts["k"].shape[-2]

    def check(self, options: Any) -> None:
        self._check_operands()
        self._check_sequences()
        layouts, (*_, heads, queries) = self.layouts, self.rows
        if mask := layouts.get("mask"):
            checks.require_broadcast(mask, "mask", (*self.rows, self.keys), "that of the scores")
        if sinks := layouts.get("sinks"):
            checks.require_shape(sinks, "sinks", (heads,), "one for each head of q")
        rows = queries * (heads // max(1, layouts["k"].shape[-3]))
        tiles, spare = 1, 2 + sum(self.sequences) * self.is_packed
        for size in (*self.batch, heads, max(queries, self.keys) // 16 + spare):
            tiles *= size
        if max(rows, self.keys) > MAX_TOKENS or tiles > _MAX_TILES:
            raise ArgumentError(
                f"q is {layouts['q'].shape}, with {self.keys:,} keys; a call takes 2^28 keys, "
                "as many queries times heads in a group, and 2^35 tokens times heads in all"
            )
        may_differ = queries != self.keys or "seqlens_k" in layouts or self.is_paged
        if may_differ and (options.causal is True or (options.window and not options.causal)):
            what = "causal is True" if options.causal else "window is given"
            raise ArgumentError(
                f"{what}, but queries and keys may differ in length. Give causal='top_left' to "
                "align their starts, as PyTorch does, or causal='bottom_right' to align their "
                "ends, as flash-attention does and a cache needs"
            )

    def _check_operands(self) -> None:
        q, k, v = (self.layouts[name].shape for name in "qkv")
        given = f"q is {q}, k is {k} and v is {v}"
        if min(len(q), len(k), len(v)) < 3:
            raise ArgumentError(f"{given}; the last three axes of each are (heads, tokens, depth)")
        if k[-3:-1] != v[-3:-1] or q[-1] != k[-1]:
            raise ArgumentError(f"{given}; v needs k's heads and tokens, and k needs q's depth")
        if q[-3] % k[-3] if k[-3] else q[-3]:
            raise ArgumentError(
                f"{given}; q's heads must be a multiple of k's. If the axes are (tokens, heads, "
                "depth), pass views with the first two of them exchanged"
            )
        if max(q[-1], v[-1]) > MAX_DEPTH:
            raise ArgumentError(f"{given}; a depth may be up to {MAX_DEPTH}")
        if self.is_paged and not (len(k) == len(v) == 4 and k[0] == v[0]):
            raise ArgumentError(
                f"{given}; with block_table, k and v are (pages, heads, page size, depth)"
            )
        if not self.is_paged and not all(
            checks.broadcasts(it[:-3], self.batch) for it in (q, k, v)
        ):
            raise ArgumentError(f"{given}, whose batch axes do not broadcast")
        if self.is_packed and self.batch:
            raise ArgumentError(f"{given}; packed sequences have no batch axis")
        for name in filter(self.layouts.get, ("k", "v", "dout")):
            if (dtype := self.layouts[name].dtype) is not (wanted := self.layouts["q"].dtype):
                raise ArgumentTypeError(
                    f"{name} is {dtype.name}, but q is {wanted.name}; give them one type"
                )

    def _check_sequences(self) -> None:
        layouts = self.layouts
        if starts := layouts.get("cu_seqlens_q"):
            if len(starts.shape) != 1 or not 0 < starts.size <= _MAX_PACKED + 1:
                raise ArgumentError(
                    f"cu_seqlens_q has the shape {starts.shape}; give a 0, and the end of each "
                    "of up to 2^20 sequences"
                )
            if "cu_seqlens_k" in layouts:
                checks.require_shape(
                    layouts["cu_seqlens_k"], "cu_seqlens_k", starts.shape, "that of cu_seqlens_q"
                )
        if lengths := layouts.get("seqlens_k"):
            checks.require_shape(lengths, "seqlens_k", self.sequences, "one for each sequence")
        if (table := layouts.get("block_table")) and (
            not table.shape or table.shape[:-1] != self.sequences
        ):
            raise ArgumentError(
                f"block_table has the shape {table.shape}; give a row of pages for each sequence, "
                f"after the axes {self.sequences}"
            )


def check_combination(given: Collection[str]) -> None:
    """Of the arrays that say where sequences lie."""
    if "cu_seqlens_k" in given and ("block_table" in given or "cu_seqlens_q" not in given):
        raise ArgumentError("cu_seqlens_k goes with cu_seqlens_q, and in place of block_table")
    if "cu_seqlens_q" in given and "cu_seqlens_k" not in given and "block_table" not in given:
        raise ArgumentError("cu_seqlens_q is given; give cu_seqlens_k or block_table for the keys")
    if "cu_seqlens_q" in given and "mask" in given:
        raise ArgumentError("mask is given, but packed sequences take none; use causal or window")

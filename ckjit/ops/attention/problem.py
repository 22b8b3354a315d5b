"""Attention as its kernels see it: the structs of kernel_src/attention/sequences.h and scores.h."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from ckjit.arrays.dtypes import DType
from ckjit.arrays.layout import VECTOR_BYTES, Layout, Layouts
from ckjit.core import axes
from ckjit.core.axes import Axis
from ckjit.core.matrix import divisors
from ckjit.core.matrix_walk import MatrixWalk
from ckjit.core.naming import element_type
from ckjit.core.plan import Slot, Struct
from ckjit.ops.attention.options import NO_BOUND
from ckjit.ops.attention.shapes import MAX_TOKENS, Shapes
from ckjit.support.arithmetic import ceil_div

INDEX_ARRAYS = ("cu_seqlens_q", "cu_seqlens_k", "seqlens_k", "block_table")
# The axes that each lacks beside (heads, tokens, depth), counted from the end.
_MISSING_AXES = {"lse": (1,), "sinks": (1, 2), "seqlens_k": (1, 2, 3), "block_table": (2, 3)}


@dataclass(frozen=True)
class AttentionProblem:
    layouts: Layouts
    options: Any
    is_general: bool = False
    """Its kernels may assume nothing of the sizes and strides."""

    @cached_property
    def shapes(self) -> Shapes:
        return Shapes(self.layouts)

    @property
    def dtype(self) -> DType:
        return self.layouts["q"].dtype

    @property
    def depths(self) -> tuple[int, int]:
        """That of q and k, and that of v."""
        return self.layouts["q"].shape[-1], self.layouts["v"].shape[-1]

    @property
    def key_heads(self) -> int:
        return self.layouts["k"].shape[-3]

    @property
    def group(self) -> int:
        return self.layouts["q"].shape[-3] // max(1, self.key_heads)

    @property
    def queries(self) -> int:
        """Of a sequence, or of all packed ones."""
        return self.layouts["q"].shape[-2]

    @property
    def sequences(self) -> int:
        return math.prod(self.shapes.sequences)

    @property
    def scale(self) -> float:
        given = self.options.scale
        return float(max(1, self.depths[0]) ** -0.5 if given is None else given)

    @property
    def bounds(self) -> tuple[int, int]:
        """How far a query sees to the left of its diagonal, and to the right."""
        window = self.options.window or (NO_BOUND, NO_BOUND)
        left, right = (MAX_TOKENS if it == NO_BOUND else min(it, MAX_TOKENS) for it in window)
        return left, 0 if self.options.causal else right

    @cached_property
    def batch_axes(self) -> tuple[tuple[int, ...], dict[str, tuple[int, ...]]]:
        """Their sizes, and each array's strides, the fastest first."""
        shape, names = self.shapes.sequences, list(self.layouts)
        steps = [self._batch_strides(name) for name in names]
        every = (Axis(size, tuple(it[at] for it in steps)) for at, size in enumerate(shape))
        joined = axes.padded(
            axes.merged(every, names.index("q"), len(names)), len(shape) * self.is_general
        )
        strides = {name: tuple(it.strides[at] for it in joined) for at, name in enumerate(names)}
        for name in "kv" * self.shapes.is_paged:
            strides[name] = (self.layouts[name].strides[0], *strides[name][1:])
        return tuple(each.size for each in joined), strides

    @property
    def rank(self) -> int:
        return len(self.batch_axes[0])

    @property
    def row_walk(self) -> MatrixWalk:
        """Over every head and query. Packed sequences are one batch."""
        sizes = (1,) if self.shapes.is_packed else self.batch_axes[0]
        return MatrixWalk(sizes, *self.layouts["q"].shape[-3:-1])

    def tiles(self, size: int, of_keys: bool = False) -> tuple[int, int]:
        """Returns those of one head of a sequence, or of all packed ones, and the call's blocks."""
        extent = self.shapes.keys if of_keys else self.queries * self.group
        if self.shapes.is_packed:
            tiles = extent // size + self.sequences + 1
            return tiles, tiles * self.key_heads
        tiles = ceil_div(extent, size)
        return tiles, tiles * self.key_heads * self.sequences

    @property
    def rows(self) -> int:
        """Of a sequence and one head of its keys; for packed sequences, their mean."""
        return self.queries * self.group // (max(1, self.sequences) if self.shapes.is_packed else 1)

    def filled_tiles(self, size: int) -> int:
        """Returns about how many of the call's tiles have any rows."""
        return self.sequences * self.key_heads * ceil_div(self.rows, size)

    def takes_vectors(self, name: str) -> bool:
        """Whether each token is whole, aligned vectors."""
        layout, (head, token, step) = self.layouts[name], self.own_strides(name)
        steps = math.gcd(head, token, layout.shape[-1], *self.batch_axes[1][name])
        is_whole = steps * layout.dtype.itemsize % VECTOR_BYTES == 0
        return layout.aligned and step == 1 and is_whole and not self.is_general

    def heads(self, name: str) -> Struct:
        """Returns an array's Heads, or a null one."""
        if name not in self.layouts:
            return self._heads(0, (0, 0, 0), (0,) * self.rank)
        return self._heads(Slot(name), self.own_strides(name), self.batch_axes[1][name])

    def dense_heads(self, slot: Slot, pitch: int, walk: MatrixWalk | None = None) -> Struct:
        """Returns those of workspace with `pitch` elements for each of a walk, or of `row_walk`."""
        walk, strides = walk or self.row_walk, []
        step = walk.rows * walk.runs * pitch
        for size in walk.batch_sizes:
            strides.append(step * (size > 1))
            step *= size
        return self._heads(
            slot, (walk.runs * pitch * (walk.rows > 1), pitch * (walk.runs > 1), 1), tuple(strides)
        )

    @property
    def structs(self) -> tuple[Struct, Struct]:
        """Its Sequences and its Scoring."""
        shapes, pages = self.shapes, self.layouts["k"].shape
        aligns_ends = self.options.causal != "top_left"
        sizes = self.sequences, self.key_heads, self.queries, shapes.keys, *self.bounds
        sequences = divisors([*self.batch_axes[0], self.group, pages[-2]])
        sequences += Struct("q" * 8, (*sizes, aligns_ends, pages[0]))
        for indices in map(self.heads, INDEX_ARRAYS):
            sequences += Struct(indices.formats[:-1], indices.members[:-1])
        numbers = Struct("ff", (self.scale, self.options.softcap or 1))
        return sequences, self.heads("mask") + numbers

    @property
    def types(self) -> dict[str, object]:
        """Those of `structs`, as a template's parameters."""
        indices = ", ".join(element_type(self.layouts, name) for name in INDEX_ARRAYS)
        mask, is_capped = element_type(self.layouts, "mask"), bool(self.options.softcap)
        return {
            "SEQUENCES": f"Sequences<{self.rank}, {indices}>",
            "SCORING": f"Scoring<{mask}, {self.rank}, {is_capped:d}>",
        }

    def _as_heads(self, name: str) -> Layout:
        layout = self.layouts[name]
        for from_end in _MISSING_AXES.get(name, ()):
            layout = layout.with_axis(len(layout.shape) + 1 - from_end)
        return layout.with_rank(max(len(layout.shape), 3 + len(self.shapes.sequences)))

    def own_strides(self, name: str) -> tuple[int, ...]:
        shape, strides, *_ = self._as_heads(name)
        return tuple(
            stride * (size > 1) for size, stride in zip(shape[-3:], strides[-3:], strict=True)
        )

    def _batch_strides(self, name: str) -> list[int]:
        if self.shapes.is_paged and name in "kv":
            return [0] * len(self.shapes.sequences)
        shape, strides, *_ = self._as_heads(name)
        return [stride * (size > 1) for size, stride in zip(shape[:-3], strides[:-3], strict=True)]

    @staticmethod
    def _heads(slot: Slot | int, own: tuple[int, ...], batch: tuple[int, ...]) -> Struct:
        head, token, step = own
        return Struct("Q" + "q" * (3 + len(batch)), (slot, token, step, *batch, head))

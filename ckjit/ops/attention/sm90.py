"""Hopper's own kernels: kernel_src/attention/sm90_forward.hip and sm90_backward.hip."""

import struct
from typing import Any, NamedTuple

from ckjit.core.plan import UNUSED_TENSOR_MAP, Slot, TensorMap
from ckjit.ops.attention.problem import AttentionProblem
from ckjit.ops.attention.tilings import FACT_BYTES, FORWARD, Fitting, Pass
from ckjit.support.arithmetic import ceil_div, round_up
from ckjit.targets import KIB, MIB

_SLAB_ROWS, _PANEL_DEPTH, _ITEMSIZE, _WARPGROUP_THREADS = 64, 64, 2, 128
_STAGING_BYTES, _BARRIER_BYTES, _ALIGNMENT_BYTES = 8 * KIB, 16, KIB
_MOST_STAGES, _MOST_PITCH = 4, 2**39
_MOST_BACKWARD_DEPTH = 128
_ROUND_COSTS = {2: 1, 3: 1.2}
# Of the tokens that pass. What streams through L2 beside them takes several times as much.
_SECTION_BYTES, _ROUNDS_IN_SECTION = 8 * MIB, 2


class Sm90Tiling(NamedTuple):
    """Each consumer owns 64 tokens, and the others pass `columns` at a time."""

    consumers: int
    columns: int
    own_stages: int
    stages: int

    @property
    def rows(self) -> int:
        return self.consumers * _SLAB_ROWS

    @property
    def threads(self) -> int:
        return (self.consumers + 1) * _WARPGROUP_THREADS

    @property
    def name(self) -> str:
        return f"{self.rows}x{self.columns}_stages{self.own_stages}x{self.stages}"

    @classmethod
    def of(cls, kind: Pass, fitting: Fitting, consumers: int = 2) -> "Sm90Tiling":
        columns = 128 if max(fitting.depths) <= (128 if kind is FORWARD else 64) else 64
        counts = [(2, stages) for stages in range(_MOST_STAGES, 1, -1)] + [(1, 3), (1, 2)]
        candidates = (cls(consumers, columns, *each) for each in counts)
        room = fitting.target.shared_bytes
        return next(it for it in candidates if it.shared_bytes(kind, fitting) <= room)

    @classmethod
    def forward_ones(cls, problem: AttentionProblem, fitting: Fitting) -> list["Sm90Tiling"]:
        """The faster first. Shallow heads are bound by the softmax, so a third consumer helps."""

        def cost(tiling: Sm90Tiling) -> float:
            rounds = ceil_div(problem.filled_tiles(tiling.rows), fitting.target.compute_units)
            return rounds * _ROUND_COSTS[tiling.consumers]

        counts = list(_ROUND_COSTS)[: 2 if max(fitting.depths) <= _PANEL_DEPTH else 1]
        return sorted((cls.of(FORWARD, fitting, each) for each in counts), key=cost)

    def blocks_to_a_unit(self, _: Fitting) -> int:
        return 1

    def shared_bytes(self, kind: Pass, fitting: Fitting) -> int:
        first, second = (_ITEMSIZE * round_up(it, _PANEL_DEPTH) for it in fitting.depths)
        own = self.rows * (first + second * (kind is not FORWARD)) + _BARRIER_BYTES
        passing = self.columns * (first + second + FACT_BYTES * kind.owns_keys)
        passing += _BARRIER_BYTES * (1 + (kind is FORWARD))
        others = self.consumers * _STAGING_BYTES + _ALIGNMENT_BYTES
        return self.own_stages * own + self.stages * passing + others

    def schedule(self, kind: Pass, problem: AttentionProblem, blocks: int) -> bytes:
        """Returns the Schedule of kernel_src/attention/sm90_scheduler.h."""
        tiles, total = problem.tiles(self.rows, kind.owns_keys)
        passing = problem.queries * problem.group if kind.owns_keys else problem.shapes.keys
        heads = _SECTION_BYTES // max(1, passing * sum(problem.depths) * _ITEMSIZE)
        heads = max(heads, ceil_div(_ROUNDS_IN_SECTION * blocks, tiles))
        sees_all = min(problem.bounds) >= problem.shapes.keys and "mask" not in problem.layouts
        is_even = sees_all or problem.shapes.is_packed
        return struct.pack("<II", tiles, 1 if is_even else max(1, min(heads, total // tiles)))

    def tensor_maps(self, kind: Pass, problem: AttentionProblem) -> tuple[list[Any], list[bool]]:
        """Returns those of q, k, v and any dout, and whether the rows and the keys have theirs."""
        rows, keys = (self.columns, self.rows) if kind.owns_keys else (self.rows, self.columns)
        of_rows = {
            it: _tensor_map(problem, it, problem.group, rows)
            for it in ("q", "dout")
            if it in problem.layouts
        }
        of_keys = {it: _tensor_map(problem, it, 1, keys) for it in "kv"}
        found = of_rows | of_keys
        maps = [found[it] or UNUSED_TENSOR_MAP for it in ("q", "k", "v", "dout") if it in found]
        return maps, [all(of_rows.values()), all(of_keys.values()) and not problem.shapes.is_paged]


def can_run(problem: AttentionProblem, fitting: Fitting) -> bool:
    arrays = [it for it in ("q", "k", "v", "dout", "out", "dk", "dv") if it in problem.layouts]
    return (
        fitting.target.name == "sm_90"
        and fitting.on_matrix_cores
        and all(problem.layouts[it].dtype is problem.dtype for it in arrays)
        and all(problem.layouts[it].size and problem.takes_vectors(it) for it in arrays)
        and ("dout" not in arrays or max(problem.depths) <= _MOST_BACKWARD_DEPTH)
    )


def _tensor_map(problem: AttentionProblem, name: str, heads: int, rows: int) -> TensorMap | None:
    """A box is `rows` long, with so many heads side by side for each token."""
    *_, all_heads, tokens, depth = problem.layouts[name].shape
    sequences, *others = problem.batch_axes[0]
    head, token, _ = problem.own_strides(name)
    batch = problem.batch_axes[1][name][0]
    sizes = all_heads, tokens, sequences if batch else 1
    strides = [
        it if size > 1 else depth for it, size in zip((head, token, batch), sizes, strict=True)
    ]
    if others or rows % heads or not all(0 < it < _MOST_PITCH for it in strides):
        return None
    pitches, box = tuple(_ITEMSIZE * it for it in strides), (_PANEL_DEPTH, heads, rows // heads)
    return TensorMap(Slot(name), _ITEMSIZE, (depth, *sizes), pitches, box)

"""The launches of attention, forward and backward: the kernels of kernel_src/attention."""

from dataclasses import dataclass
from typing import Any

from ckjit.arrays.layout import VECTOR_BYTES
from ckjit.core.listed import ListedInstance
from ckjit.core.naming import element_type, types_in_id
from ckjit.core.operation import Operation
from ckjit.core.plan import PARTIALS, Launch, Plan, Slot
from ckjit.jit.template import shared_kernel
from ckjit.ops.attention.problem import INDEX_ARRAYS, AttentionProblem
from ckjit.ops.attention.tilings import (
    DEPTH_UNIT,
    DK,
    DQ,
    DV,
    FEWEST_ROWS,
    FORWARD,
    Fitting,
    Pass,
    Tiling,
)
from ckjit.products.tiled import grid_for
from ckjit.runtime.device import Start
from ckjit.support.arithmetic import ceil_div
from ckjit.targets import Target

_LOGS, _DELTAS = Slot("logs"), Slot("deltas")
ALGORITHMS = {"large": 128, "medium": 64, "decode": FEWEST_ROWS}
"""The rows that a block aims for."""
# Splits aim for so many waves on a compute unit, each with enough keys to repay its merging.
_WAVES_TO_A_UNIT, _LEAST_KEYS, _LEAST_KEYS_TO_A_ROW, _MOST_SPLITS = 8, 128, 4, 256
_DELTA_LANES = 8
# In elements, so that offsets within a tile of keys fit 32 bits.
_MOST_PITCH = 2**23


@dataclass(frozen=True, repr=False)
class AttentionInstance(ListedInstance[AttentionProblem]):
    kind: str
    passes: tuple[tuple[Pass, Tiling], ...]

    @classmethod
    def of(
        cls,
        operation: Operation[AttentionProblem],
        problem: AttentionProblem,
        target: Target,
        kind: str,
    ) -> "AttentionInstance":
        fitting = Fitting.of(problem.dtype, problem.depths, target)
        kinds = (DQ, *fitting.passes_over_keys()) if "dout" in problem.layouts else (FORWARD,)
        passes = tuple((each, fitting.tiling(each, ALGORITHMS[kind])) for each in kinds)
        tiles = "_".join(_tile_name(*each) for each in passes)
        return cls(operation, f"{operation.name}_{_name(problem, fitting)}_{tiles}", kind, passes)

    @property
    def algorithm(self) -> str:
        return self.kind

    def plan(self, problem: AttentionProblem, target: Target, compute_units: int) -> Plan:
        launches = _Launches(self.op, problem, Fitting.of(problem.dtype, problem.depths, target))
        if self.passes[0][0] is FORWARD:
            return launches.forward(self.passes[0][1])
        return launches.deltas().then(Plan(tuple(launches.backward(*it) for it in self.passes)))


def ranked_instances(
    operation: Operation[AttentionProblem], problem: AttentionProblem, target: Target
) -> list[AttentionInstance]:
    """First the largest tile that a sequence's rows fill, and of which there are enough."""
    kinds = ["large", "medium"] if "dout" in problem.layouts else list(ALGORITHMS)
    if target.platform == "cpu":
        kinds = kinds[1:]
    by_id = {
        it.id: it for it in (AttentionInstance.of(operation, problem, target, k) for k in kinds)
    }
    *larger, smallest = found = list(by_id.values())
    rows = problem.queries * problem.group
    rows //= max(1, problem.sequences) if problem.shapes.is_packed else 1

    def suits(instance: AttentionInstance) -> bool:
        tile = instance.passes[0][1].rows
        blocks = problem.sequences * problem.key_heads * ceil_div(rows, tile)
        if instance.kind == "medium":
            return rows > 2 * FEWEST_ROWS
        return rows > tile // 2 and blocks >= target.compute_units

    return list(dict.fromkeys([next(filter(suits, larger), smallest), *found]))


def _tile_name(kind: Pass, tiling: Tiling) -> str:
    return tiling.name if kind is FORWARD else f"{kind.name}{tiling.name}"


def _in_vectors(problem: AttentionProblem) -> bool:
    if not all(0 <= problem.layouts[name].strides[-2] < _MOST_PITCH for name in "kv"):
        return False
    return all(map(problem.takes_vectors, filter(problem.layouts.get, ("q", "k", "v", "dout"))))


def _is_exact(problem: AttentionProblem, depth: int) -> bool:
    return depth > 0 and depth % DEPTH_UNIT == 0 and not problem.is_general


def _name(problem: AttentionProblem, fitting: Fitting) -> str:
    """For an id: all that chooses its kernels but their tiles."""
    sinks = ["sinks"] * ("dout" not in problem.layouts)
    arrays = types_in_id(problem.layouts, ["out", "mask", *sinks, *INDEX_ARRAYS], data="q")
    depths = zip(problem.depths, fitting.depths, strict=True)
    words = [
        arrays,
        "depth"
        + "x".join("upto" * (not _is_exact(problem, it)) + str(padded) for it, padded in depths),
    ]
    words += ["capped"] * bool(problem.options.softcap) + ["anyscale"] * (problem.scale <= 0)
    words += ["strided"] * (not _in_vectors(problem)) + [f"batched{problem.rank}"] * (
        problem.rank > 1
    )
    return "_".join(words)


@dataclass(frozen=True)
class _Launches:
    op: str
    problem: AttentionProblem
    fitting: Fitting

    def forward(self, tiling: Tiling) -> Plan:
        problem, walk, pitch = self.problem, self.problem.row_walk, self.fitting.depths[1]
        splits = self._splits(tiling)
        lse = problem.dense_heads(_LOGS, 1) if splits > 1 else problem.heads("lse")
        arrays = *map(problem.heads, ("sinks", "out")), problem.dense_heads(PARTIALS, pitch), lse
        launch = self._launch(
            FORWARD,
            tiling,
            (*arrays, walk.size * pitch, walk.size),
            (problem.takes_vectors("out"),),
            splits,
            SINK_TYPE=element_type(problem.layouts, "sinks"),
            SCALE_IS_POSITIVE=problem.scale > 0,
        )
        if splits == 1:
            return Plan((launch,))
        out = problem.layouts["out"].dtype
        kernel = walk.kernel(self.op, "attention/merge.hip", f"merge_{out.name}", OUT_TYPE=out)
        results = problem.heads("out"), problem.heads("lse")
        merging = walk.launch(kernel, PARTIALS, _LOGS, *results, splits, pitch, problem.depths[1])
        merging = merging._replace(grid=(walk.size, pitch // DEPTH_UNIT, 1))
        return Plan(
            (launch, merging),
            {PARTIALS: 4 * splits * walk.size * pitch, _LOGS: 4 * splits * walk.size},
        )

    def deltas(self) -> Plan:
        problem, walk, result = (
            self.problem,
            self.problem.row_walk,
            self.problem.layouts["result"].dtype,
        )
        in_vectors = problem.takes_vectors("dout") and problem.takes_vectors("result")
        width = VECTOR_BYTES // max(problem.dtype.itemsize, result.itemsize) if in_vectors else 1
        kernel = walk.kernel(
            self.op,
            "attention/deltas.hip",
            f"deltas_{problem.dtype.name}-{result.name}_vector{width}",
            ELEMENT_TYPE=problem.dtype,
            RESULT_TYPE=result,
            LANES=_DELTA_LANES,
            WIDTH=width,
        )
        arguments = problem.heads("dout"), problem.heads("result"), _DELTAS, problem.depths[1]
        return Plan(
            (walk.launch(kernel, *arguments, parts=_DELTA_LANES),), {_DELTAS: 4 * walk.size}
        )

    def backward(self, kind: Pass, tiling: Tiling) -> Launch:
        problem, results = self.problem, ("dk" if kind.owns_keys else "out", "dv")
        arrays = problem.heads("dout"), problem.heads("lse"), problem.dense_heads(_DELTAS, 1)
        return self._launch(
            kind,
            tiling,
            (*arrays, *map(problem.heads, results)),
            tuple(map(problem.takes_vectors, results)),
            1,
            OWNS_KEYS=kind.owns_keys,
            GIVES_FIRST=kind is not DV,
            GIVES_SECOND=kind not in (DQ, DK),
        )

    def _splits(self, tiling: Tiling) -> int:
        problem, blocks = self.problem, max(1, self.problem.tiles(tiling.rows)[1])
        wanted = _WAVES_TO_A_UNIT * self.fitting.target.compute_units // (blocks * tiling.waves)
        keys = problem.shapes.keys
        keys //= max(1, problem.sequences) if "cu_seqlens_k" in problem.layouts else 1
        keys = min(keys, sum(problem.bounds) + tiling.rows)
        affordable = keys // max(_LEAST_KEYS, _LEAST_KEYS_TO_A_ROW * tiling.rows)
        return 1 if problem.is_general else max(1, min(wanted, affordable, _MOST_SPLITS))

    def _launch(
        self,
        kind: Pass,
        tiling: Tiling,
        arrays: tuple[Any, ...],
        switches: tuple[bool, ...],
        splits: int,
        **parameters: object,
    ) -> Launch:
        problem, fitting, target = self.problem, self.fitting, self.fitting.target
        shared_bytes, threads = fitting.shared_bytes(kind, tiling), tiling.waves * target.wave_size
        key_depth, value_depth = (
            f"Depth<{padded}, {_is_exact(problem, depth):d}>"
            for depth, padded in zip(problem.depths, fitting.depths, strict=True)
        )
        kernel = shared_kernel(
            self.op,
            f"attention/{'forward' if kind is FORWARD else 'backward'}.hip",
            f"{_name(problem, fitting)}_{_tile_name(kind, tiling)}",
            **problem.types,
            RANK=problem.rank,
            ELEMENT_TYPE=problem.dtype,
            OUT_TYPE=problem.layouts["out"].dtype,
            KEY_DEPTH=key_depth,
            VALUE_DEPTH=value_depth,
            IN_VECTORS=_in_vectors(problem),
            MMA=fitting.mma(tiling),
            WAVES=tiling.waves,
            WAVE_ROWS=tiling.wave_rows,
            COLUMNS=tiling.columns,
            HOLDS=tiling.holds,
            SHARED_BYTES=shared_bytes,
            WAVES_PER_SIMD=fitting.waves_per_simd(_in_vectors(problem)),
            **parameters,
        )
        tiles, blocks = problem.tiles(tiling.rows, kind.owns_keys)
        inputs = *problem.structs, *map(problem.heads, "qkv")
        arguments = (*inputs, *arrays, tiles, *problem.depths, *switches)
        dynamic_bytes = shared_bytes * (target.platform == "cuda")
        grid = grid_for(max(1, blocks), splits, threads)
        return Launch(kernel, grid, threads, arguments, dynamic_bytes, Start.EARLY)

"""The launches of attention, forward and backward: the kernels of kernel_src/attention."""

from dataclasses import dataclass
from typing import Any

from ckjit.arrays.layout import VECTOR_BYTES
from ckjit.core.naming import element_type, types_in_id
from ckjit.core.plan import PARTIALS, Launch, Plan, Slot, Struct
from ckjit.jit.template import Kernel, shared_kernel
from ckjit.ops.attention.mask_spans import key_spans, row_spans
from ckjit.ops.attention.problem import INDEX_ARRAYS, AttentionProblem
from ckjit.ops.attention.sm90 import Sm90Tiling
from ckjit.ops.attention.tilings import DEPTH_UNIT, DK, DQ, DV, FORWARD, Fitting, Pass, Tiling
from ckjit.products.tiled import grid_for
from ckjit.runtime.device import Start

Passes = tuple[tuple[Pass, Tiling | Sm90Tiling], ...]

_LOGS, _DELTAS = Slot("logs"), Slot("deltas")
# A split needs enough keys to repay its merging.
_LEAST_KEYS_TO_A_ROW, _MOST_SPLITS = 4, 256
_DELTA_LANES = 8
# In elements, so that offsets within a passing tile fit 32 bits.
_MOST_PITCH = 2**23


def tile_name(kind: Pass, tiling: Tiling | Sm90Tiling) -> str:
    return ("" if kind is FORWARD else kind.name) + tiling.name


def loads_vectors(problem: AttentionProblem) -> bool:
    passing = ("q", "k", "v", "dout") if "dout" in problem.layouts else ("k", "v")
    if not all(0 <= problem.layouts[name].strides[-2] < _MOST_PITCH for name in passing):
        return False
    return all(map(problem.takes_vectors, {"q", *passing}))


def _is_exact(problem: AttentionProblem, depth: int) -> bool:
    return depth > 0 and depth % DEPTH_UNIT == 0 and not problem.is_general


def call_name(problem: AttentionProblem, fitting: Fitting) -> str:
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
    words += ["strided"] * (not loads_vectors(problem)) + [f"batched{problem.rank}"] * (
        problem.rank > 1
    )
    return "_".join(words)


@dataclass(frozen=True)
class Launches:
    op: str
    problem: AttentionProblem
    fitting: Fitting

    def forward(self, tiling: Tiling | Sm90Tiling, compute_units: int) -> Plan:
        problem, walk, pitch = self.problem, self.problem.row_walk, self.fitting.depths[1]
        splits = self._splits(tiling)
        lse = problem.dense_heads(_LOGS, 1) if splits > 1 else problem.heads("lse")
        results = problem.heads("out"), problem.dense_heads(PARTIALS, pitch), lse
        listing, spans = row_spans(self.op, problem, self.fitting.target)
        arrays = spans, problem.heads("sinks"), *results, walk.size * pitch, walk.size
        if isinstance(tiling, Sm90Tiling):
            launch = self._on_sm90(FORWARD, tiling, arrays, splits, compute_units)
        else:
            passing = "CopiedKeys" if tiling.copies else "StagedKeys"
            switches = (problem.takes_vectors("out"),)
            launch = self._launch(FORWARD, tiling, arrays, switches, splits, PASSING=passing)
        if splits == 1:
            return listing.then(Plan((launch,)))
        out = problem.layouts["out"].dtype
        kernel = walk.kernel(self.op, "attention/merge.hip", f"merge_{out.name}", OUT_TYPE=out)
        merged = problem.heads("out"), problem.heads("lse")
        merging = walk.launch(kernel, PARTIALS, _LOGS, *merged, splits, pitch, problem.depths[1])
        merging = merging._replace(grid=(walk.size, pitch // DEPTH_UNIT, 1))
        workspace = {PARTIALS: 4 * splits * walk.size * pitch, _LOGS: 4 * splits * walk.size}
        return listing.then(Plan((launch, merging), workspace))

    def backward(self, passes: Passes, compute_units: int) -> Plan:
        by_rows, of_rows = row_spans(self.op, self.problem, self.fitting.target)
        by_keys, of_keys = key_spans(self.op, self.problem)
        launches = (
            self._gradients(kind, tiling, of_keys if kind.owns_keys else of_rows, compute_units)
            for kind, tiling in passes
        )
        return by_rows.then(by_keys).then(self._deltas()).then(Plan(tuple(launches)))

    def _deltas(self) -> Plan:
        problem, walk, result = (
            self.problem,
            self.problem.row_walk,
            self.problem.layouts["result"].dtype,
        )
        in_vectors = problem.takes_vectors("dout") and problem.takes_vectors("result")
        width = VECTOR_BYTES // max(problem.dtype.itemsize, result.itemsize) if in_vectors else 1
        # In the order of the products, a lone key's gradient cancels exactly.
        lanes = _DELTA_LANES if self.fitting.on_matrix_cores else 1
        kernel = walk.kernel(
            self.op,
            "attention/deltas.hip",
            f"deltas_{problem.dtype.name}-{result.name}_vector{width}",
            ELEMENT_TYPE=problem.dtype,
            RESULT_TYPE=result,
            LANES=lanes,
            WIDTH=width,
        )
        arguments = problem.heads("dout"), problem.heads("result"), _DELTAS, problem.depths[1]
        return Plan((walk.launch(kernel, *arguments, parts=lanes),), {_DELTAS: 4 * walk.size})

    def _gradients(
        self, kind: Pass, tiling: Tiling | Sm90Tiling, spans: Struct, compute_units: int
    ) -> Launch:
        problem, results = self.problem, ("dk" if kind.owns_keys else "out", "dv")
        inputs = problem.heads("dout"), problem.heads("lse"), problem.dense_heads(_DELTAS, 1)
        arrays = spans, *inputs, *map(problem.heads, results)
        if isinstance(tiling, Sm90Tiling):
            return self._on_sm90(kind, tiling, arrays, 1, compute_units)
        return self._launch(
            kind,
            tiling,
            arrays,
            tuple(map(problem.takes_vectors, results)),
            1,
            PASSING="CopiedPairs" if tiling.copies else "StagedPairs",
            GIVES_FIRST=kind is not DV,
            GIVES_SECOND=kind not in (DQ, DK),
        )

    def _on_sm90(
        self, kind: Pass, tiling: Sm90Tiling, arrays: tuple[Any, ...], splits: int, units: int
    ) -> Launch:
        problem, shared_bytes = self.problem, tiling.shared_bytes(kind, self.fitting)
        kernel = self._kernel(
            "sm90_",
            kind,
            tiling,
            CONSUMERS=tiling.consumers,
            OWN_STAGES=tiling.own_stages,
            STAGES=tiling.stages,
            SHARED_BYTES=shared_bytes,
        )
        maps, have_maps = tiling.tensor_maps(kind, problem)
        blocks = min(units, problem.tiles(tiling.rows, kind.owns_keys)[1])
        inputs = *maps, *problem.structs, *map(problem.heads, "qkv"), *arrays
        arguments = (*inputs, tiling.schedule(kind, problem, blocks), *problem.depths, *have_maps)
        grid = blocks, splits, 1
        return Launch(kernel, grid, tiling.threads, arguments, shared_bytes, Start.EARLY)

    def _kernel(
        self, prefix: str, kind: Pass, tiling: Tiling | Sm90Tiling, **parameters: object
    ) -> Kernel:
        problem, fitting = self.problem, self.fitting
        key_depth, value_depth = (
            f"Depth<{padded}, {_is_exact(problem, depth):d}>"
            for depth, padded in zip(problem.depths, fitting.depths, strict=True)
        )
        if kind is FORWARD:
            parameters["SINK_TYPE"] = element_type(problem.layouts, "sinks")
            parameters["SCALE_IS_POSITIVE"] = problem.scale > 0
        else:
            parameters["OWNS_KEYS"] = kind.owns_keys
        return shared_kernel(
            self.op,
            f"attention/{prefix}{'forward' if kind is FORWARD else 'backward'}.hip",
            f"{prefix}{call_name(problem, fitting)}_{tile_name(kind, tiling)}",
            **problem.types,
            RANK=problem.rank,
            ELEMENT_TYPE=problem.dtype,
            KEY_DEPTH=key_depth,
            VALUE_DEPTH=value_depth,
            COLUMNS=tiling.columns,
            **parameters,
        )

    def _splits(self, tiling: Tiling | Sm90Tiling) -> int:
        problem, blocks = self.problem, max(1, self.problem.tiles(tiling.rows)[1])
        wanted = tiling.blocks_to_a_unit(self.fitting) * self.fitting.target.compute_units // blocks
        keys = problem.shapes.keys
        keys //= max(1, problem.sequences) if "cu_seqlens_k" in problem.layouts else 1
        keys = min(keys, sum(problem.bounds) + tiling.rows)
        rows = min(tiling.rows, problem.queries * problem.group)
        affordable = keys // max(tiling.columns, _LEAST_KEYS_TO_A_ROW * rows)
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
        kernel = self._kernel(
            "",
            kind,
            tiling,
            OUT_TYPE=problem.layouts["out"].dtype,
            IN_VECTORS=loads_vectors(problem),
            MMA=fitting.mma(tiling),
            WAVES=tiling.waves,
            WAVE_ROWS=tiling.wave_rows,
            HOLDS=tiling.holds,
            SHARED_BYTES=shared_bytes,
            WAVES_PER_SIMD=fitting.waves_per_simd(loads_vectors(problem)),
            **parameters,
        )
        tiles, blocks = problem.tiles(tiling.rows, kind.owns_keys)
        inputs = *problem.structs, *map(problem.heads, "qkv")
        arguments = (*inputs, *arrays, tiles, *problem.depths, *switches)
        dynamic_bytes = shared_bytes * (target.platform == "cuda")
        grid = grid_for(max(1, blocks), splits, threads)
        return Launch(kernel, grid, threads, arguments, dynamic_bytes, Start.EARLY)

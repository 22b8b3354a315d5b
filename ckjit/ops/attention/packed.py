"""The cpu's own instance of attention: kernel_src/attention/packed.hip."""

from dataclasses import dataclass

from ckjit.core.listed import ListedInstance
from ckjit.core.naming import element_type, types_in_id
from ckjit.core.operation import Operation
from ckjit.core.plan import Launch, Plan
from ckjit.jit.template import built_in_kernel
from ckjit.ops.attention.problem import INDEX_ARRAYS, AttentionProblem
from ckjit.products.tiled import grid_for
from ckjit.support.arithmetic import power_of_two_from
from ckjit.targets import Target

_ROWS, _KEYS, _PANEL, _LEAST_DEPTH = 96, 128, 32, 64


@dataclass(frozen=True, repr=False)
class PackedAttention(ListedInstance[AttentionProblem]):
    depth: int
    """The most that it has room for."""

    @classmethod
    def of(
        cls, operation: Operation[AttentionProblem], problem: AttentionProblem
    ) -> "PackedAttention":
        depth = power_of_two_from(max(_LEAST_DEPTH, *problem.depths))
        arrays = types_in_id(problem.layouts, ["out", "mask", "sinks", *INDEX_ARRAYS], data="q")
        id = f"{operation.name}_packed_{arrays}_depthupto{depth}"
        id += "_capped" * bool(problem.options.softcap)
        return cls(operation, id + f"_batched{problem.rank}" * (problem.rank > 1), depth)

    @property
    def algorithm(self) -> str:
        return "packed"

    def plan(self, problem: AttentionProblem, target: Target, compute_units: int) -> Plan:
        floats = _ROWS * (2 * self.depth + _KEYS + 2) + max(self.depth, _KEYS) * _PANEL
        kernel = built_in_kernel(
            "attention/packed.hip",
            self.id,
            **problem.types,
            RANK=problem.rank,
            ELEMENT_TYPE=problem.dtype,
            OUT_TYPE=problem.layouts["out"].dtype,
            SINK_TYPE=element_type(problem.layouts, "sinks"),
            ROWS=_ROWS,
            KEYS=_KEYS,
            DEPTH=self.depth,
            SHARED_BYTES=4 * floats,
        )
        tiles, blocks = problem.tiles(_ROWS)
        arrays = map(problem.heads, ("q", "k", "v", "sinks", "out", "lse"))
        arguments = (*problem.structs, *arrays, tiles, *problem.depths)
        return Plan((Launch(kernel, grid_for(max(1, blocks), 1, 1), 1, arguments, 4 * floats),))

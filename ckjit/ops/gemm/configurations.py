"""gemm in kernel sets, registries and dispatchers."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from ckjit.arrays.dtypes import DType, to_dtype
from ckjit.core import checks
from ckjit.core.configurations import Configurations, Filled, Values
from ckjit.core.instance import Instance
from ckjit.core.matrix import Matrix
from ckjit.errors import unknown_choice
from ckjit.ops.gemm.repack import Repacked, repacked
from ckjit.ops.gemm.sm90 import Sm90Gemm
from ckjit.ops.gemm.sm90_cost import Blocks
from ckjit.ops.gemm.space import GemmSpace
from ckjit.products.problem import GemmProblem, Signature
from ckjit.products.tensor_maps import copy_engine_reads, copy_engine_writes
from ckjit.products.tiled import PIPELINES_WITH_STAGES, TiledGemm, loads_vectors
from ckjit.products.tiled_ranking import rank_tiled
from ckjit.products.types import OPERAND_TYPES, RESULT_TYPES, natural_result
from ckjit.targets import Target

LAYOUTS = ("rcr", "rrr", "crr", "ccr", "rcc", "rrc", "crc", "ccc")


class GemmConfigurations(Configurations):
    def signature_choices(self) -> Mapping[str, Sequence[str]]:
        operands, results = ([each.name for each in it] for it in (OPERAND_TYPES, RESULT_TYPES))
        types = {"dtype": operands, "dtype_b": operands, "out_dtype": results}
        # A column-major result has the kernels of the transposed product.
        return {**types, "layout": LAYOUTS[:4]}

    def canonical(self, field: str, value: Any) -> str:
        if field == "layout":
            if value not in LAYOUTS:
                raise unknown_choice(field, value, LAYOUTS)
            return str(value)
        dtype = to_dtype(value, field)
        checks.require_type(dtype, field, RESULT_TYPES if field == "out_dtype" else OPERAND_TYPES)
        return dtype.name

    def signature_default(self, field: str, given: Values) -> Filled | None:
        if field in ("dtype_b", "out_dtype"):
            return None  # They follow from dtype, as in a call.
        return super().signature_default(field, given)

    def space(self, signature: Values, target: Target) -> GemmSpace:
        a, layout = DType[signature["dtype"]], signature["layout"]
        b = DType[signature.get("dtype_b", a.name)]
        c = DType[signature.get("out_dtype", natural_result(a, b, has_scales=False).name)]
        a_along_k, b_along_k = layout[0] == "r", layout[1] == "c"
        if layout[2] == "c":
            return GemmSpace(Signature(b, a, c, b_along_k, a_along_k), target)
        return GemmSpace(Signature(a, b, c, a_along_k, b_along_k), target)

    def describe(self, instance: Instance[Any]) -> tuple[Values, Values]:
        assert isinstance(instance, TiledGemm | Sm90Gemm), "no other kernel can be declared"
        a, b, c, *_ = instance.signature
        signature = {"dtype": a.name, "dtype_b": b.name, "out_dtype": c.name}
        signature["layout"] = instance.signature.layout
        if isinstance(instance, Sm90Gemm):
            block = instance.block
            return signature, {
                "tile": (block.tile_m, block.tile_n, instance.tile_k),
                "pipeline": instance.pipeline,
                "cluster": (block.cluster_m, block.cluster_n),
                "stages": block.stages,
                "split_k": instance.split_k,
            }
        names = ["tile", "wave", "warp", "pipeline", "scheduler", "split_k"]
        names += ["stages"] * (instance.pipeline in PIPELINES_WITH_STAGES)
        return signature, {name: getattr(instance, name) for name in names}

    def fitted(self, declared: Any, problem: GemmProblem, target: Target) -> Instance[Any] | str:
        """Its tiling takes any sizes and strides: operands that it cannot read are repacked."""
        assert isinstance(declared, TiledGemm | Sm90Gemm), "no other kernel can be declared"
        if type(problem) is not GemmProblem:
            return "an operand is a Quantized, whose kernels a set cannot declare"
        has_unit_side = min(problem.m, problem.n, problem.k) <= 1
        reads: Callable[[Matrix], bool] = loads_vectors
        if isinstance(declared, Sm90Gemm):
            block = declared.block._replace(direct=not copy_engine_writes(problem))
            declared = replace(declared, block=block)
            reads = copy_engine_reads
        elif has_unit_side and declared.unsupported_reason(problem, target):
            # An axis of one element leaves the layout open.
            pipeline = "mem" if declared.pipeline == "async" else declared.pipeline
            general: Instance[Any] = replace(declared, pipeline=pipeline, strided="ab")
            return general.unsupported_reason(problem, target) or general
        copied = "a" * (not reads(problem.a)) + "b" * (not reads(problem.b))
        fitted: Instance[Any] = Repacked(declared, copied) if copied else declared
        return fitted.unsupported_reason(problem, target) or fitted

    def ranked(
        self, instances: Sequence[Instance[Any]], problem: GemmProblem, target: Target
    ) -> list[Instance[Any]]:
        if not instances:
            return []
        by_inner = {each.inner if isinstance(each, Repacked) else each: each for each in instances}
        aligned = repacked(problem, "ab", along_k=False) if problem.k else problem
        hopper = [each for each in by_inner if isinstance(each, Sm90Gemm)]
        if hopper:
            blocks = Blocks([each.block_for(problem) for each in hopper], target.compute_units)
            hopper = [hopper[at] for at in blocks.ranked(aligned)]
        tiled = [each for each in by_inner if isinstance(each, TiledGemm)]
        tiled.sort(key=lambda each: (-each.tile[0] * each.tile[1], sum(each.tile[:2])))
        ordered: list[Instance[Any]] = [*hopper, *rank_tiled(tiled, problem, target)]
        return [by_inner[each] for each in ordered]

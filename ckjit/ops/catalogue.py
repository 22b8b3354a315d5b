"""Makes each operation known to kernel sets, registries and dispatchers."""

from functools import partial
from typing import Any

from ckjit.arrays.dtypes import DType
from ckjit.dispatch.catalogue import Offered
from ckjit.dispatch.operation import Flaw, Operation
from ckjit.dispatch.space import Values
from ckjit.ops import batchnorm, checks, gemm, layernorm, reduce
from ckjit.ops.families import DeclarableFamilies
from ckjit.ops.gemm.declarable import DeclarableGemm
from ckjit.ops.reduce.reducers import OPS, Reducer, canonical_op, natural_dtype
from ckjit.ops.reduce.strategies import ATOMIC, BLOCKWISE, THREADWISE, TWO_CALL, Strategy
from ckjit.targets import MAX_BLOCK_THREADS, Target

_MAPPINGS = ("rows", "columns", "staged")


def _mapping_of(strategy: object) -> str | None:
    return type(strategy.mapping).__name__.lower() if isinstance(strategy, Strategy) else None


def _reduction_flaw(values: Values, target: Target) -> Flaw | None:
    algorithm, mapping = values.get("algorithm"), values.get("mapping")
    if algorithm == "fused" and target.platform != "cuda":
        return Flaw("algorithm", "algorithm", "only NVIDIA has the fused algorithm")
    if algorithm == "fused" and mapping:
        return Flaw("algorithm", "algorithm", "the fused algorithm has no mapping")
    if algorithm in (TWO_CALL, ATOMIC) and mapping == "staged":
        return Flaw("mapping", "algorithm", "the staged mapping cannot be split between blocks")
    if algorithm == ATOMIC and (op := values.get("reduction")):
        dtype = DType[values["dtype"]]
        outs = (natural_dtype(op, dtype), DType.fp32, DType.fp64)
        if not any(Reducer(op, dtype, out).can_be_atomic for out in outs):
            return Flaw("algorithm", "algorithm", f"{op} cannot be added up atomically")
    return None


def _reductions() -> DeclarableFamilies:
    return DeclarableFamilies(
        reduce.REDUCE,
        (DType.fp16, *(each for each in DType if each is not DType.fp16)),
        {"algorithm": (BLOCKWISE, TWO_CALL, THREADWISE, ATOMIC), "mapping": _MAPPINGS},
        lambda problem, instance: {
            "dtype": problem.reducer.dtype.name,
            "reduction": problem.reducer.op,
            "algorithm": instance.algorithm,
            "mapping": _mapping_of(instance.strategy),
        },
        _reduction_flaw,
        OPS,
        canonical_op,
    )


def _row_norms(operation: Operation[Any]) -> DeclarableFamilies:
    threads = [2**bits for bits in range(MAX_BLOCK_THREADS.bit_length())]
    return DeclarableFamilies(
        operation,
        checks.FLOAT_TYPES,
        {"algorithm": ("resident", "chunked", "split"), "threads": threads},
        lambda problem, instance: {
            "dtype": problem.layouts["x"].dtype.name,
            "algorithm": instance.algorithm,
            "threads": instance.tiling.parts,
        },
    )


def _batchnorms(operation: Operation[Any], *own: str) -> DeclarableFamilies:
    return DeclarableFamilies(
        operation,
        checks.FLOAT_TYPES,
        {"algorithm": (TWO_CALL, BLOCKWISE, THREADWISE, *own), "mapping": _MAPPINGS},
        lambda problem, instance: {
            "dtype": problem.layouts["x"].dtype.name,
            "algorithm": instance.algorithm,
            "mapping": _mapping_of(instance.strategy),
        },
        _reduction_flaw,
    )


def offered_operations() -> list[Offered]:
    training, backward = batchnorm.BATCHNORM, batchnorm.BATCHNORM_BACKWARD
    return [
        Offered(gemm.GEMM, gemm.gemm, gemm.gemm_request, DeclarableGemm()),
        Offered(reduce.REDUCE, reduce.reduce, reduce.reduce_request, _reductions()),
        *(
            Offered(each, function, partial(layernorm.norm_request, each), _row_norms(each))
            for each, function in (
                (layernorm.LAYERNORM, layernorm.layernorm),
                (layernorm.RMSNORM, layernorm.rmsnorm),
            )
        ),
        Offered(
            training,
            batchnorm.batchnorm,
            batchnorm.batchnorm_request,
            _batchnorms(training, "fused"),
        ),
        Offered(
            backward,
            batchnorm.batchnorm_backward,
            batchnorm.backward_request,
            _batchnorms(backward),
        ),
    ]

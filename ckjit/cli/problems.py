"""The flags that describe a problem, which `bench`, `instances` and `tune` share."""

import inspect
from collections.abc import Callable
from typing import Annotated, Any

import typer

from ckjit.arrays.dtypes import DType, to_dtype
from ckjit.arrays.views import integers
from ckjit.bench.gemm import GemmWorkload
from ckjit.bench.norms import BatchnormWorkload, LayernormWorkload
from ckjit.bench.reduce import ReduceWorkload
from ckjit.bench.workload import Workload
from ckjit.errors import ArgumentError
from ckjit.manifest.arrays import read_dtype
from ckjit.ops import checks
from ckjit.ops.gemm.types import OPERAND_TYPES
from ckjit.ops.reduce.reducers import OPS, canonical_op
from ckjit.targets import Target

WorkloadFor = Callable[[Target], Workload]
"""The type that fp8 stands for depends on the architecture."""

Lengths = Annotated[str, typer.Option("-D", help="The input's lengths.")]
Dtype = Annotated[str, typer.Option(help="The data's type, such as fp16, bf16 or fp32.")]
BatchAxes = Annotated[
    str | None, typer.Option("-R", help="Every axis but the channels'; else all but the last.")
]


def for_each_operation(action: Callable[..., None], help: str) -> typer.Typer:
    """A command for each operation, with its flags and then those of `action`.

    The first parameter of `action` receives a WorkloadFor.
    """
    app = typer.Typer(no_args_is_help=True, help=help)
    for name, problem in _PROBLEMS.items():
        app.command(name, help=problem.__doc__, hidden="-" in name)(_joined(problem, action))
    return app


def _joined(
    problem: Callable[..., WorkloadFor], action: Callable[..., None]
) -> Callable[..., None]:
    own = inspect.signature(problem).parameters
    _, *further = inspect.signature(action).parameters.values()

    def command(**flags: Any) -> None:
        action(problem(**{name: flags.pop(name) for name in own}), **flags)

    command.__signature__ = inspect.Signature([*own.values(), *further])  # type: ignore[attr-defined]
    command.__annotations__ = {each.name: each.annotation for each in (*own.values(), *further)}
    return command


def _gemm(
    m: Annotated[int, typer.Option("-M", "-m", min=1, help="Rows of A and C.")] = 512,
    n: Annotated[int, typer.Option("-N", "-n", min=1, help="Columns of B and C.")] = 512,
    k: Annotated[int, typer.Option("-K", "-k", min=0, help="Columns of A, rows of B.")] = 512,
    dtype: Dtype = "fp16",
    layout: Annotated[str, typer.Option(help="Row- or column-major, for A, B and C.")] = "rcr",
) -> WorkloadFor:
    """C = A @ B."""
    return lambda target: GemmWorkload(
        m, n, k, _operand_type(dtype, target), layout.strip().lower()
    )


def _reduce(
    lengths: Lengths = "16,64,32,960",
    axes: Annotated[str | None, typer.Option("-R", help="The axes to reduce; else all.")] = None,
    op: Annotated[str, typer.Option(help=", ".join(OPS) + ".")] = "sum",
    indices: Annotated[bool, typer.Option("--indices", help="For min, max and absmax.")] = False,
    dtype: Dtype = "fp16",
) -> WorkloadFor:
    """A reduction over some axes."""
    shape = _integer_list(lengths, "-D")
    reduced = tuple(range(len(shape))) if axes is None else _integer_list(axes, "-R")
    workload = ReduceWorkload(canonical_op(op), shape, reduced, to_dtype(dtype, "--dtype"), indices)
    return lambda _: workload


def _row_norm(op: str, help: str) -> Callable[..., WorkloadFor]:
    def problem(
        lengths: Lengths = "12288,1024",
        axes: Annotated[str, typer.Option("-R", help="The axes to normalise over.")] = "-1",
        residual: Annotated[bool, typer.Option(help="Add a residual first.")] = False,
        dtype: Dtype = "fp16",
    ) -> WorkloadFor:
        shape, reduced = _integer_list(lengths, "-D"), _integer_list(axes, "-R")
        workload = LayernormWorkload(op, shape, reduced, _dtype(dtype), residual)
        return lambda _: workload

    problem.__doc__ = help
    return problem


def _batchnorm(
    lengths: Lengths = "16,8,128,256",
    axes: BatchAxes = None,
    training: Annotated[bool, typer.Option("--training/--inference")] = True,
    dtype: Dtype = "fp16",
) -> WorkloadFor:
    """batchnorm with a weight, a bias and running statistics."""
    return _over_channels("batchnorm" if training else "batchnorm inference", lengths, axes, dtype)


def _batchnorm_backward(
    lengths: Lengths = "16,8,128,256", axes: BatchAxes = None, dtype: Dtype = "fp16"
) -> WorkloadFor:
    """batchnorm's gradients, with the statistics recomputed."""
    return _over_channels("batchnorm_backward", lengths, axes, dtype)


_PROBLEMS: dict[str, Callable[..., WorkloadFor]] = {
    "gemm": _gemm,
    "reduce": _reduce,
    "layernorm": _row_norm("layernorm", "layernorm with a weight and a bias."),
    "rmsnorm": _row_norm("rmsnorm", "rmsnorm with a weight."),
    "batchnorm": _batchnorm,
    "batchnorm_backward": _batchnorm_backward,
    "batchnorm-backward": _batchnorm_backward,
}


def _over_channels(op: str, lengths: str, axes: str | None, dtype: str) -> WorkloadFor:
    shape = _integer_list(lengths, "-D")
    reduced = tuple(range(len(shape) - 1)) if axes is None else _integer_list(axes, "-R")
    workload = BatchnormWorkload(op, shape, reduced, _dtype(dtype))
    return lambda _: workload


def _dtype(name: str) -> DType:
    checks.require_type(dtype := to_dtype(name, "--dtype"), "--dtype")
    return dtype


def _operand_type(name: str, target: Target) -> DType:
    checks.require_type(dtype := read_dtype(name, "--dtype", target), "--dtype", OPERAND_TYPES)
    return dtype


def _integer_list(text: str, flag: str) -> tuple[int, ...]:
    try:
        values = [int(part) for part in text.split(",")]
    except ValueError:
        raise ArgumentError(f"{flag} is {text!r}; give integers with commas between") from None
    return integers(values, flag)

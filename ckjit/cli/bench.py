"""ckjit bench."""

from collections.abc import Callable
from dataclasses import asdict
from typing import Annotated

import typer

from ckjit.arrays.dtypes import DType, to_dtype
from ckjit.arrays.views import integers
from ckjit.bench.gemm import GemmWorkload
from ckjit.bench.measure import Measurement, measure
from ckjit.bench.norms import BatchnormWorkload, LayernormWorkload
from ckjit.bench.reduce import ReduceWorkload
from ckjit.bench.workload import INITS, Workload
from ckjit.cli.output import JsonOption, print_json
from ckjit.errors import ArgumentError, unknown_choice
from ckjit.ops import checks
from ckjit.ops.gemm.types import OPERAND_TYPES, native_fp8
from ckjit.ops.reduce.reducers import OPS, canonical_op
from ckjit.runtime.discovery import default_device

app = typer.Typer(no_args_is_help=True, help="Run, check and time an operation on made-up data.")

Lengths = Annotated[str, typer.Option("-D", help="The input's lengths.")]
Dtype = Annotated[str, typer.Option(help="The data's type, such as fp16, bf16 or fp32.")]
Init = Annotated[
    str,
    typer.Option(
        help="The inputs: none (left as found), one, integer (-5 to 4) or decimal (normal)."
    ),
]
Verify = Annotated[
    int | None,
    typer.Option(min=0, max=1, help="1, the default, checks against float64; 0 does not."),
]
Timed = Annotated[bool, typer.Option("--time/--no-time", help="With --no-time, it runs once.")]
Verbose = Annotated[
    bool, typer.Option("--verbose", "-v", help="Print each launch's grid and block.")
]
InstanceId = Annotated[
    str | None, typer.Option(help="The id or algorithm to run, in place of the default.")
]


@app.command()
def gemm(
    m: Annotated[int, typer.Option("-M", "-m", min=1, help="Rows of A and C.")] = 512,
    n: Annotated[int, typer.Option("-N", "-n", min=1, help="Columns of B and C.")] = 512,
    k: Annotated[int, typer.Option("-K", "-k", min=0, help="Columns of A, rows of B.")] = 512,
    dtype: Dtype = "fp16",
    layout: Annotated[str, typer.Option(help="Row- or column-major, for A, B and C.")] = "rcr",
    init: Init = "decimal",
    verify: Verify = None,
    timed: Timed = True,
    instance: InstanceId = None,
    verbose: Verbose = False,
    as_json: JsonOption = False,
) -> None:
    """C = A @ B."""
    workload = GemmWorkload(m, n, k, _operand_type(dtype), layout.strip().lower())
    _report(workload, init, verify, timed, instance, verbose, as_json)


@app.command()
def reduce(
    lengths: Lengths = "16,64,32,960",
    axes: Annotated[str | None, typer.Option("-R", help="The axes to reduce; else all.")] = None,
    op: Annotated[str, typer.Option(help=", ".join(OPS) + ".")] = "sum",
    indices: Annotated[bool, typer.Option("--indices", help="For min, max and absmax.")] = False,
    dtype: Dtype = "fp16",
    init: Init = "decimal",
    verify: Verify = None,
    timed: Timed = True,
    instance: InstanceId = None,
    verbose: Verbose = False,
    as_json: JsonOption = False,
) -> None:
    """A reduction over some axes."""
    shape = _integer_list(lengths, "-D")
    reduced = tuple(range(len(shape))) if axes is None else _integer_list(axes, "-R")
    workload = ReduceWorkload(canonical_op(op), shape, reduced, to_dtype(dtype, "--dtype"), indices)
    _report(workload, init, verify, timed, instance, verbose, as_json)


def _row_norm_command(op: str) -> Callable[..., None]:
    def command(
        lengths: Lengths = "12288,1024",
        axes: Annotated[str, typer.Option("-R", help="The axes to normalise over.")] = "-1",
        residual: Annotated[bool, typer.Option(help="Add a residual first.")] = False,
        dtype: Dtype = "fp16",
        init: Init = "decimal",
        verify: Verify = None,
        timed: Timed = True,
        instance: InstanceId = None,
        verbose: Verbose = False,
        as_json: JsonOption = False,
    ) -> None:
        shape, reduced = _integer_list(lengths, "-D"), _integer_list(axes, "-R")
        workload = LayernormWorkload(op, shape, reduced, _dtype(dtype), residual)
        _report(workload, init, verify, timed, instance, verbose, as_json)

    return command


app.command("layernorm", help="layernorm with a weight and a bias.")(_row_norm_command("layernorm"))
app.command("rmsnorm", help="rmsnorm with a weight.")(_row_norm_command("rmsnorm"))

BatchAxes = Annotated[
    str | None, typer.Option("-R", help="Every axis but the channels'; else all but the last.")
]


@app.command()
def batchnorm(
    lengths: Lengths = "16,8,128,256",
    axes: BatchAxes = None,
    training: Annotated[bool, typer.Option("--training/--inference")] = True,
    dtype: Dtype = "fp16",
    init: Init = "decimal",
    verify: Verify = None,
    timed: Timed = True,
    instance: InstanceId = None,
    verbose: Verbose = False,
    as_json: JsonOption = False,
) -> None:
    """batchnorm with a weight, a bias and running statistics."""
    workload = _batchnorm("batchnorm" if training else "batchnorm inference", lengths, axes, dtype)
    _report(workload, init, verify, timed, instance, verbose, as_json)


@app.command("batchnorm-backward", hidden=True)
@app.command("batchnorm_backward")
def batchnorm_backward(
    lengths: Lengths = "16,8,128,256",
    axes: BatchAxes = None,
    dtype: Dtype = "fp16",
    init: Init = "decimal",
    verify: Verify = None,
    timed: Timed = True,
    instance: InstanceId = None,
    verbose: Verbose = False,
    as_json: JsonOption = False,
) -> None:
    """batchnorm's gradients, with the statistics recomputed."""
    workload = _batchnorm("batchnorm_backward", lengths, axes, dtype)
    _report(workload, init, verify, timed, instance, verbose, as_json)


def _batchnorm(op: str, lengths: str, axes: str | None, dtype: str) -> Workload:
    shape = _integer_list(lengths, "-D")
    reduced = tuple(range(len(shape) - 1)) if axes is None else _integer_list(axes, "-R")
    return BatchnormWorkload(op, shape, reduced, _dtype(dtype))


def _report(
    workload: Workload,
    init: str,
    verify: int | None,
    timed: bool,
    instance: str | None,
    verbose: bool,
    as_json: bool,
) -> None:
    if (start := init.strip().lower()) not in INITS:
        raise unknown_choice("--init", init, INITS)
    if start == "none" and verify:
        raise ArgumentError("--init none leaves nothing to verify; choose another, or --verify 0")
    verifies = start != "none" and verify != 0
    found = measure(workload, init=start, verify=verifies, timed=timed, instance=instance)
    verdict = "unchecked" if found.wrong is None else "FAIL" if found.wrong else "PASS"
    if as_json:
        launches = [launch._asdict() for launch in found.launches]
        print_json(asdict(found) | {"launches": launches, "verdict": verdict})
    else:
        for kernel, grid, block in found.launches if verbose else []:
            print(f"{kernel}: grid {grid}, block {block}")
        print(_summary(found, verdict))
    if found.wrong:
        raise typer.Exit(1)


def _summary(found: Measurement, verdict: str) -> str:
    speed = (
        f"{found.seconds * 1e3:.4g} ms, {found.rate:.4g} {found.rate_unit}, "
        if found.seconds
        else ""
    )
    wrong = f" ({found.wrong} elements wrong)" if found.wrong else ""
    return f"{found.workload} on {found.device}: {speed}{found.instance}, {verdict}{wrong}"


def _dtype(name: str, allowed: tuple[DType, ...] = checks.FLOAT_TYPES) -> DType:
    dtype = to_dtype(name, "--dtype")
    checks.require_type(dtype, "--dtype", allowed)
    return dtype


def _operand_type(name: str) -> DType:
    """fp8 is the device's own e4m3, or OCP's where it has none."""
    if name.strip().lower() == "fp8":
        return (*native_fp8(default_device().target), DType.e4m3fn)[0]
    return _dtype(name, OPERAND_TYPES)


def _integer_list(text: str, flag: str) -> tuple[int, ...]:
    try:
        values = [int(part) for part in text.split(",")]
    except ValueError:
        raise ArgumentError(f"{flag} is {text!r}; give integers with commas between") from None
    return integers(values, flag)

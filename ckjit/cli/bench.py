"""ckjit bench."""

from dataclasses import asdict
from typing import Annotated

import typer

from ckjit.arrays.dtypes import DType, to_dtype
from ckjit.arrays.views import integers
from ckjit.bench.measure import measure
from ckjit.bench.workloads import GemmWorkload, ReduceWorkload, Workload
from ckjit.cli.output import JsonOption, print_json
from ckjit.errors import ArgumentError
from ckjit.ops.checks import require_float
from ckjit.ops.reduce import OPS, canonical_op

app = typer.Typer(no_args_is_help=True, help="Run, check and time an operation on random data.")

DtypeOption = Annotated[str, typer.Option(help="fp16, bf16 or fp32.")]
VerifyOption = Annotated[
    int, typer.Option(min=0, max=1, help="1 checks against float64; 0 does not.")
]
InstanceOption = Annotated[str | None, typer.Option(help="The id to run, in place of the default.")]


@app.command()
def gemm(
    m: Annotated[int, typer.Option("-M", "-m", min=1, help="Rows of A and C.")] = 512,
    n: Annotated[int, typer.Option("-N", "-n", min=1, help="Columns of B and C.")] = 512,
    k: Annotated[int, typer.Option("-K", "-k", min=0, help="Columns of A, rows of B.")] = 512,
    dtype: DtypeOption = "fp16",
    layout: Annotated[str, typer.Option(help="Row- or column-major, for A, B and C.")] = "rcr",
    verify: VerifyOption = 1,
    instance: InstanceOption = None,
    as_json: JsonOption = False,
) -> None:
    """C = A @ B."""
    workload = GemmWorkload(m, n, k, _float_type(dtype), layout.strip().lower())
    _report(workload, verify, instance, as_json)


@app.command()
def reduce(
    lengths: Annotated[str, typer.Option("-D", help="The input's lengths.")] = "16,64,32,960",
    axes: Annotated[
        str | None, typer.Option("-R", help="The axes to reduce; all by default.")
    ] = None,
    op: Annotated[str, typer.Option(help=", ".join(OPS) + ".")] = "sum",
    dtype: DtypeOption = "fp16",
    verify: VerifyOption = 1,
    instance: InstanceOption = None,
    as_json: JsonOption = False,
) -> None:
    """A reduction over some axes."""
    reduced = None if axes is None else _integer_list(axes, "-R")
    shape = _integer_list(lengths, "-D")
    workload = ReduceWorkload(canonical_op(op), shape, reduced, _float_type(dtype))
    _report(workload, verify, instance, as_json)


def _report(workload: Workload, verify: int, instance: str | None, as_json: bool) -> None:
    found = measure(workload, verify=bool(verify), instance=instance)
    verdict = "unchecked" if found.wrong is None else "FAIL" if found.wrong else "PASS"
    if as_json:
        print_json(asdict(found) | {"verdict": verdict})
    else:
        print(
            f"{found.workload} on {found.device}: {found.seconds * 1e3:.4g} ms, "
            f"{found.rate:.4g} {found.rate_unit}, {found.instance}, {verdict}"
            + (f" ({found.wrong} elements wrong)" if found.wrong else "")
        )
    if found.wrong:
        raise typer.Exit(1)


def _float_type(name: str) -> DType:
    dtype = to_dtype(name, "--dtype")
    require_float(dtype, "--dtype")
    return dtype


def _integer_list(text: str, flag: str) -> tuple[int, ...]:
    try:
        values = [int(part) for part in text.split(",")]
    except ValueError:
        raise ArgumentError(f"{flag} is {text!r}; give integers with commas between") from None
    return integers(values, flag)

"""The ckjit command: parsing and printing only."""

import sys
from dataclasses import asdict, astuple
from typing import Annotated

import typer

from ckjit.cli import bench, cache, instances, tune, warm
from ckjit.cli.diagnosis import diagnose
from ckjit.cli.output import JsonOption, print_json, print_table
from ckjit.errors import Error
from ckjit.errors.display import printable_lines
from ckjit.version import __version__

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.add_typer(bench.app, name="bench")
app.add_typer(instances.app, name="instances")
app.add_typer(tune.app, name="tune")
app.command("warm")(warm.command)
app.add_typer(cache.app, name="cache")


def _print_version(asked: bool) -> None:
    if asked:
        print(f"ckjit {__version__}")
        raise typer.Exit


@app.callback()
def ckjit(
    _version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """GEMM, reduction and normalisation kernels, compiled on first use and cached on disk."""


@app.command()
def doctor(as_json: JsonOption = False) -> None:
    """Show the devices, compilers and caches found, and how to mend what is missing."""
    findings = diagnose()
    if as_json:
        print_json([asdict(finding) for finding in findings])
    else:
        print_table(("topic", "status", "detail"), map(astuple, findings))
    if any(finding.status == "problem" for finding in findings):
        raise typer.Exit(1)


def main() -> None:
    try:
        app(prog_name="ckjit")
    except (Error, MemoryError) as error:
        sys.exit(printable_lines(f"ckjit: error: {error}"))

"""The ckjit command: parsing and printing only."""

import sys
from typing import Annotated

import typer

from ckjit.cli import bench, cache, doctor, instances, tune, warm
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
app.command("doctor")(doctor.command)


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
    """GEMM, attention, reduction and norm kernels, compiled on first use and cached on disk."""


def main() -> None:
    try:
        app(prog_name="ckjit")
    except (Error, MemoryError) as error:
        sys.exit(printable_lines(f"ckjit: error: {error}"))

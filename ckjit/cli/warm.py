"""ckjit warm."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from ckjit.cli.output import JobsOption, JsonOption, print_json, print_table
from ckjit.deploy.warming import warm_and_report
from ckjit.errors.display import printable_lines

Manifests = Annotated[
    list[Path], typer.Argument(help="Records, typed TOML manifests, registry exports or bundles.")
]
_ARCHS = "Such as gfx942; repeat it. Else a registry's own, or the default device's."
Archs = Annotated[list[str] | None, typer.Option(help=_ARCHS)]
DryRun = Annotated[bool, typer.Option("--dry-run", help="List the kernels, and compile none.")]
General = Annotated[bool, typer.Option(help="Also compile kernels that serve any other size.")]


def command(
    manifests: Manifests,
    arch: Archs = None,
    jobs: JobsOption = None,
    dry_run: DryRun = False,
    as_json: JsonOption = False,
    general: General = True,
) -> None:
    """Compile ahead of time what some calls will launch. It needs no GPU."""
    report = warm_and_report(manifests, arch or None, jobs, None, dry_run, True, general)
    for each in report.kernels:
        if each.error:
            print(printable_lines(f"ckjit: error: {each.entry}: {each.error}"), file=sys.stderr)
    if as_json:
        print_json([each._asdict() for each in report.kernels])
    else:
        if dry_run:
            rows = [(each.id, each.arch, each.status) for each in report.kernels]
            print_table(("id", "arch", "status"), rows)
        print(report)
    if report.failed:
        raise typer.Exit(1)

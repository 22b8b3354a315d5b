"""ckjit doctor."""

import platform
import time
from dataclasses import asdict, astuple
from pathlib import Path
from typing import Annotated, Any, TextIO

import numpy as np
import typer

from ckjit.bench.checkup import Outcome, check_up, find_pytorch
from ckjit.cli.diagnosis import Finding, diagnose
from ckjit.cli.output import JsonOption, print_json, print_table
from ckjit.core.operation import Operation
from ckjit.errors import ArgumentError
from ckjit.errors.display import printable_lines
from ckjit.ops import FOLDERS
from ckjit.ops.catalogue import find_operation
from ckjit.version import __version__

_FULL = "Also check and time every operation on the default device, and write a report."
Full = Annotated[bool, typer.Option("--full", help=_FULL)]
Ops = Annotated[list[str] | None, typer.Option("--op", help="With --full: only this operation.")]
Report = Annotated[
    Path | None, typer.Option(help="With --full: a new file; else ckjit-report-<time>.txt.")
]


def command(
    as_json: JsonOption = False, full: Full = False, ops: Ops = None, report: Report = None
) -> None:
    """Show the devices, compilers and caches found, and how to mend what is missing."""
    if not full and (ops or report):
        raise ArgumentError("--op and --report go with --full; add it")
    if full:
        operations = [find_operation(op) for op in ops or FOLDERS]
        path = report or Path(time.strftime("ckjit-report-%Y%m%d-%H%M%S.txt"))
        with _created(path) as file:
            findings = _report(operations, _Writer(file, not as_json))
        typer.echo(printable_lines(f"The report is {path}"), err=True)
    else:
        findings = diagnose()
    if as_json:
        print_json([asdict(finding) for finding in findings])
    elif not full:
        print_table(("topic", "status", "detail"), map(astuple, findings))
    if any(finding.status == "problem" for finding in findings):
        raise typer.Exit(1)


def _created(path: Path) -> TextIO:
    try:
        return path.open("x", encoding="utf-8")
    except OSError as error:
        raise ArgumentError(
            f"cannot create {path}: {error.strerror}; give another --report"
        ) from None


class _Writer:
    """Writes a finding's topic before it is known, so that a report that is cut off says where."""

    def __init__(self, file: TextIO, also_prints: bool) -> None:
        self._files = (file, None) if also_prints else (file,)
        self.findings: list[Finding] = []

    def start(self, topic: str) -> None:
        self._write(f"{topic:48} ")

    def end(self, finding: Finding) -> None:
        self._write(f"{finding.status:8} {finding.detail}\n")
        self.findings.append(finding)

    def add(self, finding: Finding) -> None:
        self.start(finding.topic)
        self.end(finding)

    def _write(self, text: str) -> None:
        for file in self._files:
            print(printable_lines(text), end="", file=file, flush=True)


def _report(operations: list[Operation[Any]], writer: _Writer) -> list[Finding]:
    versions = f"{__version__}, Python {platform.python_version()}, NumPy {np.__version__}"
    writer.add(Finding("ckjit", "ok", f"{versions}, {platform.platform()}"))
    for finding in diagnose():
        writer.add(finding)
    if any(it.topic == "default device" and it.status == "problem" for it in writer.findings):
        return writer.findings
    if torch := find_pytorch():
        writer.add(Finding("PyTorch", "ok", str(torch.__version__)))
    else:
        writer.add(Finding("PyTorch", "absent", "no build for this device is installed"))
    failed = []
    for operation in operations:
        for outcome in check_up(operation, torch, writer.start):
            writer.end(_finding(outcome))
            failed.append(outcome.failure is not None)
    agreed = f"{failed.count(False)} of {len(failed)} calls agree with float64"
    writer.add(Finding("operations", "problem" if any(failed) else "ok", agreed))
    return writer.findings


def _finding(outcome: Outcome) -> Finding:
    title, failure, timing, pytorch_seconds = outcome
    parts = [failure] if failure else []
    if timing and timing.times:
        parts.append(
            f"{timing.median * 1e3:.4g} ms, {timing.tflops:.3g} TFLOPS, {timing.gbps:.4g} GB/s"
        )
    if pytorch_seconds:
        parts.append(f"PyTorch {pytorch_seconds * 1e3:.4g} ms")
    parts += [timing.id] if timing else []
    return Finding(title, "problem" if failure else "ok", "; ".join(parts))

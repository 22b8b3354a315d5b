"""ckjit bench."""

from dataclasses import asdict
from typing import Annotated

import typer

from ckjit.bench.measure import Measurement, measure
from ckjit.bench.workload import INITS
from ckjit.cli.output import JsonOption, print_json
from ckjit.cli.problems import WorkloadFor, for_each_operation
from ckjit.errors import ArgumentError, unknown_choice
from ckjit.runtime.discovery import default_device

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


def _bench(
    workload_for: WorkloadFor,
    init: Init = "decimal",
    verify: Verify = None,
    timed: Timed = True,
    instance: InstanceId = None,
    verbose: Verbose = False,
    as_json: JsonOption = False,
) -> None:
    workload = workload_for(default_device().target)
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


app = for_each_operation(_bench, "Run, check and time an operation on made-up data.")

"""ckjit tune."""

from pathlib import Path
from typing import Annotated

import typer

from ckjit.arrays.call import Call
from ckjit.cli.bench import figures
from ckjit.cli.output import JobsOption, JsonOption, print_json, print_table
from ckjit.cli.problems import WorkloadFor, for_each_operation
from ckjit.dispatch.registry import Registry
from ckjit.dispatch.tuning import Tuner
from ckjit.manifest.files import read_file

Candidates = Annotated[
    Path | None,
    typer.Option(
        help="A registry's JSON, to race against the default; else every listed instance."
    ),
]


def _tune(
    workload_for: WorkloadFor,
    candidates: Candidates = None,
    jobs: JobsOption = None,
    as_json: JsonOption = False,
) -> None:
    registry = candidates and Registry.from_json(read_file(candidates))
    call = Call({}, None)
    workload = workload_for(call.device.target)
    described = workload.described(call.device.target, call.device.card)
    tuner = Tuner(described, workload.request(workload.layouts()).scalars, call, progress=True)
    ranked, default = tuner.run(registry, None, jobs), described.instances()[0]
    if as_json:
        print_json(
            [{"id": it.id, **figures(it), "default": it.instance == default} for it in ranked]
        )
        return
    rows = [
        (
            *(each.id, f"{each.median * 1e3:.4g}", f"{each.tflops:.4g}", f"{each.gbps:.4g}"),
            "the default" * (each.instance == default),
        )
        for each in ranked
    ]
    print_table(("id, the winner first", "ms", "TFLOPS", "GB/s", ""), rows)
    print(f"{workload} on {call.device.card} now runs {ranked[0].id}")


app = for_each_operation(
    _tune, "Find the fastest instance for a problem on this card, and keep it."
)

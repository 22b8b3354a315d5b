"""ckjit tune."""

from pathlib import Path
from typing import Annotated

import typer

from ckjit.arrays.call import Call
from ckjit.cli.bench import figures
from ckjit.cli.output import JobsOption, JsonOption, print_json, print_table
from ckjit.cli.problems import WorkloadFor, for_each_operation
from ckjit.core.spec import Spec
from ckjit.kernel_sets.registry import Registry
from ckjit.manifest.files import read_file
from ckjit.tuning.tuner import Tuner

_CANDIDATES = "A registry's JSON, to race against the default; else every listed instance."
Candidates = Annotated[Path | None, typer.Option(help=_CANDIDATES)]


def _tune(
    workload_for: WorkloadFor,
    candidates: Candidates = None,
    jobs: JobsOption = None,
    as_json: JsonOption = False,
) -> None:
    registry = candidates and Registry.from_json(read_file(candidates))
    call = Call({}, None)
    title, request = workload_for(call.device.target)
    spec = Spec.of(request, call.device.target, call.device.card)
    tuner = Tuner(spec, request.scalars, call, progress=True)
    ranked, default = tuner.run(registry, None, jobs), spec.instances()[0]
    if as_json:
        named = ({"id": it.id, **figures(it), "default": it.instance == default} for it in ranked)
        print_json(list(named))
        return
    rows = []
    for it in ranked:
        speeds = (f"{figure:.4g}" for figure in (it.median * 1e3, it.tflops, it.gbps))
        rows.append((it.id, *speeds, "the default" * (it.instance == default)))
    print_table(("id, the winner first", "ms", "TFLOPS", "GB/s", ""), rows)
    print(f"{title} on {call.device.card} now runs {ranked[0].id}")


app = for_each_operation(_tune, "Find and keep the fastest instance for a problem on this card.")

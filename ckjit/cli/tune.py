"""ckjit tune."""

import sys
from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from ckjit.arrays.call import Call
from ckjit.cli.bench import figures
from ckjit.cli.output import JobsOption, JsonOption, print_json, print_table
from ckjit.cli.problems import WorkloadFor, for_each_operation
from ckjit.cli.warm import Manifests
from ckjit.core.spec import Spec
from ckjit.deploy.tuning import tune_manifest
from ckjit.errors.display import printable_lines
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


def _tune_manifests(
    manifests: Manifests,
    again: Annotated[
        bool, typer.Option("--again", help="Also the calls that have a winner.")
    ] = False,
    jobs: JobsOption = None,
    as_json: JsonOption = False,
) -> None:
    """Tune every call of some records or manifests. The word manifest may be left out."""
    report = tune_manifest(manifests, again=again, jobs=jobs, progress=True)
    for each in report.calls:
        if each.error:
            print(printable_lines(f"ckjit: error: {each.entry}: {each.error}"), file=sys.stderr)
    if as_json:
        print_json([each._asdict() for each in report.calls])
    else:
        rows = [
            (
                it.entry,
                it.instance,
                f"{it.seconds * 1e3:.4g}",
                f"{it.default_seconds / it.seconds:.2f} x",
            )
            for it in report.calls
            if it.seconds and it.default_seconds > it.seconds
        ]
        if rows:
            print_table(("entry", "winner", "ms", "gain"), rows)
        print(report)
    if report.failed:
        raise typer.Exit(1)


class _ManifestByDefault(TyperGroup):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """A bare word is more likely a misspelt operation, unless there is such a file."""
        first = args[0] if args else "--help"
        is_path = not first.isidentifier() or Path(first).exists()
        if first not in (*self.commands, "-h", "--help") and is_path:
            args = ["manifest", *args]
        return super().parse_args(ctx, args)


app = for_each_operation(
    _tune, "Find and keep the fastest instance on this card: for a problem, or a manifest's calls."
)
app.info.cls = _ManifestByDefault
app.command("manifest")(_tune_manifests)

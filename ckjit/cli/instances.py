"""ckjit instances."""

from typing import Annotated

import typer

from ckjit.cli.output import JsonOption, print_json, print_table
from ckjit.cli.problems import WorkloadFor, for_each_operation
from ckjit.core.spec import Spec
from ckjit.launch import winners
from ckjit.runtime.discovery import default_device
from ckjit.targets import find_target

Arch = Annotated[
    str | None, typer.Option(help="Such as gfx942, present or not; else the default device's.")
]


def _list(workload_for: WorkloadFor, arch: Arch = None, as_json: JsonOption = False) -> None:
    target = default_device().target if arch is None else find_target(arch)
    call = Spec.of(workload_for(target)[1], target, None if arch else default_device().card)
    rows: list[dict[str, object]] = []
    for instance in winners.ranked(call):
        plan = call.plan(instance)
        names = {"id": instance.id, "op": instance.op, "arch": target.name, "default": not rows}
        costs = {"launches": len(plan.launches), "workspace_bytes": plan.workspace_offsets()[1]}
        rows.append(names | costs)
    if as_json:
        print_json(rows)
    else:
        cells = [(row["id"], row["launches"], row["workspace_bytes"]) for row in rows]
        print_table(("id, the default first", "launches", "workspace bytes"), cells)


app = for_each_operation(_list, "List the instances that can serve a problem, with no compile.")

"""Prints and checks the AMD code of ckjit's instances, with no AMD card.

    python tools/check_amd_code.py [--arch A]... [--instance ID]... [--all-defaults] [--clang]

docs/platforms.md says what the columns mean and what fails.
"""

import argparse
import sys
from dataclasses import asdict
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

import amdsim
import clang_for_amd
from amd_code.cases import case_of_id, case_of_workload, default_gemm_cases
from amd_code.report import Report, examine
from attention_workloads import ATTENTION
from quantized_workloads import QUANTIZED
from row_workloads import ROWS
from workloads import WORKLOADS

import ckjit
from ckjit.cli.output import print_json, print_table
from ckjit.targets import find_target

COLUMNS = ("workload", "instance", "vgpr", "sgpr", "lds", "spills", "scratch", "waves/simd")
COLUMNS_OF_RUN = ("blocks", "conflicts", "main loop", "verdict")


def reports_for(arch: str, ids: list[str], all_defaults: bool, by_clang: bool) -> list[Report]:
    target = find_target(arch)
    cases = [case_of_id(id, target) for id in ids]
    if all_defaults:
        cases += default_gemm_cases(target)
    cases = cases or [
        case_of_workload(workload, target) for workload in WORKLOADS + ROWS + QUANTIZED + ATTENTION
    ]
    with clang_for_amd.compiler_for(arch, always=by_clang):
        return [examine(case, target) for case in cases]


def row(report: Report) -> tuple[object, ...]:
    mix = ", ".join(f"{count:.3g} {kind}" for kind, count in report.loop.mix.items() if count)
    return (
        *(report.workload, report.id, report.vgprs, report.sgprs, report.lds_bytes),
        *(report.spills, report.scratch_bytes, f"{report.occupancy:g}", report.blocks or ""),
        *(f"{report.loop.conflicts:.3g}", mix, "; ".join(report.failures) or "ok"),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description="By default: gfx942's code for each benchmark.")
    parser.add_argument("--arch", action="append", choices=amdsim.ARCHITECTURES)
    parser.add_argument("--instance", action="append", default=[], help="a tiled gemm's id")
    parser.add_argument("--all-defaults", action="store_true", help="every default gemm instance")
    parser.add_argument("--clang", action="store_true", help="compile with clang 22, not hiprtc")
    parser.add_argument("--json", action="store_true")
    arguments = parser.parse_args()
    try:
        found = {
            arch: reports_for(arch, arguments.instance, arguments.all_defaults, arguments.clang)
            for arch in arguments.arch or ["gfx942"]
        }
    except (ckjit.Error, FileNotFoundError) as error:
        sys.exit(f"error: {error}")
    if arguments.json:
        print_json({arch: [asdict(each) for each in reports] for arch, reports in found.items()})
    else:
        for arch, reports in found.items():
            print(arch)
            print_table(COLUMNS + COLUMNS_OF_RUN, map(row, reports))
    sys.exit(any(each.failures for reports in found.values() for each in reports))


if __name__ == "__main__":
    main()

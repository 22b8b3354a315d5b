"""The standard to which the AMD code is held, since there is no card to time it on."""

from dataclasses import replace

import amdsim
import clang_for_amd
import pytest
from amd_code.cases import case_of_id, case_of_workload
from amd_code.report import examine
from workloads import WORKLOADS, Gemm

from ckjit.targets import find_target
from tests.availability import unavailable
from tests.ops.test_gemm_pipelines import SHOWCASE
from tests.support import GEMM, ROOT, SIMULATED, require_compiler, run_python

GFX942 = find_target("gfx942")
LARGE = Gemm("", 4096, 4096, 4096)


@pytest.fixture(autouse=True)
def tools_are_present():
    require_compiler("gfx942")
    if not amdsim.find_objdump():
        unavailable("llvm-objdump is not installed")


@pytest.mark.parametrize("workload", [*WORKLOADS, Gemm("", 4096, 4096, 4096, "e4m3fnuz")], ids=str)
def test_gfx942_defaults_load_vectors_do_not_spill_and_fill_the_card(workload):
    report = examine(case_of_workload(workload, GFX942), GFX942)
    assert report.failures == []
    assert report.blocks >= 304 or workload.group == "norm-more"


@pytest.mark.parametrize("arch", ["gfx942", "gfx950"])
def test_a3_rows_at_odd_addresses_need_no_scratch_under_llvm_22(arch):
    require_compiler("gfx950")
    target = find_target(arch)
    with clang_for_amd.compiler_for(arch, always=True):
        report = examine(case_of_workload(Gemm("", 4095, 4097, 4093), target), target)
    assert (report.scratch_bytes, report.failures) == (0, [])


@pytest.mark.parametrize("arch", SIMULATED)
def test_the_main_loop_of_a_large_product(arch):
    require_compiler(arch)
    with clang_for_amd.compiler_for(arch):
        report = examine(case_of_workload(LARGE, find_target(arch)), find_target(arch))
    mix = report.loop.mix
    assert (report.spills, report.scratch_bytes, report.loop.conflicts) == (0, 0, 0)
    assert min(mix["matrix"], mix["load16"], mix["lds16"]) > 0
    assert mix["load-narrow"] == mix["lds-narrow"] == 0
    assert mix["valu"] <= mix["matrix"] or arch in ("gfx1100", "gfx1201")


def test_the_showcase_fills_the_lds_exactly():
    report = examine(case_of_id(SHOWCASE, GFX942), GFX942)
    assert (report.lds_bytes, report.occupancy, report.failures) == (65536, 1, [])
    # 128 x 128 x 32 for each wave, in instructions of 32 x 32 x 8.
    assert report.loop.mix["matrix"] == 64


def test_the_pipelines_and_schedulers_are_different_code():
    def barriers_per_tile_and_lds(pipeline):
        id = f"gemm_tiled_fp16_rcr_128x128x64_2x2x1_32x32x16_{pipeline}"
        report = examine(case_of_id(id, GFX942), GFX942)
        tiles = report.loop.mix["matrix"] / 32
        return tiles, report.loop.mix["barrier"] / tiles, report.lds_bytes

    assert barriers_per_tile_and_lds("mem3_intrawave") == (3, 2, 32768)
    assert barriers_per_tile_and_lds("mem2_interwave") == (2, 5, 32768)
    assert barriers_per_tile_and_lds("compv3_intrawave") == (1, 2, 32768)
    assert barriers_per_tile_and_lds("compv4_intrawave") == (1, 1, 65536)


def test_narrow_loads_and_too_few_blocks_fail():
    case = case_of_workload(Gemm("", 1024, 1024, 1024), GFX942)
    general = GEMM.instances(case.workload.problem, GFX942)[-1]
    narrow, too_few = examine(replace(case, instance=general), GFX942).failures
    assert "under 16 bytes" in narrow
    assert "too few blocks" in too_few


def test_the_command_fails_on_a_spill():
    too_deep = "gemm_tiled_fp16_rcr_128x128x64_2x2x1_32x32x16_mem8_intrawave"
    ended = run_python(ROOT / "tools/check_amd_code.py", "--instance", too_deep)
    assert ended.returncode == 1
    assert "it spills" in ended.stdout

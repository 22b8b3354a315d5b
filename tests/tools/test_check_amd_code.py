"""The standard to which the AMD code is held, since there is no card to time it on."""

import json
import statistics
from dataclasses import replace

import amdsim
import clang_for_amd
import pytest
from amd_code.cases import case_of_id, case_of_workload
from amd_code.report import examine
from attention_workloads import ATTENTION
from check_tile_choice import THIN_SIDE, is_near_winner
from quantized_workloads import QUANTIZED
from row_workloads import ROWS
from workloads import WORKLOADS, Gemm

from ckjit.targets import find_target
from tests.availability import unavailable
from tests.ops.test_gemm_pipelines import SHOWCASE
from tests.support import GEMM, ROOT, SIMULATED, require_compiler, run_python

GFX942 = find_target("gfx942")
WINNERS = ROOT.parent / "shared" / "data" / "amd_winners.jsonl"
LARGE = Gemm("", 4096, 4096, 4096)


@pytest.fixture(autouse=True)
def tools_are_present():
    require_compiler("gfx942")
    if not amdsim.find_objdump():
        unavailable("llvm-objdump is not installed")


@pytest.mark.parametrize(
    "workload", [*WORKLOADS, *ROWS, Gemm("", 4096, 4096, 4096, "e4m3fnuz")], ids=str
)
def test_gfx942_defaults_load_vectors_do_not_spill_and_fill_the_card(workload):
    report = examine(case_of_workload(workload, GFX942), GFX942)
    assert not report.failures
    assert (
        report.blocks >= (152 if isinstance(workload, Gemm) else 304)
        or workload.group == "norm-more"
    )


@pytest.mark.parametrize("arch", ["gfx942", "gfx950", "gfx1100"])
def test_the_quantised_and_grouped_defaults(arch, thorough):
    """Unless the run is thorough, the workloads are dealt to the architectures."""
    require_compiler(arch)
    target, turn = find_target(arch), ["gfx942", "gfx950", "gfx1100"].index(arch)
    with clang_for_amd.compiler_for(arch):
        for workload in QUANTIZED if thorough else QUANTIZED[turn::3]:
            assert not examine(case_of_workload(workload, target), target).failures, workload


@pytest.mark.parametrize("arch", ["gfx942", "gfx950", "gfx1100", "gfx1201"])
def test_attention_runs_on_the_matrix_cores_and_does_not_spill(arch, thorough):
    require_compiler(arch)
    target, some = find_target(arch), [ATTENTION[at] for at in (0, 4, 7, 9)]
    workloads = ATTENTION if thorough else some
    if target.wave_size == 32:
        workloads = ATTENTION[: 9 if thorough else 1]  # The forward pass, without pages.
    with clang_for_amd.compiler_for(arch):
        for workload in workloads:
            report = examine(case_of_workload(workload, target), target)
            assert (report.failures, report.loop.mix["matrix"] > 0) == ([], True), workload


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


@pytest.mark.parametrize(
    ("dtype", "layout", "instruction"),
    [
        ("bf16", "crr", "v_mfma_f32_16x16x32_bf16"),
        ("int8", "rrr", "v_mfma_i32_16x16x64_i8"),
        ("e4m3fn", "rcr", "v_mfma_f32_16x16x128_f8f6f4"),
    ],
)
def test_gfx950_loads_straight_to_lds_for_its_deepest_instructions(dtype, layout, instruction):
    require_compiler("gfx950")
    target = find_target("gfx950")
    case = case_of_workload(Gemm("", 4096, 4096, 4096, dtype, layout), target)
    (launch,) = case.instance.plan(case.workload.problem, target, 256).launches
    with clang_for_amd.compiler_for("gfx950"):
        assert examine(case, target).failures == []
        entry = launch.kernel.compile("gfx950")
    code = [str(each) for each in amdsim.CodeObject(entry.code).kernels[entry.symbol].instructions]
    assert {each[1:].split()[0] for each in code if "v_mfma" in each} == {instruction}
    assert any("offen lds" in each for each in code)
    assert any("ds_read_b64_tr" in each for each in code) == (layout != "rcr")


@pytest.mark.parametrize("arch", ["gfx942", "gfx950"])
def test_a_widened_operand_is_written_without_conflicts(arch):
    require_compiler(arch)
    id, target = (
        "gemm_tiled_fp16-int8-fp16_rcr_32x64x128_2x2x1_16x16x32_mem2_intrawave",
        find_target(arch),
    )
    with clang_for_amd.compiler_for(arch):
        assert examine(case_of_id(id, target), target).failures == []


def test_bank_conflicts_fail():
    uneven = "gemm_tiled_int8-int8-int32_crr_96x128x128_2x2x1_16x16x64_compv3_intrawave"
    assert examine(case_of_id(uneven, GFX942), GFX942).failures == [
        "its main loop has bank conflicts"
    ]


def test_the_default_tiles_are_near_those_that_won_on_real_cards():
    if not WINNERS.exists():
        pytest.skip(f"{WINNERS} is absent")
    rows = map(json.loads, WINNERS.read_text().splitlines())
    wide = [row for row in rows if min(row["M"], row["N"]) > THIN_SIDE]
    for arch in ("gfx942", "gfx950"):
        assert statistics.mean(is_near_winner(row) for row in wide if row["arch"] == arch) >= 0.7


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
    case = case_of_workload(Gemm("", 1024, 512, 2000), GFX942)
    general = replace(GEMM.instances(case.workload.problem, GFX942)[-1], split_k=1)
    narrow, too_few = examine(replace(case, instance=general), GFX942).failures
    assert "under 16 bytes" in narrow
    assert "too few blocks" in too_few


def test_the_command_fails_on_a_spill():
    too_deep = "gemm_tiled_fp16_rcr_128x128x64_2x2x1_32x32x16_mem8_intrawave"
    ended = run_python(ROOT / "tools/check_amd_code.py", "--instance", too_deep)
    assert ended.returncode == 1
    assert "it spills" in ended.stdout

"""Planted mistakes are caught, and their corrected twins run."""

import amdsim
import numpy as np
import pytest
from amdsim.isa import decode

from tests.amdsim.harness import ARCHS, compile_file, run

every_arch = pytest.mark.parametrize("arch", ARCHS)


def launch(arch, name, *arguments, grid=1, **options):
    code_object = compile_file("mistakes.hip", arch)
    return run(code_object, name, grid, 128, *arguments, dynamic_lds=512, **options)


def sevens():
    return np.full(129, 7, np.int32)


@pytest.mark.parametrize("name", ["vector_enough", "lds_enough", "scalar_enough"])
@every_arch
def test_a_sufficient_wait_passes(arch, name):
    data = np.arange(128, dtype=np.int32)
    launch(arch, name, data)
    assert (data == (amdsim.memory.POISON if name == "lds_enough" else 0)).all()


@pytest.mark.parametrize(
    ("name", "load"),
    [
        ("vector_too_lax", "global_load"),
        ("vector_wrong_counter", "global_load"),
        ("lds_absent", "ds_"),
        ("scalar_out_of_order", "s_load"),
    ],
)
@every_arch
def test_a_missing_wait_is_caught(arch, name, load):
    with pytest.raises(amdsim.MissingWait, match=f"`v_mov_b32.*wave 0 has not waited .* `{load}"):
        launch(arch, name, sevens())


@every_arch
def test_waits_are_counted_for_each_wave(arch):
    launch(arch, "second_load_in_some_waves", sevens(), np.int32(4))
    with pytest.raises(amdsim.MissingWait, match="wave 1 has not waited"):
        launch(arch, "second_load_in_some_waves", sevens(), np.int32(1))


@every_arch
def test_a_barrier_orders_only_what_was_waited_for(arch):
    data = np.zeros(128, np.int32)
    launch(arch, "exchange", data)
    np.testing.assert_array_equal(data, (np.arange(128) ^ 64) * 4)
    with pytest.raises(amdsim.Race):
        launch(arch, "exchange_without_wait", data)


@every_arch
def test_waves_may_share_a_dword_but_not_a_byte(arch):
    cells = np.arange(128, dtype=np.int32).reshape(64, 2).T.ravel()
    launch(arch, "two_writers", cells)
    cells[127] = cells[3]
    with pytest.raises(amdsim.Race, match=r"LDS address 0xc: the write .* wave 0 and the write"):
        launch(arch, "two_writers", cells)


@every_arch
def test_a_plain_read_races_with_atomics(arch):
    with pytest.raises(amdsim.Race, match=r"the read .* and the atomic update"):
        launch(arch, "read_among_atomics", sevens())


def test_the_wave_order_exposes_a_race_in_global_memory(monkeypatch):
    winners = {}
    for order in ("forward", "reverse"):
        monkeypatch.setenv("AMDSIM_ORDER", order)
        data = sevens()
        launch("gfx942", "last_wave_wins", data)
        winners[order] = data[0]
    assert winners == {"forward": 1, "reverse": 0}


@pytest.mark.parametrize("index", [-1, 129])
@every_arch
def test_scalar_loads_are_bounded(arch, index):
    with pytest.raises(
        amdsim.IllegalAddress, match=f"`s_load.* offset {4 * index} of .* 516 bytes"
    ):
        launch(arch, "uniform_read", sevens(), np.int32(index), sevens())


@every_arch
def test_an_unknown_instruction_is_named(arch):
    with pytest.raises(amdsim.UnknownInstruction, match="unknown instruction v_cubeid_f32"):
        launch(arch, "unknown", sevens())


def test_a_modifier_without_a_model_is_refused():
    text = "v_mfma_f32_16x16x16_f16 v[0:3], v[4:5], v[6:7], v[0:3] blgp:1"
    with pytest.raises(amdsim.UnknownInstruction, match="unknown modifier blgp"):
        decode(text, amdsim.ARCHITECTURES["gfx942"])


def test_an_endless_loop_is_stopped(monkeypatch):
    monkeypatch.setenv("AMDSIM_STEP_LIMIT", "1000")
    with pytest.raises(amdsim.Hang):
        launch("gfx942", "forever", np.zeros(1, np.int32))


@every_arch
def test_a_trap_is_reported(arch):
    launch(arch, "trap", np.zeros(2, np.int32), grid=2)
    with pytest.raises(amdsim.Fault, match=r"block \(1, 0, 0\), wave 0 trapped"):
        launch(arch, "trap", np.array([0, 1], np.int32), grid=2)

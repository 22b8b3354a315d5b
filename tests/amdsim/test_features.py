"""Control flow, every address space, cross-lane moves and the counters."""

import amdsim
import numpy as np
import pytest
from amdsim import banks

from tests.amdsim.harness import ARCHS, compile_file, run

every_arch = pytest.mark.parametrize("arch", ARCHS)


def launch(arch, name, *arguments, **options):
    return run(compile_file("features.hip", arch), name, *arguments, **options)


def random_integers(shape, dtype=np.int32, low=-100, high=100):
    return np.random.default_rng(0).integers(low, high, shape).astype(dtype)


@every_arch
def test_every_instruction_is_known(arch):
    for kernel in compile_file("features.hip", arch).kernels.values():
        assert amdsim.unknown_instructions(kernel) == {}


@every_arch
def test_three_dimensional_ids_and_partial_waves(arch):
    out = np.zeros((4 * 3, 3 * 2, 2 * 7), np.int32)
    launch(arch, "coordinates", (2, 3, 4), (7, 2, 3), out)
    z, y, x = np.indices(out.shape)
    np.testing.assert_array_equal(out, x + 100 * y + 10000 * z)


@every_arch
def test_lanes_and_waves_diverge(arch):
    def steps(value):
        return 0 if value == 1 else 1 + steps(3 * value + 1 if value % 2 else value // 2)

    starts = np.arange(1, 385, dtype=np.uint32)
    out = np.zeros_like(starts)
    launch(arch, "collatz", 3, 128, starts, out)
    assert out.tolist() == [steps(start) for start in starts.tolist()]


@every_arch
def test_a_reduction_over_several_batches_of_blocks(arch):
    values = random_integers(50_001, np.float32)
    partial, finished, total = (
        np.zeros(70, np.float32),
        np.zeros(1, np.uint32),
        np.zeros(1, np.float32),
    )
    launch(arch, "sum", 70, 256, values, np.int32(len(values)), partial, finished, total)
    assert (total[0], finished[0]) == (values.sum(), 70)


@pytest.mark.parametrize("type_name", ["i32", "u32", "i64", "f32", "f64"])
@every_arch
def test_atomics(arch, type_name):
    dtype = np.dtype(f"{type_name[0]}{int(type_name[1:]) // 8}")
    values = random_integers((16, 8), dtype)
    in_global, in_lds = np.zeros((2, 8, 4), dtype)
    launch(arch, f"atomics_{type_name}", 1, 128, values, in_global, in_lds)
    total = values.sum(axis=0, dtype=dtype)
    expected = np.stack([total, values.min(0, initial=0), values.max(0, initial=0), -total], axis=1)
    np.testing.assert_array_equal(in_global, expected)
    np.testing.assert_array_equal(in_lds, expected)


@pytest.mark.parametrize("arch", ["gfx942", "gfx1201"])
def test_a_block_may_spin_on_another(arch):
    flags = np.array([0, 0, 0, 1], np.int32)
    launch(arch, "chain", 3, 128, flags)
    assert flags.tolist() == [4, 3, 2, 1]


@every_arch
def test_a_private_array_lives_in_scratch(arch):
    values, picks, out = random_integers(100), random_integers(64, low=0), np.zeros(64, np.int32)
    assert launch(arch, "private_array", 1, 64, values, picks, out).kernel.scratch_bytes >= 400
    np.testing.assert_array_equal(out, values[picks] * np.arange(64) + (picks == 0))
    picks[9] = 150
    with pytest.raises(amdsim.IllegalAddress, match="lane 9: 4 bytes at scratch address"):
        launch(arch, "private_array", 1, 64, values, picks, out)


@every_arch
def test_a_small_array_is_indexed_in_registers(arch):
    values, out = random_integers((64, 32)), np.zeros((3, 64), np.int32)
    assert launch(arch, "register_array", 3, 64, values, out).kernel.scratch_bytes == 0
    block, thread = np.indices(out.shape)
    picked = (thread + block) % 32
    np.testing.assert_array_equal(
        out, np.where(picked == block * 5, -thread, values[thread, picked])
    )


@every_arch
def test_a_dot_product_of_bytes(arch):
    values, out = random_integers((2, 64, 4), np.int8), np.zeros(64, np.int32)
    launch(arch, "byte_dot", 1, 64, values, out)
    np.testing.assert_array_equal(out, values.prod(axis=0).sum(axis=1) + np.arange(64))


@every_arch
def test_spilled_registers_come_back(arch):
    values = random_integers((280, 64))
    out = np.zeros_like(values)
    assert launch(arch, "spills", 1, 64, values, out).kernel.vgpr_spills > 0
    np.testing.assert_array_equal(out, values[::-1])


@every_arch
def test_calls_constants_and_generic_pointers(arch):
    values, out = np.full(64, 100, np.int32), np.zeros(64, np.int32)
    launch(arch, "generic_pointers", 1, 64, values, out)
    np.testing.assert_array_equal(out, 1600 + np.tile([2, 3, 5, 7, 11, 13, 17, 19], 8))
    np.testing.assert_array_equal(values != 100, np.arange(64) % 3 == 0)


@pytest.mark.parametrize("size", [1, 2, 4, 8, 12, 16])
@every_arch
def test_every_access_width(arch, size):
    values = random_integers((2, 128, size), np.uint8)
    out = np.zeros((128, 2, size), np.uint8)
    launch(arch, f"reverse_{size}", 1, 128, values, out)
    np.testing.assert_array_equal(out, values[::-1, ::-1].transpose(1, 0, 2))


@every_arch
def test_halves_of_registers(arch):
    words, signed = random_integers(192, np.int16, -30000, 30000), random_integers(128, np.int8)
    out, upper = np.zeros((2, 64, 2), np.int16), np.zeros(64, np.uint16)
    launch(arch, "gather_halves", 1, 64, words, signed, out, upper)
    np.testing.assert_array_equal(out[0].T, [words[::3], words[:64]])
    np.testing.assert_array_equal(out[1].T, [signed[:64], signed[::2].view(np.uint8)])
    np.testing.assert_array_equal(upper, words[:128].view(np.uint32) * 3 >> 16)


@every_arch
def test_a_buffer_reads_zero_and_drops_writes_beyond_its_size(arch):
    values, out = random_integers(101), np.zeros(150, np.int32)
    launch(arch, "buffers", 1, 64, values, np.int32(values.nbytes), out, np.int32(out.nbytes))
    np.testing.assert_array_equal(out, np.pad(values, (0, 49)) + 1)


@every_arch
def test_moves_across_lanes(arch):
    lane = np.arange(amdsim.ARCHITECTURES[arch].wave_size)
    values, in_row = random_integers(len(lane), low=0), lane % 16
    expected = [
        values[lane * 0],
        values[lane * 0 + 21],
        np.cumsum(values % 2) - values % 2,
        np.roll(values, 1),
        values[lane ^ 4],
        values[(lane & ~7 | 2) ^ 1],
        values[lane ^ 3],
        np.where(in_row < 13, np.roll(values, -3), -1),
        np.where(in_row >= 2, np.roll(values, 2), 0) + values,
        np.where((lane >= 4) & (lane < 12), np.roll(values, 4), -1),
        values[lane ^ 15],
        np.where(lane // 16 % 2, values[lane - in_row - 1], -1),
    ]
    out = np.zeros((len(expected), len(lane)), np.int32)
    launch(arch, "across_lanes", 1, len(lane), values, out)
    np.testing.assert_array_equal(out, expected)


def test_gfx950_loads_straight_into_lds():
    values = random_integers((128, 4))
    out = np.zeros_like(values)
    launch("gfx950", "direct_to_lds", 1, 128, values, out, np.int32(127))
    np.testing.assert_array_equal(out, values[::-1])


@pytest.mark.parametrize("mask", [0, 127], ids=["its own wave's", "another wave's"])
def test_a_read_of_lds_before_its_load_has_landed_is_caught(mask):
    values = random_integers((128, 4))
    with pytest.raises(amdsim.MissingWait, match="global_load_lds"):
        launch("gfx950", "direct_to_lds_too_lax", 1, 128, values, values.copy(), np.int32(mask))


def test_gfx950_transposes_as_it_reads():
    values, out = random_integers(512, np.uint8, 0, 256), np.zeros((2, 512), np.uint8)
    launch("gfx950", "transposing_reads", 1, 64, values, out)
    for read, element in zip(out, (np.uint16, np.uint8), strict=True):
        lines = values.view(element).reshape(4, -1, 16)
        np.testing.assert_array_equal(read.view(element).reshape(4, 16, -1), lines.swapaxes(1, 2))


@every_arch
def test_lds_starts_as_nan_and_is_bounded(arch):
    out = np.zeros(64, np.float32)
    launch(arch, "read_b32", 1, 64, np.int32(1), out, dynamic_lds=256)
    assert all(np.isnan(out.view(dtype)).all() for dtype in (np.float16, np.float32, np.float64))
    with pytest.raises(amdsim.IllegalAddress, match="4 bytes at LDS address 0xfc, of 252 bytes"):
        launch(arch, "read_b32", 1, 64, np.int32(1), out, dynamic_lds=252)


@pytest.mark.parametrize(
    ("arch", "size", "stride", "phases", "ways"),
    [
        ("gfx942", 4, 0, 2, 1),
        ("gfx942", 4, 1, 2, 1),
        ("gfx942", 4, 2, 2, 2),
        ("gfx942", 4, 32, 2, 32),
        ("gfx942", 4, 33, 2, 1),
        ("gfx942", 8, 1, 4, 1),
        ("gfx942", 8, 16, 4, 16),
        ("gfx90a", 16, 1, 8, 1),
        ("gfx942", 16, 8, 8, 8),
        ("gfx950", 8, 16, 2, 16),
        ("gfx950", 16, 1, 4, 1),
        ("gfx950", 16, 8, 4, 8),
        ("gfx1100", 4, 4, 1, 4),
        ("gfx1201", 16, 2, 4, 2),
    ],
)
def test_bank_conflicts_of_strided_reads(arch, size, stride, phases, ways):
    blocks, lanes = 3, amdsim.ARCHITECTURES[arch].wave_size
    arguments = np.int32(stride), np.zeros(lanes * size, np.uint8)
    result = launch(arch, f"read_b{8 * size}", blocks, lanes, *arguments, dynamic_lds=16384)
    ((address, cycles),) = result.bank_conflicts.items()
    assert result.kernel.code_object.instructions[address].opcode.startswith("ds_")
    assert cycles == blocks * phases * (ways - 1)


@pytest.mark.parametrize(
    ("family", "is_read", "partners"),
    [
        ("cdna3", True, [1, 2, 3, 20, 21, 22, 23]),
        ("cdna3", False, [1, 2, 3, 4, 5, 6, 7]),
        ("cdna4", True, [1, 2, 3, 12, 13, 14, 15, *range(20, 28)]),
    ],
)
def test_which_lanes_share_a_16_byte_phase_with_lane_0(family, is_read, partners):
    def collides(lane):
        addresses = np.full((1, 64), banks.INACTIVE)
        addresses[0, [0, lane]] = 0, 256
        return banks.extra_cycles(family, addresses, 16, is_read) > 0

    assert [lane for lane in range(1, 64) if collides(lane)] == partners


@every_arch
def test_instructions_are_counted_for_each_wave(arch):
    result = launch(arch, "counted_loop", 3, 128, np.int32(5), np.ones(384, np.float32))
    waves_per_block = 128 // result.kernel.wave_size
    assert result.opcodes["v_floor_f32"] == waves_per_block * (5 + 6 + 7)
    assert result.executed[result.kernel.entry] == result.opcodes["s_endpgm"] == 3 * waves_per_block
    hottest = max(result.executed, key=result.executed.get)
    assert hottest in [instruction.branch_target for instruction in result.kernel.instructions]

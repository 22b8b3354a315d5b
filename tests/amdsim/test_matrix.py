"""MFMA and WMMA: their layouts, whole GEMMs, and the mistakes that GEMMs invite."""

import json
import re
from pathlib import Path

import amdsim
import ml_dtypes
import numpy as np
import pytest
from amdsim.layouts import MatrixLayout

from tests.amdsim.harness import ARCHS, compile_file, run

MATRIX_ARCHS = [arch for arch in ARCHS if arch != "gfx1030"]
LAYOUT_TABLE = Path(__file__).resolve().parents[3] / "shared" / "data" / "matrix_layouts.jsonl"
DTYPES = {"f16": np.float16, "bf16": ml_dtypes.bfloat16, "f32": np.float32}


def multiply(arch, name, dtype=np.float16, size=16, shape=(70, 45, 72), **options):
    m, n, k = shape
    random = np.random.default_rng(0)
    a, b = (random.standard_normal((rows, k)).astype(dtype) for rows in (m, n))
    c = np.zeros((m, n), np.float32)
    grid = (-(-m // (2 * size)), -(-n // (2 * size)), 1)
    block = 4 * amdsim.ARCHITECTURES[arch].wave_size
    run(compile_file("gemm.hip", arch), name, grid, block, a, b, c, *np.int32(shape), **options)
    return c, a.astype(np.float64) @ b.astype(np.float64).T


def test_layout_formulas_match_amds_table():
    if not LAYOUT_TABLE.exists():
        pytest.skip(f"{LAYOUT_TABLE} is absent")
    entries = [json.loads(line) for line in LAYOUT_TABLE.read_text().splitlines()]
    assert entries
    for entry in entries:
        layout = MatrixLayout.of(entry["family"], entry["instruction"])
        for matrix, formula, count in (
            ("A", layout.a, layout.inputs_per_lane),
            ("B", layout.b, layout.inputs_per_lane),
            ("D", layout.d, layout.results_per_lane),
        ):
            ours = [[list(formula(lane, i)) for i in range(count)] for lane in range(layout.lanes)]
            assert ours == entry[matrix], (entry["family"], entry["instruction"], matrix)


@pytest.mark.parametrize("arch", MATRIX_ARCHS)
def test_ragged_gemm_on_every_instruction(arch):
    kernels = compile_file("gemm.hip", arch).kernels
    matches = [match for name in kernels if (match := re.fullmatch(r"gemm_(\w+)_(\d+)x\d+", name))]
    assert len(matches) >= 2
    for match in matches:
        actual, expected = multiply(arch, match[0], DTYPES[match[1]], int(match[2]))
        np.testing.assert_allclose(actual, expected, atol=1e-4, err_msg=match[0])


@pytest.mark.parametrize("order", ["forward", "reverse", "alternate"])
@pytest.mark.parametrize("arch", ["gfx942", "gfx1201"])
def test_a_correct_gemm_does_not_depend_on_the_wave_order(arch, order):
    together, _ = multiply(arch, "gemm_f16_16x16")
    np.testing.assert_array_equal(multiply(arch, "gemm_f16_16x16", order=order)[0], together)


@pytest.mark.parametrize(
    ("arch", "opcode", "input_type", "result_type"),
    [
        ("gfx942", "v_mfma_f64_16x16x4_f64", np.float64, np.float64),
        ("gfx942", "v_mfma_i32_16x16x32_i8", np.int8, np.int32),
        ("gfx942", "v_mfma_f32_16x16x32_fp8_fp8", ml_dtypes.float8_e4m3fnuz, np.float32),
        ("gfx1201", "v_wmma_i32_16x16x16_iu8", np.int8, np.int32),
        ("gfx1201", "v_wmma_f32_16x16x16_fp8_fp8", ml_dtypes.float8_e4m3fn, np.float32),
    ],
)
def test_other_element_types(arch, opcode, input_type, result_type):
    layout = MatrixLayout.of(amdsim.ARCHITECTURES[arch].family, opcode)
    random = np.random.default_rng(0)
    a = random.integers(-8, 9, (layout.size, layout.depth))
    b = random.integers(-8, 9, (layout.depth, layout.size))
    c = random.integers(-99, 99, (layout.size, layout.size))

    def by_lane(matrix, formula, count):
        return np.array([matrix[formula(*place)] for place in np.ndindex(layout.lanes, count)])

    x = by_lane(a, layout.a, layout.inputs_per_lane).astype(np.float64).astype(input_type)
    y = by_lane(b, layout.b, layout.inputs_per_lane).astype(np.float64).astype(input_type)
    d = by_lane(c, layout.d, layout.results_per_lane).astype(result_type)
    run(compile_file("gemm.hip", arch), opcode, 1, layout.lanes, x, y, d)
    np.testing.assert_array_equal(d, by_lane(a @ b + c, layout.d, layout.results_per_lane))


@pytest.mark.parametrize("order", ["together", "forward", "reverse"])
@pytest.mark.parametrize("name", ["no_barrier_before_reads", "no_barrier_before_writes"])
@pytest.mark.parametrize("arch", MATRIX_ARCHS)
def test_a_missing_barrier_is_caught(arch, name, order):
    with pytest.raises(amdsim.Race, match=rf"kernel {name} .* read `ds_.* write `ds_.* by wave \d"):
        multiply(arch, name, order=order)


@pytest.mark.parametrize("arch", MATRIX_ARCHS)
def test_a_missing_tail_guard_is_caught(arch):
    whole_tiles = multiply(arch, "no_tail_guard", shape=(64, 32, 32))
    np.testing.assert_allclose(*whole_tiles, atol=1e-4)
    place = r"`global_load.*block \(1, 0, 0\), wave \d, lane \d+: 16 bytes at address 0x\w+"
    with pytest.raises(amdsim.IllegalAddress, match=place + ", which is offset 4032 .* 4032 bytes"):
        multiply(arch, "no_tail_guard", shape=(63, 32, 32))


@pytest.mark.parametrize("arch", MATRIX_ARCHS)
def test_a_wrong_accumulator_layout_gives_wrong_numbers(arch):
    size = amdsim.ARCHITECTURES[arch].wave_size // 2
    actual, expected = multiply(arch, "wrong_accumulator", size=size, shape=(64, 64, 32))
    assert not np.allclose(actual, expected, atol=0.1)
    np.testing.assert_allclose(np.sort(actual, axis=0), np.sort(expected, axis=0), atol=1e-4)


def test_rdna3_operands_must_be_the_same_in_both_halves_of_the_wave():
    inputs = np.arange(32 * 16, dtype=np.float16)
    code_object = compile_file("gemm.hip", "gfx1100")
    with pytest.raises(amdsim.Fault, match="lane 16 must hold the same A and B elements as lane 0"):
        run(code_object, "unreplicated", 1, 32, inputs, np.zeros(32 * 8, np.float32))

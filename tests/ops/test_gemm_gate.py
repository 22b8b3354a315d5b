"""gemm(a, b, gate=): activation(a @ gate) * (a @ b)."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ckjit
from ckjit.targets import find_target
from tests.ops.references import ACTIVATIONS
from tests.ops.test_gemm import LAYOUTS
from tests.support import (
    BF16,
    FLOATS,
    FP16,
    FP32,
    GEMM,
    Placed,
    assert_close,
    assert_rounded,
    default_launches,
    dense,
    f64,
    integers,
    matrix_layout,
    normal,
    problem_of,
    request_of,
)


def gated_problem(m, n, k, dtype=FP16, layout="rcr"):
    a, b = matrix_layout(m, k, layout[0], dtype), matrix_layout(k, n, layout[1], dtype)
    return problem_of(request_of("gemm", a, b, gate=b, activation="relu", dtype="fp32"))


def check_gated(m, n, k, dtype=FP16, orders="rccr", placements=({},) * 4, **options):
    """Orders and placements are of a, b, the gate and the result."""
    a, b, gate = (
        integers(shape, dtype, seed) for seed, shape in enumerate([(m, k), (k, n), (k, n)])
    )
    values = a, b, gate, np.full((m, n), np.nan, FP32)
    *operands, out = (
        Placed(each, order, **placement)
        for each, order, placement in zip(values, orders, placements, strict=True)
    )
    first, second, third = (each.tensor for each in operands)
    ckjit.gemm(first, second, gate=third, activation="relu", out=out.tensor, **options)
    assert_rounded(out.tensor, np.maximum(f64(a) @ f64(gate), 0) * (f64(a) @ f64(b)))
    out.assert_guards_intact()


@pytest.mark.every_card
def test_the_halves_of_one_weight_as_a_transformer_has_them(device):
    x, weight = normal((2, 72, 136), BF16), normal((176, 136), BF16)
    gate, up = ckjit.tensor(weight)[:88].T, ckjit.tensor(weight)[88:].T
    result = ckjit.gemm(ckjit.tensor(x), up, gate=gate, activation="silu")
    assert_close(result.numpy(), ACTIVATIONS["silu"](f64(x) @ f64(gate)) * (f64(x) @ f64(up)))


@pytest.mark.parametrize(("m", "layout"), [(136, "rcr"), (136, "crr"), (8, "rcr")])
def test_every_listed_instance(device, m, layout, thorough):
    instances = GEMM.instances(gated_problem(m, 72, 200, FP16, layout), device.target)
    for instance in instances if thorough else [instances[0], instances[-1]]:
        for split in ("", "_split2"):
            check_gated(m, 72, 200, FP16, layout[:2] + layout[1:], instance=instance.id + split)


@pytest.mark.two_cards
def test_any_sizes_strides_and_types(device, thorough):
    sides = st.integers(1, 300 if device.is_fast else 70)
    sides = sides | sides.map(lambda side: side + -side % 8)
    placement = st.fixed_dictionaries(
        {"offset": st.sampled_from([0, 0, 0, 3]), "step": st.sampled_from([1, 1, 1, 2, -1])}
    )
    orders = st.builds(str.__add__, st.sampled_from(LAYOUTS), st.sampled_from("rc"))

    @settings(max_examples=40 if thorough else 4)
    @given(sides, sides, sides, st.sampled_from(FLOATS), orders, st.tuples(*[placement] * 4))
    def agrees(m, n, k, dtype, orders, placements):
        check_gated(m, n, k, dtype, orders, placements)

    agrees()


@pytest.mark.parametrize("orders", ["rcrr", "rrcr"])
def test_a_gate_that_lies_otherwise_is_repacked_with_b(device, orders):
    plain = GEMM.instances(gated_problem(72, 40, 64, FP16, orders[:2]), device.target)[0]
    check_gated(72, 40, 64, FP16, orders, instance=f"{plain.id}_repack-b")


def test_the_whole_formula(device):
    a, (b, gate) = integers((24, 32), np.int8), (integers((40, 32), np.int8, it).T for it in (1, 2))
    scale_a, scale_b, bias = normal((24,), FP32), normal((40,), FP32), normal((40,), FP32, 1)
    out = normal((24, 40), FP32)
    of_a = 0.25 * f64(scale_a)[:, None] * f64(a)
    acc = np.tanh(of_a @ f64(gate)) * (of_a @ f64(b) * scale_b + bias) + 2 * f64(out)
    scaling = {"alpha": 0.25, "beta": 2, "scale_a": scale_a, "scale_b": scale_b, "bias": bias}
    fused = {"activation": "tanh", "epilogue": "acc - s", "inputs": {"s": 3}}
    assert_close(ckjit.gemm(a, b, gate=gate, **scaling, **fused, out=out), acc - 3)


@pytest.mark.hardware
def test_batches_that_share_b_and_not_the_gate(device):
    a, gate = integers((3, 8, 16), FP32), integers((3, 16, 8), FP32, 1)
    b = np.broadcast_to(integers((16, 8), FP32), gate.shape)
    assert_rounded(ckjit.gemm(a, b, gate=gate), (f64(a) @ f64(gate)) * (f64(a) @ f64(b)))
    assert_rounded(
        ckjit.gemm(a, b[0, :, 0], gate=gate[0, :, 0]), (a @ gate[0, :, 0]) * (a @ b[0, :, 0])
    )


@pytest.mark.parametrize("arch", ["gfx942", "gfx950", "gfx1100", "gfx1030", "sm_80", "sm_90"])
@pytest.mark.parametrize("shape", [(4096, 14336, 4096), (16, 8192, 2048)])
def test_a_models_layer_is_one_launch(arch, shape):
    assert len(default_launches(GEMM, gated_problem(*shape, BF16), arch)) == 1


def test_a_tile_that_two_products_do_not_fit_says_so():
    instance = GEMM.parse_id(
        "gemm_tiled_fp16-fp16-fp32_rcr_256x128x64_4x2x1_16x16x32_compv3_intrawave"
    )
    problem, target = gated_problem(512, 512, 512), find_target("gfx942")
    assert instance.unsupported_reason(problem, target) is None
    wider = GEMM.parse_id(instance.id.replace("256x128", "256x192"))
    assert "81920 bytes of shared memory" in wider.unsupported_reason(problem, target)


@pytest.mark.parametrize(
    ("gate", "error", "message"),
    [
        (dense((8, 5), FP16), ValueError, r"gate.*\(8, 5\).*b's"),
        (dense((8, 4), BF16), TypeError, "gate is bf16, but b is fp16"),
    ],
)
def test_a_gate_unlike_b_is_refused(gate, error, message):
    with pytest.raises(error, match=message):
        problem_of(request_of("gemm", dense((2, 8), FP16), dense((8, 4), FP16), gate=gate))

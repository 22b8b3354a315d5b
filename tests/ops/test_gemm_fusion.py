"""Batches, vectors, scales, the bias, activations and expressions."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ckjit
from tests.ops.references import ACTIVATIONS
from tests.support import (
    BF16,
    FP16,
    FP32,
    Placed,
    assert_close,
    assert_rounded,
    dense,
    f64,
    instances_of,
    integers,
    normal,
    problem_of,
    request_of,
)


def check_everything_fused(m, n, k, order="r", dtype=FP16, batch=(), **options):
    a, b = integers((*batch, m, k), FP16), integers((n, k), FP16).T
    shapes = {"scale_a": (m,), "scale_b": (n,), "bias": (n,)}
    named = {name: normal(shape, FP32, seed) for seed, (name, shape) in enumerate(shapes.items())}
    inputs = {"d": normal((*batch, m, n), FP16), "row": normal((m, 1), BF16), "s": 0.5}
    previous = normal((*batch, m, n), dtype, 7)
    out = previous.copy("C" if order == "r" else "F")
    epilogue = "fmaxf(acc + d, row) * s"
    fused = {"activation": "silu", "epilogue": epilogue, "inputs": inputs}
    ckjit.gemm(a, b, alpha=0.25, beta=2, **named, **fused, out=out, **options)

    acc = 0.25 * f64(named["scale_a"])[:, None] * named["scale_b"] * (f64(a) @ f64(b))
    acc = ACTIVATIONS["silu"](acc + 2 * f64(previous) + named["bias"])
    assert_close(out, np.maximum(acc + inputs["d"], f64(inputs["row"])) * 0.5)


def test_everything_fused(device):
    check_everything_fused(72, 88, 136)


@pytest.mark.two_cards
@pytest.mark.parametrize(
    "arguments",
    [
        (72, 87, 136),
        (72, 88, 136, "c"),
        (8, 16, 4104),
        (72, 88, 136, "r", FP32),
        (40, 24, 64, "r", FP16, (3,)),
    ],
    ids=["odd", "column-major", "split", "fp32", "batched"],
)
def test_everything_fused_on_each_path(device, arguments):
    check_everything_fused(*arguments)


@pytest.mark.gpu
@pytest.mark.parametrize("n", [2056, 2057])
@pytest.mark.parametrize("dtype", [FP16, FP32], ids=str)
def test_everything_fused_over_many_tiles(device, n, dtype):
    check_everything_fused(4100, n, 200, dtype=dtype)


@pytest.mark.two_cards
def test_scales_dequantise_before_the_bias(device):
    a, b = integers((24, 48), "int8"), integers((32, 48), "int8").T
    one, columns, bias = np.float32(0.5), normal((1, 32), FP32), normal((24, 1), BF16)
    result = ckjit.gemm(a, b, scale_a=one, scale_b=columns, bias=bias)
    assert result.dtype == BF16
    assert_close(result, 0.5 * columns * (f64(a) @ f64(b)) + f64(bias))


@pytest.mark.two_cards
def test_scalars_need_no_new_compile(device):
    a = integers((24, 48), FP16)
    for scale in (2, 0.5):
        before = ckjit.cache.stats().compiles
        result = ckjit.gemm(a, a.T, alpha=scale, epilogue="acc * s", inputs={"s": scale})
        assert_rounded(result, scale**2 * f64(a) @ f64(a).T)
    assert ckjit.cache.stats().compiles == before


@pytest.mark.two_cards
def test_a_bad_expression_points_at_its_text(device):
    with pytest.raises(ckjit.CompileError, match=r"(?s)epilogue[:(]1.*nonesuch"):
        ckjit.gemm(np.ones((8, 8), FP16), np.ones((8, 8), FP16), epilogue="acc * nonesuch")


@pytest.mark.two_cards
def test_a_misaligned_bias_and_input(device):
    a, bias, d = integers((64, 40), FP16), integers((1, 64), FP16), integers((64, 64), FP16)
    for placement in [{}, *({"offset": offset} for offset in range(1, 8)), {"pitch": 1025}]:
        placed = [Placed(each, **placement).tensor for each in (bias, d)]
        result = ckjit.gemm(a, a.T, bias=placed[0], epilogue="acc + d", inputs={"d": placed[1]})
        assert_rounded(result, f64(a) @ f64(a).T + bias + d)


@pytest.mark.two_cards
def test_an_input_may_be_out(device):
    a, out = integers((64, 40), FP16), ckjit.tensor(d := integers((64, 64), FP16))
    ckjit.gemm(a, a.T, epilogue="acc + d", inputs={"d": out.T}, out=out)
    assert_rounded(out, f64(a) @ f64(a).T + d.T)


@pytest.mark.two_cards
@pytest.mark.parametrize(
    ("first", "second"),
    [
        ((40,), (40,)),
        ((40,), (3, 40, 24)),
        ((3, 16, 40), (40,)),
        ((3, 16, 40), (3, 40, 24)),
        ((16, 40), (3, 40, 24)),
        ((2, 1, 16, 40), (3, 40, 24)),
        ((2, 8, 4104), (2, 4104, 8)),
        ((0, 16, 40), (40, 24)),
    ],
    ids=str,
)
def test_shapes_as_in_matmul(device, first, second):
    a, b = integers(first, FP16), integers(second, FP16, 1)
    assert_rounded(ckjit.gemm(a, b), f64(a) @ f64(b))


@pytest.mark.hardware
def test_any_batches_strides_and_bias(device):
    @settings(max_examples=30 if device.is_fast else 8)
    @given(st.data(), st.lists(st.sampled_from([1, 8, 13, 72]), min_size=3, max_size=3))
    def agrees(data, sides):
        def view(shape, seed):
            shape = [data.draw(st.sampled_from([size, size, 1])) for size in (2, 3)] + shape
            order = data.draw(st.permutations(range(4)))
            return integers([shape[at] for at in order], FP16, seed).transpose(np.argsort(order))

        m, n, k = sides
        a, b = view([m, k], 0), view([k, n], 1)
        exact = f64(a) @ f64(b)
        bias = integers([data.draw(st.sampled_from([size, 1])) for size in exact.shape], FP16)
        assert_rounded(ckjit.gemm(a, b, bias=bias), exact + bias)

    agrees()


def test_batches_that_share_b_are_one_product():
    for shape in [(5, 7, 16, 40), (5, 7, 1, 40)]:
        problem = problem_of(request_of("gemm", dense(shape), dense((40, 24))))
        assert (problem.m, problem.batches) == (35 * shape[2], 1)


@pytest.mark.hardware
def test_a_batch_of_65536(device):
    a, b = integers((65_536, 2, 8), FP16), integers((65_536, 8, 8), FP16)
    assert_rounded(ckjit.gemm(a, b), f64(a) @ f64(b))


@pytest.mark.two_cards
@pytest.mark.parametrize("orders", ["CF", "FC"])
def test_unaligned_operands_are_repacked(device, orders):
    if device.name == "cpu":
        pytest.skip("the cpu never repacks")
    shapes = ((2, 67, 71), (71, 69))
    a, b = (
        ckjit.tensor(integers(shape, FP16).copy(order))
        for shape, order in zip(shapes, orders, strict=True)
    )
    ids = [
        each.id
        for each in instances_of(request_of("gemm", a, b), device.target)
        if "repack-ab" in each.id
    ]
    for id in ids if device.is_fast else ids[:1]:
        assert_rounded(ckjit.gemm(a, b, instance=id), f64(a) @ f64(b))
    assert ids


@pytest.mark.two_cards
@pytest.mark.parametrize("operands", ["a", "b", "ab"])
def test_one_launch_repacks_operands_of_two_types_and_ranks(device, operands):
    a, b = integers((2, 24, 160), FP16), integers((40, 80), "int8").T
    any_loads = "gemm_tiled_fp16-int8-fp16_rcr_64x64x16_4x2x1_16x16x4_mem2_intrawave_any-ab"
    result = ckjit.gemm(ckjit.tensor(a)[:, ::-1, ::2], b, instance=f"{any_loads}_repack-{operands}")
    assert_rounded(result, f64(a)[:, ::-1, ::2] @ f64(b))


@pytest.mark.two_cards
def test_an_id_may_force_a_split(device):
    a, b = (ckjit.tensor(integers((rows, 328), FP16)) for rows in (72, 88))
    default = instances_of(request_of("gemm", a, b.T), device.target)[0]
    for count in (1, 2, 3, 8):
        out = np.full((72, 88), np.nan, FP16)
        assert_rounded(
            ckjit.gemm(a, b.T, out=out, instance=f"{default.id}_split{count}"), f64(a) @ f64(b).T
        )

"""quantize, dequantize, Quantized, and the norms that give one."""

import ml_dtypes
import numpy as np
import pytest

import ckjit
from tests.ops.quantized import E4M3, FP4, blocks_of, bytes_in_blocks, spread
from tests.support import BF16, FP16, FP32, FP64, assert_rounded, f64, normal

HIGHEST = {"e4m3fn": 448, "e5m2": 57344, "e4m3fnuz": 240, "int8": 127, "int4": 7}


def by_definition(x, format, block):
    """Returns the scales and the elements, from a block at a time."""
    x = x.astype(FP32)
    scale = np.zeros(blocks_of(x.shape, block), FP32)
    rows, columns = (side if it == -1 else it for it, side in zip(block, x.shape[-2:], strict=True))
    for down, across in np.ndindex(scale.shape[-2:]):
        part = x[..., down * rows :, across * columns :][..., :rows, :columns]
        scale[..., down, across] = np.abs(part).max((-2, -1))
    if format == "mxfp4":
        scale = np.exp2(np.ceil(np.log2(np.maximum(f64(scale) / 6, 2.0**-127)))).astype(FP32)
    else:
        scale = np.maximum(scale, FP32.type(1e-4 * (format[0] == "e"))) / FP32.type(HIGHEST[format])
    each = spread(scale, block, x.shape).astype(FP32)
    ratio = np.divide(x, each, out=np.zeros_like(x), where=each > 0)
    if format.startswith("int"):
        return scale, np.rint(ratio) * each
    narrow = ml_dtypes.float4_e2m1fn if format == "mxfp4" else f"float8_{format}"
    return scale, ratio.astype(narrow).astype(FP32) * each


@pytest.mark.parametrize(
    ("format", "shape", "block"),
    [
        ("e4m3fn", (5, 704), (1, 128)),
        ("e4m3fn", (130, 136), (128, 128)),
        ("e4m3fnuz", (2, 7, 45), (3, 20)),
        ("e5m2", (70, 96), (-1, -1)),
        ("int8", (300, 24), (-1, 1)),
        ("int4", (6, 160), (1, 32)),
        ("int4", (75, 5), (64, 1)),
        ("mxfp4", (2, 3, 72), (1, 32)),
    ],
)
def test_it_follows_its_definition_with_a_block_of_zeros(device, format, shape, block):
    x = (normal(shape, FP32) * np.exp2(normal(shape[-1:], FP32) * 3)).astype(BF16)
    x[..., :3, :32] = 0
    scale, exact = by_definition(x, format, block)
    q = ckjit.quantize(x, format, block=block)
    assert (q.shape, q.format, q.block) == (shape, format, block)
    np.testing.assert_array_equal(
        np.exp2(f64(q.scale) - 127) if format == "mxfp4" else q.scale, scale
    )
    np.testing.assert_array_equal(q.dequantize(dtype="fp32"), exact)


@pytest.mark.hardware
@pytest.mark.parametrize("format", ["e4m3fn", "int4"])
def test_any_sizes_strides_and_instances(device, format):
    random = np.random.default_rng(3)
    for _ in range(12):
        shape = tuple(random.choice([1, 3, 8, 40, 200], 2).tolist())
        block = tuple(random.choice([-1, 1, 5, 32], 2).tolist())
        x = normal(shape, FP16)
        x = ckjit.tensor(np.asfortranarray(x) if random.random() < 0.4 else x)
        _, exact = by_definition(x.numpy(), format, block)
        for instance in ckjit.instances("quantize", x, format, block=block):
            q = ckjit.quantize(x, format, block=block, instance=instance)
            np.testing.assert_array_equal(q.T.dequantize().numpy().T, exact)


@pytest.mark.cpu_and_one_card
def test_one_scale_for_a_large_array_is_found_by_many_blocks(device):
    x = normal((64, 1024), BF16)
    x[41, 1000] = -896
    assert ckjit.quantize(x, ml_dtypes.float8_e4m3fn, block=(-1, -1)).scale.tolist() == [[2]]


@pytest.mark.cpu_and_one_card
def test_ties_go_to_even_codes(device):
    halves = np.arange(-16, 16) / 2
    q = ckjit.quantize(np.clip(halves, -7, 7).astype(BF16)[None], "int4", block=(1, 32))
    np.testing.assert_array_equal(q.dequantize("fp32")[0], np.rint(np.clip(halves, -7, 7)))
    between = np.resize([*FP4, 0.25, 0.75, 1.25, 1.75, 2.5, 3.5, 5], 32)
    q = ckjit.quantize(between.astype(BF16)[None], "mxfp4", block=(1, 32))
    assert q.dequantize("fp32")[0, :23].tolist() == [*FP4, 0, 1, 1, 2, 2, 4, 4]


@pytest.mark.hardware
@pytest.mark.parametrize("format", ["e4m3fn", "int8", "int4", "mxfp4"])
def test_n1_codes_are_rounded_and_what_is_not_finite_spoils_only_its_block(device, format):
    x = normal((1024, 1024), FP32)
    found = ckjit.quantize(x, format, block=(1, 32)).dequantize("fp32")
    error = (found - x) * np.sign(x)
    assert abs(error.mean()) < np.abs(error).mean() / 8  # Cutting off would make them equal.
    x[0, 0], x[1, 40] = np.nan, -np.inf
    spoilt = np.isnan(ckjit.quantize(x, format, block=(1, 32)).dequantize("fp32"))
    assert spoilt[0, :32].all() and spoilt[1, 32:64].all() and spoilt.sum() == 64


@pytest.mark.hardware
@pytest.mark.parametrize("shape", [(0, 64), (3, 0), (0, 2, 64)])
@pytest.mark.parametrize(("format", "block"), [("int4", (1, 32)), ("e4m3fn", (-1, -1))])
def test_nothing(device, shape, format, block):
    q = ckjit.quantize(np.ones(shape, FP32), format, block=block)
    assert q.dequantize().shape == q.shape == shape
    assert np.isfinite(q.scale).all()


@pytest.mark.hardware
@pytest.mark.parametrize("dtype", [np.uint8, ml_dtypes.int4, E4M3])
def test_a_users_arrays_with_any_strides(device, dtype):
    q, exact = bytes_in_blocks((2, 9, 21), dtype, (4, 8), zero=True)
    parts = [np.asfortranarray(each)[::-1] for each in (q.values, q.scale, q.zero)]
    other = ckjit.Quantized(*parts[:2], block=(4, 8), zero=parts[2])
    assert_rounded(other.dequantize(FP64), exact[::-1])
    assert_rounded(other.mT[1].dequantize(FP64), exact[0].T)


def test_out_is_filled_and_returned():
    first, x = (
        ckjit.quantize(normal((4, 64), FP32), "int4", block=(1, 32)),
        normal((4, 64), FP32, 1),
    )
    assert ckjit.quantize(x, "int4", block=(1, 32), out=first) is first
    np.testing.assert_array_equal(first.dequantize(), by_definition(x, "int4", (1, 32))[1])
    with pytest.raises(ValueError, match="another format, block or order"):
        ckjit.quantize(x, "int4", block=(1, 64), out=first)


VALUES, ONES = np.ones((200, 704), np.int8), np.ones((2, 6), FP32)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ckjit.Quantized(VALUES, ONES.T, block=(128, 128)), r"scale .* shape \(2, 6\)"),
        (
            lambda: ckjit.Quantized(VALUES, ONES, block=(128, 128), zero=ONES[:1]),
            r"zero .*\(2, 6\)",
        ),
        (lambda: ckjit.Quantized(VALUES, ONES, block=128), "a size for each of the last two axes"),
        (lambda: ckjit.Quantized(VALUES, ONES, block=(0, 1)), "positive sizes, or -1"),
        (lambda: ckjit.Quantized(ONES, ONES, block=(1, 1)), "values is fp32"),
        (lambda: ckjit.quantize(ONES[0], "int8", block=(1, 1)), "blocks span two axes"),
        (lambda: ckjit.quantize(ONES, "fp8", block=(1, 1)), "format .*e4m3fn"),
        (lambda: ckjit.quantize(ONES, "mxfp4", block=(1, 32), dtype="fp16"), "mxfp4 fixes"),
        (lambda: ckjit.dequantize(ONES), "q is not a Quantized"),
        (lambda: ckjit.rmsnorm(ONES, quantize="int8"), "only quantize is given"),
    ],
)
def test_a_mistake_is_named(call, message):
    with pytest.raises(ckjit.Error, match=message):
        call()


@pytest.mark.parametrize(
    ("norm", "shape", "format", "block", "is_fused"),
    [
        ("rmsnorm", (5, 704), "e4m3fn", (1, 128), True),
        ("layernorm", (2, 3, 2880), "int8", (1, -1), True),
        ("rmsnorm", (9, 96), "mxfp4", (1, 32), True),
        ("layernorm", (9, 100), "e4m3fn", (4, 48), False),
    ],
)
def test_a_norm_gives_the_bits_of_quantising_its_result(
    device, norm, shape, format, block, is_fused
):
    norm, options = getattr(ckjit, norm), {"quantize": format, "block": block}
    x, weight, added = normal(shape, BF16), normal(shape[-1:], BF16), normal(shape, BF16, 1)
    total = np.empty_like(x)
    q, *_, inverse = norm(
        x, weight, residual=added, residual_out=total, return_stats=True, **options
    )
    y, *_, wanted_inverse = norm(x, weight, residual=added, return_stats=True)
    for ours, wanted in zip(q.arrays, ckjit.quantize(y, format, block=block).arrays, strict=True):
        assert ours.tobytes() == wanted.tobytes()
    np.testing.assert_array_equal(inverse, wanted_inverse)
    assert_rounded(total, f64(x) + f64(added))
    is_fused = is_fused and not device.target.has_vector_loops
    assert ("then-quantized" not in ckjit.instances(norm, x, weight, **options)[0].id) == is_fused

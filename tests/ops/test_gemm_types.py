import amdsim
import ml_dtypes
import numpy as np
import pytest

import ckjit
from ckjit.products.types import native_fp8
from tests.support import (
    BF16,
    FP16,
    FP32,
    FP64,
    assert_rounded,
    f64,
    instances_of,
    integers,
    normal,
    request_of,
)

INT8 = np.dtype("int8")
FP8 = [
    np.dtype(getattr(ml_dtypes, f"float8_{name}"))
    for name in ("e4m3fn", "e5m2", "e4m3fnuz", "e5m2fnuz")
]


def every_code(dtype):
    return np.arange(256, dtype=np.uint8).view(dtype)


def used_matrix_cores():
    return any(name.startswith(("v_mfma", "v_wmma")) for name in amdsim.last_launch().opcodes)


def test_fp64(device):
    a, b = normal((72, 136), FP64), normal((88, 136), FP64).T
    np.testing.assert_allclose(ckjit.gemm(a, b, alpha=1 / 3), a @ b / 3, atol=1e-13)
    if device.is_simulated:
        assert used_matrix_cores() == (device.target.matrix_cores == "mfma")


@pytest.mark.parametrize("order", ["C", "F"])
def test_int8_sums_exactly_in_int32(device, order):
    random = np.random.default_rng(0)
    a, b = (random.integers(-128, 128, shape, INT8) for shape in ((80, 1200), (1200, 96)))
    a[0], b[1:, 0], b[0, 0] = -127, -127, 2  # A sum that is odd and over 2^24.
    result = ckjit.gemm(a, np.asarray(b, order=order))
    assert result.dtype == np.int32
    np.testing.assert_array_equal(result, a.astype("i8") @ b)


@pytest.mark.two_cards
def test_int8_results_saturate_and_accumulate_exactly(device):
    a, b = 9 * integers((24, 48), INT8), integers((32, 48), INT8).T
    exact = a.astype("i8") @ b
    np.testing.assert_array_equal(ckjit.gemm(a, b, dtype="int8"), exact.clip(-128, 127))
    out = np.full(exact.shape, 2**30 + 1, "i4")
    np.testing.assert_array_equal(ckjit.gemm(a, b, beta=1, out=out), exact + 2**30 + 1)


@pytest.mark.parametrize("dtype", FP8, ids=str)
def test_every_fp8_code_times_fp8(device, dtype):
    a = np.zeros((256, 32), dtype)
    a[:, 5] = every_code(dtype)
    b = np.full((16, 32), 2, dtype).T
    assert_rounded(ckjit.gemm(a, b, dtype=FP32), np.repeat(2 * f64(a[:, 5:6]), 16, 1))
    if device.is_simulated:
        is_native = dtype in [each.numpy for each in native_fp8(device.target)]
        opcodes = " ".join(amdsim.last_launch().opcodes)
        assert any(each in opcodes for each in ("fp8_fp8", "bf8_bf8", "f8f6f4")) == is_native
        assert used_matrix_cores()


@pytest.mark.two_cards
@pytest.mark.parametrize("dtype", [*FP8, INT8], ids=str)
def test_every_8_bit_code_times_16_bits(device, dtype):
    b = np.zeros((32, 256), dtype)
    b[5] = every_code(dtype)
    result = ckjit.gemm(np.ones((8, 32), FP16), b)
    assert result.dtype == FP16
    assert_rounded(result, np.repeat(f64(b[5:6]), 8, 0))


@pytest.mark.hardware
@pytest.mark.parametrize("dtype", FP8, ids=str)
def test_an_fp8_result_rounds_to_nearest_even_and_saturates(device, dtype):
    codes = np.unique(f64(every_code(dtype)))
    numbers = codes[np.isfinite(codes)]
    halves = ((numbers[1:] + numbers[:-1]) / 2).astype(FP32)
    values = np.concatenate(
        [numbers, halves, np.nextafter(halves, 0), np.nextafter(halves, 2 * halves)]
    )
    values = np.append(values, [1e9, -1e9, np.nan]).astype(FP32)
    result = ckjit.gemm(np.ones((1, 1), FP32), values[None], dtype=dtype)
    assert_rounded(result[0], values.clip(numbers[0], numbers[-1]))


@pytest.mark.two_cards
@pytest.mark.parametrize(
    ("first", "second", "result"),
    [(INT8, BF16, BF16), (FP8[0], FP8[1], BF16), (INT8, FP32, FP32), (FP16, FP64, FP64)],
    ids=str,
)
def test_mixed_types_give_the_wider(device, first, second, result):
    a, b = integers((24, 48), first), integers((32, 48), second).T
    product = ckjit.gemm(a, b)
    assert product.dtype == result
    assert_rounded(product, f64(a) @ f64(b))


@pytest.mark.two_cards
@pytest.mark.parametrize("dtype", [INT8, FP64, "own fp8"], ids=str)
@pytest.mark.parametrize("k", [4112, 4111])
def test_every_listed_instance_with_a_split(device, dtype, k):
    dtype = (
        dtype
        if dtype != "own fp8"
        else (*(each.numpy for each in native_fp8(device.target)), FP8[0])[0]
    )
    m, n = (272, 528) if device.is_fast else (16, 48)
    a, b = (ckjit.tensor(integers((rows, k), dtype)) for rows in (m, n))
    instances = instances_of(request_of("gemm", a, b.T), device.target)
    for instance in instances if device.is_fast else instances[:2]:
        assert_rounded(ckjit.gemm(a, b.T, instance=instance.id), f64(a) @ f64(b).T)


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", [INT8, FP8[0], FP64], ids=str)
@pytest.mark.parametrize("orders", ["CF", "CC", "FC"])
def test_large_in_each_layout(device, dtype, orders):
    a, b = map(
        np.asarray, (integers((2064, 528), dtype), integers((528, 4112), dtype)), [None] * 2, orders
    )
    assert_rounded(ckjit.gemm(a, b), f64(a) @ f64(b))


@pytest.mark.hardware
def test_pytorchs_fp8(device, place, torch):
    a = torch.tensor(integers((24, 48), FP32)).to(place, torch.float8_e4m3fn)
    assert torch.equal(ckjit.gemm(a, a.T).double(), (a.double() @ a.double().T).bfloat16().double())
    assert torch.from_dlpack(ckjit.from_dlpack(a)).dtype == a.dtype

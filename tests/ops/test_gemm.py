import itertools

import amdsim
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ckjit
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
    f64,
    gemm_problem,
    integers,
    normal,
)

LAYOUTS = ["".join(letters) for letters in itertools.product("rc", repeat=3)]


def check_product(
    m, n, k, dtype=FP16, layout="rcr", placements=({}, {}, {}), result=None, **options
):
    """Runs over an output full of NaN, among guard values."""
    a, b = integers((m, k), dtype), integers((k, n), dtype, seed=1)
    values = (a, b, np.full((m, n), np.nan if np.dtype(dtype).kind != "i" else 0, result or dtype))
    first, second, out = (
        Placed(each, order, **placement)
        for each, order, placement in zip(values, layout, placements, strict=True)
    )
    assert ckjit.gemm(first.tensor, second.tensor, out=out.tensor, **options) is out.tensor
    assert_rounded(out.tensor, f64(a) @ f64(b))
    out.assert_guards_intact()


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_random_values_agree_with_float64(device, dtype):
    a, b = normal((72, 136), dtype), normal((88, 136), dtype).T
    result = ckjit.gemm(a, b)
    assert isinstance(result, np.ndarray)
    assert result.dtype == dtype
    assert_close(result, f64(a) @ f64(b))


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout(device, layout):
    check_product(72, 88, 136, FP16, layout)


@pytest.mark.parametrize("shape", [(1, 1, 1), (1, 70, 33), (70, 1, 33), (67, 69, 1), (131, 67, 71)])
def test_ragged_sizes(device, shape):
    check_product(*shape)


@pytest.mark.parametrize(
    ("dtype", "layout"), [(FP16, "rcr"), (BF16, "crr"), (FP32, "rrr")], ids=str
)
def test_every_listed_instance(device, dtype, layout):
    shape = (264, 136, 200) if not device.is_fast else (776, 520, 1000)
    instances = GEMM.instances(gemm_problem(*shape, dtype, layout), device.target)
    assert instances[-1].strided == "ab"
    # The other types share the tilings, so the slow devices try only the largest.
    for instance in instances if device.is_fast or dtype == FP16 else instances[:1]:
        check_product(*shape, dtype, layout, instance=instance.id)
        assert not device.is_simulated or amdsim.last_launch().kernel.scratch_bytes == 0


@pytest.mark.two_cards
def test_any_sizes_strides_and_types(device):
    sides = st.integers(1, 300 if device.is_fast else 80)
    sides = sides | sides.map(lambda side: side + -side % 8)
    placement = st.fixed_dictionaries(
        {"offset": st.sampled_from([0, 0, 0, 8, 3]), "step": st.sampled_from([1, 1, 1, 2, -1])}
    )

    @settings(max_examples=5 if device.is_simulated else 60 if device.is_fast else 20)
    @given(
        sides,
        sides,
        sides,
        st.sampled_from(FLOATS),
        st.sampled_from(LAYOUTS),
        st.tuples(*[placement] * 3),
    )
    def agrees(m, n, k, dtype, layout, placements):
        check_product(m, n, k, dtype, layout, placements)

    agrees()


@pytest.mark.parametrize("argument", range(3), ids="abc".__getitem__)
@pytest.mark.two_cards
def test_misaligned_after_aligned(device, argument):
    for placement in [{}, *({"offset": offset} for offset in range(1, 8)), {"pitch": 1025}]:
        placements = [placement if each == argument else {} for each in range(3)]
        check_product(64, 64, 40, placements=placements)


@pytest.mark.two_cards
def test_broadcast_operand(device):
    a = np.broadcast_to(integers((1, 40), FP16), (64, 40))
    b = integers((64, 40), FP16).T
    assert_rounded(ckjit.gemm(a, b), f64(a) @ f64(b))
    assert_rounded(ckjit.gemm(a.T, b.T), f64(a).T @ f64(b).T)
    with pytest.raises(ValueError, match="share memory"):
        ckjit.gemm(a, b, out=np.ndarray((64, 64), FP16, np.ones(64, FP16), 0, (0, 2)))


@pytest.mark.parametrize("shape", [(72, 88, 136), (72, 87, 136), (8, 16, 4104)])
@pytest.mark.two_cards
def test_alpha_and_beta(device, shape):
    m, n, k = shape
    a, b, c = integers((m, k), FP16), integers((n, k), FP16).T, integers((m, n), FP16)
    out = c.copy()
    assert ckjit.gemm(a, b, alpha=0.5, beta=-2, out=out) is out
    assert_rounded(out, 0.5 * f64(a) @ f64(b) - 2 * f64(c))
    assert_rounded(ckjit.gemm(a, b, alpha=3), 3 * f64(a) @ f64(b))


@pytest.mark.parametrize("shape", [(1, 72, 10001), (1, 72, 10000), (9, 7, 2056)])
def test_split_along_k(device, shape):
    launches = default_launches(GEMM, gemm_problem(*shape), device.target.name)
    assert ("splitsum" in launches[-1].kernel.id) != device.target.has_vector_loops
    check_product(*shape)


@pytest.mark.two_cards
def test_empty_k_scales_out(device):
    out = integers((5, 9), FP16)
    expected = 2 * f64(out)
    ckjit.gemm(np.empty((5, 0), FP16), np.empty((0, 9), FP16), beta=2, out=out)
    assert_rounded(out, expected)
    assert_rounded(ckjit.gemm(np.empty((5, 0), FP16), np.empty((0, 9), FP16)), np.zeros((5, 9)))


@pytest.mark.two_cards
def test_empty_result_needs_no_kernel(device):
    before = ckjit.cache.stats()
    assert ckjit.gemm(np.empty((0, 4), BF16), np.ones((4, 3), BF16)).shape == (0, 3)
    assert ckjit.gemm(np.ones((3, 4), BF16), np.empty((4, 0), BF16)).shape == (3, 0)
    assert ckjit.cache.stats() == before


@pytest.mark.two_cards
def test_mixed_types_meet_in_fp32(device):
    a, b = normal((24, 40), FP16), normal((32, 40), BF16).T
    result = ckjit.gemm(a, b)
    assert result.dtype == FP32
    assert_close(result, f64(a) @ f64(b))


@pytest.mark.two_cards
def test_result_type_is_dtype_or_that_of_out(device):
    a, b = normal((72, 136), FP16), normal((88, 136), FP16).T
    for result in (ckjit.gemm(a, b, dtype="fp32"), ckjit.gemm(a, b, out=np.empty((72, 88), FP32))):
        assert result.dtype == FP32
        assert_close(result, f64(a) @ f64(b))


@pytest.mark.two_cards
def test_nan_stays_in_its_row_and_column(device):
    a, b = integers((72, 136), FP16), integers((88, 136), FP16).T
    a[71, 135], b[0, 87] = np.nan, np.nan
    assert_rounded(ckjit.gemm(a, b), f64(a) @ f64(b))


@pytest.mark.two_cards
def test_out_may_be_an_input(device):
    values = integers((136, 136), FP16)
    both = ckjit.tensor(values)
    ckjit.gemm(both, both.T, beta=1, out=both)
    assert_rounded(both, f64(values) @ f64(values).T + f64(values))


@pytest.mark.gpu
def test_split_of_a_long_odd_row(device):
    check_product(1, 5120, 10001)


@pytest.mark.gpu
@pytest.mark.parametrize("layout", ["rcr", "rrr", "crr", "ccc"])
@pytest.mark.parametrize(
    "shape", [(2056, 4104, 520), (1000, 1048, 1032), (128, 2048, 8200), (4095, 2049, 333)]
)
def test_many_tiles_for_each_block(device, shape, layout):
    check_product(*shape, BF16, layout)


@pytest.mark.gpu
@pytest.mark.parametrize("k", [64, 63])
def test_past_four_billion_elements(large_place, torch, k):
    m = 2**32 // k + 3
    a = torch.randint(-3, 4, (m, k), device=large_place, dtype=torch.float16)
    b = torch.randint(-3, 4, (72, k), device=large_place, dtype=torch.float16).T
    result = ckjit.gemm(a, b)
    for rows in (slice(1000), slice(m // 2 - 500, m // 2 + 500), slice(-1000, None)):
        assert torch.equal(result[rows].double(), a[rows].double() @ b.double())

"""What each op computes, in each type."""

import warnings

import ml_dtypes
import numpy as np
import pytest

import ckjit
from ckjit.ops.reduce.reducers import OPS
from tests.ops.references import reduced
from tests.support import BF16, FP16, FP32, FP64, assert_close, assert_rounded, f64, normal

INT4 = np.dtype(ml_dtypes.int4)
INTEGERS = [INT4, *map(np.dtype, ("int8", "uint8", "int32", "int64", "bool"))]
pytestmark = pytest.mark.two_cards


def whole_range(shape, dtype):
    if dtype.kind == "b":
        return normal(shape, FP32) > 0
    limits = ml_dtypes.iinfo(dtype)
    values = np.random.default_rng(0).integers(limits.min, limits.max, shape, endpoint=True)
    return values.astype(dtype)


@pytest.mark.parametrize("op", OPS)
def test_every_op_along_rows_and_columns(device, op):
    x = normal((70, 136), FP32)
    x = (1 + x / 20 if op == "prod" else x).astype(FP16)
    for axis in (0, 1):
        result = ckjit.reduce(x, op, axis)
        assert result.dtype == ("int64" if op.startswith("arg") else FP16)
        (assert_rounded if op.startswith("arg") else assert_close)(result, reduced(x, op, axis))


@pytest.mark.parametrize("op", ["sum", "std", "argmin"])
def test_fp64_keeps_its_precision(device, op):
    x = 1 + normal((70, 136), FP64) * 1e-9
    np.testing.assert_allclose(
        ckjit.reduce(x, op, 1), reduced(x, op, 1), 1e-6 if op == "std" else 1e-14
    )


@pytest.mark.parametrize("dtype", INTEGERS, ids=str)
def test_integers_as_in_numpy(device, dtype):
    x = whole_range((70, 144), dtype)
    wide = x.astype("int8") if dtype == INT4 else x
    cases = [("sum", 0), ("min", 1), ("mean", 1)]
    cases += [("sum", 1), ("prod", 1), ("max", 0), ("argmax", 0), ("var", 0)] * device.is_fast
    for op, axis in cases:
        result, expected = ckjit.reduce(x, op, axis), getattr(np, op)(wide, axis)
        assert result.dtype == (dtype if op in ("min", "max") else expected.dtype), op
        if result.dtype == FP64:
            np.testing.assert_allclose(result, expected, 1e-12, 1e-12 * abs(f64(x)).max())
        else:
            np.testing.assert_array_equal(result.astype(expected.dtype), expected)


def test_integer_products_norms_and_spreads(device):
    x = whole_range((5, 48), np.dtype("int8")) | 1
    np.testing.assert_array_equal(ckjit.reduce(x, "prod", 1), x.prod(1))
    np.testing.assert_allclose(ckjit.reduce(x, "prod", 1, dtype=FP64), f64(x).prod(1), 1e-13)
    for op in ("norm1", "norm2", "std"):
        np.testing.assert_allclose(ckjit.reduce(x, op, 1), reduced(x, op, 1), 1e-13)


def test_a_conversion_to_an_integer_saturates(device):
    x = np.array([[100, 100], [-128, -1], [-3, 0]], "int8")
    assert ckjit.reduce(x, "sum", 1, dtype="int8").tolist() == [127, -128, -3]
    assert ckjit.reduce(x, "mean", 1, dtype="int4").tolist() == [7, -8, -1]
    assert ckjit.reduce(x, "absmax", 1).tolist() == [100, 127, 3]
    floats = np.array([[np.nan, 0], [1e30, 0], [-1e30, 0], [2.9, 0]], FP32)
    assert ckjit.reduce(floats, "sum", 1, dtype="int64").tolist() == [0, 2**63 - 1, -(2**63), 2]
    lowest = np.array([5, -(2**63)])
    assert ckjit.reduce(lowest, "absmax", dtype="uint64") == 2**63


def test_alpha_and_beta_in_each_precision(device):
    out = np.array([10, 20])
    ckjit.reduce(np.array([[2**40, 1], [3, 4]]), "sum", 1, alpha=3, beta=0.5, out=out)
    assert out.tolist() == [3 * 2**40 + 8, 31]
    assert ckjit.reduce(np.ones(2), alpha=1e200 / 3) == 2 * (1e200 / 3)


def test_accumulates_in_fp32_or_the_results_type(device):
    x = np.full((2, 4000), 300, FP16)
    assert_rounded(ckjit.reduce(x, "mean", 1), [300, 300])
    assert_close(ckjit.reduce(x, "norm2", 1), np.full(2, 300 * 4000**0.5))
    assert_rounded(ckjit.reduce(x.astype(BF16), "sum", 1, dtype="fp32"), [1.2e6, 1.2e6])
    assert ckjit.reduce(np.array([2**30, 1], FP32), dtype=FP64) == 2**30 + 1


def with_nan_infinity_and_ties():
    """The ties lie in one vector, and in different lanes, waves and blocks."""
    x = np.zeros((9, 20_000), FP16)
    x[0, :4] = 3, np.nan, 1, 5
    x[1, [12_345, -1]] = np.nan
    x[2], x[3] = -np.inf, np.nan
    for row, later in enumerate((1, 8, 700, 9000, 19_000), 4):
        x[row, [900, 900 + later]] = 7
    return x


@pytest.mark.parametrize("algorithm", ["threadwise", "blockwise", "twocall"])
@pytest.mark.parametrize("axis", [0, 1])
def test_nan_wins_and_the_lowest_index_breaks_a_tie(device, algorithm, axis):
    x = with_nan_infinity_and_ties()
    if algorithm == "threadwise" and device.is_simulated:
        x = x[:, :1000]
    x = x if axis else x.T.copy()
    values, indices = ckjit.reduce(x, "max", axis, indices=True, instance=algorithm)
    assert indices.dtype == np.int64
    assert indices.tolist() == x.argmax(axis).tolist()
    assert_rounded(values, f64(x).max(axis))


@pytest.mark.parametrize("op", ["min", "absmax"])
def test_indices_count_through_the_reduced_axes_in_order(device, op):
    x = np.random.default_rng(0).integers(-3, 4, (6, 40, 5)).astype(FP32).transpose(2, 1, 0)
    values, indices = ckjit.reduce(x, op, (2, 0), keepdims=True, indices=True)
    assert_rounded(values, reduced(x, op, (0, 2), True))
    assert_rounded(indices, reduced(x, f"arg{op}", (0, 2), True))


def test_nan_as_a_missing_element(device):
    x = with_nan_infinity_and_ties()
    values, indices = ckjit.reduce(x, "max", 1, indices=True, propagate_nan=False)
    assert indices.tolist() == [3, 0, 0, 0, 900, 900, 900, 900, 900]
    assert_rounded(values, [5, 0, -np.inf, np.nan, 7, 7, 7, 7, 7])
    assert np.isnan(ckjit.reduce(x, "min", 1)[[0, 1, 3]]).all()

    x = normal((6, 300), FP32)
    x[x > 1], x[2] = np.nan, np.nan
    with warnings.catch_warnings(action="ignore"):
        for op in ("min", "mean", "var"):
            assert_close(ckjit.reduce(x, op, 1, propagate_nan=False), reduced(x, f"nan{op}", 1))


@pytest.mark.parametrize(("shape", "axis"), [((4, 30_000), 1), ((5000, 8), 0), ((500, 7), 1)])
def test_variance_beside_a_large_mean(device, shape, axis):
    x = normal(shape, FP32) + 1e4
    np.testing.assert_allclose(ckjit.reduce(x, "var", axis, ddof=1), f64(x).var(axis, ddof=1), 1e-3)
    assert not ckjit.reduce(np.full(shape, 1e4 / 3, FP32), "var", axis).any()


def test_too_large_a_ddof_as_in_numpy():
    x = np.array([[1, 1], [1, 2]], FP32)
    assert_rounded(ckjit.reduce(x, "var", 1, ddof=3), [np.nan, np.inf])


def test_int4_has_no_dlpack_type():
    with pytest.raises(BufferError, match="int4"):
        np.from_dlpack(ckjit.tensor(np.ones(3, INT4)))

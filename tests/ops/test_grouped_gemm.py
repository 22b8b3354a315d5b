"""grouped_gemm in both forms."""

from itertools import pairwise

import numpy as np
import pytest

import ckjit
from tests.ops.quantized import E4M3, bytes_in_blocks, mxfp4, plain
from tests.support import BF16, FP16, FP32, FP64, Placed, assert_rounded, f64, normal

ENDS = {
    "uneven, with empty groups and rows left over": [0, 1, 1, 37, 45],
    "falling and passing the rows": [20, 5, -3, 2**31 - 1, 30],
    "no rows in any": [0, 0, 0, 0, 0],
}


def spans(ends, extent):
    reached, found = 0, [0]
    for end in ends:
        found.append(reached := min(max(reached, int(end)), extent))
    return [slice(*each) for each in pairwise(found)]


def by_rows(a, b, ends, bias=None):
    exact = np.zeros((len(a), b.shape[-1]))
    for group, span in enumerate(spans(ends, len(a))):
        exact[span] = a[span] @ b[group] + (0 if bias is None else bias[group])
    return exact


def along_k(a, b, ends):
    products = [a[:, span] @ b[span] for span in spans(ends, len(b))]
    return np.reshape(products, (len(ends), len(a), b.shape[-1]))


@pytest.mark.parametrize("algorithm", ["tiled", "streamed"])
def test_n5_groups_of_rows(device, algorithm):
    a, b, bias = plain((50, 72), BF16), plain((5, 40, 72), BF16).mT, plain((5, 40), FP32)
    for ends in (np.array(each, np.int32) for each in ENDS.values()):
        out, pin = (
            Placed(np.full((50, 40), np.nan, FP32)),
            None if device.name == "cpu" else algorithm,
        )
        ckjit.grouped_gemm(a.given, b.given, ends, bias=bias.given, out=out.tensor, instance=pin)
        assert_rounded(out.tensor.numpy(), by_rows(a.exact, b.exact, ends, bias.exact))
        out.assert_guards_intact()


@pytest.mark.parametrize("lines", ["across k", "along k"])
def test_n5_groups_along_k(device, lines):
    a, b = plain((48, 24), FP16).mT, plain((48, 40), FP16)
    given = [a.given, b.given] if lines == "across k" else [a.given.copy(), b.given.copy("F")]
    for ends in (np.array(each, np.int64) for each in ENDS.values()):
        out = np.full((5, 24, 40), np.nan, FP32)
        assert_rounded(ckjit.grouped_gemm(*given, ends, out=out), along_k(a.exact, b.exact, ends))


@pytest.mark.cpu_and_one_card
def test_many_groups_and_many_tiles_to_a_group(device):
    a, b = plain((700, 16), BF16), plain((300, 8, 16), BF16).mT
    ends = np.cumsum(np.r_[400, np.arange(299) % 3]).astype(np.int32)
    assert_rounded(ckjit.grouped_gemm(a.given, b.given, ends), by_rows(a.exact, b.exact, ends))


@pytest.mark.parametrize("rows", [9, 80])
@pytest.mark.parametrize("format", ["mxfp4", "fp8"])
def test_quantised_matrices_with_a_gate(device, format, rows):
    a, ends = plain((rows, 192), BF16), np.array([2, 2, rows - 1], np.int32)
    b, gate = (mxfp4((3, 24, 192), seed).mT for seed in range(2))
    if format == "fp8":
        a = bytes_in_blocks((rows, 192), E4M3, (1, 128))
        b, gate = (bytes_in_blocks((3, 24, 192), E4M3, (16, 128), seed=it).mT for it in range(2))
    fusion = {"gate": gate.given, "activation": "relu", "dtype": "fp32"}
    exact = np.maximum(by_rows(a.exact, gate.exact, ends), 0) * by_rows(a.exact, b.exact, ends)
    np.testing.assert_allclose(ckjit.grouped_gemm(a.given, b.given, ends, **fusion), exact, 1e-6)


@pytest.mark.hardware
def test_any_sizes_types_and_strides(device, thorough):
    random = np.random.default_rng(7)
    for _ in range(60 if thorough else 8):
        m, n, k, groups = random.choice([0, 1, 3, 8, 33, 72], 4).tolist()
        dtype, divides_rows = [FP16, FP64][random.integers(2)], random.random() < 0.5
        a, b = plain((m, k), dtype), plain((groups, k, n) if divides_rows else (k, n), dtype, 1)
        ends = np.sort(random.integers((m if divides_rows else k) + 2, size=groups))
        given = [it.given.copy(random.choice(["C", "F"])) for it in (a, b)]
        exact = (by_rows if divides_rows else along_k)(a.exact, b.exact, ends)
        assert_rounded(ckjit.grouped_gemm(*given, ends[::-1].copy()[::-1]), exact)


@pytest.mark.hardware
def test_blocks_of_scales_need_not_end_where_groups_along_k_do(device):
    a, b = bytes_in_blocks((24, 96), E4M3, (1, 32)), bytes_in_blocks((96, 8), np.int8, (32, 1))
    ends = np.array([5, 70, 96], np.int32)
    assert_rounded(ckjit.grouped_gemm(a.given, b.given, ends), along_k(a.exact, b.exact, ends))


@pytest.mark.cpu_and_one_card
def test_n1_results_are_rounded(device):
    rows = 256 if device.is_simulated else 2**14
    a, b, ends = normal((rows, 72), BF16), normal((2, 64, 72), BF16).mT, np.array([9, rows])
    exact = by_rows(f64(a), f64(b), ends)
    shares = np.clip(f64(ckjit.grouped_gemm(a, b, ends)) / exact, 0.99, 1.01)
    assert abs(shares.mean() - 1) < 2.0**-7 / 50


A, B, THREE = np.ones((6, 4), FP32), np.ones((3, 4, 5), FP32), np.arange(3)


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        ((A, B.mT, THREE), {}, r"\(G, K, N\) .*did you mean b\.mT"),
        ((A, B, np.arange(4)), {}, r"each group's, \(3,\), with no leading 0"),
        ((A, B, THREE * 1.0), {}, "ends is fp64"),
        ((A, B, THREE), {"bias": np.ones((6, 5), FP32)}, r"one for each, \(3, 5\)"),
        ((A, B, THREE), {"gate": B[:2]}, r"gate has the shape"),
    ],
)
def test_a_mistake_is_named(arguments, options, message):
    with pytest.raises(ckjit.Error, match=message):
        ckjit.grouped_gemm(*arguments, **options)

"""What only Hopper has: clusters, ping-pong, edge tiles that overlap, and fp32 through fp64."""

import numpy as np
import pytest

import ckjit
from tests.ops.test_gemm import check_product
from tests.support import BF16, FP32, assert_rounded, f64, integers, normal

pytestmark = pytest.mark.gpu
TILINGS = [
    "128x256x64_cluster2x1_stages4",
    "128x192x64_cluster1x2_stages4",
    "128x128x64_cluster2x2_stages6",
    "128x128x64_cluster1x2_stages6_pingpong",
    "64x256x64_cluster2x1_stages3_pingpong",
    "64x64x64_cluster1x1_stages8",
    "64x128x64_cluster2x1_stages8",
]


@pytest.fixture(autouse=True)
def is_hopper(device):
    if device.target.name != "sm_90":
        pytest.skip("needs sm_90")


@pytest.mark.parametrize("layout", ["rcr", "crr"])
@pytest.mark.parametrize("tiling", TILINGS)
def test_short_operands_edges_and_uneven_splits_over_many_tiles(device, tiling, layout):
    id = f"gemm_sm90_bf16_{layout}_{tiling}"
    for shape in [(8, 24, 72), (72, 136, 200), (2696, 3080, 328)]:
        check_product(*shape, BF16, layout, instance=id)
        check_product(*shape, BF16, layout, instance=f"{id}_split4")
        check_product(*shape, BF16, layout, ({}, {}, {"pitch": 4001}), instance=f"{id}_direct")


@pytest.mark.parametrize("ending", ["", "_direct", "_split2"])
@pytest.mark.parametrize("tiling", TILINGS[::3])
def test_out_is_added_once_where_edge_tiles_would_overlap(device, tiling, ending):
    a, b = integers((2568, 136), BF16), integers((2600, 136), BF16).T
    out = integers((2568, 2600), BF16)
    expected = f64(a) @ f64(b) + 2 * f64(out)
    ckjit.gemm(a, b, beta=2, out=out, instance=f"gemm_sm90_bf16_rcr_{tiling}{ending}")
    assert_rounded(out, expected)


def test_overlapping_edge_tiles_give_the_same_bits_on_every_run(device):
    a, b = (ckjit.tensor(normal((rows, 1000), BF16)) for rows in (1032, 1304))
    apart = ckjit.gemm(a, b.T, beta=1, out=ckjit.tensor(np.zeros((1032, 1304), BF16))).numpy()
    for _ in range(5):
        np.testing.assert_array_equal(f64(ckjit.gemm(a, b.T)), f64(apart))


def test_fp32_keeps_every_bit_of_its_operands(device):
    a = normal((200, 200), FP32) * np.float32(2.0) ** integers((200, 200), FP32) ** 3 * 1e-33
    np.testing.assert_array_equal(ckjit.gemm(a, np.eye(200, dtype=FP32)), a)

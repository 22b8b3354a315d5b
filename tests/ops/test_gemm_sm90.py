"""What only Hopper has: clusters, claims, ping-pong, overlapping tiles, fp32 through fp64."""

from functools import partial

import numpy as np
import pytest

import ckjit
from ckjit.ops.gemm import sm90
from ckjit.runtime.discovery import find_device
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

FINE_TILINGS = [
    "128x176x64_cluster1x2_stages5",
    "128x240x64_cluster2x1_stages4",
    "192x144x64_cluster2x1_stages4",
    "256x160x64_cluster1x2_stages4",
    "128x80x64_cluster2x1_stages7_pingpong",
    "16x64x64_cluster1x1_stages16_transposed",
    "176x128x64_cluster1x2_stages5_transposed",
    "144x256x64_cluster2x1_stages4_transposed",
    "80x192x64_cluster1x1_stages5_transposed",
    "96x128x64_cluster1x2_stages6_pingpong_transposed",
    "128x104x64_cluster2x1_stages6",
    "88x128x64_cluster1x2_stages7_transposed",
    "168x128x64_cluster1x1_stages5_pingpong_transposed",
    "136x256x64_cluster1x1_stages4_transposed",
]
SPLITTING_CLUSTERS = [
    "128x128x64_cluster2x1x2_stages6",
    "64x96x64_cluster1x1x3_stages4",
    "256x64x64_cluster1x1x4_stages4",
    "80x128x64_cluster1x2x2_stages6_transposed",
    "144x64x64_cluster1x1x3_stages6_transposed",
    "32x256x64_cluster1x2x4_stages4_transposed",
]
SHAPES = [(8, 24, 72), (72, 136, 200), (2696, 3080, 328)]


@pytest.fixture(autouse=True)
def is_hopper(device):
    if device.target.name != "sm_90":
        pytest.skip("needs sm_90")


@pytest.mark.parametrize("layout", ["rcr", "crr"])
@pytest.mark.parametrize("tiling", TILINGS)
def test_short_operands_edges_and_uneven_splits_over_many_tiles(device, tiling, layout):
    id = f"gemm_sm90_bf16_{layout}_{tiling}"
    for shape in SHAPES:
        check_product(*shape, BF16, layout, instance=id)
        check_product(*shape, BF16, layout, instance=f"{id}_split4")
        check_product(*shape, BF16, layout, ({}, {}, {"pitch": 4001}), instance=f"{id}_direct")


@pytest.mark.parametrize("tiling", FINE_TILINGS + SPLITTING_CLUSTERS)
def test_fine_tiles_and_clusters_that_split_k(device, tiling):
    for shape in [*SHAPES, (2696, 3080, 8), (200, 264, 2056)]:
        check_product(*shape, BF16, instance=f"gemm_sm90_bf16_rcr_{tiling}")
        check_product(*shape, BF16, instance=f"gemm_sm90_bf16_rcr_{tiling}_split3")


@pytest.mark.parametrize(
    "id",
    [
        "bf16_rrr_112x128x64_cluster1x2_stages6_transposed",
        "bf16_crr_192x128x64_cluster2x1_stages5_transposed",
        "bf16_crr_192x192x64_cluster2x2_stages4",
        "bf16_rrr_64x64x64_cluster2x1x2_stages8",
        "bf16_ccr_192x80x64_cluster2x1_stages5",
        "bf16_rcr_128x128x64_cluster1x1x2_stages6_direct",
    ],
)
def test_fine_tiles_in_other_layouts(device, id):
    for shape in SHAPES:
        check_product(*shape, BF16, id[5:8], instance=f"gemm_sm90_{id}")


@pytest.mark.parametrize("tiling", [FINE_TILINGS[1], FINE_TILINGS[6], *SPLITTING_CLUSTERS[1::2]])
def test_every_kind_of_tile_takes_batches_and_a_fused_epilogue(device, tiling):
    a, b = integers((3, 1000, 136), BF16), integers((3, 1400, 136), BF16, seed=1).swapaxes(1, 2)
    rows, bias, added = (integers(it, BF16, seed=2) for it in ((1000,), (1400,), (3, 1000, 1400)))
    fusion = {"activation": "relu", "epilogue": "acc + d", "inputs": {"d": added}}
    id = f"gemm_sm90_bf16_rcr_{tiling}"
    result = ckjit.gemm(a, b, scale_a=rows, bias=bias, **fusion, instance=id)
    scaled = f64(rows)[:, None] * (f64(a) @ f64(b))
    assert_rounded(result, np.maximum(scaled + f64(bias), 0) + f64(added))


@pytest.mark.parametrize(
    "id",
    [
        "rcr_128x128x64_cluster2x1_stages4",
        "rcr_128x80x64_cluster1x2_stages5_split2",
        "rcr_64x64x64_cluster1x1x2_stages6",
        "rrr_128x64x64_cluster1x2_stages6_pingpong",
    ],
)
def test_a_gate_beside_b(device, id):
    for m, n, k in SHAPES:
        a, bias = integers((m, k), BF16), integers((n,), BF16)
        b, gate = (
            integers((k, n), BF16, seed=it).copy("F" if "rcr" in id else "C") for it in (1, 2)
        )
        options = {"bias": bias, "activation": "relu", "instance": f"gemm_sm90_bf16_{id}"}
        expected = np.maximum(f64(a) @ f64(gate), 0) * (f64(a) @ f64(b) + f64(bias))
        assert_rounded(ckjit.gemm(a, b, gate=gate, **options), expected)


@pytest.mark.parametrize(
    "tiling",
    [
        *(f"{it}{ending}" for it in TILINGS[::3] for ending in ("", "_direct", "_split2")),
        *FINE_TILINGS[::3],
        *SPLITTING_CLUSTERS[::3],
    ],
)
def test_out_is_added_once_where_edge_tiles_would_overlap(device, tiling):
    a, b = integers((2568, 136), BF16), integers((2600, 136), BF16).T
    out = integers((2568, 2600), BF16)
    expected = f64(a) @ f64(b) + 2 * f64(out)
    ckjit.gemm(a, b, beta=2, out=out, instance=f"gemm_sm90_bf16_rcr_{tiling}")
    assert_rounded(out, expected)


@pytest.mark.parametrize("tiling", [None, *SPLITTING_CLUSTERS[1::3]])
def test_overlapping_edge_tiles_give_the_same_bits_on_every_run(device, tiling):
    product = partial(ckjit.gemm, instance=tiling and f"gemm_sm90_bf16_rcr_{tiling}")
    a, b = (ckjit.tensor(normal((rows, 1000), BF16)) for rows in (1032, 1304))
    apart = product(a, b.T, beta=1, out=ckjit.tensor(np.zeros((1032, 1304), BF16))).numpy()
    for _ in range(5):
        np.testing.assert_array_equal(f64(product(a, b.T)), f64(apart))


@pytest.mark.parametrize("preferred", [None, bytes(132), bytes([131, 5, 77, 5] * 33)])
@pytest.mark.parametrize("tiling", ["128x128x64_cluster1x1_stages3_pingpong", FINE_TILINGS[8]])
def test_each_tile_is_taken_once_whichever_numbers_the_blocks_prefer(
    device, tiling, preferred, monkeypatch, new_process
):
    real = sm90.placement
    monkeypatch.setattr(
        sm90,
        "placement",
        lambda at_work: real(at_work)[:8] + (preferred or real(at_work)[8:140]) + bytes(4),
    )
    for m, n in ((1160, 1544), (2568, 2600)):
        a, b, out = integers((m, 456), BF16), integers((n, 456), BF16).T, integers((m, n), BF16)
        expected, id = f64(a) @ f64(b) + 2 * f64(out), f"gemm_sm90_bf16_rcr_{tiling}"
        for _ in range(3):
            result = ckjit.gemm(
                *map(ckjit.tensor, (a, b)), beta=2, out=ckjit.tensor(out), instance=id
            )
            assert_rounded(result.numpy(), expected)


def test_products_end_while_another_kernel_holds_some_multiprocessors(device, monkeypatch):
    """That kernel waits for the last product, so none can wait for it, as a real free would."""
    monkeypatch.setattr(find_device(device.name).pool, "is_exact", False)
    hold = ckjit.Template(
        "__global__ void k(ckjit::u64 done) {"
        "  for (long long start = clock64(); clock64() - start < 20e9;)"
        "    if (*(volatile const int*)done) return;"
        "  __trap(); }"
    ).specialize()
    release = ckjit.Template("__global__ void k(ckjit::u64 done) { *(int*)done = 1; }").specialize()
    a, b = integers((1400, 1000), BF16), integers((1544, 1000), BF16).T
    arrays, outs = [*map(ckjit.tensor, (a, b))], [ckjit.empty((1400, 1544), BF16) for _ in TILINGS]
    ids = [f"gemm_sm90_bf16_rcr_{each}" for each in (*TILINGS[2:], *SPLITTING_CLUSTERS[:2])]
    first, second = ckjit.Stream(), ckjit.Stream()
    for is_held in (False, True):  # Loading a kernel would wait, so the first round loads them all.
        done = ckjit.tensor(np.array([not is_held], np.int32))
        ckjit.synchronize()
        hold.launch(40, 32, done.pointer, shared_bytes=100_000, stream=first)
        for id, out in zip(ids, outs, strict=True):
            ckjit.gemm(*arrays, out=out, instance=id, stream=second)
        release.launch(1, 1, done.pointer, stream=second)
        ckjit.synchronize()
    for out in outs:
        assert_rounded(out.numpy(), f64(a) @ f64(b))


def test_fp32_keeps_every_bit_of_its_operands(device):
    a = normal((200, 200), FP32) * np.float32(2.0) ** integers((200, 200), FP32) ** 3 * 1e-33
    np.testing.assert_array_equal(ckjit.gemm(a, np.eye(200, dtype=FP32)), a)

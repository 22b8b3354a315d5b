"""Every pipeline and scheduler of the tiled kernel, over as many tiles of k as take each path."""

from functools import partial

import numpy as np
import pytest

from ckjit.products.problem import Signature
from ckjit.products.tiled import FMA_WARP, TiledGemm, matrix_warps
from ckjit.products.tilings import tiled_family
from tests.ops.test_gemm import check_product
from tests.support import BF16, FP16, FP32, own

PIPELINES = {
    "mem2-intrawave": {"pipeline": "mem", "stages": 2},
    "mem3-interwave": {"pipeline": "mem", "stages": 3, "scheduler": "interwave"},
    "compv3": {"pipeline": "compv3"},
    "compv4": {"pipeline": "compv4"},
}
SHOWCASE = "gemm_tiled_fp16_rcr_256x256x32_2x2x1_32x32x16_compv4_intrawave"


def warps_for(target, dtype):
    return matrix_warps(target, Signature.parse(own(dtype).name, "rcr"))


def best_warp(target, dtype):
    return (*warps_for(target, dtype), FMA_WARP)[0]


@pytest.mark.parametrize("layout", ["rcr", "crr"])
@pytest.mark.parametrize("pipeline", PIPELINES)
def test_pipeline(device, pipeline, layout, monkeypatch):
    signature = Signature.parse("fp16", layout)
    warp = best_warp(device.target, FP16)
    instance = TiledGemm(signature, (64, 32, 64), (2, 2, 1), warp, **PIPELINES[pipeline])
    for k in (8, 64, 72, 192, 264, 456, 648):
        check_product(72, 40, k, FP16, layout, instance=instance)
    for wave_order in ("forward", "reverse") if device.is_simulated else ():
        monkeypatch.setenv("AMDSIM_ORDER", wave_order)
        check_product(72, 40, 456, FP16, layout, instance=instance)


@pytest.mark.every_card
@pytest.mark.parametrize(
    ("dtype", "layout", "stages"),
    [(FP16, "rcr", 2), (FP16, "crr", 3), (BF16, "rrr", 4), (np.dtype("int8"), "crr", 2)],
    ids=str,
)
def test_the_async_pipeline(device, dtype, layout, stages, monkeypatch):
    result, depth = np.int32 if dtype == "int8" else dtype, 128 // dtype.itemsize
    signature = Signature.parse(own(dtype).name, layout)._replace(c=own(np.dtype(result)))
    warp = best_warp(device.target, dtype)
    instance = TiledGemm(signature, (64, 96, depth), (2, 2, 1), warp, "async", stages=stages)
    check = partial(check_product, 80, 112, dtype=dtype, layout=layout, result=result)
    if not device.target.has_async_copies or (dtype == "int8" and device.target.platform == "cuda"):
        with pytest.raises(ValueError, match="the async pipeline"):
            check(16, instance=instance)
        return
    for k in (16, depth, depth + 16, 3 * depth, 4 * depth + 16, 9 * depth + 32):
        check(k, instance=instance)
    for wave_order in ("forward", "reverse") if device.is_simulated else ():
        monkeypatch.setenv("AMDSIM_ORDER", wave_order)
        check(6 * depth, instance=instance)


@pytest.mark.every_card
@pytest.mark.parametrize("dtype", [FP16, BF16, FP32, np.dtype("int8")], ids=str)
def test_every_warp_tile_with_one_step_and_uneven_tiles(device, dtype):
    signature = Signature.parse(own(dtype).name, "rrr")
    for warp in warps_for(device.target, dtype) or [FMA_WARP]:
        instance = TiledGemm(signature, (96, 96, max(16, warp[2])), (1, 3, 1), warp)
        check_product(112, 112, 16 if dtype == "int8" else 72, dtype, "rrr", instance=instance)


@pytest.mark.parametrize("layout", ["rcr", "rrr", "crr", "ccr"])
def test_the_largest_tiles_which_no_small_product_selects(device, layout):
    for instance in tiled_family(Signature.parse("bf16", layout), device.target, "", "")[:2]:
        check_product(264, 272, 200, BF16, layout, instance=instance)


def test_barriers_stay_in_place_when_registers_run_out(device):
    """ROCm 6's scheduler moves them if its hints are not fenced off."""
    warp = max((*warps_for(device.target, FP16), FMA_WARP))
    instance = TiledGemm(
        Signature.parse("fp16", "rcr"), (128, 128, 64), (2, 2, 1), warp, "mem", stages=8
    )
    check_product(128, 128, 1016, instance=instance)


def test_composable_kernels_showcase(device):
    if device.target.matrix_cores == "mfma":
        check_product(264, 272, 136, instance=SHOWCASE)
    else:
        with pytest.raises(ValueError, match="the warp tiles for this type are"):
            check_product(264, 272, 136, instance=SHOWCASE)

"""kernel_src/tile/, through a small attention kernel."""

from pathlib import Path

import numpy as np
import pytest

import ckjit
from tests.ops.test_gemm_pipelines import warps_for
from tests.support import FP16, f64, normal

TEMPLATE = Path(__file__).with_name("tile_layer.hip")
SIDE, DEPTH = 64, 32


def check_attention(device, warp, pipeline):
    mma = "MatrixMma<f16, {}, {}, {}>".format(*warp) if warp else "FmaMma<float, 16, 16, 4>"
    kernel = ckjit.Template.from_file(TEMPLATE).specialize(MMA=mma, PIPELINE=pipeline)
    threads, shared_bytes = 2 * device.target.wave_size, 32768 * (device.target.platform == "cuda")
    for k in (24, 64, 264):
        a, b, values = (
            normal((SIDE, k), FP16),
            normal((SIDE, k), FP16, 1),
            normal((SIDE, SIDE), FP16),
        )
        scales, out = np.linspace(0.3, -0.2, 9, dtype="f4"), np.zeros((SIDE, SIDE), "f4")
        kernel.launch(1, threads, a, b, scales, values, out, k, shared_bytes=shared_bytes)
        weights = np.exp(f64(a) * scales.repeat(DEPTH)[:k] @ f64(b).T)
        np.testing.assert_allclose(out, weights / weights.sum(1)[:, None] @ f64(values), atol=3e-3)


@pytest.mark.every_card
def test_on_every_matrix_instruction(device):
    for warp in warps_for(device.target, FP16) or [None]:
        check_attention(device, warp, "Async<3>" if device.target.has_async_copies else "CompV4")


@pytest.mark.parametrize("pipeline", ["Mem<3, Intrawave>", "CompV3", "CompV4"])
def test_each_staged_pipeline_calls_the_hook(device, pipeline):
    check_attention(device, next(iter(warps_for(device.target, FP16)), None), pipeline)

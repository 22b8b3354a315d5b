import numpy as np
import pytest

import ckjit
from ckjit.ops.catalogue import spec_of_call
from tests.support import FP16, FP32, GEMM, assert_rounded, f64, integers

X = np.empty((4096, 1024), FP16)
WEIGHT, STATISTIC = np.empty(1024, FP16), np.empty(1024, FP32)

# Users keep ids in their own databases, so each of these must stay valid for its call.
PINNED = [
    (
        "gfx942",
        ckjit.gemm,
        (X, X.T),
        {},
        "gemm_tiled_fp16_rcr_256x128x64_4x2x1_16x16x32_compv3_intrawave",
    ),
    (
        "gfx1100",
        ckjit.gemm,
        (X, X.T),
        {},
        "gemm_tiled_fp16_rcr_128x128x32_2x4x1_16x16x16_compv4_intrawave",
    ),
    (
        "sm_90",
        ckjit.gemm,
        (X, X.T),
        {},
        "gemm_sm90_fp16_rcr_128x128x64_cluster1x2_stages6_pingpong",
    ),
    (
        "sm_90",
        ckjit.gemm,
        (X[1:, 1:], X[1:, 1:].T),
        {},
        "gemm_sm90_fp16_rcr_128x128x64_cluster1x2_stages6_pingpong_direct_repack-ab",
    ),
    ("sm_90", ckjit.gemm, (X[:2], X.T), {}, "gemm_skinny_fp16_rcr_long-b_rows16_waves8_steps4"),
    (
        "gfx942",
        ckjit.gemm,
        (X.T[:3], X[:, 1:]),
        {"dtype": "fp32"},
        "gemm_tiled_fp16-fp16-fp32_crr_16x64x64_1x4x1_16x16x32_mem2_intrawave_unaligned-ab",
    ),
    (
        "gfx942",
        ckjit.reduce,
        (X, "mean", 0),
        {},
        "reduce_mean_fp16_twocall_columns32_vector8_256x8_axes1x1",
    ),
    (
        "sm_90",
        ckjit.reduce,
        (X, "argmax", 1),
        {},
        "reduce_argmax_fp16-int64_blockwise_rows_vector8_128x4_axes1x1",
    ),
    (
        "gfx942",
        ckjit.layernorm,
        (X, WEIGHT, WEIGHT),
        {"residual": X},
        "layernorm_fp16_residual_weight_bias_resident_64x2_vector8_axes1x1",
    ),
    (
        "gfx942",
        ckjit.rmsnorm,
        (X, WEIGHT),
        {"activation": "silu"},
        "rmsnorm_fp16_weight_silu_resident_64x2_vector8_axes1x1",
    ),
    (
        "gfx942",
        ckjit.batchnorm,
        (X, STATISTIC),
        {},
        "batchnorm_training_fp16_weight-fp32_twocall_columns32_vector8_256x8"
        "_axes1x1_sweep-many-channels-periodic_vector8_axes1",
    ),
    ("sm_90", ckjit.batchnorm, (X,), {}, "batchnorm_training_fp16_fused_strip8_held13"),
    (
        "gfx942",
        ckjit.batchnorm_backward,
        (X, X),
        {},
        "batchnorm_backward_fp16_twocall_columns32_vector8_256x4_axes1x1"
        "_sweep-many-channels-periodic_vector8_axes1",
    ),
]
UNLISTED = [
    "gemm_tiled_fp16_rcr_256x256x32_2x2x1_32x32x16_compv4_intrawave",
    "gemm_tiled_int8-int8-int32_crr_64x64x64_2x2x1_16x16x64_mem3_interwave_any-ab_split3",
    "gemm_skinny_bf16_rrr_long-a_rows32_waves8_steps1_unaligned-a_any-b_split2",
    "gemm_sm90_e4m3fn-e4m3fn-bf16_rcr_128x128x128_cluster2x2_stages6_split4_repack-b-k",
]


@pytest.mark.parametrize("case", PINNED, ids=lambda case: case[-1][:40])
def test_ids_keep_their_names(case):
    arch, op, arguments, keywords, id = case
    assert spec_of_call(op, arguments, keywords, arch).select(id).id == id
    if not id.startswith("gemm_sm90"):  # Hopper lists a few dozen of its hundreds of valid tiles.
        assert id in [each.id for each in ckjit.instances(op, *arguments, arch=arch, **keywords)]


@pytest.mark.parametrize("id", UNLISTED)
def test_ids_that_no_call_lists_keep_their_meaning(id):
    assert GEMM.parse_id(id).id == id


@pytest.mark.two_cards
def test_the_first_is_what_a_plain_call_runs(device):
    x = integers((24, 40), FP16)
    expected = ckjit.reduce(x, "sum", 1)
    before = ckjit.cache.stats().compiles
    first, *others = ckjit.instances(ckjit.reduce, x, "sum", 1)
    assert_rounded(ckjit.reduce(x, "sum", 1, instance=first.id), f64(expected))
    assert others
    assert ckjit.cache.stats().compiles == before


def test_listing_leaves_the_arrays_alone():
    x, mean, variance, out = integers((8, 4), FP32), *np.ones((2, 4), FP32), np.ones((8, 4), FP32)
    running = {"running_mean": mean, "running_var": variance, "training": True}
    assert ckjit.instances("batchnorm", x, out=out, **running)
    assert all((each == 1).all() for each in (mean, variance, out))


@pytest.mark.parametrize(
    ("arguments", "keywords", "message"),
    [
        ((np.matmul, X, X.T), {}, "give one such as ckjit.gemm"),
        (("gem", X, X.T), {}, "did you mean gemm"),
        ((ckjit.gemm, X), {}, "gemm: missing a required argument: 'b'"),
        ((ckjit.gemm, X, X), {}, "did you mean b.T"),
        ((ckjit.gemm, X, X.T), {"instance": "any"}, "leave it out"),
        ((ckjit.gemm, X, X.T), {"arch": "mi300"}, "such as gfx942"),
    ],
)
def test_bad_arguments(arguments, keywords, message):
    with pytest.raises(ckjit.Error, match=message):
        ckjit.instances(*arguments, **keywords)


def test_a_mistyped_id_or_dtype_gets_the_nearest():
    x = integers((24, 40), FP16)
    id = ckjit.instances(ckjit.reduce, x, "sum", 1)[-1].id
    with pytest.raises(ValueError, match=f"such as {id},"):
        ckjit.reduce(x, "sum", 1, instance=id.replace("_sum", "sum"))
    with pytest.raises(TypeError, match="did you mean bfloat16"):
        ckjit.reduce(x, dtype="bflaot16")

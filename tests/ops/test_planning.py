"""Planning is pure, so these need neither a device nor memory."""

import math
import random
import re
from itertools import product

import pytest

from ckjit.ops.gemm.problem import Signature
from ckjit.ops.gemm.tiled import TiledGemm
from ckjit.ops.gemm.tilings import tiled_family
from ckjit.ops.gemm.types import OPERAND_TYPES
from ckjit.targets import find_target
from tests.ops.test_gemm import LAYOUTS
from tests.support import (
    FLOATS,
    FP16,
    GEMM,
    SIMULATED,
    default_launches,
    dense,
    gemm_problem,
    instances_of,
    problem_of,
    request_of,
)

ARCHS = [*SIMULATED, "gfx1030", "sm_80", "sm_86", "sm_90", "cpu"]
SWEEPS = [range(1, 201), range(8, 8 * 201, 8), random.Random(0).sample(range(1, 20000), 200)]


def reduce_problem(shape, axes, dtype=FP16, op="sum"):
    return problem_of(request_of("reduce", dense(shape, dtype), op, axes))


def kernel_ids(operation, problems, arch):
    launches = (default_launches(operation, problem, arch) for problem in problems)
    return {launch.kernel.id for each in launches for launch in each}


@pytest.mark.parametrize("arch", ["gfx942", "gfx1100", "sm_90"])
def test_a_layer_needs_at_most_40_kernels_over_every_m(arch, thorough):
    for layout in LAYOUTS if thorough else ("rcr", "crr"):
        for n, k in ((256, 256), (4096, 4096), (1001, 1024)):
            problems = [gemm_problem(m, n, k, FP16, layout) for sweep in SWEEPS for m in sweep]
            assert len(kernel_ids(GEMM, problems, arch)) <= 40, (layout, n, k)


@pytest.mark.parametrize("arch", [*ARCHS, "sm_89"])
def test_every_pair_of_types_has_a_tiling_for_every_way_of_loading(arch):
    ways = [("", ""), ("a", ""), ("ab", ""), ("a", "b"), ("", "ab")]
    for a, b, along_k, way in product(OPERAND_TYPES, OPERAND_TYPES, (True, False), ways):
        assert tiled_family(Signature(a, b, a, along_k, along_k), find_target(arch), *way)


def test_gfx942_takes_large_tiles_in_nearly_whole_rounds():
    (launch,) = default_launches(GEMM, gemm_problem(4096, 4096, 4096, FP16, "rcr"), "gfx942")
    m, n, _ = TiledGemm.from_id(launch.kernel.id).tile
    blocks = math.prod(launch.grid)
    assert m * n >= 256 * 192
    assert blocks / (math.ceil(blocks / 304) * 304) >= 0.9


def plans_of(request, arch):
    """Of every instance, the default first."""
    problem, target = problem_of(request), find_target(arch)
    return [
        each.plan(problem, target, target.compute_units) for each in instances_of(request, target)
    ]


@pytest.mark.parametrize("arch", ["gfx942", "sm_90"])
@pytest.mark.parametrize(
    "request_for",
    [
        lambda size: request_of("reduce", dense((4096, size)), "sum", 1),
        lambda size: request_of("reduce", dense((size, 4096)), "sum", 0),
        lambda size: request_of("reduce", dense((size, 4096)), "argmax", 1),
        lambda size: request_of("layernorm", dense((size, 4096))),
        lambda size: request_of("batchnorm", dense((size, 14, 14, 256)), channel_axis=3),
    ],
)
def test_200_sizes_need_at_most_12_kernels(arch, request_for):
    for sweep in SWEEPS:
        requests = [request_for(size) for size in sweep]
        assert len(kernel_ids(requests[0].operation, map(problem_of, requests), arch)) <= 12


HUGE = [
    request_of("reduce", dense((2**35, 2)), "sum", 1),
    request_of("reduce", dense((2, 2**35)), "sum", 0),
    request_of("reduce", dense((2**36,)), "argmax"),
    request_of("reduce", dense((2**33 + 1, 3), "fp32"), "mean", 0),
    request_of("reduce", dense((70_000, 2**17)), "var", 1),
    request_of("layernorm", dense((2**24 + 1, 3))),
    request_of("layernorm", dense((2**33, 3))),
    request_of("layernorm", dense((3, 2**33))),
    request_of("batchnorm", dense((4, 70_000))),
    request_of("batchnorm", dense((4, 70_000, 49)), channel_axis=1),
    request_of("batchnorm", dense((2**34, 8))),
    request_of("batchnorm_backward", dense((2**16, 70_000)), dense((2**16, 70_000))),
]


@pytest.mark.parametrize("arch", ARCHS)
def test_huge_launches_keep_to_both_vendors_grid_limits(arch):
    shapes = [(2**33, 8, 8), (8, 2**33, 8), (2**20, 2**20, 8), (1, 1, 2**36)]
    launches = [
        each for shape in shapes for each in default_launches(GEMM, gemm_problem(*shape), arch)
    ]
    launches += [
        each for request in HUGE for plan in plans_of(request, arch) for each in plan.launches
    ]
    batched = request_of("gemm", dense((2**26, 9, 7)), dense((2**26, 7, 9)))
    launches += [each for plan in plans_of(batched, arch) for each in plan.launches]
    for launch in launches:
        assert 0 < launch.grid[0] * launch.threads < 2**32
        assert all(0 < size <= 65535 for size in launch.grid[1:])


@pytest.mark.parametrize("request_", HUGE)
def test_offsets_are_wide_past_two_billion_elements(request_):
    for instance in instances_of(request_, find_target("gfx942")):
        assert ("_wide" in instance.id) == (request_.arrays["x"].size >= 2**31)


@pytest.mark.parametrize("arch", ["gfx942", "sm_90"])
def test_a_default_reduction_is_not_atomic_and_needs_little_workspace(arch):
    draw = random.Random(2)
    for _ in range(300):
        shape = [math.ceil(2 ** draw.uniform(0, 9)) for _ in range(draw.randint(1, 4))]
        axes = draw.sample(range(len(shape)), draw.randint(1, len(shape)))
        x = dense(shape, draw.choice(["fp16", "fp32"]))
        request = request_of("reduce", x, draw.choice(["sum", "var", "argmax"]), axes)
        instances = instances_of(request, find_target(arch))
        assert instances[0].algorithm != "atomic"
        assert len({each.id for each in instances}) == len(instances)
        assert plans_of(request, arch)[0].workspace_offsets()[1] <= x.nbytes / 4


@pytest.mark.parametrize("arch", ARCHS)
def test_ids_are_distinct_and_read_back(arch):
    for dtype in FLOATS:
        instances = GEMM.instances(gemm_problem(512, 512, 512, dtype), find_target(arch))
        assert len({each.id for each in instances}) == len(instances)
        assert [GEMM.parse_id(each.id) for each in instances] == instances


def test_hoppers_cost_model_fills_the_last_wave_and_splits_deep_products():
    def default(*shape):
        return default_launches(GEMM, gemm_problem(*shape), "sm_90")

    assert "128x256" in default(8192, 8192, 8192)[0].kernel.id
    assert "128x192" in default(11 * 128, 12 * 192, 2048)[0].kernel.id
    assert "_64x" in default(40, 6400, 6400)[0].kernel.id
    assert "pingpong" in default(8192, 8192, 512)[0].kernel.id
    assert [len(default(128, 128, k)) for k in (128, 100_000)] == [1, 2]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_hopper_takes_its_own_kernel_for_aligned_16_bit_problems(layout):
    for shape in [(4096, 4096, 4096), (64, 64, 64), (24, 520, 72)]:
        launch = default_launches(GEMM, gemm_problem(*shape, FP16, layout), "sm_90")[0]
        assert launch.kernel.id.startswith("gemm_sm90_fp16")
    *copies, launch = default_launches(GEMM, gemm_problem(4095, 4097, 4093, FP16, layout), "sm_90")
    assert [each.kernel.id[:11] for each in (*copies, launch)] == ["gemm_repack", "gemm_sm90_f"]


@pytest.mark.parametrize("arch", ["gfx942", "gfx1100", "sm_80", "sm_90"])
def test_a_long_operand_that_is_used_once_is_read_in_place_in_vectors(arch):
    def default(*arguments):
        return default_launches(GEMM, gemm_problem(*arguments), arch)[0].kernel.id

    assert re.match(r"gemm_skinny.*long-b.*steps\d$", default(3, 6000, 6000))
    assert re.match(r"gemm_skinny.*long-a.*unaligned-ab$", default(6000, 3, 6001))
    assert re.match(r"gemm_tiled.*unaligned-ab$", default(3, 6001, 6000, FP16, "rrr"))


@pytest.mark.parametrize("arch", ["gfx942", "sm_90"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_small_ragged_product_is_one_launch(arch, layout):
    assert len(default_launches(GEMM, gemm_problem(63, 61, 401, FP16, layout), arch)) == 1


@pytest.mark.parametrize("arch", ARCHS)
def test_workspace_is_at_most_a_padded_copy_and_as_much_again(arch):
    draw, target = random.Random(1), find_target(arch)
    for _ in range(200):
        m, n, k = (math.ceil(2 ** draw.uniform(0, 16)) for _ in range(3))
        problem = gemm_problem(m, n, k)
        plan = GEMM.instances(problem, target)[0].plan(problem, target, target.compute_units)
        assert plan.workspace_offsets()[1] <= 2 * (m + 64 + n + 64) * (k + 64) * FP16.itemsize

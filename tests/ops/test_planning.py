"""Planning is pure, so these need neither a device nor memory."""

import math
import random
import re
import statistics
from itertools import product

import pytest

from ckjit.core.plan import CLAIMS
from ckjit.core.spec import Spec
from ckjit.ops.gemm.sm90_placement import placement
from ckjit.ops.gemm.sm90_tilings import every_hopper_instance, hopper_instances
from ckjit.products.problem import Signature
from ckjit.products.tiled import TiledGemm
from ckjit.products.tilings import tiled_family
from ckjit.products.types import OPERAND_TYPES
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

    def share_of_work_that_counts(m, n, k):
        instance = GEMM.parse_id(default(m, n, k)[0].kernel.id)
        clusters = math.ceil(m / instance.tile[0]) * math.ceil(n / instance.tile[1])
        waves = math.ceil(clusters * instance.cluster / 132)
        return m * n * instance.cluster_k / (waves * 132 * instance.tile_m * instance.tile_n)

    draw = random.Random(0)
    shapes = [(draw.randint(300, 5000), 256 * draw.randint(8, 64), 4096) for _ in range(100)]
    shares = [share_of_work_that_counts(*shape) for shape in shapes]
    assert min(shares) > 0.7
    assert statistics.mean(shares) > 0.9
    assert "pingpong" in default(8192, 8192, 512)[0].kernel.id
    assert [len(default(128, 128, k)) for k in (128, 100_000)] == [1, 2]


def test_weight_gradients_split_within_a_cluster_only_where_tiles_are_few():
    def splits(m, n):
        (launch,) = default_launches(GEMM, gemm_problem(m, n, 8192, FP16, "crr"), "sm_90")
        return GEMM.parse_id(launch.kernel.id).cluster_k

    assert splits(768, 3072) == 2
    assert {splits(m, n) for m in range(5120, 20_000, 256) for n in (4096, 5120)} == {1}


def test_a_layer_is_offered_tiles_that_fit_its_width():
    def least_work(instances, m, n):
        def work(tile_m, tile_n, *_):
            return math.ceil(math.ceil(m / tile_m) * math.ceil(n / tile_n) / 132) * tile_m * tile_n

        return min(work(*each.block) for each in instances if each.block.height > 64)

    losses = []
    for n in random.Random(0).sample(range(2048, 8192, 128), 6):
        problem = gemm_problem(512, n, 4096, FP16, "rcr")
        own, every = (
            [*hopper_instances(problem, find_target("sm_90"))],
            every_hopper_instance(problem),
        )
        assert len(own) < len(every) / 3
        one_wave = range(132 * 128 * 96 // n, 132 * 128 * 256 // n, 8)
        losses += [least_work(own, m, n) / least_work(every, m, n) for m in one_wave]
    assert statistics.mean(losses) < 1.02
    assert max(losses) < 1.1


@pytest.mark.parametrize("layout", ["rcr", "rrr", "crr"])
def test_hoppers_cost_model_takes_large_tiles_far_beyond_what_it_was_fitted_to(layout):
    for shape in product((2**13, 2**16, 2**20), (2**13, 2**17), (2**12, 2**15, 2**20)):
        (launch,) = default_launches(GEMM, gemm_problem(*shape, FP16, layout), "sm_90")
        instance = GEMM.parse_id(launch.kernel.id)
        assert instance.tile_m * instance.tile_n >= 128 * 192, shape
        assert instance.cluster_k == 1, shape


@pytest.mark.filterwarnings("error")
def test_hoppers_instances_are_ranked_and_planned_at_any_extreme():
    draw, sizes = random.Random(1), [0, 1, 8, 64, 1000, 2**16, 2**24]
    for _ in range(300):
        batch, m, n, k = (draw.choice(sizes[: len(sizes) - (at == 0)]) for at in range(4))
        if batch * max(m * n, m * k, n * k) > 2**44:
            continue
        dtype = draw.choice(["bf16", "e4m3fn"])
        b = dense((batch, k, n), dtype)._replace(strides=(n * k, 1, k))
        gate = {"gate": b} if draw.random() < 0.2 else {}
        call = Spec.of(
            request_of("gemm", dense((batch, m, k), dtype), b, **gate), find_target("sm_90")
        )
        for instance in call.instances()[:8]:
            assert instance.unsupported_reason(call.problem, call.target) is None
            assert all(0 < it.grid[0] < 2**31 for it in call.plan(instance).launches)


@pytest.mark.parametrize("at_work", [80, 100, 124, 129, 132])
def test_each_multiprocessor_prefers_a_number_of_its_own_and_a_gpc_has_a_run(at_work):
    numbers = placement(at_work)[8:140]
    assert sorted(numbers) == [*range(132)]
    second_gpc = [2 * pair + it for pair in (1, 9, 17, 25, 32, 39, 46, 53) for it in (0, 1)]
    run = sorted(numbers[id] for id in second_gpc if numbers[id] < at_work)
    assert run == [*range(len(run))]
    assert abs(len(run) - at_work / 8) < 2


def test_blocks_claim_places_only_on_a_card_whose_layout_is_known():
    problem, target = gemm_problem(1400, 4096, 4096), find_target("sm_90")
    instance = GEMM.parse_id("gemm_sm90_fp16_rcr_176x128x64_cluster1x1_stages5_transposed")
    known, other = (instance.plan(problem, target, units) for units in (132, 114))
    assert ([*known.workspace], [*other.workspace]) == ([CLAIMS], [])
    assert known.launches[0].kernel is other.launches[0].kernel


def test_a_split_in_the_id_replaces_that_within_hoppers_cluster():
    problem, target = gemm_problem(64, 256, 4096), find_target("sm_90")
    id = "gemm_sm90_fp16_rcr_64x64x64_cluster1x1x4_stages8"
    (whole,) = GEMM.parse_id(id).plan(problem, target, 132).launches
    product, _ = GEMM.parse_id(f"{id}_split3").plan(problem, target, 132).launches
    assert (whole.kernel.id, whole.grid[0]) == (id, 4 * 4)
    assert (product.kernel.id, product.grid[0]) == (id.replace("x4_", "_"), 4 * 3)


@pytest.mark.parametrize(
    ("ending", "reason"),
    [
        ("rcr_96x128x64_cluster1x1_stages4", "m is 64, 128, 192 or 256"),
        ("rcr_128x48x64_cluster1x1_stages4", "multiple of 8 from 64"),
        ("rcr_128x80x64_cluster1x1_stages4_direct", "multiple of 64"),
        ("rrr_128x80x64_cluster1x1_stages4", "lies across k"),
        ("rcr_128x128x64_cluster1x1_stages4_transposed_direct", "never stored directly"),
        ("rcr_256x256x64_cluster1x1_stages3", "176 sums, not 256"),
        ("rcr_192x208x64_cluster1x1_stages3", "96 sums"),
        ("rcr_64x64x64_cluster2x2x4_stages4", "at most 8"),
        ("rcr_64x64x64_cluster1x1x2_stages4_pingpong", "no ping-pong"),
        ("rcr_128x256x64_cluster1x1x2_stages2", "ring as large"),
        ("rcr_16x64x64_cluster1x1_stages17_transposed", "2 to 16"),
    ],
)
def test_a_block_that_hopper_cannot_run_says_why(ending, reason):
    problem = gemm_problem(512, 512, 512, FP16, ending[:3])
    instance = GEMM.parse_id(f"gemm_sm90_fp16_{ending}")
    assert reason in instance.unsupported_reason(problem, find_target("sm_90"))


def test_many_tiny_matrices_take_one_wave_each_on_nvidia():
    request = request_of("gemm", dense((4096, 24, 32)), dense((4096, 32, 16)))
    for arch in ("sm_80", "sm_90"):
        (launch,) = plans_of(request, arch)[0].launches
        assert (launch.grid, launch.threads) == ((4096, 1, 1), 32)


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

    in_place = r"gemm_sm90.*(?<!_direct)$" if arch == "sm_90" else r"gemm_skinny.*long-b.*steps\d$"
    assert re.match(in_place, default(3, 6000, 6000))
    assert re.match(r"gemm_skinny.*long-b.*steps\d$", default(3, 1000, 1000))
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

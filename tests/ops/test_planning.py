"""Planning is pure, so these need neither a device nor memory."""

import math
import random

import pytest

from ckjit.arrays.layout import Layout
from ckjit.ops.gemm import GEMM
from ckjit.ops.reduce import REDUCE, Options
from ckjit.targets import find_target
from tests.ops.test_gemm import LAYOUTS
from tests.support import FLOATS, FP16, SIMULATED, default_launches, gemm_problem, own

ARCHS = [*SIMULATED, "gfx1030", "sm_80", "sm_86", "sm_90", "cpu"]
SWEEPS = [range(1, 201), range(8, 8 * 201, 8), random.Random(0).sample(range(1, 20000), 200)]


def reduce_problem(shape, axes, dtype=FP16, op="sum"):
    x, options = Layout.row_major(shape, own(dtype)), Options(op, axes)
    return REDUCE.describe([x], REDUCE.result([x], None, options), options)


def kernel_ids(operation, problems, arch):
    launches = (default_launches(operation, problem, arch) for problem in problems)
    return {launch.kernel.id for each in launches for launch in each}


@pytest.mark.parametrize("arch", ARCHS)
def test_200_values_of_m_need_at_most_10_kernels(arch):
    for layout in LAYOUTS:
        for n, k in ((256, 256), (4096, 4096), (1001, 1024)):
            for sweep in SWEEPS:
                problems = [gemm_problem(m, n, k, FP16, layout) for m in sweep]
                assert len(kernel_ids(GEMM, problems, arch)) <= 10, (layout, n, k)


@pytest.mark.parametrize("axis", [0, 1])
def test_200_lengths_need_few_reduce_kernels(axis):
    problems = [reduce_problem((4096, length), (axis,)) for length in SWEEPS[2]]
    assert len(kernel_ids(REDUCE, problems, "gfx942")) <= 4


@pytest.mark.parametrize("arch", ARCHS)
def test_huge_launches_keep_to_both_vendors_grid_limits(arch):
    shapes = [(2**33, 8, 8), (8, 2**33, 8), (2**20, 2**20, 8), (1, 1, 2**36)]
    launches = [
        each for shape in shapes for each in default_launches(GEMM, gemm_problem(*shape), arch)
    ]
    for shape, axes in [((2**35, 2), (1,)), ((2, 2**35), (0,)), ((2**36,), (0,))]:
        launches += default_launches(REDUCE, reduce_problem(shape, axes), arch)
    for launch in launches:
        assert 0 < launch.grid[0] * launch.threads < 2**32
        assert all(0 < size <= 65535 for size in launch.grid[1:])


@pytest.mark.parametrize("arch", ARCHS)
def test_ids_are_distinct_and_read_back(arch):
    for dtype in FLOATS:
        instances = GEMM.instances(gemm_problem(512, 512, 512, dtype), find_target(arch))
        assert len({each.id for each in instances}) == len(instances)
        assert [GEMM.parse_id(each.id) for each in instances] == instances


@pytest.mark.parametrize("layout", LAYOUTS)
def test_hopper_takes_its_own_kernel_for_aligned_16_bit_problems(layout):
    for shape in [(4096, 4096, 4096), (64, 64, 64), (8, 520, 72)]:
        launch = default_launches(GEMM, gemm_problem(*shape, FP16, layout), "sm_90")[0]
        assert launch.kernel.id.startswith("gemm_sm90_fp16")
    launch = default_launches(GEMM, gemm_problem(63, 63, 63, FP16, layout), "sm_90")[0]
    assert launch.kernel.id.startswith("gemm_tiled_fp16")


@pytest.mark.parametrize("arch", ARCHS)
def test_workspace_is_smaller_than_the_operands(arch):
    draw, target = random.Random(1), find_target(arch)
    for _ in range(200):
        m, n, k = (math.ceil(2 ** draw.uniform(0, 16)) for _ in range(3))
        problem = gemm_problem(m, n, k)
        plan = GEMM.instances(problem, target)[0].plan(problem, target, target.compute_units)
        assert plan.workspace_bytes <= (m + n) * k * FP16.itemsize

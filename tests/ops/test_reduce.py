import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ckjit
from ckjit.ops.reduce import REDUCE, Options
from tests.support import (
    BF16,
    FLOATS,
    FP16,
    FP32,
    Placed,
    assert_close,
    assert_rounded,
    f64,
    integers,
    normal,
)

REFERENCES = {
    "sum": np.sum,
    "mean": np.mean,
    "min": np.min,
    "max": np.max,
    "norm2": lambda x, **where: np.sqrt(np.sum(x * x, **where)),
}


def check_reduction(on_device, values, op, axis, keepdims=False, **options):
    result = ckjit.reduce(on_device, op, axis, keepdims=keepdims, **options)
    assert result.dtype == values.dtype
    assert_close(result, REFERENCES[op](f64(values), axis=axis, keepdims=keepdims))


@pytest.mark.parametrize("op", REFERENCES)
def test_every_op_along_rows_and_columns(device, op):
    x = normal((70, 136), FP16)
    for axis in (0, 1):
        check_reduction(x, x, op, axis)


@pytest.mark.parametrize("dtype", [BF16, FP32], ids=str)
def test_other_types(device, dtype):
    x = normal((70, 136), dtype)
    for axis in (0, 1):
        check_reduction(x, x, "sum", axis)


def test_every_set_of_axes(device):
    x = integers((3, 5, 4, 16), FP16)
    for count in range(5):
        for axes in itertools.combinations(range(4), count):
            assert_rounded(ckjit.reduce(x, "sum", axes), f64(x).sum(axes))


@pytest.mark.parametrize("op", ["mean", "norm2"])
@pytest.mark.parametrize(("shape", "axis"), [((2, 50003), 1), ((3000, 24), 0)])
def test_split_between_blocks(device, op, shape, axis):
    x = ckjit.tensor(values := normal(shape, FP16))
    options = Options(op, (axis,))
    problem = REDUCE.describe([x.layout], REDUCE.result([x.layout], None, options), options)
    instance = REDUCE.instances(problem, device.target)[0]
    assert len(instance.plan(problem, device.target, 1).launches) == 2
    check_reduction(x, values, op, axis)
    assert ckjit.reduce(values, op, axis).tobytes() == ckjit.reduce(values, op, axis).tobytes()


@pytest.mark.parametrize("axis", [0, 1])
def test_every_listed_instance(device, axis):
    x = ckjit.tensor(values := normal((70, 136), FP16))
    options = Options("sum", (axis,))
    problem = REDUCE.describe([x.layout], REDUCE.result([x.layout], None, options), options)
    instances = REDUCE.instances(problem, device.target)
    assert [each.width for each in instances] == [8, 1, 1]
    for instance in instances:
        check_reduction(x, values, "sum", axis, instance=instance.id)


def test_every_number_of_threads_to_an_output(device):
    for length in (1, 2, 7, 9, 33, 70, 130, 300, 600, 1100, 2100, 4200, 8300):
        x = integers((5, length), FP16)
        assert_rounded(ckjit.reduce(x, "sum", 1), f64(x).sum(1))
    for rows, columns in itertools.product((2, 9, 40, 300, 1100), (8, 16, 40, 264)):
        x = integers((rows, columns), FP16)
        assert_rounded(ckjit.reduce(x, "sum", 0), f64(x).sum(0))


def test_any_views_axes_and_types(device):
    @settings(max_examples=5 if device.is_simulated else 80 if device.is_fast else 30)
    @given(st.data(), st.sampled_from(list(REFERENCES)), st.sampled_from(FLOATS), st.booleans())
    def agrees(data, op, dtype, keepdims):
        shape = data.draw(st.lists(st.sampled_from([1, 2, 3, 8, 13, 16]), min_size=1, max_size=4))
        steps = st.sampled_from([1, 1, 1, 2, -1])
        index = tuple(slice(None, None, data.draw(steps)) for _ in shape)
        order = data.draw(st.permutations(range(len(shape))))
        axes = tuple(data.draw(st.sets(st.sampled_from(range(len(shape))))))
        values = normal(shape, dtype)
        view = ckjit.tensor(values)[index].transpose(order)
        check_reduction(view, values[index].transpose(order), op, axes, keepdims)

    agrees()


@pytest.mark.parametrize("axis", [0, 1])
def test_misaligned_after_aligned(device, axis):
    values = integers((24, 72), FP16)
    for placement in [{}, *({"offset": offset} for offset in range(1, 8)), {"pitch": 1025}]:
        shape = (1, 72) if axis == 0 else (24, 1)
        out = Placed(np.full(shape, np.nan, FP16), **placement)
        ckjit.reduce(Placed(values, **placement).tensor, "sum", axis, keepdims=True, out=out.tensor)
        assert_rounded(out.tensor, f64(values).sum(axis, keepdims=True))
        out.assert_guards_intact()


@pytest.mark.parametrize("op", ["min", "max"])
def test_nan_propagates_and_infinity_is_a_value(device, op):
    x = np.ones((6, 4200), FP16)
    x[0, 1] = x[1, 2077] = x[2, -1] = np.nan
    x[3], x[4] = -np.inf, np.inf
    assert_rounded(ckjit.reduce(x, op, 1), REFERENCES[op](f64(x), axis=1))


def test_accumulates_in_fp32(device):
    x = np.full((2, 4000), 300, FP16)
    assert_rounded(ckjit.reduce(x, "mean", 1), [300, 300])
    assert_close(ckjit.reduce(x, "norm2", 1), np.full(2, 300 * 4000**0.5))
    assert_rounded(ckjit.reduce(x, "sum", 1, dtype="fp32"), [1.2e6, 1.2e6])


@pytest.mark.parametrize("rows", [70, 3000])
def test_alpha_and_beta(device, rows):
    x, previous = normal((rows, 24), FP16), normal((24,), FP16)
    out = previous.copy()
    assert ckjit.reduce(x, "mean", 0, alpha=2, beta=0.5, out=out) is out
    assert_close(out, 2 * f64(x).mean(0) + 0.5 * f64(previous))


def test_empty_axes(device):
    empty = np.empty((3, 0), FP16)
    assert_rounded(ckjit.reduce(empty, "sum", 1), np.zeros(3))
    assert np.isnan(ckjit.reduce(empty, "mean", 1)).all()
    assert ckjit.reduce(empty, "max", 0).shape == (0,)


def test_all_axes_by_default(device):
    x = integers((5, 16), FP16)
    assert_rounded(ckjit.reduce(x), f64(x).sum())
    assert_rounded(ckjit.reduce(np.float16(3)), 3.0)


def test_out_may_lie_inside_the_input(device):
    x = ckjit.tensor(values := integers((600, 600), FP16))
    ckjit.reduce(x, "sum", 1, out=x[-1])
    assert_rounded(x[-1], f64(values).sum(1))


def test_aliases_letter_case_and_negative_axes():
    x = integers((4, 16), FP16)
    assert_rounded(ckjit.reduce(x, "ADD", [-1]), f64(x).sum(1))
    assert_rounded(ckjit.reduce(x, "avg", np.int64(-1)), f64(x).mean(1))


@pytest.mark.gpu
def test_past_four_billion_elements(large_place, torch):
    x = torch.zeros((2**22 + 3, 1024), device=large_place, dtype=torch.float16)
    x[-1, -1], x[2**21 + 1, 5] = 5, 3
    assert ckjit.reduce(x, "sum").item() == 8
    assert torch.equal(ckjit.reduce(x, "max", 0), x.amax(0))
    assert torch.equal(ckjit.reduce(x, "max", 1), x.amax(1))
    assert torch.equal(
        ckjit.reduce(x.view(-1, 2), "max", 1)[-2:].cpu(), torch.tensor([0.0, 5.0]).half()
    )

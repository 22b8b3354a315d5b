"""Shapes, strides and algorithms. test_reduce_ops.py has the ops and their types."""

import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ckjit
from ckjit.core import axes
from ckjit.ops.reduce.reducers import OPS
from ckjit.rows import strategies
from tests.ops.references import reduced
from tests.support import (
    FLOATS,
    FP16,
    FP32,
    FP64,
    Placed,
    assert_close,
    assert_rounded,
    f64,
    instances_of,
    integers,
    normal,
    request_of,
)


def ids_for(x, op, axis, device):
    return [each.id for each in instances_of(request_of("reduce", x, op, axis), device.target)]


@pytest.mark.parametrize("algorithm", strategies.ALGORITHMS)
@pytest.mark.parametrize(
    ("shape", "axis"), [((3, 5003), 1), ((700, 72), 0)], ids=["rows", "columns"]
)
def test_every_algorithm(device, algorithm, shape, axis):
    x, previous = integers(shape, FP32), integers((shape[1 - axis],), FP32)
    out = previous.copy()
    assert ckjit.reduce(x, "sum", axis, alpha=2, beta=0.5, out=out, instance=algorithm) is out
    assert_rounded(out, 2 * f64(x).sum(axis) + 0.5 * previous)
    out[...] = np.nan
    ckjit.reduce(x, "sum", axis, out=out, instance=algorithm)
    assert_rounded(out, f64(x).sum(axis))


def test_an_atomic_mean_in_fp64(device):
    x = normal((3, 5003), FP64)
    np.testing.assert_allclose(ckjit.reduce(x, "mean", 1, instance="atomic"), x.mean(1), atol=1e-15)


AWKWARD = {
    "tiny-rows": ((1501, 3), (1,), "staged"),
    "short-rows": ((333, 49), (1,), "staged"),
    "tiny-middle": ((400, 7, 3), (1,), "staged"),
    "two-tiny-axes": ((300, 3, 5, 3), (1, 3), "staged"),
    "tiny-outer": ((3, 2503), (0,), "gather"),
    "narrow-columns": ((9001, 3), (0,), "regrouped"),
    "odd-columns": ((1003, 515), (0,), "regrouped"),
    "batched-narrow-columns": ((3, 2001, 5), (1,), "regrouped"),
    "small-planes": ((301, 5, 7), (0, 2), "regrouped"),
    "odd-planes": ((3, 5, 1001), (0, 2), "regrouped"),
}


@pytest.mark.two_cards
@pytest.mark.parametrize("name", AWKWARD)
def test_awkward_shapes_have_instances_of_their_own(device, name):
    shape, axis, word = AWKWARD[name]
    x = ckjit.tensor(values := normal(shape, FP16))
    for op in ("argmax", "var") if device.is_fast else ("argmax",):
        ids = [id for id in ids_for(x, op, axis, device) if word in id]
        assert ids
        for id in ids if device.is_fast else ids[:1]:
            result = ckjit.reduce(x, op, axis, instance=id).numpy()
            (assert_close if op == "var" else assert_rounded)(result, reduced(values, op, axis))


@pytest.mark.two_cards
@pytest.mark.parametrize("axis", [0, 1])
def test_every_listed_instance(device, axis):
    x = ckjit.tensor(values := integers((150, 136), FP16))
    for id in ids_for(x, "sum", axis, device):
        assert_rounded(ckjit.reduce(x, "sum", axis, instance=id), f64(values).sum(axis))


@pytest.mark.two_cards
def test_every_set_of_axes(device):
    x = integers((3, 5, 4, 16), FP16)
    for count in range(5):
        for axis in itertools.combinations(range(4), count):
            assert_rounded(ckjit.reduce(x, "sum", axis), f64(x).sum(axis))


@pytest.mark.two_cards
def test_twelve_axes_that_do_not_merge(device):
    x = normal((2,) * 11 + (3,), FP32)
    assert_rounded(
        ckjit.reduce(x, "argmin", range(0, 12, 2)), reduced(x, "argmin", range(0, 12, 2))
    )


@pytest.mark.two_cards
def test_every_number_of_threads_to_an_output(device):
    for length in (1, 2, 9, 33, 64, 130, 304, 600, 1100, 2100, 4200, 8300, 50003):
        x = integers((5, length), FP16)
        assert_rounded(ckjit.reduce(x, "sum", 1), f64(x).sum(1))
    for rows, columns in itertools.product((2, 9, 40, 300, 1100), (8, 16, 40, 264)):
        x = integers((rows, columns), FP16)
        assert_rounded(ckjit.reduce(x, "sum", 0), f64(x).sum(0))


@pytest.mark.two_cards
def test_any_views_axes_ops_and_instances(device):
    @settings(max_examples=8 if device.is_simulated else 60 if device.is_fast else 30)
    @given(st.data(), st.sampled_from(OPS), st.sampled_from(FLOATS), st.booleans())
    def agrees(data, op, dtype, keepdims):
        shape = data.draw(st.lists(st.sampled_from([1, 2, 3, 8, 13, 16]), min_size=1, max_size=4))
        steps = st.sampled_from([1, 1, 1, 2, -1])
        index = tuple(slice(None, None, data.draw(steps)) for _ in shape)
        order = data.draw(st.permutations(range(len(shape))))
        axis = tuple(data.draw(st.sets(st.sampled_from(range(len(shape))))))
        values = np.sign(normal(shape, dtype)) if op == "prod" else integers(shape, dtype)
        view = ckjit.tensor(values)[index].transpose(order)
        instance = data.draw(st.sampled_from(ids_for(view, op, axis, device)))
        result = ckjit.reduce(view, op, axis, keepdims=keepdims, instance=instance)
        expected = reduced(values[index].transpose(order), op, axis, keepdims)
        (assert_rounded if op.startswith("arg") else assert_close)(result, expected)

    agrees()


@pytest.mark.two_cards
def test_broadcast_axes(device):
    x = np.broadcast_to(integers((1, 40), FP32), (30, 40))
    assert_rounded(ckjit.reduce(x, "sum", 0), x.sum(0))
    assert_rounded(ckjit.reduce(x, "argmax"), x.argmax())


@pytest.mark.two_cards
@pytest.mark.parametrize(
    ("shape", "axis"), [((24, 72), 0), ((24, 72), 1), ((4, 72), 0), ((900, 5), 1)]
)
def test_misaligned_after_aligned(device, shape, axis):
    values = integers(shape, FP16)
    expected = f64(values).sum(axis, keepdims=True)
    for placement in [{}, *({"offset": offset} for offset in range(1, 8)), {"pitch": 1025}]:
        for of_x, of_out in ((placement, {}), ({}, placement)):
            out = Placed(np.full(expected.shape, np.nan, FP16), **of_out)
            ckjit.reduce(Placed(values, **of_x).tensor, "sum", axis, keepdims=True, out=out.tensor)
            assert_rounded(out.tensor, expected)
            out.assert_guards_intact()


@pytest.mark.two_cards
def test_64_bit_offsets_and_indices(device, monkeypatch):
    monkeypatch.setattr(axes, "_NARROW_LIMIT", 0)
    for shape, axis in [((7, 11, 13, 48), (1, 3)), ((1103, 11), (0,)), ((1109, 5), (1,))]:
        x = ckjit.tensor(values := normal(shape, FP32))
        id = ids_for(x, "argmax", axis, device)[-1 if axis == (0,) else 0]
        assert "_wide" in id
        assert_rounded(
            ckjit.reduce(x, "argmax", axis, instance=id), reduced(values, "argmax", axis)
        )


@pytest.mark.two_cards
def test_more_blocks_than_a_grid_can_have(device, monkeypatch):
    monkeypatch.setattr(strategies, "max_grid_x", lambda threads: 2)
    for shape, axis in [((37, 1032), 1), ((41, 1032), 0), ((9001, 5), 1)]:
        x = integers(shape, FP16)
        assert_rounded(ckjit.reduce(x, "sum", axis), f64(x).sum(axis))


@pytest.mark.hardware
def test_the_same_bits_on_every_run(device):
    x = ckjit.tensor(normal((3000, 1001), FP32))
    for axis in (0, None):
        assert len({ckjit.reduce(x, "sum", axis).numpy().tobytes() for _ in range(5)}) == 1


@pytest.mark.two_cards
def test_empty_axes(device):
    empty = np.empty((3, 0), FP16)
    assert_rounded(ckjit.reduce(empty, "sum", 1), np.zeros(3))
    assert_rounded(ckjit.reduce(empty, "prod", 1), np.ones(3))
    assert np.isnan(ckjit.reduce(empty, "mean", 1)).all()
    assert np.isnan(ckjit.reduce(empty, "var", 1)).all()
    assert_rounded(ckjit.reduce(empty, "sum", 1, beta=2, out=np.ones(3, FP16)), [2, 2, 2])
    assert ckjit.reduce(empty, "max", 0).shape == (0,)


@pytest.mark.two_cards
def test_all_axes_by_default(device):
    x = integers((5, 16), FP16)
    assert_rounded(ckjit.reduce(x), f64(x).sum())
    assert_rounded(ckjit.reduce(np.float16(3)), 3.0)


@pytest.mark.two_cards
def test_out_may_lie_inside_the_input(device):
    x = ckjit.tensor(values := integers((600, 600), FP16))
    ckjit.reduce(x, "sum", 1, out=x[-1])
    assert_rounded(x[-1], f64(values).sum(1))


def test_aliases_letter_case_and_negative_axes():
    x = integers((4, 16), FP16)
    assert_rounded(ckjit.reduce(x, "ADD", [-1]), f64(x).sum(1))
    assert_rounded(ckjit.reduce(x, "avg", np.int64(-1)), f64(x).mean(1))
    assert_rounded(ckjit.reduce(x[:, :4], " Mul ", 1), f64(x[:, :4]).prod(1))

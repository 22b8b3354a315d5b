"""What is particular to elementwise and rope. tests/conformance has the rest."""

import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ckjit
from ckjit.core.spec import Spec
from ckjit.targets import find_target
from tests.support import (
    BF16,
    FP16,
    FP32,
    GUARD,
    assert_close,
    assert_rounded,
    dense,
    f64,
    integers,
    normal,
    request_of,
)


@pytest.mark.parametrize(
    ("shape", "order", "dtype"),
    [
        ((72, 264), (1, 0), FP16),
        ((3, 37, 45), (0, 2, 1), FP32),
        ((2, 3, 40, 8), (0, 2, 3, 1), "uint8"),
    ],
)
def test_a_permute_moves_every_element(device, shape, order, dtype):
    x = np.random.default_rng(0).integers(0, 255, shape).astype(dtype)
    out = ckjit.empty([shape[axis] for axis in order], dtype)
    ckjit.elementwise("x", {"x": ckjit.tensor(x).transpose(order)}, out=out)
    np.testing.assert_array_equal(out.numpy(), x.transpose(order))


@pytest.mark.cpu_and_one_card
def test_any_views_broadcasts_and_instances(device, thorough):
    @settings(max_examples=40 if thorough else 6)
    @given(st.lists(st.sampled_from([1, 3, 8, 21, 40]), max_size=3), st.data())
    def check(shape, data):
        def view(values):
            """With its axes in any order in memory, and perhaps off a vector's boundary."""
            order, lead = (
                data.draw(st.permutations(range(values.ndim))),
                data.draw(st.sampled_from([0, 8, 1])),
            )
            whole = ckjit.tensor(
                np.append(np.full(lead, GUARD, values.dtype), values.transpose(order))
            )
            stored = whole[lead:].reshape([values.shape[axis] for axis in order])
            return stored.transpose(tuple(map(int, np.argsort(order))))

        narrow = [data.draw(st.sampled_from([size, 1])) for size in shape]
        x, y = np.asarray(integers(shape, FP16)), np.asarray(integers(narrow, FP32, 1))
        inputs = {"x": view(x), "y": view(y), "s": 2}
        for instance in ckjit.instances("elementwise", "x * s + y", inputs, out=(out := view(x))):
            ckjit.elementwise("x * s + y", inputs, out=out, instance=instance)
            assert_rounded(out, f64(x) * 2 + y)

    check()


@pytest.mark.every_card
def test_a_gated_activation_in_place_with_elements_after_the_last_vector(device):
    a, b = normal((4099,), BF16), normal((4099,), BF16, 1)
    gate = ckjit.tensor(a)
    ckjit.elementwise("activation::silu(a) * b", {"a": gate, "b": b}, out=gate)
    assert_close(gate, f64(a) / (1 + np.exp(-f64(a))) * f64(b))


@pytest.mark.two_cards
def test_integers_stay_exact_and_casts_saturate(device):
    big = np.array([2**62 + 1, -7, 5], np.int64)
    assert ckjit.elementwise("a / 2 + b", {"a": big, "b": np.array(1, np.int8)}).tolist() == [
        2**61 + 1,
        -2,
        3,
    ]
    floats = np.array([1e9, -1e9, np.nan, -2.7], FP32)
    assert ckjit.elementwise("x", {"x": floats}, dtype="int8").tolist() == [127, -128, 0, -2]


def test_types_are_promoted_as_in_pytorch(torch):
    names = ["float16", "bfloat16", "float32", "float64", "int8", "uint8", "int32", "int64", "bool"]
    for a, b in itertools.combinations_with_replacement(names, 2):
        request = request_of("elementwise", "a + b", {"a": dense((2,), a), "b": dense((2,), b)})
        found = Spec.of(request, find_target("cpu")).results["out"].dtype
        assert getattr(torch, found.full_name) == torch.promote_types(
            *(getattr(torch, it) for it in (a, b))
        )


def test_many_shapes_each_keep_a_fast_path(general_calls):
    arrays = [ckjit.tensor(np.ones(size, FP32)) for size in range(8, 200, 8)]
    for x in arrays * 3:
        ckjit.elementwise("x", {"x": x})
    assert len(general_calls) == 2 * len(arrays)


@pytest.mark.parametrize(
    ("expression", "inputs", "message"),
    [
        ("s", {"s": 2}, "no array"),
        (" ", {"x": np.ones(2)}, "blank"),
        ("x + y", {"x": np.ones(2), "y": np.ones(3)}, "does not broadcast"),
        ("x + y", {"x": np.ones(2, "u8"), "y": np.ones(2, "i1")}, "no common type"),
        ("x * s", {"x": np.arange(2), "s": 0.5}, "every array holds integers; give dtype"),
        ("x +", {"x": np.ones(2)}, "expression:[12]"),
    ],
)
def test_a_mistake_is_named(expression, inputs, message):
    with pytest.raises(ckjit.Error, match=message):
        ckjit.elementwise(expression, inputs)


@pytest.mark.parametrize(
    ("pairs", "interleaved", "step"), [(32, False, 1), (32, True, 1), (10, False, 1), (5, True, -1)]
)
def test_rope_in_place_in_a_fused_projection(device, pairs, interleaved, step):
    projection, angles = normal((9, 3, 6, 64), BF16), normal((9, 1, pairs), FP32)
    whole, cos, sin = ckjit.tensor(projection), np.cos(angles), np.sin(angles)
    x = whole[:, 1, :, ::step]
    ckjit.rope(x, cos, sin, interleaved=interleaved, out=x)

    exact = f64(projection)
    rotated = exact[:, 1, :, ::step][..., : 2 * pairs]
    a, b = (rotated[..., ::2], rotated[..., 1::2]) if interleaved else np.split(rotated, 2, -1)
    turned = (a + 1j * b) * (f64(cos) + 1j * f64(sin))
    a[...], b[...] = turned.real, turned.imag
    assert_close(whole, exact, 1e-6)


@pytest.mark.cpu_and_one_card
@pytest.mark.parametrize("interleaved", [False, True])
def test_rope_with_angles_for_each_element(device, interleaved):
    x, cos, sin = (normal(it, BF16, seed) for seed, it in enumerate([(3, 5, 32), (5, 32), (5, 32)]))
    pairs = f64(x).reshape(3, 5, *((16, 2) if interleaved else (2, 16)))
    a, b = np.split(pairs, 2, axis := -1 if interleaved else -2)
    exact = f64(x) * f64(cos) + np.concatenate([-b, a], axis).reshape(x.shape) * f64(sin)
    assert_close(ckjit.rope(x, cos, sin, interleaved=interleaved), exact, 1e-6)


def test_rope_names_too_many_angles():
    x = np.ones((4, 8), FP32)
    with pytest.raises(ValueError, match="one value for each rotated pair"):
        ckjit.rope(x, x[:, :6], x[:, :6])

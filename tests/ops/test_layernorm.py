import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ckjit
from ckjit.arrays.call import Call
from ckjit.core import axes
from tests.ops.references import ACTIVATIONS, standardised
from tests.support import (
    BF16,
    FLOATS,
    FP16,
    FP32,
    FP64,
    Placed,
    assert_close,
    assert_rounded,
    f64,
    instances_of,
    normal,
    problem_of,
    request_of,
)


def operands(shape, dtype):
    """x, a residual, a weight and a bias."""
    shapes = (shape, shape, shape[-1:], shape[-1:])
    return [normal(each, dtype, seed) for seed, each in enumerate(shapes)]


@pytest.mark.parametrize("algorithm", ["resident", "chunked", "split"])
@pytest.mark.parametrize("norm", [ckjit.layernorm, ckjit.rmsnorm])
def test_every_algorithm_with_the_sum_and_the_statistics(device, norm, algorithm):
    x, residual, weight, bias = operands((3, 2056 if algorithm == "resident" else 35_000), FP16)
    total = np.empty_like(x)
    y, *statistics = norm(
        x,
        weight,
        bias=bias,
        residual=residual,
        residual_out=total,
        return_stats=True,
        instance=algorithm,
    )
    standard, *expected = standardised(f64(x) + f64(residual), 1, centred=norm is ckjit.layernorm)
    assert_close(y, standard * f64(weight) + f64(bias))
    assert_rounded(total, f64(x) + f64(residual))
    assert len(statistics) == (2 if norm is ckjit.layernorm else 1)
    for found, exact in zip(statistics[::-1], expected[::-1], strict=False):
        assert found.dtype == FP32
        assert_close(found, exact, 1e-6)


@pytest.mark.two_cards
@pytest.mark.parametrize("length", [1, 3, 16, 100, 769, 4096, 33_001])
def test_row_lengths(device, length):
    x, _, weight, bias = operands((2 if length > 4096 else 131, length), BF16)
    assert_close(ckjit.layernorm(x, weight, bias), standardised(x, 1)[0] * f64(weight) + f64(bias))


@pytest.mark.two_cards
@pytest.mark.parametrize("length", [7, 15, 22])
def test_short_rows_are_stored_together(device, length):
    x, residual, _, _ = operands((1003, length), FP16)
    out, total = (Placed(np.full(x.shape, np.nan, dtype)) for dtype in (FP16, FP32))
    arrays = {"residual": ckjit.tensor(residual), "out": out.tensor, "residual_out": total.tensor}
    request = request_of("layernorm", ckjit.tensor(x), **arrays)
    listed = instances_of(request, device.target)
    instance = next(each for each in listed if each.tiling.gathers_short_rows(problem_of(request)))
    ckjit.layernorm(x, **arrays, instance=instance)
    assert_close(out.tensor, standardised(f64(x) + residual, 1)[0])
    assert_rounded(total.tensor, f64(x) + residual)
    out.assert_guards_intact()
    total.assert_guards_intact()


@pytest.mark.two_cards
@pytest.mark.parametrize("axis", [0, 1])
def test_every_listed_instance(device, axis):
    x = ckjit.tensor(values := normal((45, 136), FP32))
    for instance in instances_of(request_of("layernorm", x, axis=axis), device.target):
        assert_close(
            ckjit.layernorm(x, axis=axis, instance=instance), standardised(values, axis)[0]
        )


@pytest.mark.two_cards
def test_any_views_axes_and_types(device):
    @settings(max_examples=6 if device.is_simulated else 60 if device.is_fast else 20)
    @given(st.data(), st.lists(st.sampled_from([*FLOATS, FP64]), min_size=4, max_size=4))
    def agrees(data, types):
        shape = data.draw(st.lists(st.sampled_from([1, 2, 3, 8, 13, 16]), min_size=1, max_size=4))
        axis = tuple(sorted(data.draw(st.sets(st.sampled_from(range(len(shape))), min_size=1))))

        def view(shape, dtype, seed):
            order = data.draw(st.permutations(range(len(shape))))
            steps = [data.draw(st.sampled_from([1, 1, 1, 2, -1])) for _ in shape]
            stored = normal([shape[at] * abs(steps[at]) for at in order], dtype, seed)
            index = tuple(slice(None, None, step) for step in steps)
            return ckjit.tensor(stored).transpose(np.argsort(order))[index]

        x, residual = view(shape, types[0], 0), view(shape, types[1], 1)
        weight = view([shape[at] for at in axis], types[2], 2)
        y = ckjit.layernorm(x, weight, residual=residual, axis=axis, eps=0.1, dtype=types[3])
        kept = [at for at in range(len(shape)) if at not in axis]
        standard = standardised(f64(x) + f64(residual), axis, 0.1)[0]
        assert_close(y, standard * np.expand_dims(f64(weight), kept))

    agrees()


@pytest.mark.two_cards
@pytest.mark.parametrize("name", ["x", "residual", "weight", "bias", "out", "residual_out"])
def test_misaligned_after_aligned(device, name):
    x, residual, weight, bias = operands((9, 72), FP16)
    blank = np.full_like(x, np.nan)
    values = {"x": x, "residual": residual, "weight": weight[None], "bias": bias[None]}
    values |= {"out": blank, "residual_out": blank}
    total = f64(x) + f64(residual)
    for placement in [{}, *({"offset": offset} for offset in range(1, 8)), {"pitch": 1025}]:
        placed = {
            each: Placed(values[each], **(placement if each == name else {})) for each in values
        }
        arrays = {
            each: it.tensor[0] if len(it.tensor) == 1 else it.tensor for each, it in placed.items()
        }
        ckjit.layernorm(**arrays)
        assert_close(arrays["out"], standardised(total, 1)[0] * f64(weight) + f64(bias))
        assert_rounded(arrays["residual_out"], total)
        placed["out"].assert_guards_intact()
        placed["residual_out"].assert_guards_intact()


@pytest.mark.two_cards
@pytest.mark.parametrize("algorithm", ["resident", "chunked", "split"])
def test_a_large_mean_and_constant_rows(device, algorithm):
    x = normal((3, 1000 if algorithm == "resident" else 20_000), FP32) + 1e4
    x[1], x[2] = 1e4 / 3, 0
    y = ckjit.layernorm(x, instance=algorithm)
    assert_close(y, standardised(x, 1)[0], 3e-3)
    assert not y[1:].any()
    assert_close(ckjit.rmsnorm(x, instance=algorithm), standardised(x, 1, centred=False)[0])


@pytest.mark.two_cards
@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_activations(device, activation):
    bias = np.concatenate([np.linspace(-8, 8, 120), [-300, -30, -1e-3, -1e-6, 0, 0.09, 30, 300]])
    for dtype, tolerance in [(FP32, 1e-6), (FP64, 1e-14)][
        : 1 + ("tanh" in activation or activation == "gelu")
    ]:
        if dtype == FP64 and device.target.name == "gfx950":
            continue  # The plain clang that builds it has no math library.
        values = bias.astype(dtype)
        y = ckjit.layernorm(np.zeros_like(values), bias=values, activation=activation)
        np.testing.assert_allclose(y, ACTIVATIONS[activation](f64(values)), tolerance, tolerance)


def test_a_prologue_an_activation_and_an_epilogue(device):
    x, residual, weight, per_column = operands((9, 72), FP16)
    inputs = {"gain": per_column, "keep": normal((9, 72), FP32) > 0, "row": normal((9, 1), FP32)}
    for scale in (0.5, np.float32(3)):
        before = ckjit.cache.stats().compiles
        y = ckjit.rmsnorm(
            x,
            weight,
            residual=residual,
            prologue="\ufeffx * gain * keep // as in dropout\r\n",
            activation=" ReLU ",
            epilogue="fmaxf(y, row) * scale + gain",
            inputs=inputs | {"scale": scale},
        )
        standard = standardised(f64(x) * per_column * inputs["keep"] + residual, 1, centred=False)[
            0
        ]
        assert_close(y, np.maximum((standard * weight).clip(0), inputs["row"]) * scale + per_column)
    assert ckjit.cache.stats().compiles == before


@pytest.mark.two_cards
def test_a_bad_expression_points_at_its_text(device):
    with pytest.raises(ckjit.CompileError, match=r"(?s)epilogue[:(]1.*nonesuch"):
        ckjit.layernorm(np.ones((2, 8), FP32), epilogue="y * nonesuch")


@pytest.mark.two_cards
@pytest.mark.parametrize("algorithm", ["resident", "chunked", "split"])
def test_in_place_with_no_copy(device, algorithm, monkeypatch):
    values, added, weight, bias = operands((3, 2056 if algorithm == "resident" else 35_000), FP16)
    x, residual = ckjit.tensor(values), ckjit.tensor(added)
    monkeypatch.delattr(Call, "private_copy")
    ckjit.layernorm(
        x, weight, bias, residual=residual, residual_out=residual, out=x, instance=algorithm
    )
    assert_close(x, standardised(f64(values) + added, 1)[0] * weight + bias)
    assert_rounded(residual, f64(values) + added)


@pytest.mark.two_cards
def test_other_overlaps(device):
    values = normal((300, 64), FP32)
    x = ckjit.tensor(values)
    ckjit.layernorm(x[:-1], out=x[1:])
    assert_close(x[1:], standardised(values[:-1], 1)[0])

    x, halves = ckjit.tensor(values), ckjit.tensor(np.zeros((300, 2, 64), FP32))
    ckjit.layernorm(x, out=halves[:, 0], residual_out=halves[:, 1])
    assert_close(halves, np.stack([standardised(values, 1)[0], values], 1))

    y = ckjit.layernorm(x, residual=x, residual_out=x, epilogue="old", inputs={"old": x})
    assert_rounded(y, values)


@pytest.mark.two_cards
def test_64_bit_offsets(device, monkeypatch):
    monkeypatch.setattr(axes, "_NARROW_LIMIT", 0)
    x = normal((5, 7, 11, 16), FP32)
    assert_close(ckjit.layernorm(x, axis=(1, 3)), standardised(x, (1, 3))[0])


@pytest.mark.two_cards
def test_more_blocks_than_a_grid_can_have(device, monkeypatch):
    monkeypatch.setattr("ckjit.rows.tiling.max_grid_x", lambda threads: 2)
    x = normal((13, 1032), FP32)
    assert_close(ckjit.layernorm(x), standardised(x, 1)[0])


@pytest.mark.two_cards
def test_a_single_row_with_a_wider_residual(device):
    x, residual = normal((16,), FP16), normal((16,), FP32)
    assert_close(ckjit.layernorm(x, residual=residual), standardised(f64(x) + residual, 0)[0])


@pytest.mark.two_cards
def test_empty_arrays(device):
    assert ckjit.layernorm(np.empty((0, 8), FP32)).shape == (0, 8)
    y, mean, inv_std = ckjit.layernorm(np.empty((3, 0), FP32), return_stats=True)
    assert y.shape == (3, 0)
    assert np.isnan([mean, inv_std]).all()


@pytest.mark.hardware
def test_agrees_with_pytorch(device, place, torch):
    x, residual, weight, bias = (
        torch.tensor(each).to(place) for each in operands((2, 9, 72), FP32)
    )
    functional = torch.nn.functional
    expected = functional.layer_norm(x + residual, (72,), weight, bias)
    torch.testing.assert_close(ckjit.layernorm(x, weight, bias, residual=residual), expected)
    torch.testing.assert_close(
        ckjit.rmsnorm(x, weight), functional.rms_norm(x, (72,), weight, 1e-5)
    )

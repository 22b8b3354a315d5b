"""What is particular to softmax. tests/conformance has the rest."""

import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ckjit
from tests.ops.references import standardised
from tests.support import (
    BF16,
    FP16,
    FP32,
    ROOT,
    assert_close,
    f64,
    instances_of,
    normal,
    problem_of,
    request_of,
)


def exact(x, axis=-1, log=False):
    with np.errstate(invalid="ignore", divide="ignore"):
        logs = f64(x) - np.logaddexp.reduce(f64(x), axis, keepdims=True)
    return logs if log else np.exp(logs)


@pytest.mark.two_cards
@pytest.mark.parametrize("algorithm", ["resident", "chunked", "split"])
@pytest.mark.parametrize("log", [False, True])
def test_masked_huge_and_missing_values(device, algorithm, log):
    x = normal((7, 4096 if algorithm == "resident" else 40_000), FP32)
    x[1, :-3], x[2, 5:] = -np.inf, -np.inf
    x[3] = x[3] * 8 - 30_000
    x[4], x[5, 77], x[6, -1] = -np.inf, np.nan, np.inf
    found = ckjit.softmax(x, log=log, instance=algorithm)
    assert np.isnan(found[4:]).all()
    np.testing.assert_allclose(found[:4], exact(x[:4], log=log), 1e-5, 2e-6 if log else 1e-30)


@pytest.mark.hardware
def test_any_views_axes_and_types(device, thorough):
    @settings(max_examples=30 if thorough else 5)
    @given(st.lists(st.sampled_from([1, 3, 16, 50]), min_size=1, max_size=3), st.data())
    def check(shape, data):
        dtype, step = (
            data.draw(st.sampled_from([FP16, BF16, FP32])),
            data.draw(st.sampled_from([1, -2])),
        )
        axis, log = data.draw(st.integers(-len(shape), len(shape) - 1)), data.draw(st.booleans())
        x = ckjit.tensor(normal(shape, dtype))[::step].transpose(
            data.draw(st.permutations(range(len(shape))))
        )
        assert_close(ckjit.softmax(x, axis, log=log), exact(x, axis, log), 1e-6)

    check()


@pytest.mark.every_card
def test_a_scale_and_a_mask_in_place(device):
    values, keep = normal((2, 9, 40), FP16), np.tri(9, 40, dtype=bool)
    x, fused = ckjit.tensor(values), {"s": 0.5, "keep": keep}
    ckjit.softmax(x, log=True, prologue="keep ? x * s : -INFINITY", inputs=fused, out=x)
    assert_close(x, exact(np.where(keep, f64(values) / 2, -np.inf), log=True))


def test_empty_arrays():
    for shape in ((0, 5), (5, 0)):
        assert ckjit.softmax(np.ones(shape, FP32)).shape == shape


@pytest.mark.hardware
def test_it_agrees_with_pytorch_under_autocast_too(device, place, torch):
    x = torch.tensor(normal((12, 200), FP16), device=place)
    compiled = torch.compile(ckjit.torch.softmax, fullgraph=True, backend="aot_eager")
    for is_on in (False, True):
        with torch.autocast(x.device.type, torch.float16, enabled=is_on):
            for function in (ckjit.torch.softmax, compiled):
                torch.testing.assert_close(function(x), torch.softmax(x, -1))


def test_the_code_on_its_page_runs():
    (code,) = re.findall(r"```python\n(.*?)```", (ROOT / "docs/softmax.md").read_text(), re.DOTALL)
    exec(code, names := {})
    assert_close(names["weights"].sum(-1), np.ones((2, 8)))


@pytest.mark.parametrize(
    ("length", "dtype", "algorithm"),
    [
        (263, BF16, "resident"),
        (5003, FP32, "resident"),
        (32_769, FP16, "chunked"),
        (8195, BF16, "split"),
    ],
)
def test_rows_that_start_anywhere_both_ways_in_place(device, length, dtype, algorithm):
    values, dy, mask = (
        normal((9, length), dtype),
        normal((9, length), dtype, 1),
        normal((length,), FP32),
    )
    y = ckjit.tensor(values)
    fused = {"prologue": "x + mask", "inputs": {"mask": mask}, "out": y}
    assert "peeled" in ckjit.instances("softmax", y, **fused)[0].id
    ckjit.softmax(y, **fused, instance=algorithm)
    assert_close(y, exact(f64(values) + mask), 1e-7)
    expected = f64(y) * (f64(dy) - (f64(dy) * f64(y)).sum(-1, keepdims=True))
    assert_close(ckjit.softmax_backward(dy, y, out=y, instance=algorithm), expected, 1e-7)


@pytest.mark.parametrize(
    ("shape", "algorithm"),
    [((3, 61, 24), "resident"), ((1, 4500, 8), "chunked"), ((1, 4500, 8), "split")],
    ids=str,
)
def test_16_bit_vectors_across_rows_both_ways_in_place(device, shape, algorithm):
    values, dy = normal(shape, FP16), normal(shape, FP16, 1)
    request = request_of("softmax", y := ckjit.tensor(values), 1)
    instance = next(
        each
        for each in instances_of(request, device.target)
        if each.algorithm == algorithm and each.tiling.traded_arrays(problem_of(request))
    )
    ckjit.softmax(y, 1, out=y, instance=instance.id)
    assert_close(y, exact(values, 1), 1e-7)
    expected = f64(y) * (f64(dy) - (f64(dy) * f64(y)).sum(1, keepdims=True))
    assert_close(ckjit.softmax_backward(dy, y, 1, out=y, instance=algorithm), expected, 1e-7)


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("shape", "dtype"), [((300, 32768), BF16), ((9, 50257), FP16), ((3, 250_000), FP32)]
)
def test_every_cluster(device, shape, dtype):
    if device.target.name != "sm_90":
        pytest.skip("only Hopper has clusters")
    values = normal(shape, dtype)
    x, standard = ckjit.tensor(values), standardised(values, -1)[0]
    for op, expected, error in (("softmax", exact(values), 1e-7), ("layernorm", standard, 1e-4)):
        clusters = [each for each in ckjit.instances(op, x) if each.algorithm == "cluster"]
        assert clusters
        for instance in clusters:
            assert_close(getattr(ckjit, op)(x, instance=instance), expected, error)


@pytest.mark.two_cards
@pytest.mark.parametrize(("axis", "instance"), [(1, "blockwise"), (1, "twocall"), (0, None)])
def test_logsumexp_of_masked_huge_and_missing_values(device, axis, instance):
    x = normal((7, 3000), FP32)
    x[1, :-3], x[2], x[3] = -np.inf, -np.inf, x[3] * 8 - 30_000
    x[4, 9], x[5, 77], x[6, :2] = np.inf, np.nan, (np.inf, np.nan)
    with np.errstate(invalid="ignore"):
        expected = np.logaddexp.reduce(f64(x), 1)
    found = ckjit.reduce(x if axis else x.T.copy(), "logsumexp", axis, instance=instance)
    np.testing.assert_allclose(found, expected, 1e-6)

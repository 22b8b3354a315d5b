"""moe against a loop over each token's choices."""

import numpy as np
import pytest

import ckjit
from tests.ops.quantized import E4M3, Known, bytes_in_blocks, mxfp4, plain
from tests.support import BF16, FP16, FP32, assert_rounded, f64, normal

EXPERTS = {
    "plain": lambda shape: plain(shape, BF16),
    "mxfp4": lambda shape: mxfp4(shape, octaves=1),
    "fp8": lambda shape: bytes_in_blocks(shape, E4M3, (128, 128), octaves=1),
}


def routing(tokens, top, count, seed=0):
    """Some ids are out of range, with NaN for a weight, and some come twice."""
    random = np.random.default_rng([seed, tokens])
    experts = random.integers(-1, count + 1, (tokens, top))
    weights = random.choice([0.25, 0.5, 1], experts.shape).astype(FP32)
    return np.where((experts >= 0) & (experts < count), weights, np.nan).astype(FP32), experts


def looped(x, gate_up, down, weights, experts, between):
    """With relu, and each product rounded to the type `between`."""
    exact, inner = np.zeros(x.shape), down.shape[-1]
    for (token, choice), expert in np.ndenumerate(experts):
        if 0 <= expert < len(down):
            both = gate_up[expert] @ x[token]
            hidden = f64((np.maximum(both[:inner], 0) * both[inner:]).astype(between))
            exact[token] += weights[token, choice] * f64((down[expert] @ hidden).astype(between))
    return exact


def check(matrices, weights, experts, between=BF16, **options):
    out = np.full(matrices[0].exact.shape, np.nan, FP32)
    ckjit.moe(
        *(it.given for it in matrices), weights, experts, activation="relu", out=out, **options
    )
    exact = looped(*(it.exact for it in matrices), weights, experts, between)
    # A sum that is a little off in fp32 may round to the next value of `between`.
    np.testing.assert_allclose(out, exact, 0, 2.0**-7 * np.abs(exact).max(initial=0))
    assert np.count_nonzero(~np.isclose(out, exact, 1e-6, 0)) <= out.size // 20


@pytest.mark.parametrize("tokens", [3, 40])
@pytest.mark.parametrize("format", EXPERTS)
def test_experts_192_wide(device, format, tokens):
    """The up projection then starts in the middle of a block of fp8's scales."""
    matrices = (
        plain((tokens, 64), BF16),
        EXPERTS[format]((3, 384, 64)),
        EXPERTS[format]((3, 64, 192)),
    )
    check(matrices, *routing(tokens, 2, 3))


@pytest.mark.cpu_and_one_card
@pytest.mark.parametrize("tokens", [3, 40])
def test_quantised_tokens_are_gathered_with_their_scales(device, tokens):
    x = bytes_in_blocks((tokens, 256), E4M3, (1, 128), octaves=3)
    check((x, EXPERTS["fp8"]((2, 64, 256)), EXPERTS["plain"]((2, 256, 32))), *routing(tokens, 2, 2))


@pytest.mark.hardware
def test_n5_any_sizes_and_strides(device, thorough):
    random = np.random.default_rng(11)
    for seed in range(40 if thorough else 8):
        tokens, width, inner = random.choice([0, 1, 7, 24, 300], 3, p=[0.08, *[0.23] * 4]).tolist()
        count, top = random.choice([0, 1, 2, 5], 2, p=[0.1, 0.3, 0.3, 0.3]).tolist()
        shapes = (tokens, width), (count, 2 * inner, width), (count, width, inner)
        order = random.choice(["C", "F"])
        drawn = (plain(shape, FP32) for shape in shapes)
        weights, experts = (it.copy(order) for it in routing(tokens, top, count, seed))
        check([Known(it.given.copy(order), it.exact) for it in drawn], weights, experts, FP32)


@pytest.mark.cpu_and_one_card
def test_rows_that_vectors_cannot_read(device):
    shapes = (21, 45), (2, 38, 45), (2, 45, 19)
    weights, experts = routing(21, 3, 2)
    check([plain(shape, BF16) for shape in shapes], weights, experts.astype(np.int32))


@pytest.mark.hardware
def test_every_run_gives_the_same_bits_and_a_token_depends_on_no_other(device):
    shapes = (600, 64), (8, 96, 64), (8, 64, 48)
    arrays, (weights, experts) = [normal(it, FP16) / 4 for it in shapes], routing(600, 4, 8)
    first = ckjit.moe(*arrays, weights, experts)
    for _ in range(3):
        assert_rounded(ckjit.moe(*arrays, weights, experts), first)
    backwards = [each[::-1].copy() for each in (arrays[0], weights, experts)]
    assert_rounded(ckjit.moe(backwards[0], *arrays[1:], *backwards[1:])[::-1], first)


X, UP, DOWN = np.ones((2, 4), FP32), np.ones((3, 10, 4), FP32), np.ones((3, 4, 5), FP32)
IDS = np.zeros((2, 4), np.int32)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((X[None], UP, DOWN, X, IDS), r"x has the shape .*\(T, H\)"),
        ((X, UP.mT, DOWN, X, IDS), r"gate_up .*\(E, 2 I, 4\)"),
        ((X, UP, DOWN.mT, X, IDS), r"down .*\(3, 4, 5\)"),
        ((X, UP, DOWN, X, IDS[:1]), r"experts .*\(2, top\)"),
        ((X, UP, DOWN, X[:, :2], IDS), r"weights .*\(2, 4\)"),
        ((X, UP, DOWN, IDS, X), "weights is int32"),
    ],
)
def test_a_mistake_is_named(arguments, message):
    with pytest.raises(ckjit.Error, match=message):
        ckjit.moe(*arguments)

"""attention against its formula in PyTorch, forward and backward."""

import itertools
import math

import numpy as np
import pytest

import ckjit
from ckjit.core.spec import Spec
from ckjit.ops.catalogue import spec_of_call
from ckjit.targets import LISTED_TARGETS
from tests.support import BF16, FP16, FP32, dense, f64, in_pytorch, normal, request_of

# With one key, PyTorch's dq is exactly 0, and no sum in another order can match that.
LEAST_ERROR = {FP32: 1e-5, FP16: 1e-4, BF16: 1e-3}


def formula(
    torch,
    q,
    k,
    v,
    causal=False,
    scale=None,
    mask=None,
    window=None,
    softcap=None,
    sinks=None,
    seqlens_k=None,
):
    """Returns the result and lse, computed in q's type."""
    k, v = (each.repeat_interleave(q.shape[-3] // each.shape[-3], -3) for each in (k, v))
    logits = q @ k.mT * (q.shape[-1] ** -0.5 if scale is None else scale)
    logits = softcap * (logits / softcap).tanh() if softcap else logits
    queries, keys = logits.shape[-2:]
    lengths = keys if seqlens_k is None else seqlens_k[..., None, None, None]
    ahead = torch.arange(keys) - torch.arange(queries)[:, None]
    ahead = ahead if causal == "top_left" else ahead - (lengths - queries)
    left, right = (math.inf if each is None else each for each in window or (None, None))
    seen = (ahead >= -left) & (ahead <= (0 if causal else right)) & (torch.arange(keys) < lengths)
    if mask is not None:
        seen, logits = (seen & mask, logits) if mask.dtype == torch.bool else (seen, logits + mask)
    logits = logits.masked_fill(~seen, -math.inf)
    sink = logits.new_tensor(-math.inf) if sinks is None else sinks[:, None, None]
    logits = torch.cat([logits, sink.expand(*logits.shape[:-1], 1)], -1)
    is_empty = logits.isneginf().all(-1, keepdim=True)
    weights = logits.masked_fill(is_empty, 0).softmax(-1).masked_fill(is_empty, 0)
    return weights[..., :-1] @ v, logits.logsumexp(-1)


def both_ways(torch, arrays, dout, options, dtype=None):
    """Returns the formula's result, lse and gradients, as float64 arrays."""

    def tensor(array):
        found = in_pytorch(torch, array, "cpu") if isinstance(array, np.ndarray) else array
        return found.to(dtype) if dtype and getattr(found, "is_floating_point", bool)() else found

    leaves = [tensor(each).requires_grad_() for each in arrays]
    out, lse = formula(torch, *leaves, **{name: tensor(it) for name, it in options.items()})
    gradients = torch.autograd.grad(out, leaves, tensor(dout))
    return [each.detach().double().numpy() for each in (out, lse, *gradients)]


def run(arrays, dout, options, instance=None, backward=True):
    out, lse = ckjit.attention(*arrays, **options, return_lse=True, instance=instance)
    others = {name: it for name, it in options.items() if name != "sinks"}
    return [
        out,
        lse,
        *(ckjit.attention_backward(dout, *arrays, out, lse, **others) if backward else ()),
    ]


def check(torch, arrays, options=None, instance=None, backward=True, given=None):
    """The error is at most twice plain PyTorch's in the same type. `given` replaces the arrays."""
    options, dtype = options or {}, arrays[0].dtype
    dout = normal((*arrays[0].shape[:-1], arrays[2].shape[-1]), dtype, 9)
    exact, plain = (both_ways(torch, arrays, dout, options, it) for it in (torch.float64, None))
    found = run(given or arrays, dout, options, instance, backward)
    for name, ours, wanted, theirs in zip(
        ("out", "lse", "dq", "dk", "dv"), found, exact, plain, strict=False
    ):
        is_finite = np.isfinite(wanted)
        np.testing.assert_array_equal(f64(ours)[~is_finite], wanted[~is_finite], name)
        error, allowed = (
            abs(f64(it)[is_finite] - wanted[is_finite]).max(initial=0) for it in (ours, theirs)
        )
        least = LEAST_ERROR[dtype] * abs(wanted[is_finite]).max(initial=1)
        assert error <= 2 * allowed + least, name
    return found


def drawn(dtype, batch=(), heads=2, key_heads=1, queries=20, keys=40, depth=64, value_depth=None):
    shapes = (
        (heads, queries, depth),
        (key_heads, keys, depth),
        (key_heads, keys, value_depth or depth),
    )
    return [normal((*batch, *shape), dtype, seed) for seed, shape in enumerate(shapes)]


@pytest.mark.parametrize(
    ("dtype", "depth", "value_depth"),
    [(BF16, 128, 128), (FP16, 64, 64), (FP16, 72, 256), (FP32, 33, 7)],
    ids=str,
)
def test_n7_causal_with_more_queries_than_keys(torch, device, dtype, depth, value_depth):
    arrays = drawn(dtype, queries=75, keys=67, depth=depth, value_depth=value_depth)
    out, lse, *_ = check(torch, arrays, {"causal": "bottom_right"})
    assert not out[:, :8].any()
    assert np.isneginf(lse[:, :8]).all()


@pytest.mark.parametrize("algorithm", ["large", "decode"])
def test_the_other_tiles_with_a_window(torch, device, algorithm):
    if (device.name, algorithm) == ("cpu", "large"):
        algorithm = "medium"
    options = {"causal": "top_left", "window": (70, None)}
    check(torch, drawn(BF16, queries=100, keys=140, depth=128), options, algorithm, backward=False)


@pytest.mark.cpu_and_one_card
@pytest.mark.parametrize("mask_type", [bool, FP16])
def test_n7_every_option_at_once_with_a_wholly_masked_row(torch, device, mask_type):
    arrays, noise = drawn(FP16, (2,), 6, 2, 11, 50, 32), normal((2, 1, 11, 50), FP16)
    mask = noise > -0.5 if mask_type is bool else noise
    mask[1, 0, 3] = False if mask_type is bool else -np.inf
    options = {"mask": mask, "softcap": 2.0, "scale": -0.4, "seqlens_k": np.array([50, 17])}
    options |= {"sinks": normal((6,), FP16)} if mask_type is bool else {"causal": "bottom_right"}
    assert not check(torch, arrays, options)[0][1, :, 3].any()


@pytest.mark.cpu_and_one_card
@pytest.mark.parametrize("holes", [False, True])
def test_keys_that_a_mask_hides_from_a_whole_tile_are_skipped(torch, device, holes):
    """The mask is causal, with padding on the left. Its first rows have no key."""
    arrays, keys = drawn(BF16, (2,), queries=70, keys=400), np.arange(400)
    mask = (keys <= np.arange(130, 200)[:, None]) & (keys >= np.array([3, 140])[:, None, None])
    mask = (mask & ((keys % 7 > 0) | (not holes)))[:, None]
    given = [each.copy() for each in arrays]
    if device.name != "cpu":
        given[2][1, :, :140] = given[2][:, :, 330:] = np.nan
    check(torch, arrays, {"mask": mask}, backward=False, given=given)


@pytest.mark.cpu_and_one_card
def test_the_backward_pass_skips_what_a_mask_hides(torch, device):
    """Two documents in one sequence. NaN in either reaches nothing of the other's."""
    arrays, dout = drawn(BF16, heads=1, queries=200, keys=200), normal((1, 200, 64), BF16, 9)
    is_second = np.arange(200) >= 128
    options = {"mask": is_second[:, None] == is_second}
    out, lse, *expected = check(torch, arrays, options)
    for spoilt in (is_second, ~is_second):
        given = [np.where(spoilt[:, None], BF16.type(np.nan), it) for it in (dout, *arrays)]
        found = ckjit.attention_backward(*given, out, lse, **options)
        for ours, wanted in zip(found, expected, strict=True):
            np.testing.assert_array_equal(ours[:, ~spoilt], wanted[:, ~spoilt])


@pytest.mark.cpu_and_one_card
@pytest.mark.parametrize("shape", [(2, 4, 72, 136), (1, 1, 72, 136), (2, 4, 1, 136), (4, 72, 1)])
def test_masks_of_spans_along_each_axis(torch, device, shape):
    """Each row keeps a span of keys about the middle. One has a hole, and one nothing."""
    random, keys = np.random.default_rng(1), np.arange(shape[-1])
    first, end = (random.integers(*it, (*shape[:-1], 1)) for it in ((-20, 20), (100, 120)))
    mask = (keys >= first) & (keys < end)
    mask.reshape(-1, shape[-1])[-1] = mask.reshape(-1, shape[-1])[0, shape[-1] // 2] = False
    check(torch, drawn(BF16, (2,), 4, 2, 72, 136), {"mask": mask})


@pytest.mark.hardware
def test_a_sweep_of_all_the_options(torch, device, thorough):
    random = np.random.default_rng(2)
    for _ in range(150 if thorough else 6):
        dtype, key_heads = [FP16, BF16, FP32][random.integers(3)], int(random.integers(1, 3))
        queries, keys = random.choice([1, 2, 17, 64, 150], 2).tolist()
        depths = random.choice([1, 8, 20, 64, 96, 160, 256], 2).tolist()
        batch, heads = (
            [(), (2,), (2, 2)][random.integers(3)],
            key_heads * int(random.choice([1, 3])),
        )
        every = {
            "causal": random.choice(["top_left", "bottom_right"]),
            "scale": float(random.choice([0, 0.1])),
            "mask": [random.random((queries, keys)) < 0.7, normal((heads, 1, keys), dtype)][
                random.integers(2)
            ],
            "softcap": 5.0,
            "sinks": normal((heads,), dtype),
            "seqlens_k": np.asarray(random.integers(keys + 1, size=batch)),
        }
        options = {name: it for name, it in every.items() if random.random() < 0.35}
        if random.random() < 0.4 and (
            "causal" in options or (queries == keys and "seqlens_k" not in options)
        ):
            options["window"] = (int(random.integers(40)), [None, 3][random.integers(2)])
        arrays = drawn(dtype, batch, heads, key_heads, queries, keys, *depths)
        order = (
            random.permutation(len(batch) + 3)
            if random.random() < 0.4
            else np.arange(len(batch) + 3)
        )
        given = [each.transpose(order).copy().transpose(np.argsort(order)) for each in arrays]
        check(torch, arrays, options, given=given)


@pytest.mark.parametrize("page_size", [5, 16])
def test_n6_decoding_from_pages_with_nan_in_all_that_is_unused(torch, device, page_size):
    lengths, pages = np.array([400, 0, 33], np.int32), -(-400 // page_size)
    q, *caches = drawn(BF16, (3,), 8, 2, 1, pages * page_size)
    options = {
        "seqlens_k": lengths,
        "causal": "bottom_right",
        "window": (300, 0),
        "sinks": normal((8,), BF16),
    }
    expected = check(torch, [q, *caches], options, backward=False)[0]
    if device.target.name == "gfx950":
        # It has another tile for pages, so the bits to match are those of one page a sequence.
        whole = ckjit.attention(q, *caches, **options, block_table=np.arange(3)[:, None])
        np.testing.assert_allclose(f64(whole), f64(expected), 0, 2.0**-7)
        expected = whole
    table = np.random.default_rng(0).permutation(3 * pages).reshape(3, pages)
    paged = []
    for cache in caches:
        cache[0, :, :99] = np.nan  # The window has passed them.
        for own, length in zip(cache, lengths, strict=True):
            own[:, length:] = np.nan
        paged.append(np.empty((3 * pages, page_size, 2, 64), BF16).swapaxes(1, 2))
        paged[-1][table] = cache.reshape(3, 2, pages, page_size, 64).swapaxes(1, 2)
    table[1], table[2, -1] = -1, 2**40
    found = ckjit.attention(q, *paged, **options, block_table=table, return_lse=True)
    np.testing.assert_array_equal(f64(found[0]), f64(expected))
    table[0, -2:], table[2, 0] = 3 * pages, -7
    options["seqlens_k"] = np.array([2**31 - 1, -5, 33], np.int32)
    assert np.isfinite(f64(ckjit.attention(q, *paged, **options, block_table=table))).all()


@pytest.mark.cpu_and_one_card
def test_packed_sequences_with_empty_ones_and_tokens_left_over(torch, device):
    starts, key_starts = np.array([0, 3, 3, 75, 80], np.int32), np.array([0, 70, 75, 150, 150])
    arrays, dout = drawn(FP16, queries=90, keys=160), normal((2, 90, 64), FP16)
    options = {"causal": "bottom_right"}
    found = run(arrays, dout, options | {"cu_seqlens_q": starts, "cu_seqlens_k": key_starts})
    expected = [np.zeros(each.shape) for each in found]
    expected[1][:] = -np.inf
    for spans in zip(*map(itertools.pairwise, (starts, key_starts)), strict=True):
        rows, keys = (np.s_[:, first:end] for first, end in spans)
        own = [each[at] for each, at in zip(arrays, (rows, keys, keys), strict=True)]
        exact = both_ways(torch, own, dout[rows], options, torch.float64)
        for whole, at, part in zip(expected, (rows, rows, rows, keys, keys), exact, strict=True):
            whole[at] = part
    for ours, wanted in zip(found, expected, strict=True):
        np.testing.assert_allclose(f64(ours), wanted, atol=4e-3, rtol=2e-3)
    # Starts that fall, or leave the arrays, give wrong rows but no access outside them.
    run(
        arrays,
        dout,
        {
            "cu_seqlens_q": np.array([5, 900, -3, 40, 7], np.int32),
            "cu_seqlens_k": key_starts[::-1] * 2,
        },
    )


@pytest.mark.hardware
def test_packed_queries_over_pages(torch, device):
    q, k, v = drawn(FP16, (2,), queries=7, keys=16)
    options = {"causal": "bottom_right", "seqlens_k": np.array([16, 9])}
    expected = check(torch, [q, k, v], options, backward=False)[0]
    places = {"cu_seqlens_q": np.array([0, 7, 14]), "block_table": np.array([[1], [0]])}
    found = ckjit.attention(np.hstack(list(q)), k[::-1], v[::-1], **options, **places)
    np.testing.assert_array_equal(found, np.hstack(list(expected)))


@pytest.mark.cpu_and_one_card
def test_n7_scores_so_large_that_one_key_takes_all(device):
    q, k, v = drawn(BF16, heads=1, queries=40, depth=128)
    q, k, dout = q * BF16.type(30000), k * BF16.type(30000), normal(q.shape, BF16, 5)
    out, _, _, _, dv = run([q, k, v], dout, {})
    winners = (f64(q) @ f64(k).mT)[0].argmax(-1)
    np.testing.assert_array_equal(f64(out[0]), f64(v[0, winners]))
    np.testing.assert_allclose(f64(dv[0]), np.eye(40)[winners].T @ f64(dout[0]), 2.0**-7, 1e-6)


@pytest.mark.hardware
@pytest.mark.parametrize(("queries", "keys"), [(0, 5), (5, 0)])
def test_no_queries_or_no_keys(torch, device, queries, keys):
    out, _, *gradients = check(torch, drawn(FP16, queries=queries, keys=keys))
    assert not any(each.any() for each in (out, *gradients))


@pytest.mark.hardware
def test_a_lone_key_has_no_gradient_in_fp32(device):
    arrays = drawn(FP32, heads=3, queries=150, keys=1, depth=33, value_depth=7)
    assert not any(each.any() for each in run(arrays, normal((3, 150, 7), FP32), {})[2:4])


@pytest.mark.cpu_and_one_card
def test_over_few_keys_the_gradients_do_not_carry_the_results_rounding(torch, device):
    """Values with much in common leave a gradient that is small beside that rounding."""
    q, k, v = drawn(BF16, queries=20, keys=5)
    arrays, dout = [q, k, v / BF16.type(8) + BF16.type(4)], normal(q.shape, BF16, 9)
    found = run(arrays, dout, {}, backward=False)
    found = ckjit.attention_backward(dout, *arrays, *found, instance="medium")
    for ours, exact in zip(
        found, both_ways(torch, arrays, dout, {}, torch.float64)[2:], strict=True
    ):
        assert abs(f64(ours) - exact).max() <= 2.0**-7 * abs(exact).max()


@pytest.mark.parametrize("algorithm", ["large", "staged"])
def test_the_other_tiles_of_the_backward_pass(torch, device, algorithm):
    arrays, options = drawn(BF16, queries=70, keys=140, depth=32), {"causal": "bottom_right"}
    listed = ckjit.instances(
        "attention_backward", arrays[0], *arrays, arrays[0], np.zeros((2, 70), FP32)
    )
    if algorithm not in {each.algorithm for each in listed}:
        pytest.skip(f"the device has no {algorithm} tile")
    out, lse, *gradients = check(torch, arrays, options)
    given = normal(out.shape, BF16, 9), *arrays, out, lse
    found = ckjit.attention_backward(*given, **options, instance=algorithm)
    for ours, wanted in zip(found, gradients, strict=True):
        np.testing.assert_allclose(f64(ours), f64(wanted), 2.0**-6, 2.0**-6)


@pytest.mark.gpu
@pytest.mark.parametrize(("heads", "depth"), [(4, 64), (3, 96), (2, 128), (1, 256)])
def test_every_instance_over_many_tiles(torch, device, heads, depth):
    arrays = drawn(BF16, (35,), 2 * heads, 2, 300 // heads, 333, depth)
    options = {"causal": "bottom_right"}
    out, lse, *gradients = check(torch, arrays, options)
    for instance in ckjit.instances("attention", *arrays, **options):
        found = ckjit.attention(*arrays, **options, instance=instance)
        np.testing.assert_allclose(f64(found), f64(out), 2.0**-6, 2.0**-7)
    given = normal(out.shape, BF16, 9), *arrays, out, lse
    for instance in ckjit.instances("attention_backward", *given, **options):
        found = ckjit.attention_backward(*given, **options, instance=instance)
        for ours, wanted in zip(found, gradients, strict=True):
            np.testing.assert_allclose(f64(ours), f64(wanted), 2.0**-6, 2.0**-6)


@pytest.mark.gpu
def test_the_gradients_of_the_last_of_131072_tokens(torch, device):
    """The last query sees every key, and only it sees the last."""
    arrays, dout = drawn(BF16, queries=2**17, keys=2**17), normal((2, 2**17, 64), BF16, 9)
    found = run(arrays, dout, {"causal": True})
    last = [arrays[0][:, -1:], *arrays[1:]]
    for ours, exact in zip(
        found, both_ways(torch, last, dout[:, -1:], {}, torch.float64), strict=True
    ):
        error = np.linalg.norm(f64(ours[:, -1]) - exact[:, -1])
        assert error <= 0.02 * np.linalg.norm(exact[:, -1])


def test_a_stream_of_lengths_needs_at_most_four_kernels_and_memory_that_grows_with_them():
    for target in LISTED_TARGETS:
        ids = set()
        for queries, keys in itertools.product([1, 5, 16, 100, 777, 4096, 131072], repeat=2):
            q, k = dense((1, 32, queries, 128), BF16), dense((1, 8, keys, 128), BF16)
            call = Spec.of(request_of("attention", q, k, k, causal="bottom_right"), target)
            plan = call.plan(call.select())
            ids |= {each.kernel.id for each in plan.launches}
            assert plan.workspace_offsets()[1] <= 3 * (q.nbytes + k.nbytes)
        assert len(ids) <= 4
        lse = dense(q.shape[:-1], FP32)
        call = Spec.of(request_of("attention_backward", q, q, k, k, q, lse), target)
        assert call.plan(call.select()).workspace_offsets()[1] == lse.nbytes


def test_every_depth_has_a_tile_on_every_architecture():
    for target, dtype in itertools.product(LISTED_TARGETS, (FP16, FP32)):
        for depth, value_depth in itertools.product((1, 96, 256), repeat=2):
            q, k, v = drawn(dtype, queries=1, keys=1, depth=depth, value_depth=value_depth)
            out, lse = v.repeat(2, 0), np.zeros((2, 1), FP32)
            for op, arrays in (
                ("attention", (q, k, v)),
                ("attention_backward", (out, q, k, v, out, lse)),
            ):
                call = spec_of_call(op, arrays, {}, target.name)
                assert all(call.plan(each).launches for each in call.instances())


Q, K, V = drawn(FP16, heads=4, key_heads=2, queries=3, keys=5, depth=8)
STARTS = np.array([0, 3])


@pytest.mark.parametrize(
    ("arrays", "options", "message"),
    [
        ((Q, K, V), {"causal": True}, "'top_left' .* PyTorch .* 'bottom_right' .*flash-attention"),
        ((Q, K, V), {"window": (2, 2)}, "window is given, but .* 'top_left'"),
        ((K, K, V), {"causal": True, "seqlens_k": np.array(2)}, "may differ in length"),
        ((K, K, V), {"window": 4}, r"\(W - 1, 0\)"),
        ((K, K, V), {"causal": "left"}, "causal .*top_left"),
        ((K, K, V), {"softcap": 0}, "None for no cap"),
        ((Q[0], K[0], V[0]), {}, r"\(heads, tokens, depth\)"),
        ((Q[:3], K, V), {}, "a multiple of k's"),
        ((Q, K, V[:, :2]), {}, "v needs k's heads and tokens"),
        ((Q, K.astype(FP32), V), {}, "k is fp32, but q is fp16"),
        ((Q, K, V.repeat(33, -1)), {}, "up to 256"),
        ((Q, K, V), {"mask": np.ones((5, 3), bool)}, r"mask .*\(4, 3, 5\)"),
        ((Q, K, V), {"sinks": np.ones(2)}, r"sinks .*\(4,\)"),
        ((Q, K, V), {"cu_seqlens_q": STARTS}, "give cu_seqlens_k or block_table"),
        ((Q[None], K, V), {"cu_seqlens_q": STARTS, "cu_seqlens_k": STARTS}, "no batch axis"),
        ((Q, K, V), {"block_table": STARTS}, r"\(pages, heads, page size, depth\)"),
        ((Q[None], K[None], V[None]), {"block_table": STARTS}, "a row of pages for each"),
    ],
)
def test_a_mistake_is_named(arrays, options, message):
    with pytest.raises(ckjit.Error, match=message.replace(" '", ".*'")):
        ckjit.attention(*arrays, **options)

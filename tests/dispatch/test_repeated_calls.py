"""From its third time on a call takes a fast path, which must do all that the general path does."""

import tracemalloc

import numpy as np
import pytest

import ckjit
from ckjit.support import memos
from tests.conformance.samples import fetched
from tests.support import FP16, FP32, assert_close, assert_rounded, f64, integers

CALLS = {
    "split": (lambda a, b: ckjit.gemm(a, b.T), [(16, 4096), (16, 4096)]),
    "twocall": (lambda x: ckjit.reduce(x, instance="twocall"), [(70, 136)]),
    "layernorm": (lambda x, r: ckjit.layernorm(x, residual=r, residual_out=r), [(6, 136)] * 2),
}


@pytest.mark.two_cards
@pytest.mark.parametrize("name", CALLS)
def test_a_fast_path_with_workspace_or_in_place_gives_the_same_bits(put, general_calls, name):
    function, shapes = CALLS[name]
    kept = []
    for seed in range(4):
        values = [integers(shape, FP16, 9 * seed + at) for at, shape in enumerate(shapes)]
        kept.append(arrays := [put(each) for each in values])
        found = fetched(function(*arrays)) + fetched(tuple(arrays))
        assert len(general_calls) == seed + min(seed + 1, 2)
        expected = fetched(function(*values)) + values
        for ours, exact in zip(found, expected, strict=True):
            np.testing.assert_array_equal(ours, exact)


@pytest.mark.two_cards
def test_a_repeated_call_still_notices_overlap_and_misalignment(put):
    values = integers((3, 72, 72), FP16)
    for offset, out in [(0, 2)] * 3 + [(0, 0), (0, 1), (1, 2), (0, 2)]:
        flat = put(np.concatenate([np.zeros(offset, FP16), values.ravel()]))
        a, b, _ = stack = flat[offset:].reshape(3, 72, 72)
        ckjit.gemm(a, b.T, out=stack[out])
        assert_rounded(fetched(stack[out])[0], f64(values[0]) @ f64(values[1]).T)


def test_a_repeated_call_is_still_refused_what_it_was(torch):
    values = integers((70, 136), FP32)
    x, out = ckjit.from_dlpack(values), np.zeros(70, FP32)
    weight = torch.nn.Parameter(torch.tensor(values))
    for _ in range(3):
        ckjit.reduce(x, "sum", 1, out=ckjit.from_dlpack(out))
        with torch.no_grad():
            ckjit.reduce(weight, "sum", 1)
    out.flags.writeable = False
    with pytest.raises(ValueError, match="read-only"):
        ckjit.reduce(x, "sum", 1, out=ckjit.from_dlpack(out))
    with pytest.raises(TypeError, match="axis is True"):
        ckjit.reduce(weight.detach(), "sum", True)
    with pytest.raises(ValueError, match="requires a gradient"):
        ckjit.reduce(weight, "sum", 1)
    with pytest.raises(TypeError, match="lazily negated"):
        ckjit.reduce(torch._neg_view(weight.detach()), "sum", 1)
    with pytest.raises(TypeError, match="no memory of its own"):
        torch.vmap(lambda row: ckjit.reduce(row))(weight.detach())


@pytest.mark.filterwarnings("ignore:.*torch.jit.trace")
def test_a_tracer_of_real_tensors_refuses_the_plain_call_and_records_the_op(torch):
    from torch.fx.experimental.proxy_tensor import make_fx

    x = torch.ones(70, 136)
    for _ in range(3):
        ckjit.reduce(x, "sum", 1)
    for trace in (torch.jit.trace, lambda function, x: make_fx(function)(x)):
        with pytest.raises(TypeError, match="would leave this call out"):
            trace(lambda x: ckjit.reduce(x, "sum", 1), x)
        assert (trace(lambda x: ckjit.torch.reduce(x, "sum", 1), x)(2 * x) == 272).all()


def test_a_setting_that_can_change_is_read_each_time(torch):
    x, alpha = torch.ones(70, 136), torch.zeros(())
    for step in range(1, 5):
        assert (ckjit.reduce(x, "sum", 1, alpha=alpha.add_(1)) == 136 * step).all()


def test_a_repeated_call_is_counted_recorded_and_seen_by_autograd(torch, tmp_path):
    x, out = torch.ones(70, 136), torch.ones(70)
    for _ in range(3):
        ckjit.reduce(x, "sum", 1, out=out)
    hits, version = ckjit.cache.stats().memory_hits, out._version
    ckjit.reduce(x, "sum", 1, out=out)
    assert (ckjit.cache.stats().memory_hits, out._version) == (hits + 1, version + 1)
    with ckjit.record(tmp_path / "calls"):
        ckjit.reduce(x, "sum", 1, out=out)
    assert (tmp_path / "calls").read_text().count("\n") == 1


def test_a_new_choice_of_instance_ends_a_fast_path(general_calls):
    x = ckjit.tensor(integers((70, 136), FP32))
    for _ in range(2):
        for _ in range(4):
            assert_close(ckjit.reduce(x, "sum", 1), f64(x).sum(1))
        memos.forget_choices()
    assert len(general_calls) == 4


def test_new_shapes_and_scalars_leave_memory_flat(monkeypatch):
    """At a small scale; tools/bench_peers.py makes a million calls."""
    monkeypatch.setattr(memos, "REMEMBERED_CALLS", 16)
    x = ckjit.tensor(np.ones((70, 136), FP32))

    def held_after(alphas):
        for alpha in alphas:
            for _ in range(3):
                ckjit.reduce(x, "sum", 1, alpha=alpha)
        return tracemalloc.get_traced_memory()[0]

    held_after(range(16))
    tracemalloc.start()
    try:
        assert -held_after(range(100, 164)) + held_after(range(200, 456)) < 50_000
    finally:
        tracemalloc.stop()


def outcome(function, *arguments, **keywords):
    try:
        return [each.tobytes() for each in fetched(function(*arguments, **keywords))]
    except ckjit.Error as error:
        return str(error)


@pytest.mark.hardware
@pytest.mark.parametrize(
    ("function", "name", "usual", "equal"),
    [
        (ckjit.reduce, "alpha", 0.0, [-0.0, 0, np.float32(-0.0)]),
        (ckjit.reduce, "alpha", -0.0, [0.0, 0]),
        (ckjit.reduce, "alpha", 1, [1 + 0j]),
        (ckjit.reduce, "axis", (1,), [(True,), (1.0,)]),
        (ckjit.reduce, "axis", 1, [True, 1.0]),
        (ckjit.reduce, "keepdims", True, [1.0]),
        (lambda x, alpha: ckjit.gemm(x, x.T, alpha=alpha), "alpha", 0, [-0.0]),
        (ckjit.layernorm, "axis", (1,), [(True,)]),
        (ckjit.layernorm, "return_stats", False, [0.0]),
        (ckjit.batchnorm, "channel_axis", 1, [True]),
        (ckjit.batchnorm, "training", True, [1.0]),
    ],
)
def test_f13_settings_that_are_equal_and_not_the_same(put, function, name, usual, equal):
    x = put(np.ones((6, 8), FP32))
    memos.forget_choices()
    expected = [outcome(function, x, **{name: each}) for each in equal]
    memos.forget_choices()
    for _ in range(4):
        function(x, **{name: usual})
    assert [outcome(function, x, **{name: each}) for each in equal] == expected


@pytest.mark.two_cards
def test_kernel_launch_has_a_fast_path_that_still_checks(put, monkeypatch):
    source = "__global__ void fill(float* out, float a, int b) { out[threadIdx.x] = a + b; }"
    kernel, general = ckjit.Template(source).specialize(), []
    monkeypatch.setattr(
        kernel, "compile", lambda arch, own=kernel.compile: general.append(arch) or own(arch)
    )
    for size in range(1, 7):
        kernel.launch(1, size, out := put(np.zeros(size, FP32)), size / 2, size)
        assert fetched(out)[0].tolist() == [1.5 * size] * size
    assert len(general) == 2
    with pytest.raises(TypeError, match="holds fp16"):
        kernel.launch(1, 6, put(np.zeros(6, FP16)), 0.5, 1)
    with pytest.raises(ValueError, match="does not fit int32"):
        kernel.launch(1, 6, out, 0.5, 2**40)
    with pytest.raises(ValueError, match="1 to 1024 threads"):
        kernel.launch(1, 2000, out, 0.5, 1)


def test_a_changed_number_is_still_checked():
    x = ckjit.tensor(integers((70, 136), FP32))
    for alpha in range(4):
        assert_close(ckjit.reduce(x, "sum", 1, alpha=alpha), alpha * f64(x).sum(1))
    for keywords, message in (
        ({"beta": 1}, "pass out="),
        ({"ddof": 1}, "for var"),
        ({"alpha": 1e300}, "too large"),
    ):
        with pytest.raises(ValueError, match=message):
            ckjit.reduce(x, "sum", 1, **keywords)
    assert_close(ckjit.reduce(x, "sum", 1, alpha=3), 3 * f64(x).sum(1))

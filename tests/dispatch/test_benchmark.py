import numpy as np
import pytest

import ckjit
from ckjit import StreamConfig
from ckjit.launch import loaded
from ckjit.runtime.discovery import find_device
from tests.support import FP16, FP32, normal

FEW = StreamConfig(warmup=1, iterations=3)


@pytest.fixture
def launched(monkeypatch):
    """The stream and the slots of each run."""
    seen, launch = [], loaded.LoadedPlan.launch

    def watched(self, stream, slots):
        seen.append((stream, slots))
        launch(self, stream, slots)

    monkeypatch.setattr(loaded.LoadedPlan, "launch", watched)
    return seen


def test_the_defaults_are_those_of_composable_kernel(launched):
    timing = ckjit.benchmark(ckjit.reduce, normal((8, 32), FP32))
    assert (len(launched), len(timing.times)) == (105, 100)


@pytest.mark.two_cards
@pytest.mark.parametrize("gpu_timer", [True, False])
def test_the_figures_follow_from_the_times(device, gpu_timer):
    a, b = normal((3, 24, 64), FP16), normal((40, 64), FP16).T
    config = StreamConfig(warmup=0, iterations=3, gpu_timer=gpu_timer)
    timing = ckjit.benchmark(ckjit.gemm, a, b, config=config)
    low, middle, high = sorted(timing.times)
    assert low > 0
    assert (timing.min, timing.median, timing.max) == (low, middle, high)
    assert timing.mean == pytest.approx((low + middle + high) / 3)
    assert timing.tflops == pytest.approx(2 * 72 * 40 * 64 / middle / 1e12)
    assert timing.gbps == pytest.approx(2 * (72 * 64 + 40 * 64 + 72 * 40) / middle / 1e9)
    assert timing.instance == ckjit.instances(ckjit.gemm, a, b)[0]


@pytest.mark.two_cards
@pytest.mark.parametrize("kind", [np.array, ckjit.tensor])
def test_what_the_call_writes_is_left_as_it_was(device, kind):
    given = {"x": normal((9, 32), FP32), "out": normal((9, 32), FP32, 1)}
    given |= {"running_mean": normal((32,), FP32), "running_var": np.ones(32, FP32)}
    arrays = {name: kind(values) for name, values in given.items()}
    ckjit.benchmark(ckjit.batchnorm, **arrays, training=True, config=FEW)
    ckjit.benchmark(ckjit.layernorm, x := arrays["x"], residual=x, residual_out=x, config=FEW)
    for name, values in given.items():
        np.testing.assert_array_equal(arrays[name], values)


@pytest.mark.hardware
def test_pytorchs_tensors_keep_their_values_and_versions(place, torch):
    a = torch.ones(32, 32, device=place)
    out = torch.ones(32, 32, device=place)
    ckjit.benchmark(ckjit.gemm, a, a, beta=1, out=out, config=FEW)
    assert (out._version, out.sum().item()) == (0, 1024)


def test_rotation_takes_copies_in_turn(launched):
    config = StreamConfig(warmup=0, iterations=6, rotating_count=3)
    ckjit.benchmark(ckjit.reduce, normal((8, 32), FP32), config=config)
    for name in ("x", "out"):
        addresses = [slots[name] for _, slots in launched]
        assert len(set(addresses)) == 3
        assert addresses[:3] == addresses[3:]


@pytest.mark.two_cards
def test_a_flush_comes_before_each_iteration(device, launched, monkeypatch):
    if device.is_simulated:
        monkeypatch.setattr(find_device(device.name), "cache_bytes", 4096)
    launch = ckjit.Kernel.launch

    def watched(self, grid, block, words, *arguments, **keywords):
        launched.append(words.layout.nbytes)
        launch(self, grid, block, words, *arguments, **keywords)

    monkeypatch.setattr(ckjit.Kernel, "launch", watched)
    config = StreamConfig(warmup=0, iterations=2, flush_cache=True)
    ckjit.benchmark(ckjit.reduce, normal((8, 32), FP32), config=config)
    assert launched[::2] == [4 * find_device(device.name).cache_bytes] * 2
    assert len(launched) == 4


@pytest.mark.two_cards
def test_the_configs_stream_is_used(device, launched):
    stream, x = ckjit.Stream(), normal((8, 32), FP32)
    ckjit.benchmark(ckjit.reduce, x, config=StreamConfig(stream=stream, warmup=0, iterations=1))
    assert [each for each, _ in launched] == [stream.handle]
    with pytest.raises(ValueError, match="different streams"):
        ckjit.benchmark(ckjit.reduce, x, stream=ckjit.Stream(), config=StreamConfig(stream=stream))


def test_without_time_kernel_it_runs_once(launched):
    config = StreamConfig(time_kernel=False)
    timing = ckjit.benchmark(ckjit.reduce, normal((8, 32), FP32), config=config)
    assert (len(launched), timing.times, timing.mean, timing.gbps) == (1, (), 0, 0)


def test_max_seconds_cuts_the_iterations_short():
    config = StreamConfig(iterations=10**6, max_seconds=1e-9)
    assert len(ckjit.benchmark(ckjit.reduce, normal((8, 32), FP32), config=config).times) == 1


@pytest.mark.parametrize(("level", "lines"), [(0, 0), (1, 3), (2, 6)])
def test_log_level(capsys, level, lines):
    config = StreamConfig(iterations=3, log_level=level)
    ckjit.benchmark(ckjit.reduce, normal((9, 70), FP16), instance="twocall", config=config)
    assert len(capsys.readouterr().err.splitlines()) == lines


def test_an_empty_result_has_no_times():
    assert ckjit.benchmark(ckjit.gemm, np.ones((0, 4), FP16), np.ones((4, 4), FP16)).times == ()


@pytest.mark.parametrize(
    "field",
    [
        {"iterations": 0},
        {"iterations": 1.5},
        {"warmup": -1},
        {"rotating_count": 10**9},
        {"log_level": 3},
        {"flush_cache": "no"},
        {"max_seconds": float("nan")},
    ],
    ids=str,
)
def test_a_bad_field_is_named(field):
    with pytest.raises(ckjit.Error, match=f"{next(iter(field))} is"):
        StreamConfig(**field)

import json
import os
import shutil
import signal

import numpy as np
import pytest

import ckjit
from ckjit import Algorithm, Signature
from ckjit.core.plan import ALPHA
from ckjit.ops.catalogue import spec_of_call
from ckjit.ops.reduce.instances import ReduceInstance
from ckjit.runtime.discovery import find_device
from ckjit.support import memos
from ckjit.tuning import benchmarking, race, timing
from ckjit.tuning.tuner import Tuner
from tests.support import FP16, FP32, normal, run_script, start_as_from_a_terminal, wait_for

QUICK = ckjit.StreamConfig(warmup=0, iterations=1)
X = normal((9, 70), FP16)
TWO_MORE = ["threadwise", "twocall"]

pytestmark = pytest.mark.usefixtures("own_tuning", "gpu_defaults")


@pytest.fixture
def fastest(monkeypatch):
    """Makes a chosen instance win, since a test must not depend on real times."""

    def rig(part):
        def timing_of(loaded, times, scalars):
            times = [1e-6 if part in loaded.instance.id else 1.0] * len(times)
            return benchmarking.timing_of(loaded, times, scalars)

        monkeypatch.setattr(race, "timing_of", timing_of)

    return rig


def running(*call, **keywords):
    return ckjit.benchmark(*call, **keywords, config=timing.StreamConfig(time_kernel=False)).id


@pytest.mark.two_cards
def test_every_instance_of_a_fused_gemm_is_ranked(device, monkeypatch, caplog):
    monkeypatch.setattr(race, "_ROUNDS", 2)
    a, b, out = normal((40, 64), FP16), normal((48, 64), FP16).T, normal((40, 48), FP16)
    call = {"epilogue": "acc > 0 ? acc : logf(acc)", "beta": 1, "out": (given := out.copy())}
    listed = ckjit.instances(ckjit.gemm, a, b, **call)
    entrants = listed[-2:] if device.is_simulated else None
    ranked = ckjit.tune(ckjit.gemm, a, b, **call, config=QUICK, candidates=entrants)
    assert {each.instance for each in ranked} == {listed[0], *(entrants or listed)}
    assert [each.median for each in ranked] == sorted(each.median for each in ranked)
    assert running(ckjit.gemm, a, b, **call) == ranked[0].id
    assert running(ckjit.gemm, a, b, **call, instance=ranked[-1]) == ranked[-1].id
    np.testing.assert_array_equal(given, out)
    assert "discards" not in caplog.text


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("op", "shape", "dtype", "keywords"),
    [
        *(("reduce", (3000, 777), FP32, {"op": op, "axis": 0}) for op in ("prod", "var", "argmax")),
        ("reduce", (64, 70001), FP16, {"op": "norm2"}),
        ("layernorm", (300, 5001), FP16, {"activation": "gelu", "return_stats": True}),
        ("rmsnorm", (3000, 512), FP32, {}),
        ("batchnorm", (50000, 64), FP16, {"return_stats": True}),
        ("batchnorm_backward", (16, 40, 900), FP32, {"channel_axis": 1}),
    ],
)
def test_no_sound_instance_is_discarded(device, op, shape, dtype, keywords):
    arrays = [ckjit.empty(shape, dtype)] * (2 if op == "batchnorm_backward" else 1)
    listed = [each for each in ckjit.instances(op, *arrays, **keywords) if each.is_repeatable]
    assert len(ckjit.tune(op, *arrays, **keywords, config=QUICK)) == len(listed)


@pytest.mark.two_cards
@pytest.mark.parametrize(("under_load", "winner"), [(0.99e-3, "twocall"), (1.01e-3, "blockwise")])
def test_a_narrow_lead_must_hold_under_load(device, monkeypatch, under_load, winner):
    def turn(self, loaded, stopwatch):
        challengers = under_load if stopwatch._config is race._A_LONG_TURN else 0.95e-3
        return [challengers if loaded.instance.algorithm == "twocall" else 1e-3]

    monkeypatch.setattr(race.Race, "_turn", turn)
    ranked = ckjit.tune(ckjit.reduce, X, candidates=["twocall"])
    assert ranked[0].instance.algorithm == ("twocall" if device.name == "cpu" else winner)
    assert running(ckjit.reduce, X) == ranked[0].id


def test_running_statistics_are_left_as_they_were():
    running = {"running_mean": np.zeros(32, FP32), "running_var": np.ones(32, FP32)}
    call = {"training": True, "candidates": ["threadwise"], "config": QUICK}
    assert len(ckjit.tune(ckjit.batchnorm, normal((90, 32), FP32), **running, **call)) == 2
    assert (running["running_mean"].sum(), running["running_var"].sum()) == (0, 32)


def test_the_winner_serves_this_process_and_later_ones(fastest):
    default = running(ckjit.reduce, X)
    fastest("threadwise")
    winner = ckjit.tune(ckjit.reduce, X, candidates=TWO_MORE, config=QUICK)[0].id
    assert default != winner == running(ckjit.reduce, X) == ckjit.instances(ckjit.reduce, X)[0].id
    script = """
    import numpy as np, ckjit
    x, once = np.ones((9, 70), "f2"), ckjit.StreamConfig(time_kernel=False)
    assert ckjit.reduce(x) == 630 and ckjit.cache.stats().compiles == 0
    print(ckjit.benchmark(ckjit.reduce, x, "add", (-1, 0), out=np.empty((), "f2"), config=once).id)
    """
    assert run_script(script).stdout == f"{winner}\n"


def test_a_winner_holds_for_its_card_and_problem_alone(fastest, monkeypatch):
    fastest("threadwise")
    ckjit.tune(ckjit.reduce, X, candidates=TWO_MORE, config=QUICK)
    for call in [(X[1:],), (X, "mean"), (X.astype(FP32),)]:
        assert "threadwise" not in ckjit.instances(ckjit.reduce, *call)[0].id
    assert "threadwise" not in ckjit.instances(ckjit.reduce, X, arch="cpu")[0].id
    monkeypatch.setattr(find_device("cpu"), "card", "another card")
    assert "threadwise" not in ckjit.instances(ckjit.reduce, X)[0].id


def test_tuning_again_replaces_the_result_and_outranks_a_layers(fastest, own_tuning, monkeypatch):
    fastest("threadwise")
    ckjit.tune(ckjit.reduce, X, candidates=TWO_MORE, config=QUICK)
    shutil.copytree(own_tuning / "tuning", own_tuning.with_name("layer") / "tuning")
    monkeypatch.setenv("CKJIT_CACHE_PATH", str(own_tuning.with_name("layer")))
    fastest("twocall")
    ckjit.tune(ckjit.reduce, X, candidates=TWO_MORE, config=QUICK)
    assert "twocall" in running(ckjit.reduce, X)
    assert [each.tuning_results for each in ckjit.cache.usage()[:2]] == [1, 1]


def test_a_dispatcher_prefers_the_winner_among_equals(fastest):
    kernels = ckjit.KernelSet("tuned").add(
        Signature(op="reduce", dtype="fp16"), Algorithm(algorithm=ckjit.ANY)
    )
    dispatcher = ckjit.Dispatcher(ckjit.Registry().register(kernels))
    assert dispatcher.select(ckjit.reduce, X).algorithm == "blockwise"
    fastest("twocall")
    ckjit.tune(ckjit.reduce, X, candidates=kernels, config=QUICK)
    assert dispatcher.select(ckjit.reduce, X).algorithm == "twocall"


@pytest.mark.parametrize("faulty", ["blockwise", "twocall"])
def test_a_wrong_instance_is_discarded_even_if_it_is_the_default(
    faulty, fastest, monkeypatch, caplog
):
    plan = ReduceInstance.plan

    def spoilt(self, *arguments):
        *before, last = (sound := plan(self, *arguments)).launches
        last = last._replace(arguments=[1.02 if it == ALPHA else it for it in last.arguments])
        return sound._replace(launches=(*before, last)) if self.algorithm == faulty else sound

    monkeypatch.setattr(ReduceInstance, "plan", spoilt)
    fastest(faulty)
    ranked = ckjit.tune(ckjit.reduce, np.zeros_like(X), candidates=TWO_MORE, config=QUICK)
    assert {each.instance.algorithm for each in ranked} == {"blockwise", *TWO_MORE} - {faulty}
    assert f"discards reduce_sum_fp16_{faulty}" in caplog.text


def test_atomic_sums_race_only_when_asked_for():
    call = spec_of_call(ckjit.reduce, (X.astype(FP32),), {}, None)
    tuner = Tuner(call, {}, None, None)
    assert "atomic" in {each.algorithm for each in call.instances()}
    assert "atomic" not in {each.algorithm for each in tuner._entrants(None)}
    assert tuner._entrants(["atomic"])[1].algorithm == "atomic"


def test_a_damaged_result_is_passed_over(own_tuning, fastest, caplog):
    default = running(ckjit.reduce, X)
    fastest("threadwise")
    ckjit.tune(ckjit.reduce, X, candidates=TWO_MORE, config=QUICK)
    (path,) = own_tuning.rglob("*.json")
    path.write_text(json.dumps(json.loads(path.read_text()) | {"instance": "twocall"}))
    memos.forget_choices()
    assert running(ckjit.reduce, X) == default
    assert "checksum does not match" in caplog.text


def test_ctrl_c_keeps_what_has_been_compiled(empty_cache):
    flags = ("tune", "reduce", "-D", "40,304", "-R", "0", "-j", "1")
    process = start_as_from_a_terminal("-m", "ckjit", *flags)
    kept = wait_for(lambda: list(empty_cache.rglob("*.ckjit")))
    os.killpg(process.pid, signal.SIGINT)
    assert "Traceback" not in process.communicate()[1]
    assert process.returncode == 130
    assert all(path.exists() for path in kept)
    assert len(list(empty_cache.rglob("*.ckjit"))) < 5
    assert (ckjit.cache.verify(), ckjit.cache.tuning_results()) == ([], [])


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"instance": "twocall"}, "leave it out"),
        ({"candidates": ["towcall"]}, "use one such as twocall"),
        ({"candidates": "twocall"}, "a list of ids"),
        ({"candidates": ckjit.KernelSet("none")}, "no candidate can serve"),
        ({"jobs": 0}, "jobs is 0"),
        ({"config": ckjit.StreamConfig(time_kernel=False)}, "tuning must time"),
    ],
)
def test_bad_input(keywords, message):
    with pytest.raises(ckjit.Error, match=message):
        ckjit.tune(ckjit.reduce, X, **keywords)


def test_a_bad_expression_is_an_error_and_a_frozen_process_does_not_tune(monkeypatch):
    with pytest.raises(ckjit.CompileError, match="epilogue"):
        ckjit.tune(ckjit.layernorm, X, epilogue="y +", candidates=[])
    monkeypatch.setenv("CKJIT_FROZEN", "1")
    with pytest.raises(ckjit.CacheError, match="CKJIT_FROZEN"):
        ckjit.tune(ckjit.reduce, X)

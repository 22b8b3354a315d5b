import json

import pytest

import ckjit
from ckjit.errors import ArgumentError, DeviceError
from ckjit.tuning import benchmarking, race
from ckjit.tuning.tuner import Tuner
from tests.support import FP16, normal

QUICK = ckjit.StreamConfig(warmup=0, iterations=1)
ROWS = {"dtype": "fp16", "axis": [1]}

pytestmark = pytest.mark.usefixtures("own_tuning")


@pytest.fixture(autouse=True)
def rigged(monkeypatch):
    """The algorithm `rigged[0]` wins by a factor of 4, since no test may depend on real times."""
    part = ["threadwise"]

    def timing_of(loaded, times, scalars):
        is_winner = loaded.instance.algorithm == part[0] and "_rows_vector1_" in loaded.instance.id
        return benchmarking.timing_of(loaded, [1e-3 if is_winner else 4e-3] * len(times), scalars)

    monkeypatch.setattr(race, "timing_of", timing_of)
    monkeypatch.setattr(race, "_ROUNDS", 1)
    monkeypatch.setattr(race, "A_TURN", QUICK)
    return part


def tune(*rows, **options):
    return ckjit.tune_manifest({"reduce": ROWS | {"shape": [[it, 70] for it in rows]}}, **options)


def algorithm_at(rows, length=70):
    return ckjit.instances(ckjit.reduce, normal((rows, length), FP16), "sum", 1)[0].algorithm


def test_the_command_tunes_a_record_prints_the_gain_and_then_has_nothing_to_do(run, tmp_path):
    with ckjit.record(path := tmp_path / "calls.jsonl", run=False):
        for rows in (9, 12):
            ckjit.reduce(x := normal((rows, 70), FP16), "sum", 1)
        ckjit.reduce(x, "sum", -1)
        ckjit.reduce(x, "max", instance="twocall")
        ckjit.reduce(x[:0], "sum", 1)
    code, text = run(f"tune {path}")
    assert not code
    assert "2 tuned, 0 already tuned. The winners are 4.00 x as fast" in text
    assert [algorithm_at(9), algorithm_at(12)] == ["threadwise"] * 2
    assert "0 tuned, 2 already tuned. The winners are 4.00 x" in run(f"tune manifest {path}")[1]
    again = json.loads(run(f"tune --again {path} --json")[1])
    assert [(it["status"], it["default_seconds"]) for it in again] == [("tuned", 4e-3)] * 2


def test_a_misspelt_operation_is_not_taken_for_a_file(run, capsys):
    assert run("tune gem")[0] == 2
    assert "absent.toml" in run("tune absent.toml")[0]


def test_a_stopped_run_goes_on_where_it_was_and_a_failure_stops_nothing(monkeypatch):
    real = Tuner.run
    outcomes = [None, KeyboardInterrupt(), DeviceError("out of memory"), None]

    def run(*arguments):
        if error := outcomes.pop(0):
            raise error
        return real(*arguments)

    monkeypatch.setattr(Tuner, "run", run)
    with pytest.raises(KeyboardInterrupt):
        tune(9, 10, 11)
    report = tune(9, 10, 11)
    assert [each.status for each in report.calls] == ["kept", "failed", "tuned"]
    assert (report.failed, report.calls[1].error) == (1, "out of memory")


@pytest.mark.usefixtures("gpu_defaults")
def test_a_winner_serves_the_sizes_between_two_that_agree(rigged, tmp_path, monkeypatch):
    report = tune("9..40")
    assert [each.call["shape"][0] for each in report.calls] == [9, 16, 32, 40]
    rigged[0] = "twocall"
    tune(60)
    found = [algorithm_at(rows) for rows in (8, 10, 39, 50, 60, 61)]
    assert found == ["blockwise", "threadwise", "threadwise", "blockwise", "twocall", "blockwise"]
    assert algorithm_at(20, length=72) == "blockwise"

    between = {"reduce": ROWS | {"shape": [20, 70]}}
    assert any("_threadwise_" in each.id for each in ckjit.warm(between).kernels)
    assert ckjit.cache.export_bundle(tmp_path / "bundle", manifest=between).tuning_results == 2


@pytest.mark.parametrize(
    ("manifest", "cause"),
    [
        ({"reduce": ROWS | {"shape": [9, 70], "instance": "twocall"}}, "no call to tune"),
        ({"reduce": [ROWS | {"shape": [9, 70]}, ROWS | {"shape": [9]}]}, "axis 1 is out of range"),
        ({"reduce": ROWS | {"shape": ["1..4096"] * 5}}, "over 100,000 calls"),
    ],
)
def test_a_mistake_is_reported_before_anything_is_tuned(manifest, cause):
    with pytest.raises(ArgumentError, match=cause):
        ckjit.tune_manifest(manifest)
    assert not ckjit.cache.tuning_results()

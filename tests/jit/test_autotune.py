import numpy as np
import pytest

import ckjit
from ckjit.errors import ArgumentError, ArgumentTypeError
from ckjit.tuning import templates
from tests.support import FP32

ADD = ckjit.Template("""
static_assert(THREADS != 48, "no");
__global__ void add(const T* x, T* y, int n) {
  const int i = blockIdx.x * THREADS + threadIdx.x;
  if (i < n) y[i] += x[i];
}
""")
QUICK = ckjit.StreamConfig(warmup=0, iterations=1)

pytestmark = pytest.mark.usefixtures("own_tuning")


@pytest.fixture
def runs(monkeypatch):
    """The THREADS of each launch. 64 is made the fastest."""
    launched, real = [], templates.Stopwatch.times

    def times(*arguments):
        assert real(*arguments)
        return [1e-6 if launched[-1] == 64 else 1e-3]

    monkeypatch.setattr(templates.Stopwatch, "times", times)
    return launched


def tuned_add(runs, threads=(32, 64, 128), **options):
    @ckjit.autotune(ADD, {"THREADS": threads}, restore=["y"], config=QUICK, **options)
    def add(kernel, x, y, THREADS):
        runs.append(THREADS)
        kernel.launch(-(-x.shape[0] // THREADS), THREADS, x, y, x.shape[0])
        return y

    return add


def ones(count):
    return np.ones(count, FP32), np.ones(count, FP32)


@pytest.mark.two_cards
@pytest.mark.parametrize("put", [np.asarray, ckjit.tensor])
def test_the_first_call_at_a_key_tunes_and_spoils_nothing(device, runs, put):
    add = tuned_add(runs)
    assert (ckjit.tensor(add(*map(put, ones(100)), T="float")).numpy() == 2).all()
    assert (set(runs), runs[-1]) == ({32, 64, 128}, 64)
    runs.clear()
    for each in (add, tuned_add(runs)):
        each(*map(put, ones(100)), T="float")
    assert runs == [64, 64]
    assert add.best(*map(put, ones(101)), T="float") == {"THREADS": 64}
    assert len(ckjit.cache.tuning_results()) == 2


def test_a_key_can_leave_the_shapes_out(runs):
    add = tuned_add(runs, key=[])
    for count in (5, 100):
        add(*ones(count), T="float")
    (result,) = ckjit.cache.tuning_results()
    assert (result.op, result.seconds, result.default_seconds) == ("template", 1e-6, 1e-3)


def test_choices_that_cannot_compile_or_launch_are_discarded(runs, caplog):
    assert tuned_add(runs, [48, 2048, 32]).best(*ones(9), T="float") == {"THREADS": 32}
    assert ["THREADS=48" in caplog.messages[0], "1024" in caplog.messages[1]] == [True, True]
    x, y = ones(9)
    with pytest.raises(ArgumentError, match="no choice can run"):
        tuned_add(runs, [48, 2048])(x, y, T="float")
    assert (y == 1).all()


@pytest.mark.parametrize("narrowed", [False, True])
def test_the_winner_is_shipped(runs, tmp_path, monkeypatch, new_process, caplog, narrowed):
    with ckjit.record(record := tmp_path / "calls.jsonl"):
        tuned_add(runs)(*ones(100), T="float")
    scope = {"manifest": record} if narrowed else {"op": "template", "arch": "cpu"}
    bundle = tmp_path / "bundle"
    assert ckjit.cache.export_bundle(bundle, **scope).tuning_results == 1
    monkeypatch.setenv("CKJIT_CACHE_DIR", str(tmp_path / "server"))
    ckjit.cache.import_bundle(bundle)
    assert ckjit.warm(bundle, dry_run=True).cached >= 3
    monkeypatch.setenv("CKJIT_FROZEN", "1")
    new_process()
    runs.clear()
    for count in (100, 7):
        tuned_add(runs)(*ones(count), T="float")
    assert runs == [64, 32]
    assert "add is not tuned for this call" in caplog.text


def test_recording_without_running_notes_every_choice(runs, tmp_path):
    with ckjit.record(record := tmp_path / "calls.jsonl", run=False):
        tuned_add(runs)(*ones(100), T="float")
    assert (len(ckjit.warm(record, dry_run=True)), ckjit.cache.tuning_results()) == (3, [])


@pytest.mark.parametrize(
    ("mistake", "cause"),
    [
        (lambda: ckjit.autotune("source", {}), "give a ckjit.Template"),
        (lambda: ckjit.autotune(ADD, [32, 64]), "a dict of lists"),
        (lambda: ckjit.autotune(ADD, {"THREADS": []}), "multiplies out to 0"),
        (lambda: ckjit.autotune(ADD, {"THREADS": range(10**9)}), "1 to 4,096"),
        (lambda: tuned_add([], key=["n"]), r"list some of \['x', 'y'\]"),
        (lambda: tuned_add([])(*ones(1), T="float", THREADS=32), "THREADS is tuned"),
        (lambda: tuned_add([])(*ones(1), TYPE="float"), "the template has no TYPE"),
        (lambda: tuned_add([])(1), "missing a required argument"),
    ],
)
def test_a_mistake_is_named(mistake, cause):
    with pytest.raises((ArgumentError, ArgumentTypeError), match=cause):
        mistake()

"""A frozen process serves every size of what was warmed, and tells what fell back."""

import json
import random
from dataclasses import dataclass, field

import numpy as np
import pytest

import ckjit
from ckjit.bench.measure import REFERENCES
from ckjit.core.reference import HostCall, reference_of
from ckjit.core.spec import Spec
from ckjit.launch import missed
from ckjit.targets import LISTED_TARGETS
from tests.conformance.samples import SAMPLES, Sample, each_of
from tests.support import FP16, assert_rounded, f64, integers

SIZES = (1, 1, 2, 3, 4, 7, 8, 9, 16, 17, 31, 33, 64, 65, 130)
LENGTHS = ("m", "n", "k", "tokens", "hidden", "intermediate", "queries", "keys")
CALLS = 200
ROWS = {"reduce": {"dtype": "fp16", "shape": [9, 70], "axis": [1]}}


@dataclass(frozen=True)
class Resized(Sample):
    sizes: dict = field(default_factory=dict)

    @classmethod
    def drawn(cls, sample, draw):
        sizes = {key: draw.choice(SIZES) for key in LENGTHS if key in sample.entry}
        sizes |= {
            key: draw.randint(1, 4)
            for key in ("groups", "top")
            if "shape" not in sample.entry and key in sample.entry
        }
        if "heads" in sample.entry:
            sizes["heads"] = sample.entry["key_heads"] * draw.randint(1, 3)
            sizes["depth"] = draw.choice([5, 16, 32])
        if "batch" in sample.entry:
            sizes["batch"] = draw.randint(1, 3)
        if shape := sample.entry.get("shape"):
            sizes["shape"] = [draw.choice(SIZES[: 21 - 3 * len(shape)]) for _ in shape]
            if "ddof" in sample.entry or "running_var" in sample.entry:
                sizes["shape"][0] += 1  # One value has no unbiased variance.
            if groups := sample.entry.get("groups"):
                sizes["shape"][sample.entry["channel_axis"]] *= groups
            if sample.op == "rope" or "ignore_index" in sample.entry:
                sizes["shape"][-1] += 1  # For a pair, or a class that is not ignored.
        return cls(sample.op, sample.number, sample.dtype, sizes)

    @property
    def entry(self):
        return super().entry | self.sizes

    def assert_right(self, results):
        """The references know no expression, but the samples' are Python too."""
        if self.has_reference:
            return super().assert_right(results)
        given, options = self.arguments(f64), self.request.options
        names, data = given["inputs"], {it: given[it] for it in self.operation.required}
        if "prologue" in given:
            data["x"] = eval(given["prologue"], {}, names | data)
        bare = {it: None for it in ("prologue", "epilogue") if it in given}
        call = HostCall(data, self.request.scalars, options._replace(**bare), REFERENCES[1])
        exact = reference_of(self.operation).expected(call)[0].exact
        exact = np.maximum(exact, 0) if given.get("activation") == "relu" else exact
        exact = eval(given.get("epilogue", "y"), {}, names | {"y": exact, "acc": exact})
        return np.testing.assert_allclose(results.numpy(), exact, rtol=2e-3, atol=2e-3)


def placed_at_random(draw):
    """Copies an array to the device, perhaps off alignment and with gaps between its rows."""

    def put(array):
        if array.ndim == 0 or draw.random() < 0.5:
            return ckjit.tensor(array)
        before, after = draw.randint(0, 3), draw.randint(0, 3)
        padded = np.pad(array, [(0, 0)] * (array.ndim - 1) + [(before, after)])
        return ckjit.tensor(padded)[..., before : before + array.shape[-1]]

    return put


@pytest.fixture
def server(tmp_path, monkeypatch, new_process):
    """Makes this a frozen process that has only what a manifest needs."""

    def start(manifest, **options):
        report = ckjit.warm(manifest, **options)
        ckjit.cache.export_bundle(
            tmp_path / "bundle", arch=report.kernels[0].arch, manifest=manifest
        )
        monkeypatch.setenv("CKJIT_CACHE_DIR", str(tmp_path / "server"))
        ckjit.cache.import_bundle(tmp_path / "bundle")
        monkeypatch.setenv("CKJIT_FROZEN", "1")
        missed.by_call.clear()
        missed.counts.clear()
        new_process()

    return start


@pytest.mark.cpu_and_one_card
@each_of(SAMPLES)
def test_one_recorded_size_serves_all_others(device, sample, server, thorough, tmp_path):
    with ckjit.record(tmp_path / "calls.jsonl", run=False):
        sample.function(**sample.arguments(ckjit.tensor))
    server(tmp_path / "calls.jsonl")
    draw = random.Random(str(sample))
    has_one_kernel = sample.op in ["dequantize", *["attention"] * device.target.has_vector_loops]
    for done in range(CALLS):
        has_fallen_back = has_one_kernel or ckjit.cache.fallbacks()
        if not thorough and done * len(SAMPLES) >= CALLS and has_fallen_back:
            break
        other = Resized.drawn(sample, draw)
        other.assert_right(other.function(**other.arguments(placed_at_random(draw))))
    assert has_one_kernel or ckjit.cache.fallbacks()


@each_of(SAMPLES)
def test_the_general_kernels_are_the_same_at_any_size_on_every_architecture(sample):
    def kernels(call, target):
        plans = Spec.of(call.request, target).general_plans()
        return {
            tuple(launch.kernel.id.removesuffix("_large") for launch in it.launches) for it in plans
        }

    draw = random.Random(1)
    for target in LISTED_TARGETS:
        other = Resized.drawn(sample, draw)
        longest = next(key for key in ("m", "hidden", "heads", "shape") if key in other.sizes)
        other.sizes[longest] = (
            [2**33, *other.sizes["shape"][1:]]
            if longest == "shape"
            else 2 ** (21 if longest == "heads" else 33)
        )
        for each in (other, Resized.drawn(sample, draw)):
            assert kernels(each, target) == kernels(sample, target) != set()


def test_decoding_runs_the_fused_kernel_that_was_warmed_for_more_rows(server):
    fusion = {"bias": True, "epilogue": "acc + r", "inputs": {"r": True}}
    server({"gemm": {"dtype": "fp16", "m": [2, 4, 16], "n": 48, "k": 256, **fusion}})
    a, b = integers((1, 256), FP16), integers((48, 256), FP16, 1).T
    bias, r = integers((48,), FP16, 2), integers((1, 48), FP16, 3)
    result = ckjit.gemm(a, b, bias=bias, epilogue="acc + r", inputs={"r": r})
    assert_rounded(result, f64(a) @ f64(b) + bias + r)
    (fallback,) = ckjit.cache.fallbacks()
    assert fallback.running.startswith(f"{fallback.preferred}_fused")


def test_a_flag_leaves_the_general_kernels_out(run, empty_cache, tmp_path):
    (path := tmp_path / "calls.toml").write_text('[[softmax]]\ndtype = "fp16"\nshape = [4, 64]')
    every, few = (
        [each["id"] for each in json.loads(run(f"warm {path} --dry-run --json{flag}")[1])]
        for flag in ("", " --no-general")
    )
    assert every[:1] == few
    assert ["_general_" in each for each in every] == [False, True]


def test_what_fell_back_or_missed_becomes_a_manifest(server, tmp_path, monkeypatch):
    server(ROWS)
    monkeypatch.setenv("CKJIT_RECORD_FALLBACKS", str(by_variable := tmp_path / "live.jsonl"))
    x = integers((9, 70), FP16)
    calls = [lambda: ckjit.reduce(x[:, ::3], "sum", 1)] * 2 + [lambda: ckjit.reduce(x, "max", 1)]
    ckjit.reduce(x, "sum", 1)
    calls[0](), calls[1]()
    with pytest.raises(ckjit.CacheMiss):
        calls[2]()

    strided, other_op = ckjit.cache.fallbacks()
    assert (strided.calls, strided.call["op"], other_op[1:]) == (2, "sum", (None, None, 1))
    assert strided.preferred != strided.running
    path = tmp_path / "fell back.jsonl"
    assert ckjit.cache.record_fallbacks(path) == 2
    assert path.read_text() == by_variable.read_text()

    monkeypatch.delenv("CKJIT_FROZEN")
    ckjit.warm(path, general=False)
    monkeypatch.setenv("CKJIT_FROZEN", "strict")
    assert [each().shape for each in calls] == [(9,)] * 3

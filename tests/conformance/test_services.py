"""What follows from an operation's declaration: manifests, kernel sets, tuning and commands."""

import json

import pytest

import ckjit
from ckjit.core.form import form_of
from ckjit.core.spec import Spec
from ckjit.manifest.entries import single_call
from ckjit.storage.lines import from_line
from ckjit.targets import find_target
from tests.conformance.samples import FIRST_SAMPLES, SAMPLES, each_of

QUICK = ckjit.StreamConfig(warmup=0, iterations=1)


@each_of(SAMPLES)
def test_its_record_stands_for_the_same_call(sample, tmp_path):
    with ckjit.record(path := tmp_path / "calls"):
        sample.function(**sample.arguments(ckjit.tensor))
    recorded = single_call(from_line(path.read_bytes()), "cpu")
    assert recorded == Spec.of(sample.request, find_target("cpu"))


@each_of(FIRST_SAMPLES)
def test_its_warmed_record_runs_frozen(sample, tmp_path, monkeypatch, new_process):
    with ckjit.record(path := tmp_path / "calls"):
        sample.function(**sample.arguments())
    monkeypatch.setenv("CKJIT_CACHE_DIR", str(tmp_path / "cache"))
    new_process()
    assert ckjit.warm(path, "cpu", jobs=1, general=False).compiled > 0
    assert {each.op for each in ckjit.cache.entries()} == {sample.op}
    monkeypatch.setenv("CKJIT_FROZEN", "1")
    new_process()
    sample.assert_right(sample.function(**sample.arguments()))


@each_of(FIRST_SAMPLES)
def test_a_dispatcher_serves_it_from_an_exported_registry(sample):
    signature = ckjit.Signature(op=sample.op, dtype=sample.dtype)
    kernels = ckjit.KernelSet(f"conformance of {sample.op}").add(
        signature, ckjit.Algorithm(), "cpu"
    )
    registry = ckjit.Registry.from_json(ckjit.Registry().register(kernels).to_json())
    sample.assert_right(getattr(ckjit.Dispatcher(registry), sample.op)(**sample.arguments()))


@each_of(FIRST_SAMPLES)
def test_tuning_keeps_every_instance_and_its_winner_serves(sample, own_tuning):
    listed = [it.id for it in ckjit.instances(sample.op, **sample.arguments()) if it.is_repeatable]
    ranked = ckjit.tune(sample.op, **sample.arguments(), config=QUICK, jobs=1)
    assert sorted(each.id for each in ranked) == sorted(listed)
    assert ckjit.benchmark(sample.op, **sample.arguments(), config=QUICK).id == ranked[0].id


@each_of(FIRST_SAMPLES)
@pytest.mark.parametrize("verify", [1, 2])
def test_its_commands(sample, run, verify):
    entry = sample.entry
    keys = [key for key in form_of(sample.operation).size_keys if key in entry]
    sizes = " ".join(f"-{'-' * (len(key) > 1)}{key.replace('_', '-')} {entry[key]}" for key in keys)
    flags = f"{sample.op} {sizes or '-D ' + ','.join(map(str, entry['shape']))} --dtype fp32 --json"
    code, out = run(f"bench {flags} --iterations 1 --warmup 0 --verify {verify}")
    assert (code, json.loads(out)["verdict"]) == (0, "PASS")
    assert json.loads(run(f"instances {flags}")[1])[0]["id"] == json.loads(out)["instance"]

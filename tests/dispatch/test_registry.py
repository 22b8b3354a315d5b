import json
from pathlib import Path

import pytest

import ckjit
from ckjit import ANY, Algorithm, KernelSet, Registry, Signature
from ckjit.kernel_sets import kernel_set, registry_format
from tests.support import ROOT

SAMPLE = (ROOT / "tests/released/eef6565/stored/registry-1.json").read_text()


@pytest.fixture(autouse=True)
def no_sets_from_other_tests():
    kernel_set.DECLARED.clear()


def tiles(name, *sides, arch="gfx942"):
    kernels = KernelSet(name)
    for side in sides:
        kernels.add(Signature(), Algorithm(tile=(side, side, 32)), arch)
    return kernels


def sides(registry):
    return [each.tile[0] for each in registry]


def test_sets_register_by_object_by_name_or_all_at_once():
    small = tiles("small", 32, 64)
    tiles("large", 128)
    assert sides(Registry().register(small)) == [32, 64]
    assert sides(Registry().register("large")) == [128]
    assert sides(Registry().register_all()) == [32, 64, 128]
    with pytest.raises(ValueError, match="did you mean large"):
        Registry().register("lagre")


def test_registries_are_independent_and_merge_keeps_the_higher_priority():
    first = Registry("first").register(tiles("a", 32, 64), "high")
    second = Registry("second").register(tiles("b", 64, 128))
    assert [each.priority for each in second.merge(first).entries] == [1, 0, 1]
    assert (len(first), len(second)) == (2, 3)


def test_filter_and_table():
    registry = Registry("all").register(tiles("a", 32, 64, arch=["gfx942", "gfx1100"]))
    assert sides(registry.filter(lambda each: each.tile[0] > 32, arch="GFX1100")) == [64]
    assert (len(registry.filter(op=ckjit.reduce)), len(registry)) == (0, 4)
    assert all(f"0  {each.id}" in str(registry) for each in registry)


def test_every_kind_of_kernel_loads_back():
    kernels = KernelSet().add(Signature(dtype=ANY, layout=ANY), Algorithm(pipeline=ANY), "sm_90")
    kernels.add(Signature(dtype="fp16", dtype_b="int8", layout="rrc"), None, "gfx942")
    for op in ("reduce", "layernorm", "rmsnorm", "batchnorm", "batchnorm_backward"):
        kernels.add(Signature(op=op), Algorithm(algorithm=ANY), "gfx942")
    registry = Registry("naïve").register(kernels, 7)
    document = json.loads(registry.to_json())
    assert document["statistics"]["total_kernels"] == len(document["kernels"]) == len(registry)
    assert {"identifier", "signature", "algorithm", "gfx_arch"} <= document["kernels"][0].keys()
    loaded = Registry.from_json(registry.to_json())
    assert (loaded.name, loaded.entries) == (registry.name, registry.entries)


@pytest.mark.parametrize(
    "saved", [SAMPLE, "\ufeff" + SAMPLE.replace(", ", ",\r\n"), SAMPLE.encode("utf-16")], ids=type
)
def test_version_1_opens_however_it_was_saved(saved):
    kernels = json.loads(SAMPLE)["kernels"]
    assert json.loads(Registry.from_json(saved).to_json())["kernels"] == kernels


@pytest.mark.parametrize(
    ("document", "message"),
    [
        (SAMPLE[:-9], "not valid JSON"),
        ("[" * 10**6, "not valid JSON"),
        ("[]", '"metadata" is missing'),
        (SAMPLE.replace("ckjit-registry", "other"), "format is 'other'"),
        (SAMPLE.replace('"version": 1', '"version": 2'), "upgrade ckjit"),
        (SAMPLE.replace('"stages": 3', '"stages": 4', 1), "kernel 1 .* but its fields describe"),
        (SAMPLE.replace('"stages": 3', '"stages": 30', 1), "stages is not valid on gfx942"),
        (SAMPLE.replace('"stages": 3', '"stages": "*"', 1), "not spelt out"),
        (SAMPLE.replace('"pipeline": "mem", ', "", 1), "not spelt out"),
        (SAMPLE.replace('"layout": "rrr"', '"order": "rrr"', 1), "has no layout"),
        (SAMPLE.replace(': "gfx1100"', ": 11"), 'kernel 4 .*"gfx_arch"'),
        (Path("registry.json"), "takes the document's text"),
    ],
    ids=range(12),
)
def test_a_damaged_document_is_refused_with_the_cause(document, message):
    with pytest.raises(ckjit.Error, match=message):
        Registry.from_json(document)


def test_a_document_past_the_limit_is_refused(monkeypatch):
    monkeypatch.setattr(registry_format, "MAX_BYTES", len(SAMPLE) - 1)
    with pytest.raises(ValueError, match="over the limit"):
        Registry.from_json(SAMPLE)

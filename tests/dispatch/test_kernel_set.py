import random

import ml_dtypes
import numpy as np
import pytest

import ckjit
from ckjit import ANY, ANY_INT, Algorithm, KernelSet, Signature
from ckjit.targets import find_target
from tests.ops.test_gemm_pipelines import SHOWCASE
from tests.ops.test_planning import ARCHS
from tests.support import (
    Placed,
    assert_rounded,
    f64,
    gemm_problem,
    integers,
    require_compiler,
)

RCR = Signature(dtype="fp16", layout="rcr")
CKS = {"wave": (2, 2, 1), "warp": (32, 32, 16), "pipeline": "compv4", "scheduler": "intrawave"}


def declared(arch="gfx942", signature=RCR, **fields):
    return KernelSet("test").add(signature, Algorithm(**fields), arch)


def ids(kernels):
    return [each.id for each in kernels]


def notes(kernels, kind):
    return {note.field: note for note in kernels.report if note.kind == kind}


def test_a_full_specification_is_untouched():
    kernels = declared(tile=[256, 256, np.int64(32)], **CKS | {"pipeline": " CompV4 "})
    assert (ids(kernels), kernels.report) == ([SHOWCASE], [])
    spilling = declared(tile=(256, 256, 64), **CKS | {"pipeline": "mem", "stages": 8})
    assert spilling.report == []


@pytest.mark.parametrize("arch", ARCHS)
def test_autofill_gives_a_valid_kernel_and_reports_every_field(arch):
    for dtype in ("fp16", "fp32", "fp64", "int8", "e5m2"):
        kernels = declared(arch, Signature(dtype=dtype))
        (instance,) = kernels
        assert instance.rejection(find_target(arch)) is None
        assert {"layout", "tile", "pipeline"} <= notes(kernels, "filled").keys()
        assert all(note.reason and note.kind == "filled" for note in kernels.report)


def test_autofill_follows_the_architecture_and_what_is_given():
    assert "16x16x32" in ids(declared("gfx942"))[0]
    assert "16x16x16" in ids(declared("gfx1100"))[0]
    assert "gemm_sm90" in ids(declared("sm_90"))[0]
    assert "gemm_tiled" in ids(declared("sm_90", wave=(2, 2, 1)))[0]
    assert "_1x1x1_" in ids(declared(tile=(16, 16, 32)))[0]
    assert "_mem2_interwave" in ids(declared(scheduler="interwave"))[0]


@pytest.mark.parametrize(
    ("arch", "fields", "field", "used", "reason"),
    [
        ("gfx942", {"tile": (120, 130, 33), **CKS}, "tile", (128, 128, 32), "multiple"),
        ("gfx942", {"tile": (256, 256, 64), **CKS}, "tile", (256, 256, 32), "shared memory"),
        ("gfx942", {"wave": (2, 2, 2)}, "wave", (2, 2, 1), "one wave along k"),
        ("gfx1100", {"warp": (32, 32, 16)}, "warp", (16, 16, 16), "warp tiles"),
        ("gfx942", CKS | {"scheduler": "interwave"}, "scheduler", "intrawave", "only the mem"),
        ("gfx942", {"pipeline": "tma"}, "pipeline", "compv4", "need sm_90"),
        ("gfx942", {"pipeline": "compv3", "stages": 4}, "stages", None, "has no stages"),
        ("sm_90", {"tile": (128, 256, 64), "stages": 8, "cluster": (2, 1)}, "stages", 4, "shared"),
        ("gfx942", {"split_k": 0}, "split_k", 1, "split"),
    ],
)
def test_autocorrect_takes_the_nearest_and_says_why(arch, fields, field, used, reason, caplog):
    corrected = notes(declared(arch, **fields), "corrected")
    assert {name: note.value for name, note in corrected.items()} == {field: used}
    assert reason in corrected[field].reason
    assert f"corrected {field}" in caplog.text

    strict = KernelSet("test", strict=True)
    with pytest.raises(ValueError, match=reason):
        strict.add(RCR, Algorithm(**fields), arch)
    assert (len(strict), strict.report) == (0, [])


@pytest.mark.parametrize("wildcard", [ANY, ANY_INT, "*", -1])
def test_wildcards_expand_and_the_filter_reports(wildcard):
    kernels = declared(tile=(wildcard, wildcard, 32), **CKS)
    sides = (64, 128, 192, 256)
    assert {each.tile for each in kernels} == {(m, n, 32) for m in sides for n in sides}
    kept, dropped = kernels.report
    assert (kept.value, dropped.value) == (16, 33)
    assert "divisibility" in dropped.reason


def test_the_filter_names_each_kind_of_flaw():
    kernels = declared("gfx1100", tile=ANY, wave=(ANY, 8, 1), warp=(ANY, 16, 16), pipeline="compv4")
    reasons = " ".join(note.reason for note in kernels.report if note.kind == "dropped")
    assert all(word in reasons for word in ("divisibility", "shared memory", "block size"))
    assert "registers" in str(declared("sm_80", tile=ANY, wave=(1, 1, 1)).report)


def test_wildcards_in_the_signature_and_for_other_operations():
    assert len(declared(signature=Signature(dtype="bf16", layout=ANY))) == 4
    reductions = declared(signature=Signature(op="reduce", reduction="max"), algorithm=ANY)
    assert {each.algorithm for each in reductions} == {"threadwise", "blockwise", "twocall"}
    training = Signature(op="batchnorm")
    assert [len(declared(arch, training, algorithm=ANY)) for arch in ("cpu", "gfx942")] == [3, 4]


def test_declaring_needs_no_compiler_and_adds_each_kernel_once(monkeypatch):
    monkeypatch.setenv("CKJIT_FROZEN", "1")
    kernels = declared(["gfx942", "GFX942:xnack-", "gfx90a"]).add(RCR, None, "gfx942")
    assert [each.arch for each in kernels.declared] == ["gfx942", "gfx90a"]


@pytest.mark.parametrize(
    ("signature", "fields", "message"),
    [
        ({"dtype": "fp61"}, {}, "did you mean .*fp16"),
        ({"dtype": "int32"}, {}, "takes fp16"),
        ({"layout": "rcx"}, {}, "did you mean .*rcr"),
        ({"op": "layer_norm"}, {}, "did you mean layernorm"),
        ({"dtpye": "fp16"}, {}, "did you mean dtype"),
        ({}, {"pipeline": "compv5"}, "did you mean compv4"),
        ({}, {"tiles": (64, 64, 64)}, "did you mean tile"),
        ({}, {"tile": (64, 64)}, "give 3 integers"),
        ({}, {"tile": (64.0, 64, 64)}, "give 3 integers"),
        ({}, {"stages": "two"}, "give an integer"),
        ({"op": "reduce"}, {"tile": (64, 64, 64)}, "use one of algorithm, mapping"),
    ],
)
def test_mistakes_are_named(signature, fields, message):
    with pytest.raises(ckjit.Error, match=message):
        declared(signature=Signature(**signature), **fields)


def test_an_expansion_past_the_limit_is_refused_before_any_work(monkeypatch):
    monkeypatch.setattr(ckjit.kernel_sets.expansion, "expand", pytest.fail)
    everything = dict.fromkeys(("tile", "wave", "warp", "pipeline", "stages", "split_k"), ANY)
    with pytest.raises(ValueError, match="past the limit of 200,000"):
        declared(**everything)


@pytest.mark.parametrize("side", [64, 128, 192, 256])
def test_every_tile_of_composable_kernels_wildcard_compiles(side):
    require_compiler("gfx942")
    for instance in declared(tile=(side, ANY, 32), **CKS):
        plan = instance.plan(gemm_problem(4096, 4096, 64), find_target("gfx942"), 304)
        assert plan.launches[0].kernel.compile("gfx942").code


@pytest.mark.two_cards
def test_a_sample_of_all_wildcards_is_right(device):
    draw = random.Random(0)
    types = ["float16", ml_dtypes.bfloat16, "float32", "float64", "int8", ml_dtypes.float8_e5m2]
    for dtype in types * 5 if device.is_fast else draw.sample(types, 4):
        layout = draw.choice(["rcr", "rrr", "crr", "ccr"])
        # One narrow draw at a time keeps the expansion quick.
        tile = [ANY, ANY, ANY]
        tile[draw.randrange(2)] = draw.choice([32, 64, 96, 128])
        fields = dict.fromkeys(("wave", "warp", "pipeline", "scheduler"), ANY) | {"tile": tile}
        if device.target.name == "sm_90" and draw.random() < 0.4:
            fields = {"tile": ANY, "pipeline": ANY, "cluster": ANY}
        kernels = declared(device.target.name, Signature(dtype=dtype, layout=layout), **fields)
        instance = draw.choice(list(kernels))
        a, b = integers((144, 176), dtype), integers((176, 112), dtype)
        placed = (Placed(each, order).tensor for each, order in zip((a, b), layout, strict=False))
        assert_rounded(ckjit.gemm(*placed, instance=instance.id), f64(a) @ f64(b))

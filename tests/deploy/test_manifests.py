import json
import math
import random
import re
import tomllib

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ckjit
from ckjit.core.tables import keys_of
from ckjit.deploy import survey
from ckjit.manifest import entries, files
from ckjit.ops.catalogue import find_operation
from ckjit.targets import find_target
from tests.support import ROOT

CLEAN = """\
[[gemm]]
dtype = ["fp16", "bf16"]
layout = "rcr"
m = "1..40"
n = 4096
k = 4096

[[reduce]]
op = "mean"
dtype = "fp16"
shape = [16, 64, 32, 960]
axis = [0, 1, 2]
"""
GEMM = {"dtype": "fp16", "m": 512, "n": 512, "k": 512}


def planned(manifest, arch="gfx942", jobs=1):
    needs, _ = survey.survey(files.read_manifests(manifest), [find_target(arch)], jobs)
    return [need.kernel.id for need in needs.kernels.values() if not need.is_general]


def launched(op, entry, arch):
    call = entries.single_call({"operation": op} | entry, arch)
    return {launch.kernel.id for launch in call.plan(call.instances()[0]).launches}


@pytest.fixture
def saved(tmp_path):
    def save(text):
        (tmp_path / "m.toml").write_bytes(text if isinstance(text, bytes) else text.encode())
        return tmp_path / "m.toml"

    return save


@pytest.mark.parametrize(
    "retyped",
    [
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.upper(),
        CLEAN.replace("[[reduce]]", "\n\n  [Reduce]").replace("1..40", " 1 .. 40 "),
        CLEAN.replace('"fp16", "bf16"', '"float16", " BFloat16"').replace('"fp16"', '"half"'),
        "version = 1\n"
        + CLEAN.replace("fp16", "f16").replace("mean", "avg").replace("4096", '"4096"'),
    ],
    ids=["bom and crlf", "capitals", "spaces", "long names", "short names"],
)
def test_a_manifest_as_people_type_it(saved, retyped):
    assert planned(saved(retyped)) == planned(tomllib.loads(CLEAN))


def test_lists_multiply_out_but_for_shape_and_axis():
    shapes, axes = [[64, 4096], [4096, 64]], [[0], [0, 1]]
    entry = {"dtype": ["fp16", "fp32"], "op": "max", "shape": shapes, "axis": axes}
    each = [
        launched("reduce", {"dtype": dtype, "op": "max", "shape": shape, "axis": axis}, "gfx942")
        for dtype in entry["dtype"]
        for shape in shapes
        for axis in axes
    ]
    assert set(planned({"reduce": entry})) == set().union(*each)


def test_fp8_is_each_architectures_own():
    entry = {"gemm": GEMM | {"dtype": "FP8", "scale_a": {"shape": ["m"]}, "scale_b": True}}
    assert "_e4m3fnuz-" in planned(entry, "gfx942")[0]
    assert "_e4m3fn-" in planned(entry, "sm_90")[0]


@pytest.mark.parametrize("arch", ["gfx942", "sm_90"])
def test_a_range_that_is_walked_needs_just_what_its_sizes_choose(arch):
    chosen = [launched("gemm", GEMM | {"m": m, "k": 8192}, arch) for m in range(3, 301)]
    assert set(planned({"gemm": GEMM | {"m": "3..300", "k": 8192}}, arch)) == set().union(*chosen)
    chosen = [launched("rmsnorm", {"dtype": "bf16", "shape": [9, n]}, arch) for n in range(1, 301)]
    entry = {"dtype": "bf16", "shape": [9, "1..300"]}
    assert set(planned({"rmsnorm": entry}, arch)) == set().union(*chosen)


@pytest.mark.parametrize(("layout", "fixed"), [("rcr", "n"), ("rcc", "m")])
def test_a_vast_range_of_tokens_takes_only_its_layers_tiles(layout, fixed):
    entry = {"m": "1..70000", "n": "1..70000", "k": 4096, "dtype": "fp16", "layout": layout}
    of_layer, of_any = (planned({"gemm": it}, "sm_90") for it in (entry | {fixed: 3584}, entry))
    assert 2 * len(of_layer) < len(of_any)


@pytest.mark.parametrize("seed", range(10))
def test_a_vast_range_covers_whatever_is_chosen_in_it(seed):
    draw = random.Random(seed)

    def size(low, high):
        unit = draw.choice([1, 1, 4, 8, 16, 64])
        drawn = math.exp(draw.uniform(math.log(low), math.log(high)))
        return min(high, max(low, round(drawn / unit) * unit))

    arch = ["gfx942", "sm_90", "gfx1100", "gfx950", "sm_90"][seed % 5]
    ranges = {
        key: (draw.choice([1, 1, 20, 100]), 70_000) for key in draw.sample("mnk", 1 + seed % 2)
    }
    entry = {key: size(1, 9000) for key in "mnk"} | {
        "dtype": draw.choice(["fp16", "fp8", "int8", "fp32"]),
        "layout": draw.choice(["rcr", "rrr", "crr", "rcc"]),
    }
    table = {key: f"{low}..{high}" for key, (low, high) in ranges.items()}
    covered = set(planned({"gemm": entry | table}, arch))
    for _ in range(200):
        sizes = {key: size(*ends) for key, ends in ranges.items()}
        assert launched("gemm", entry | sizes, arch) <= covered, entry | sizes


def test_helper_processes_find_what_one_would(monkeypatch):
    monkeypatch.setattr(survey, "CALLS_TO_REPAY_A_HELPER", 10)
    manifest = tomllib.loads(CLEAN)
    assert planned(manifest, jobs=3) == planned(manifest)
    manifest["gemm"][0]["dtype"].append("int32")
    with pytest.raises(ValueError, match=r"\[\[gemm\]\] 1: a is int32"):
        planned(manifest, jobs=2)


def test_a_pin_applies_where_it_is_valid():
    pin = "gemm_sm90_fp16_rcr_128x64x64_cluster2x2_stages8"
    assert planned({"gemm": GEMM | {"instance": pin}}, "sm_90") == [pin]
    assert planned({"gemm": GEMM | {"instance": pin}}) == planned({"gemm": GEMM})


def test_an_own_template_with_a_header_beside_it(tmp_path, saved):
    (tmp_path / "k.hip").write_text('#include "h.h"\n__global__ void k(T* x) { *x = N + ONE; }')
    (tmp_path / "h.h").write_text('#include "common/grid.h"\n#define ONE 1')
    path = saved('[[template]]\nfile = "k.hip"\nparameters = { T = ["int", "float"], N = 2 }')
    report = ckjit.warm(path, "cpu", dry_run=True)
    template = ckjit.Template.from_file(tmp_path / "k.hip")
    hashes = [template.specialize(T=it, N=2).hash(find_target("cpu")) for it in ("int", "float")]
    assert [each.hash for each in report.kernels] == hashes


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("layout", "layuot", r"m.toml, \[\[gemm\]\] 1: a key is 'layuot'.*layout"),
        ('"rcr"', '"rcx"', r"\[\[gemm\]\] 1: layout is 'rcx'.*did you mean"),
        ('"bf16"', '"bf61"', r"\[\[gemm\]\] 1: dtype has the dtype 'bf61'.*did you mean bf16"),
        ('"mean"', '"maen"', r"\[\[reduce\]\] 1: op is 'maen'.*did you mean mean"),
        ("[[reduce]]", "[[redcue]]", "the operation is 'redcue'.*did you mean reduce"),
        ("n = 4096", "n = 4096\nN = 8", "n is given twice"),
        ("n = 4096", "", "it has no n"),
        ("n = 4096", "n = 4096.5", "n is 4096.5; give an integer"),
        ("n = 4096", "n = -1", "give sizes from 0"),
        ("n = 4096", "n = []", "n is an empty list"),
        ("n = 4096", 'n = 8\ninstance = "gemm_tilde"', "instance is 'gemm_tilde'; for this call"),
        ("n = 4096", "n = 8\nbias = True", "bias = True; TOML has true and false in lower case"),
        ("n = 4096", "n = 8\nbias = { shape = [9] }", "bias has the shape"),
        ("n = 4096", "n = 8\nalpha = 2026-01-01", "it may hold text, numbers"),
        ('"1..40"', "1..40", "ranges in quotes"),
        ('"1..40"', '"40..1"', "a range runs upwards"),
        ('"1..40"', '"1-40"', 'a range such as "1..4096"'),
        ("[[gemm]]", "version = 2\n[[gemm]]", "its version is 2"),
        ("[[gemm]]\n", "", "'dtype' is not an entry"),
        ("[0, 1, 2]", "[0, 7]", "axis 7 is out of range"),
        ("[16, 64,", '["1..9999", "1..9999", "1..99", "1..99",', "over 1,000,000 calls"),
        ("op = ", "a" + ".a" * 100_000 + " = ", "nested too deeply"),
        ("[0, 1, 2]", "[" * 5000 + "]" * 5000, "nested too deeply"),
        ("op = ", "#" * 2**20 + "\nop = ", "limit of 1 MiB"),
        (CLEAN, "", "no entries"),
    ],
    ids=lambda text: text[:24],
)
def test_a_mistake_is_named(saved, old, new, message):
    with pytest.raises(ValueError, match=message):
        ckjit.warm(saved(CLEAN.replace(old, new, 1)), "gfx942", dry_run=True)


def test_files_that_cannot_be_manifests(saved, tmp_path):
    line = json.dumps({"format": "ckjit-call", "version": 1, "operation": "gemm"} | GEMM)
    with (tmp_path / "vast").open("wb") as file:
        file.truncate(2**40)
    for make, message in [
        (lambda: saved(CLEAN.encode("utf-16")), "save it as UTF-8"),
        (lambda: saved(f"\n\n{line[:50]}"), "line 3: it is not valid JSON"),
        (lambda: saved(line.replace('"version": 1', '"version": 2')), "line 1: its version is 2"),
        (lambda: saved(line + "\n" * 2**20), "limit of 1,000,000 lines"),
        (lambda: saved('{\n"kernels": []}'), '"metadata" is missing'),
        (lambda: tmp_path / "vast", "limit of 256 MiB"),
        (lambda: tmp_path / "absent", "cannot read"),
        (lambda: tmp_path, "cannot read"),
    ]:
        with pytest.raises(ValueError, match=message):
            ckjit.warm(make(), "gfx942", dry_run=True)


SOUND = {
    "gemm": GEMM,
    "reduce": {"dtype": "fp16", "shape": [9, 8]},
    "layernorm": {"dtype": "fp16", "shape": [9, 8]},
    "batchnorm": {"dtype": "fp16", "shape": [9, 8]},
    "batchnorm_backward": {"dtype": "fp16", "shape": [9, 8]},
    "template": {"source": "__global__ void k() {}"},
}
WORDS = ["", "fp32", "int8", "m", "0..2", "rrc", "x", "acc", "shape", "dtype", "strides", "numpy"]
VALUES = st.recursive(
    st.sampled_from([*WORDS, True, False, 0, 1, -1, 8, 2**40, 2**70, 0.5, float("nan")]),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(WORDS), inner, max_size=3)
    ),
    max_leaves=5,
)


@settings(max_examples=1000)
@given(st.sampled_from(list(SOUND)), st.data())
def test_any_value_for_any_key_is_planned_or_refused_by_name(op, data):
    keys = st.sampled_from(
        entries.TEMPLATE_KEYS if op == "template" else keys_of(find_operation(op))
    )
    try:
        found = planned({op: SOUND[op] | data.draw(st.dictionaries(keys, VALUES, max_size=3))})
    except ckjit.Error as error:
        found = [str(error)]
        assert f"[[{op}]] 1: " in found[0]
    assert all(found)


def test_the_manifest_in_the_docs():
    (block,) = re.findall(r"```toml\n(.*?)```", (ROOT / "docs" / "manifests.md").read_text(), re.S)
    shortened = re.sub(r"1\.\.[0-9]+", "1..2", block)
    assert ckjit.warm(tomllib.loads(shortened), "sm_90", dry_run=True).kernels

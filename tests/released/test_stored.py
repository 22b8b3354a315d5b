"""What a release has stored opens in every later one. The samples are never regenerated.

Their tuning result is made up. Only the public interface is used, so no redesign edits this file.
"""

import json
import shutil
from pathlib import Path

import pytest

import ckjit

SAMPLES = Path(__file__).with_name("eef6565") / "stored"
THREADWISE = "reduce_sum_fp16_threadwise_rows_vector8_256x4_axes1x1"


@pytest.fixture(params=["cache-v1", "kernels-v1.bundle"])
def opened(request, empty_cache, monkeypatch):
    monkeypatch.setenv("CKJIT_CACHE_TRUST", "1")  # A checkout has its owner's umask.
    if (sample := SAMPLES / request.param).is_dir():
        shutil.copytree(sample, empty_cache)
    else:
        assert ckjit.cache.import_bundle(sample) == (2, 1, 3)


def test_its_kernels_open_whole(opened):
    assert ckjit.cache.verify() == []
    assert [each.id for each in ckjit.cache.entries()] == [THREADWISE, "set<VALUE=7>"]
    shown = ckjit.cache.show("set<VALUE=7>")
    assert (shown.arch, shown.parameters, shown.spill_bytes) == ("gfx942", {"VALUE": "7"}, 0)
    assert "*out = 7;" in shown.source
    assert shown.entry.arguments == [["w", "i", 8, 4]]


def test_its_tuning_result_still_chooses(opened):
    """Warming covers the winner on each card that has one, beside the default."""
    manifest = {"reduce": {"dtype": "fp16", "shape": [9, 70]}}
    _default, winner = ckjit.warm(manifest, "gfx942", dry_run=True, general=False).kernels
    assert winner.id == THREADWISE


def test_its_manifest_warms_it_again(opened, tmp_path):
    ckjit.cache.export_bundle(tmp_path / "again")
    wanted = ckjit.warm(tmp_path / "again", "gfx942", dry_run=True).kernels
    assert {each.id for each in wanted} == {THREADWISE, "set<VALUE=7>"}


def needed(manifest, arch):
    return {each.hash for each in ckjit.warm(manifest, arch, dry_run=True).kernels}


def test_a_record():
    report = ckjit.warm(SAMPLES / "calls-v1.jsonl", "gfx942", dry_run=True)
    assert len({each.op for each in report.kernels}) == 7


@pytest.mark.parametrize(
    ("arch", "a", "b_pitch"),
    [("cpu", {"strides": [130, 1], "aligned": False}, 256), ("gfx942", {}, 128)],
)
def test_a_recorded_numpy_array_is_as_each_device_sees_it(arch, a, b_pitch, tmp_path):
    first = tmp_path / "first.jsonl"
    first.write_text((SAMPLES / "calls-v1.jsonl").read_text().splitlines()[0])
    in_full = {
        "a": {"dtype": "fp16", "shape": [72, 128], **a},
        "b": {"dtype": "fp16", "shape": [128, 48], "strides": [1, b_pitch]},
        "bias": {"dtype": "fp16", "shape": [48]},
        "activation": "relu",
        "epilogue": "acc * s + d",
        "inputs": {"d": {"dtype": "fp16", "shape": [72, 48]}, "s": 1.0},
    }
    assert needed(first, arch) == needed({"gemm": in_full}, arch)


def test_a_typed_manifest():
    plain = {"layout": "rcr", "n": 4096, "k": 4096}
    fused = {"dtype": "e4m3fnuz", "k": 4096, "bias": True, "epilogue": "acc * s + d"}
    fused["inputs"] = {"s": 0.5, "d": "bf16"}
    gemms = [plain | {"dtype": it, "m": m} for it in ("fp16", "bf16") for m in range(1, 21)]
    gemms += [
        fused | {"m": m, "n": n, "scale_a": {"shape": [m]}} for m in (1, 2, 3) for n in (1024, 4096)
    ]
    norm = {"dtype": "bf16", "weight": True, "bias": True, "residual": [False, True]}
    norms = [norm | {"shape": [batch, rows, 768]} for batch in (1, 2) for rows in (1, 2, 3, 4)]
    one_by_one = needed({"gemm": gemms, "layernorm": norms}, "gfx942")
    assert needed(SAMPLES / "manifest-v1.toml", "gfx942") == one_by_one


def test_a_registry():
    saved = (SAMPLES / "registry-1.json").read_text()
    again = ckjit.Registry.from_json(saved).to_json()
    assert json.loads(again)["kernels"] == json.loads(saved)["kernels"]

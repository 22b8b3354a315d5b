"""What a release has stored opens in every later one. The samples are never regenerated.

Their tuning result is made up.
"""

import re
import shutil
import tomllib
from pathlib import Path

import numpy as np
import pytest

import ckjit
from ckjit.dispatch import winners
from ckjit.dispatch.catalogue import describe_call
from ckjit.manifest import files
from ckjit.manifest.entries import single_call
from ckjit.manifest.lines import from_line
from tests.support import FP16, ROOT, own

SAMPLES = Path(__file__).with_name("samples")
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
    call = describe_call(ckjit.reduce, (np.ones((9, 70), FP16),), {}, "gfx942")
    on_its_card = call._replace(card="AMD Instinct MI300X, 304 compute units")
    assert winners.winner_for(on_its_card).id == THREADWISE


def test_its_manifest_warms_it_again(opened, tmp_path):
    ckjit.cache.export_bundle(tmp_path / "again")
    wanted = ckjit.warm(tmp_path / "again", "gfx942", dry_run=True).kernels
    assert {each.id for each in wanted} == {THREADWISE, "set<VALUE=7>"}


def test_a_record():
    report = ckjit.warm(SAMPLES / "calls-v1.jsonl", "gfx942", dry_run=True)
    assert len({each.op for each in report.kernels}) == 7
    first = from_line((SAMPLES / "calls-v1.jsonl").read_text().splitlines()[0])
    on_cpu, on_gpu = (dict(single_call(first, arch).layouts) for arch in ("cpu", "gfx942"))
    assert on_cpu["a"] == ((72, 128), (130, 1), own(FP16), False)
    assert on_gpu["a"] == ((72, 128), (128, 1), own(FP16), True)
    assert [on_gpu[name].shape for name in ("bias", "inputs['d']")] == [(48,), (72, 48)]


def test_a_typed_manifest():
    assert [each.count() for each in files.read_manifests(SAMPLES / "manifest-v1.toml")] == [
        40,
        6,
        16,
    ]
    report = ckjit.warm(SAMPLES / "manifest-v1.toml", "gfx942", dry_run=True)
    assert {each.op for each in report.kernels} == {"gemm", "layernorm"}


def test_the_manifest_in_the_docs():
    (block,) = re.findall(r"```toml\n(.*?)```", (ROOT / "docs" / "manifests.md").read_text(), re.S)
    shortened = re.sub(r"1\.\.[0-9]+", "1..2", block)
    assert ckjit.warm(tomllib.loads(shortened), "sm_90", dry_run=True).kernels

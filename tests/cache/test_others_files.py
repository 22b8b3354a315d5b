"""No command harms a file that is a user's, or a later release's."""

import json
import os
import shutil
import sys
import zipfile

import msgpack
import numpy as np
import pytest

import ckjit
from tests.support import ROOT, files_in, run_python

SAMPLES = ROOT / "tests/released/eef6565/stored"


@pytest.fixture
def cache(empty_cache, tmp_path, monkeypatch):
    monkeypatch.setenv("CKJIT_CACHE_TRUST", "1")
    monkeypatch.chdir(tmp_path)
    return shutil.copytree(SAMPLES / "cache-v1", empty_cache)


def zipped(path, *names):
    with zipfile.ZipFile(path, "a") as archive:
        for name in names:
            archive.writestr(name, "{}")


FOREIGN = {
    "weights": lambda path: np.savez(path, w=np.ones(3)),
    "a zip with our names": lambda path: zipped(path, "bundle.json", "manifest.jsonl"),
    "a bundle with more": lambda path: zipped(
        shutil.copy(SAMPLES / "kernels-v1.bundle", path), "a"
    ),
    "a program": lambda path: shutil.copy(sys.executable, path),
    "zeros": lambda path: path.write_bytes(bytes(4096)),
    "json": lambda path: path.write_text(json.dumps({"learning rate": 1}, indent=2)),
    "json lines": lambda path: path.write_text('{"format": "theirs"}\n'),
}


@pytest.mark.parametrize("kind", FOREIGN)
def test_f1_no_command_writes_over_it(cache, tmp_path, kind, run, monkeypatch, caplog, new_process):
    FOREIGN[kind](path := tmp_path / "w.npz")
    before = path.read_bytes()
    (tmp_path / "link").symlink_to(path)
    for name in ("w.npz", "link"):
        for command in ("cache export", "cache show set<VALUE=7> --code-object"):
            assert "name another file" in run(f"{command} {name}")[0]
    with pytest.raises(ckjit.Error, match="holds something else"), ckjit.record(path):
        pass
    monkeypatch.setenv("CKJIT_RECORD", str(path))
    ckjit.Template("__global__ void k() {}").specialize().compile("cpu")
    assert "holds something else" in caplog.text
    assert path.read_bytes() == before


def test_f1_its_own_are_replaced(cache, tmp_path, run):
    for command in ("cache export", "cache show set<VALUE=7> --code-object"):
        (path := tmp_path / "own").write_bytes(b"")
        assert [run(f"{command} own")[0] for _ in range(2)] == [0, 0]
        path.write_bytes((whole := path.read_bytes())[:-100])
        assert run(f"{command} own")[0] == 0
        assert path.read_bytes() == whole


def test_f1_nor_does_the_chart_replace_its_rows(tmp_path):
    (rows := tmp_path / "rows.json").write_text("[]")
    assert "not a chart" in run_python(ROOT / "tools/chart.py", rows, rows).stderr
    assert rows.read_text() == "[]"


def test_f8_files_of_later_versions_are_left_alone(cache, tmp_path):
    (tuning,), (kernel, _) = (sorted(cache.rglob(it)) for it in ("*.json", "*.ckjit"))
    tuning.write_text(json.dumps(json.loads(tuning.read_text()) | {"version": 2}))
    kernel.write_bytes(msgpack.packb({"format": "ckjit-kernel", "version": 2}))
    before = files_in(cache)
    assert ["upgrade ckjit" in each.problem for each in ckjit.cache.verify()] == [True, True]
    ckjit.cache.prune(damaged=True)
    assert files_in(cache) == before
    assert ckjit.cache.export_bundle(tmp_path / "bundle")[:2] == (1, 0)


@pytest.mark.parametrize(
    ("options", "understood"),
    [
        ("--older-than 3M", "unused for 3 minutes"),
        ("--older-than 2w", "unused for 14 days"),
        ("--max-size 3m", "3,000,000 bytes"),
    ],
)
def test_f8_prune_says_what_it_understood(cache, run, options, understood):
    assert understood in run(f"cache prune --dry-run {options}")[1]


def test_f9_an_export_sweeps_what_a_killed_one_left(cache, tmp_path):
    old, new, other = (tmp_path / f"{it * 16}.ckjit-tmp" for it in "01x")
    for path in (old, new, other):
        path.touch()
    for path in (old, other):
        os.utime(path, (0, 0))
    ckjit.cache.export_bundle("bundle")
    assert [path.exists() for path in (old, new, other)] == [False, True, True]

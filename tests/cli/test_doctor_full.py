"""ckjit doctor --full."""

import json
import re
import shutil

import pytest

from ckjit.ops import FOLDERS
from tests.support import ROOT, run_python


@pytest.mark.two_cards
def test_it_checks_and_times_an_operation(device, run, tmp_path):
    code, out = run(f"doctor --full --op softmax --report {tmp_path}/report.txt")
    assert (code, (tmp_path / "report.txt").read_text()) == (0, out)
    assert re.search(rf"device {device.name} +ok", out)
    assert re.search(r"softmax \(128,128\) axes -1 fp16 +ok +\S+ ms, .*softmax_fp16", out)
    assert re.search(r"operations +ok +(\d+) of \1 calls agree with float64", out)


def test_it_covers_every_operation_beside_pytorch(run, tmp_path, monkeypatch, torch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("ckjit.bench.checkup._TIMED_SECONDS", 0.001)
    monkeypatch.setattr("ckjit.bench.checkup._SIDES", (128,))
    code, out = run("doctor --full --json")
    findings = json.loads(out)
    assert code == 0
    assert {each["topic"].split()[0] for each in findings} >= set(FOLDERS)
    assert any(it["topic"].startswith("gemm") and "PyTorch" in it["detail"] for it in findings)
    (report,) = tmp_path.glob("ckjit-report-*.txt")
    assert len(report.read_text().splitlines()) == len(findings)


@pytest.mark.parametrize(
    ("changed", "detail"), [("0.99f /", "elements are wrong"), ("absent /", "CompileError")]
)
def test_a_kernel_that_is_made_wrong_fails(tmp_path, changed, detail):
    for folder in ("ckjit", "kernel_src"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    template = tmp_path / "kernel_src/softmax/softmax.hip"
    right = "reciprocal(whole.sum)"
    template.write_text(template.read_text().replace(right, f"{changed} whole.sum"))
    start = f"import os; os.chdir({str(tmp_path)!r}); import ckjit.cli; ckjit.cli.main()"
    ended = run_python("-c", start, "doctor", "--full", "--op", "softmax", "--report", "report.txt")
    assert ended.returncode == 1
    assert re.search(f"softmax sample 1 fp32 +problem .*{detail}", ended.stdout)
    assert re.search("operations +problem", (tmp_path / "report.txt").read_text())


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--full --report kept.txt", "File exists"),
        ("--full --report absent/new.txt", "No such file"),
        ("--full --op gem --report new.txt", "gemm"),
        ("--op gemm", "go with --full"),
    ],
)
def test_a_bad_flag_changes_no_file(run, tmp_path, monkeypatch, flags, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "kept.txt").write_text("kept")
    assert message in run(f"doctor {flags}")[0]
    assert [each.read_text() for each in tmp_path.iterdir()] == ["kept"]

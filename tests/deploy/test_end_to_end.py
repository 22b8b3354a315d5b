"""Recorded on the cpu, warmed with no GPU, exported, imported elsewhere, and run frozen."""

import json
import os
from pathlib import Path

import pytest

from tests.availability import unavailable
from tests.support import require_compiler, run_python, snapshot

SERVICE = Path(__file__).with_name("service.py")


def succeeds(*arguments, **variables):
    ended = run_python(*arguments, **variables)
    assert ended.returncode == 0, ended.stderr
    return ended


def shipped(folder, *archs):
    """The cache of a server."""
    record, bundle = folder / "calls.jsonl", folder / "kernels.ckjitbundle"
    succeeds(SERVICE, CKJIT_RECORD=record)
    builder = {"CKJIT_CACHE_DIR": folder / "build", "CKJIT_DEVICE": "hip:99"}
    flags = [each for arch in archs for each in ("--arch", arch)]
    succeeds("-m", "ckjit", "warm", record, *flags, **builder, CUDA_VISIBLE_DEVICES="")
    succeeds("-m", "ckjit", "cache", "export", bundle, **builder)
    succeeds("-m", "ckjit", "cache", "import", bundle, CKJIT_CACHE_DIR=folder / "server")
    return folder / "server"


def assert_serves(cache, **variables):
    before = snapshot(cache)
    layers = {"CKJIT_CACHE_PATH": cache, "CKJIT_CACHE_DIR": cache.with_name("unused")}
    ended = succeeds(SERVICE, CKJIT_FROZEN=1, **layers, **variables)
    stats = json.loads(ended.stdout)
    assert (stats["compiles"], stats["fallbacks"], ended.stderr) == (0, 0, "")
    assert stats["disk_hits"] >= 10
    assert snapshot(cache) == before
    assert not cache.with_name("unused").exists()


def test_on_a_simulated_gfx942_with_few_and_with_many_compute_units(tmp_path):
    if "AMDSIM_CARDS" not in os.environ:
        unavailable("the simulated cards need ROCM_PATH and llvm-objdump")
    require_compiler("sm_90")
    cache = shipped(tmp_path, "gfx942", "sm_90")
    # A ROCm with its runtime alone, so that nothing can be compiled.
    (tmp_path / "rocm" / "lib").mkdir(parents=True)
    runtime = Path(os.environ["ROCM_PATH"], "lib", "libamdhip64.so")
    (tmp_path / "rocm" / "lib" / runtime.name).symlink_to(runtime)
    for units in (38, 304):
        cards = {"AMDSIM_CARDS": f"gfx942,cus={units}", "ROCM_PATH": tmp_path / "rocm"}
        assert_serves(cache, CKJIT_DEVICE="hip:0", **cards)


@pytest.mark.gpu
def test_on_a_real_card(device, tmp_path):
    assert_serves(shipped(tmp_path, device.target.name), CKJIT_DEVICE=device.name)

"""Listing, showing, verifying, pruning and clearing, from the command line and from Python."""

import json
import os
import shutil
import time
from datetime import timedelta

import numpy as np
import pytest

import ckjit
from ckjit.launch import winners
from ckjit.manifest.entries import single_call
from ckjit.ops.catalogue import spec_of_call
from tests.availability import unavailable
from tests.support import FP16, files_in, require_compiler, snapshot, unseen_source

SOURCE = """__global__ void rotate(T* x) {
  __shared__ T held[64];
  held[threadIdx.x] = x[threadIdx.x];
  __syncthreads();
  x[threadIdx.x] = held[(threadIdx.x + 1) % 64];
}"""
DAY = 86_400


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    for arch in ("gfx942", "sm_90"):
        require_compiler(arch)
    folder = tmp_path_factory.mktemp("built")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CKJIT_CACHE_DIR", str(folder))
        ckjit.warm(
            {"template": {"source": SOURCE, "parameters": {"T": "float"}}},
            "cpu,gfx942,sm_90",
            general=False,
        )
        ckjit.warm({"reduce": {"dtype": "fp16", "shape": [9]}}, "gfx942", general=False)
        call = spec_of_call(ckjit.reduce, (np.ones(9, FP16),), {}, None)
        winners.remember(call, call.instances()[0], 1e-3, 2e-3)
    return folder


@pytest.fixture
def cache(built, empty_cache):
    """Its kernels were last used 1 to 4 days ago, in the order of their architectures."""
    shutil.copytree(built, empty_cache)
    for age, entry in enumerate(ckjit.cache.entries(), 1):
        os.utime(entry.path, (time.time() - age * DAY,) * 2)
    return empty_cache


def archs_left():
    return [each.arch for each in ckjit.cache.entries()]


def test_list_filters_and_sorts(cache, run):
    def listed(flags, key="arch"):
        return [each[key] for each in json.loads(run(f"cache list --json {flags}")[1])]

    assert listed("--arch SM_90 --arch cpu") == ["cpu", "sm_90"]
    assert listed("--op reduce") == listed("--id SUM_fp16") == ["gfx942"]
    assert listed("--sort used") == listed("--current -r") == ["sm_90", "gfx942", "gfx942", "cpu"]
    assert listed("--sort bytes", "bytes") == sorted(
        path.stat().st_size for path in cache.rglob("*.ckjit")
    )
    assert run("cache list --stale")[1].startswith("no such kernels")
    assert "did you mean reduce" in run("cache list --op redcue")[0]
    assert "sort is 'colour'" in run("cache list --sort colour")[0]


@pytest.mark.parametrize("arch", ["gfx942", "sm_90"])
def test_show_gives_what_the_kernel_uses(cache, run, arch):
    shown = json.loads(run(f"cache show rotate<T=float> --arch {arch} --json")[1])
    assert (shown["shared_bytes"], shown["spill_bytes"], shown["parameters"]) == (
        256,
        0,
        {"T": "float"},
    )
    assert 2 <= shown["registers"] <= 16
    assert shown["compile_seconds"] > 0
    text = run(f"cache show {shown['hash'][:8].upper()}")[1]
    assert all(
        word in text for word in ("registers", "compile time", shown["compiler"], "T = float")
    )


@pytest.mark.parametrize(
    ("arch", "instruction"), [("cpu", "ret"), ("gfx942", "s_endpgm"), ("sm_90", "BAR.SYNC")]
)
def test_show_gives_the_source_the_code_and_its_instructions(
    cache, run, tmp_path, arch, instruction
):
    command = f"cache show rotate<T=float> --arch {arch}"
    assert "__shared__ float held[64];\n" in run(f"{command} --source")[1]
    assert run(f"{command} --code-object {tmp_path}/code") == (0, "")
    assert (tmp_path / "code").read_bytes().startswith(b"\x7fELF")
    code, out = run(f"{command} --asm")
    if "was not found" in str(code):
        unavailable(code)
    assert instruction in out


def test_show_names_the_choices_or_the_nearest(cache, run):
    assert "fits 3 kernels" in run("cache show rotate<T=float>")[0]
    assert "did you mean rotate<T=float>" in run("cache show rotate<T=flaot>")[0]


def test_show_gives_the_call_that_had_it_compiled(empty_cache, new_process):
    ckjit.reduce(x := np.ones(9, FP16))
    shown = ckjit.cache.show(ckjit.instances(ckjit.reduce, x)[0].id)
    assert shown.call == {"operation": "reduce", "dtype": "fp16", "shape": [9], "op": "sum"}


@pytest.mark.parametrize("arch", ["gfx942", "sm_90"])
@pytest.mark.parametrize(
    "entry",
    [
        {"operation": "gemm", "m": 300, "n": 301, "k": 9001, "bias": True},
        {"operation": "reduce", "shape": [9000, 900], "axis": [0]},
        {"operation": "rmsnorm", "shape": [9, 900_000], "epilogue": "2 * y"},
        {"operation": "batchnorm", "shape": [9000, 64], "training": True}
        | {"running_mean": "fp16", "running_var": True},
        {"operation": "batchnorm_backward", "shape": [9000, 64], "mean": True, "inv_std": True},
    ],
    ids=lambda entry: entry["operation"],
)
def test_an_instances_id_leads_to_one_of_its_kernels(entry, arch):
    call = single_call({"dtype": "fp16"} | entry, arch)
    for instance in call.instances():
        ids = [
            call.operation.id_in_common(launch.kernel.id) for launch in call.plan(instance).launches
        ]
        assert ids.count(call.operation.id_in_common(instance.id)) == 1


def test_stats(cache, built, run, monkeypatch):
    monkeypatch.setenv("CKJIT_CACHE_PATH", str(built))
    monkeypatch.setenv("CKJIT_CACHE_MAX_SIZE", " 1.5 MiB")
    stats = json.loads(run("cache stats --json")[1])
    assert stats["bytes"] == sum(path.stat().st_size for path in cache.rglob("*.ckjit"))
    assert (stats["limit"], stats["tuning_results"]) == (3 * 2**19, 1)
    assert (
        stats["by_arch"] == stats["read_only"][0]["by_arch"] == {"cpu": 1, "gfx942": 2, "sm_90": 1}
    )
    assert "of 1.5 MiB" in run("cache stats")[1]


def test_verify_fails_on_damage_and_prune_removes_it(cache, run):
    assert run("cache verify") == (0, "every file is sound\n")
    damaged = [next(cache.rglob(pattern)) for pattern in ("*.ckjit", "*.json", "*.jsonl")]
    for path in damaged:
        path.write_bytes(path.read_bytes()[:-2] + b"!!")
    code, out = run("cache verify")
    assert code == 1
    assert all(str(path) in out for path in damaged)
    assert run("cache prune --damaged")[1].startswith("removed 3 files")
    assert run("cache verify")[0] == 0


def test_prune_by_age_and_by_size_spares_tuning_results(cache, run):
    before = snapshot(cache)
    assert run("cache prune --older-than 36h --dry-run")[1].startswith("would remove 3 files")
    assert run("cache prune")[1].startswith("removed 0 files")
    assert "an age with its unit" in run("cache prune --older-than 30")[0]
    assert "a size such as" in run("cache prune --max-size -1")[0]
    assert snapshot(cache) == before
    ckjit.cache.prune(older_than=timedelta(days=3.5))
    assert archs_left() == ["cpu", "gfx942", "gfx942"]
    ckjit.cache.prune(sum(each.bytes for each in ckjit.cache.entries()) - 1)
    assert archs_left() == ["cpu", "gfx942"]
    run("cache prune --max-size 0")
    assert (archs_left(), len(ckjit.cache.tuning_results())) == ([], 1)


def test_the_size_limit_spares_tuning_results(cache, monkeypatch):
    monkeypatch.setenv("CKJIT_CACHE_MAX_SIZE", "1")
    ckjit.Template(unseen_source()).specialize().compile("cpu")
    assert (archs_left(), len(ckjit.cache.tuning_results())) == ([], 1)
    monkeypatch.setenv("CKJIT_CACHE_MAX_SIZE", "lots")
    with pytest.raises(ValueError, match="CKJIT_CACHE_MAX_SIZE is 'lots'"):
        ckjit.Template(unseen_source()).specialize().compile("cpu")


def test_clear_removes_only_ckjits_own_files(cache, built, run, monkeypatch):
    monkeypatch.setenv("CKJIT_CACHE_PATH", str(built))
    layer, beside = snapshot(built), next(cache.rglob("*.ckjit")).parent
    others = [cache / "notes.txt", cache / "kernels" / "mine.ckjit", beside / "thesis.tmp"]
    others += [cache / "tuning" / "piano.json", cache / "manifests" / "calls.jsonl"]
    for path in others:
        path.write_text("mine")
    run("cache clear --keep-tuning")
    assert len(files_in(cache)) == len(others) + 1
    assert run("cache clear")[1].startswith("removed 1 files")
    assert (files_in(cache), snapshot(built)) == (sorted(others), layer)


def test_a_call_after_clear_fills_the_cache_again(empty_cache, new_process):
    for _ in range(2):
        assert ckjit.reduce(np.ones(9, FP16)) == 9
        assert ckjit.cache.clear().files == 1

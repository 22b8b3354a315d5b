import json
import os
import signal
from concurrent.futures import Executor, Future

import numpy as np
import pytest

import ckjit
from ckjit import Algorithm, Signature
from tests.availability import unavailable
from tests.support import (
    FP16,
    files_in,
    snapshot,
    start_as_from_a_terminal,
    unseen_source,
    wait_for,
)


def templates(values):
    return {"template": {"source": unseen_source("*out = X;"), "parameters": {"X": values}}}


def typed(folder, values):
    source = json.dumps(unseen_source("*out = X;"))
    text = f"[[template]]\nsource = {source}\nparameters = {{ X = {json.dumps(values)} }}\n"
    (folder / "m.toml").write_text(text)
    return folder / "m.toml"


def test_it_compiles_what_is_missing_and_a_dry_run_only_lists_it(run, empty_cache, tmp_path):
    path = typed(tmp_path, [1, 2])
    code, out = run(f"warm {path} --dry-run")
    assert (code, out.splitlines()[1].split()) == (0, ["set<X=1>", "cpu", "missing"])
    assert not empty_cache.exists()
    assert run(f"warm {path}") == (0, "2 kernels for cpu: 2 compiled, 0 already cached\n")
    ckjit.cache.show("set<X=2>").path.write_bytes(b"damaged")
    statuses = [each["status"] for each in json.loads(run(f"warm {path} {path} --json")[1])]
    assert statuses == ["cached", "compiled"]


def test_a_failure_is_named_and_the_rest_are_compiled(empty_cache, tmp_path, run):
    path = typed(tmp_path, ["oops", 2])
    with pytest.raises(ckjit.CompileError, match=r"\[\[template\]\] 1: .*set<X=oops>") as raised:
        ckjit.warm(path, jobs=1)
    assert "oops" in raised.value.log
    assert run(f"warm {path}") == (1, "2 kernels for cpu: 0 compiled, 1 already cached, 1 failed\n")
    ckjit.cache.export_bundle(tmp_path / "bundle")
    assert [each.id for each in ckjit.warm(tmp_path / "bundle").kernels] == ["set<X=2>"]


@pytest.mark.parametrize("blow", [signal.SIGINT, signal.SIGKILL], ids=["ctrl-c", "killed"])
def test_it_resumes_after_an_interruption(empty_cache, tmp_path, blow):
    path = typed(tmp_path, list(range(6)))
    process = start_as_from_a_terminal("-m", "ckjit", "warm", path, "--jobs", 1, TMPDIR=tmp_path)
    wait_for(lambda: list(empty_cache.rglob("*.ckjit")))
    os.killpg(process.pid, blow)
    assert "Traceback" not in process.communicate()[1]
    assert process.returncode != 0
    report = ckjit.warm(path)
    assert (report.cached + report.compiled, report.cached > 0, report.compiled > 0) == (6, 1, 1)


def test_a_dask_cluster_whose_workers_share_no_folder(empty_cache, tmp_path):
    try:
        from distributed import Client, LocalCluster
    except ImportError:
        unavailable("Dask's distributed is not installed")
    (tmp_path / "k.hip").write_text('#include "h.h"\n' + unseen_source("*out = X + Y;"))
    (tmp_path / "h.h").write_text("#define Y 5")
    with ckjit.record(record := tmp_path / "calls"), pytest.MonkeyPatch.context() as frozen:
        frozen.setenv("CKJIT_FROZEN", "1")
        kernels = [
            ckjit.Template.from_file(tmp_path / "k.hip").specialize(X=x) for x in (1, 2, "?")
        ]
        for kernel in kernels:
            with pytest.raises(ckjit.CacheMiss):
                kernel.compile()
    (tmp_path / "k.hip").unlink()
    (tmp_path / "h.h").unlink()

    theirs = tmp_path / "theirs"
    variables = {"CKJIT_CACHE_DIR": str(theirs / "cache"), "HOME": str(theirs)}
    places = {"host": "127.0.0.1", "dashboard_address": None, "local_directory": tmp_path / "dask"}
    places["scheduler_kwargs"] = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, env=variables, **places) as cluster,
        Client(cluster) as client,
    ):
        assert set(client.run(os.getenv, "CKJIT_CACHE_DIR").values()) == {str(theirs / "cache")}
        with pytest.raises(
            ckjit.CompileError, match="2 compiled, 0 already cached, 1 failed"
        ) as bad:
            ckjit.warm(record, executor=client.get_executor())
        manifest = {"reduce": {"dtype": "fp32", "shape": [9]}}
        assert ckjit.warm(manifest, executor=client.get_executor()).compiled == 2
        assert ckjit.warm(manifest, executor=client.get_executor()).cached == 2
    assert "k.hip:3" in bad.value.log
    assert not theirs.exists()
    before = ckjit.cache.stats().compiles
    kernels[1].launch(1, 1, out := np.zeros(1, "i4"))
    assert (out[0], ckjit.cache.stats().compiles) == (7, before)


def test_a_worker_that_is_lost_is_a_failure(empty_cache):
    class Losing(Executor):
        def submit(self, function, argument):
            future = Future()
            if isinstance(argument, str):
                future.set_result(function(argument))
            else:
                future.set_exception(ConnectionError("the worker left"))
            return future

    with pytest.raises(ckjit.CompileError, match=r"set<X=1>.*the worker left"):
        ckjit.warm(templates(1), executor=Losing())
    assert files_in(empty_cache) == []


@pytest.mark.two_cards
def test_a_registrys_export_serves_its_dispatcher_frozen(
    device, empty_cache, tmp_path, new_process, monkeypatch
):
    kernels = ckjit.KernelSet("shipped").add(Signature(dtype="fp16"), Algorithm(tile=(32, 32, 32)))
    (path := tmp_path / "r.json").write_text(ckjit.Registry().register(kernels).to_json())
    with monkeypatch.context() as elsewhere:
        elsewhere.setenv("CKJIT_DEVICE", "hip:99")
        assert {each.arch for each in ckjit.warm(path).kernels} == {device.target.name}
    with pytest.raises(ValueError, match="no kernel for gfx908"):
        ckjit.warm(path, "gfx908")
    monkeypatch.setenv("CKJIT_FROZEN", "strict")
    dispatcher = ckjit.Dispatcher(ckjit.Registry.from_json(path.read_text()))
    for m, n, k in [(40, 48, 64), (1, 7, 35), (16, 16, 4096)]:
        assert (dispatcher.gemm(np.ones((m, k), FP16), np.ones((n, k), FP16).T) == k).all()


@pytest.mark.parametrize(
    "op", ["reduce", "layernorm", "rmsnorm", "batchnorm", "batchnorm_backward"]
)
def test_a_family_is_warmed_for_the_usual_shapes(op):
    algorithm = "resident" if op in ("layernorm", "rmsnorm") else "twocall"
    kernels = ckjit.KernelSet(op).add(Signature(op=op), Algorithm(algorithm=algorithm), "gfx942")
    report = ckjit.warm(ckjit.Registry().register(kernels), dry_run=True)
    assert {each.op for each in report.kernels} == {op}
    assert any(algorithm in each.id for each in report.kernels)


def test_it_never_evicts_its_own_work_and_says_if_the_limit_would(empty_cache, monkeypatch):
    ckjit.warm(templates(0))
    (old,) = ckjit.cache.entries()
    monkeypatch.setenv("CKJIT_CACHE_MAX_SIZE", str(old.bytes * 3 // 2))
    ckjit.warm(templates(1))
    assert [each.id for each in ckjit.cache.entries()] == ["set<X=1>"]
    with pytest.raises(ckjit.CacheError, match="raise CKJIT_CACHE_MAX_SIZE"):
        ckjit.warm(templates([2, 3]))
    assert len(ckjit.cache.entries()) == 3


def test_a_frozen_process_only_looks(empty_cache, monkeypatch):
    ckjit.warm(manifest := templates(1))
    monkeypatch.setenv("CKJIT_FROZEN", "1")
    before = snapshot(empty_cache)
    assert ckjit.warm(manifest, dry_run=True).cached == 1
    for change in (ckjit.cache.clear, ckjit.cache.prune, lambda: ckjit.warm(manifest)):
        with pytest.raises(ckjit.CacheError, match="CKJIT_FROZEN forbids writing"):
            change()
    assert snapshot(empty_cache) == before


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"jobs": 0}, "jobs is 0"),
        ({"jobs": 2, "executor": Executor()}, "beside an executor"),
        ({"executor": "dask"}, "concurrent.futures.Executor"),
        ({"arch": "mi300"}, "arch is 'mi300'"),
    ],
)
def test_bad_input(keywords, message):
    with pytest.raises(ckjit.Error, match=message):
        ckjit.warm(templates(1), **keywords)

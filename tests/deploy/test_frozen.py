import shutil
import tomllib

import numpy as np
import pytest

import ckjit
from tests.support import FP16, FP32, ROOT, assert_rounded, f64, integers, run_script, snapshot

X = integers((9, 70), FP16)
REDUCE = {"dtype": "fp16", "shape": [9, 70]}

pytestmark = pytest.mark.usefixtures("empty_cache", "new_process")


def fallbacks():
    return ckjit.cache.stats().fallbacks


@pytest.mark.usefixtures("gpu_defaults")
def test_another_cached_instance_stands_in_with_a_warning(monkeypatch, caplog, empty_cache):
    ckjit.warm({"reduce": REDUCE | {"instance": "threadwise"}})
    monkeypatch.setenv("CKJIT_FROZEN", "1")
    before, files = fallbacks(), snapshot(empty_cache)
    assert [ckjit.reduce(X), ckjit.reduce(X)] == [f64(X).sum()] * 2
    assert (fallbacks() - before, snapshot(empty_cache)) == (2, files)
    (warning,) = caplog.messages
    assert warning.index("_blockwise_") < warning.index("_threadwise_")

    default = ckjit.instances(ckjit.reduce, X)[0]
    for pin in (default, default.id, "blockwise"):
        with pytest.raises(ckjit.CacheMiss, match="instance = "):
            ckjit.reduce(X, instance=pin)
    monkeypatch.setenv("CKJIT_FROZEN", "Strict")
    with pytest.raises(ckjit.CacheMiss):
        ckjit.reduce(X)
    assert fallbacks() - before == 2


def test_an_atomic_sum_never_stands_in(monkeypatch):
    ckjit.warm({"reduce": REDUCE | {"dtype": "fp32", "instance": "atomic"}})
    monkeypatch.setenv("CKJIT_FROZEN", "1")
    assert ckjit.reduce(X.astype(FP32), instance="atomic") == f64(X).sum()
    with pytest.raises(ckjit.CacheMiss):
        ckjit.reduce(X.astype(FP32))


@pytest.mark.two_cards
def test_a_gemm_kernel_that_is_not_listed_stands_in_without_its_split(device, monkeypatch):
    kernels = ckjit.KernelSet("odd").add(ckjit.Signature(), ckjit.Algorithm(tile=(32, 32, 16)))
    (odd,) = kernels
    ckjit.warm(
        {"gemm": {"dtype": "fp16", "m": 64, "n": 64, "k": 64, "bias": True, "instance": odd.id}}
    )
    monkeypatch.setenv("CKJIT_FROZEN", "1")
    a, b, bias = integers((16, 2048), FP16), integers((16, 2048), FP16, 1).T, integers((16,), FP16)
    before = fallbacks()
    assert_rounded(ckjit.gemm(a, b, bias=bias), f64(a) @ f64(b) + bias)
    assert fallbacks() == before + 1
    with pytest.raises(ckjit.CacheMiss):
        ckjit.gemm(a, b)


@pytest.mark.parametrize(
    "call",
    [
        lambda: ckjit.gemm(X, X.T, epilogue="acc * s + d", inputs={"s": 2, "d": X[:, :9]}),
        lambda: ckjit.reduce(X[:, 1::2], "argmax", 0),
        lambda: ckjit.Template("__global__ void k(T*) {}\n").specialize(T="int").launch(1, 1, None),
    ],
    ids=["gemm", "reduce", "template"],
)
def test_a_miss_gives_the_entry_that_covers_it(call, monkeypatch):
    monkeypatch.setenv("CKJIT_FROZEN", "strict")
    with pytest.raises(ckjit.CacheMiss) as miss:
        call()
    assert str(miss.value).endswith(miss.value.manifest)
    with monkeypatch.context() as building:
        building.delenv("CKJIT_FROZEN")
        assert ckjit.warm(tomllib.loads(miss.value.manifest)).compiled
    call()


def test_a_plain_calls_miss_is_spelt_as_one_would_type_it(monkeypatch):
    monkeypatch.setenv("CKJIT_FROZEN", "1")
    with pytest.raises(ckjit.CacheMiss) as miss:
        ckjit.gemm(X, X.T, bias=X[0, :9])
    lines = [
        "[[gemm]]",
        'dtype = "fp16"',
        'layout = "rcr"',
        "m = 9",
        "n = 9",
        "k = 70",
        "bias = true",
    ]
    assert miss.value.manifest.splitlines() == lines


def test_code_of_other_template_source_is_listed_and_never_launched(tmp_path, monkeypatch):
    for folder in ("ckjit", "kernel_src"):
        shutil.copytree(ROOT / folder, tmp_path / "older" / folder)
    with (tmp_path / "older" / "kernel_src" / "rows" / "rows.h").open("a") as header:
        header.write("// An earlier release.\n")
    run_script(f"""
    import os; os.chdir({str(tmp_path / "older")!r})
    import numpy as np, ckjit
    ckjit.reduce(np.ones((9, 70), "f2"))
    ckjit.cache.export_bundle("../old.bundle")
    ckjit.cache.clear()
    """)
    ckjit.cache.import_bundle(tmp_path / "old.bundle")
    assert [each.stale for each in ckjit.cache.entries()] == [True]
    with monkeypatch.context() as frozen, pytest.raises(ckjit.CacheMiss):
        frozen.setenv("CKJIT_FROZEN", "1")
        ckjit.reduce(X)

    assert ckjit.warm(tmp_path / "old.bundle", general=False).compiled == 1
    assert not ckjit.cache.show(ckjit.instances(ckjit.reduce, X)[0]).stale
    assert ckjit.cache.prune(stale=True).files == 1
    monkeypatch.setenv("CKJIT_FROZEN", "strict")
    assert ckjit.reduce(np.ones_like(X)) == 630


@pytest.mark.parametrize(
    ("op", "keywords"),
    [("rmsnorm", {}), ("batchnorm", {}), ("reduce", {"op": "max", "axis": ()})],
    ids=["rmsnorm", "batchnorm", "reduce"],
)
def test_f4_a_result_too_large_for_the_cache_runs_on_its_twin(op, keywords, monkeypatch, caplog):
    x, function = integers((700, 2048), FP32), getattr(ckjit, op)
    ckjit.warm({op: {"dtype": "fp32", "shape": [600, 2048], **keywords}})
    monkeypatch.setenv("CKJIT_FROZEN", "strict")
    with pytest.raises(ckjit.CacheMiss) as miss:
        function(x, **keywords)
    assert str(miss.value).split()[0] not in [each.id for each in ckjit.cache.entries()]

    monkeypatch.setenv("CKJIT_FROZEN", "1")
    pins = [None, ckjit.instances(function, x, **keywords)[0].id]
    results = [function(x, **keywords, instance=pin) for pin in pins]
    assert "_large for cpu is not wholly in the cache" in caplog.text
    monkeypatch.setenv("CKJIT_FROZEN", "0")
    for result in results:
        np.testing.assert_array_equal(result, function(x, **keywords))

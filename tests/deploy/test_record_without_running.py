"""record(run=False), and calls on PyTorch's meta and fake tensors."""

import numpy as np
import pytest

import ckjit
from tests.support import FP16, files_in, integers

X = integers((9, 72), FP16)
pytestmark = pytest.mark.usefixtures("new_process")


def workload():
    return [ckjit.gemm(X, X.T, bias=X[0, :9]), *ckjit.layernorm(X[:, 1:], return_stats=True)]


@pytest.mark.one_card
def test_it_writes_the_same_record_and_returns_zeros(device, tmp_path, monkeypatch):
    with ckjit.record(tmp_path / "run.jsonl"):
        real = [workload() for _ in range(3)][-1]
    monkeypatch.setenv("CKJIT_CACHE_DIR", str(tmp_path / "cache"))
    with ckjit.record(tmp_path / "dry.jsonl", run=False):
        zeros = workload()
    assert (tmp_path / "dry.jsonl").read_text() == (tmp_path / "run.jsonl").read_text()
    for found, expected in zip(zeros, real, strict=True):
        np.testing.assert_array_equal(found, np.zeros_like(expected), strict=True)
    np.testing.assert_array_equal(workload()[0], real[0])


def test_it_compiles_nothing_writes_to_no_argument_and_still_checks(empty_cache, tmp_path):
    kernel = ckjit.Template("__global__ void fill(float* x) { *x = 1; }").specialize()
    out, own = np.full((9, 9), 7, FP16), np.zeros(1, np.float32)
    with ckjit.record(path := tmp_path / "calls.jsonl", run=False):
        assert ckjit.gemm(X, X.T, out=out) is out
        kernel.launch(1, 1, own)
        with pytest.raises(ValueError, match="72"):
            ckjit.gemm(X, X)
    assert (out == 7).all()
    assert own == 0
    assert not files_in(empty_cache)
    assert {each.op for each in ckjit.warm(path, dry_run=True).kernels} == {"gemm", "template"}


@pytest.mark.parametrize("kind", ["meta", "fake"])
def test_tensors_without_memory_make_the_record_that_real_ones_do(torch, tmp_path, kind):
    from torch._subclasses import FakeTensorMode

    import ckjit.torch

    def step(device):
        x = torch.ones(5, 33, device=device)
        weight = torch.ones(8, 32, device=device, requires_grad=True)
        hidden = ckjit.torch.linear(ckjit.torch.rmsnorm(x[:, 1:]), weight)
        hidden.backward(torch.ones_like(hidden))

    with ckjit.record(tmp_path / "real.jsonl", run=False):
        step("cpu")
    with (
        ckjit.record(tmp_path / "empty.jsonl"),
        FakeTensorMode() if kind == "fake" else torch.enable_grad(),
    ):
        step("meta" if kind == "meta" else "cpu")
    real, empty = (ckjit.warm(tmp_path / f"{it}.jsonl", dry_run=True) for it in ("real", "empty"))
    assert len(real.kernels) >= 3
    assert {each.hash for each in empty.kernels} == {each.hash for each in real.kernels}

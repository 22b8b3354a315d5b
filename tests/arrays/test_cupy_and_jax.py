import pytest

import ckjit
from tests.support import FP16, assert_rounded, f64, integers


@pytest.mark.gpu
@pytest.mark.parametrize("module", ["cupy", "jax.numpy"])
def test_results_are_of_the_arguments_kind(device, module, monkeypatch):
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    library = pytest.importorskip(module)
    a, b = integers((72, 136), FP16), integers((136, 88), FP16)
    result = ckjit.gemm(library.asarray(a), library.asarray(b))
    assert isinstance(result, library.ndarray)
    assert_rounded(ckjit.tensor(result), f64(a) @ f64(b))

    results = ckjit.reduce(library.asarray(a), "max", 1, indices=True)
    assert all(isinstance(each, library.ndarray) for each in results)
    assert [each.tolist() for each in results] == [a.max(1).tolist(), a.argmax(1).tolist()]

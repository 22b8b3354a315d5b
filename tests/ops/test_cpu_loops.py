"""The cpu's own instances: at each width of vector, after a fork, and on misaligned weights."""

import platform
import re
import subprocess

import numpy as np
import pytest

import ckjit
from ckjit.arrays.call import Call
from ckjit.core.spec import Spec
from ckjit.jit.compilers import CODE_FILE, file_arguments
from ckjit.targets import find_target
from tests.support import BF16, FP16, FP32, request_of, run_python

SCRIPT = """
import os, sys, ckjit, numpy as np
x = np.random.default_rng(0).standard_normal((700, 1000), np.float32)
exact = x.astype("f8")

def check():
    np.testing.assert_allclose(ckjit.gemm(x, x.T), exact @ exact.T, atol=2e-3)
    softmax = np.exp(exact) / np.exp(exact).sum(1, keepdims=True)
    np.testing.assert_allclose(ckjit.softmax(x), softmax, rtol=1e-5)

check()
if (child := os.fork()) == 0:
    check()
    os._exit(0)
sys.exit(os.waitpid(child, 0)[1] != 0)
"""


def test_one_code_object_serves_every_width_and_a_forked_child(tmp_path):
    for at, width in enumerate((16, 32, 64)):
        variables = {"CKJIT_CPU_VECTOR_BYTES": width, "CXX": None}
        variables["CKJIT_FROZEN"] = 1 if at else None
        ended = run_python("-c", SCRIPT, CKJIT_CACHE_DIR=tmp_path, **variables)
        assert ended.returncode == 0, ended.stderr
    ended = run_python("-c", SCRIPT, CKJIT_CACHE_DIR=tmp_path, CKJIT_CPU_VECTOR_BYTES=8, CXX=None)
    assert "CKJIT_CPU_VECTOR_BYTES is '8'; use one of 16, 32, 64" in ended.stderr


@pytest.mark.skipif(platform.machine() != "x86_64", reason="only x86 has several widths")
def test_wide_instructions_are_only_in_the_functions_for_wide_vectors(tmp_path):
    x, cpu = ckjit.tensor(np.ones((64, 64), FP32)), find_target("cpu")
    spec = Spec.of(request_of("gemm", x, x), cpu)
    job = spec.select().plan(spec.problem, cpu, 2).launches[0].kernel.job(cpu)
    (_, source), *headers = job.sources.items()
    flags = [each for each in job.flags if each != "-s"]
    subprocess.run(
        ["g++", *file_arguments(source, dict(headers), flags, tmp_path, "c++")], check=True
    )
    listing = subprocess.check_output(["objdump", "-dC", tmp_path / CODE_FILE], text=True)
    widths = {}
    for name, code in re.findall(r"^\w+ <(.*)>:\n((?:.+\n)+)", listing, re.MULTILINE):
        used = 64 if re.search(r"%zmm|%k\d", code) else 32 if re.search(r"\tv[a-z]", code) else 16
        allowed = re.search(r"with_(\d\d)_bytes", name)
        assert used <= (int(allowed[1]) if allowed else 16), name
        widths[used] = name
    assert set(widths) == {16, 32, 64}


@pytest.mark.parametrize(("rows", "is_turned"), [(1, False), (1, True), (40, True)])
def test_a_weight_at_an_odd_address_is_read_in_place(monkeypatch, rows, is_turned):
    torch = pytest.importorskip("torch")
    values = np.random.default_rng(0).standard_normal((203, 203), FP32)
    weight = torch.frombuffer(bytearray(b"." + values.tobytes()), dtype=torch.float32, offset=1)
    weight, x = weight.view(203, 203), torch.from_numpy(values[:rows])
    monkeypatch.delattr(Call, "realigned")
    found = ckjit.gemm(x, weight.T if is_turned else weight)
    exact = values[:rows].astype("f8") @ (values.T if is_turned else values)
    np.testing.assert_allclose(found, exact, atol=2e-4)


def test_only_an_operand_in_lines_may_start_anywhere():
    """With a column-major result the operands change places."""
    x, cpu = ckjit.tensor(np.ones((64, 128), FP32)), find_target("cpu")
    for out in (x[:, :64], x[:, :64].T):
        spec = Spec.of(request_of("gemm", x[:, :64], x[:, ::2], out=out), cpu)
        assert list(spec.select().plan(spec.problem, cpu, 2).reads_anywhere) == ["a"]


@pytest.mark.parametrize("dtype", [FP16, BF16], ids=str)
def test_every_16_bit_number_survives_the_loops(dtype):
    x = np.arange(2**16, dtype=np.uint16).view(dtype).reshape(1, -1)
    with np.errstate(invalid="ignore"):
        exact = x[0].astype(FP32)
    np.testing.assert_array_equal(ckjit.reduce(x, "max", 0, dtype=FP32), exact)
    np.testing.assert_array_equal(ckjit.gemm(np.ones((1, 1), dtype), x)[0].astype(FP32), exact)


def test_the_defaults_have_no_fibers():
    x = np.ones((64, 300), FP32)
    calls = [(ckjit.gemm, x, x.T), (ckjit.reduce, x), (ckjit.layernorm, x), (ckjit.softmax, x)]
    calls.append((ckjit.attention, *[np.ones((2, 9, 64), FP32)] * 3))
    for call in calls:
        own, *others = (each.id for each in ckjit.instances(*call))
        assert re.search("packed|loops", own)
        assert others
        assert not any(re.search("packed|loops", each) for each in others)

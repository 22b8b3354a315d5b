"""What many tests share."""

import os
import shutil
import signal
import subprocess
import sys
import textwrap
import time
import uuid
from dataclasses import dataclass
from pathlib import Path

import clang_for_amd
import ml_dtypes
import numpy as np

import ckjit
from ckjit.arrays.dtypes import to_dtype
from ckjit.arrays.layout import Layout
from ckjit.core.spec import Spec
from ckjit.jit.compilers import find_compiler
from ckjit.ops.catalogue import bind_call, find_operation
from ckjit.runtime.discovery import find_device
from ckjit.targets import find_target
from tests.availability import unavailable

ROOT = Path(__file__).resolve().parent.parent
SIMULATED = ["gfx90a", "gfx942", "gfx950", "gfx1100", "gfx1201"]
FIBERS = "cpu-fibers"
"""The cpu without its own instances, so that the GPUs' templates are its defaults."""
ONE_OF_EACH_WAVE_SIZE = ["gfx942", "gfx1100"]
FP16, BF16, FP32 = np.dtype("float16"), np.dtype(ml_dtypes.bfloat16), np.dtype("float32")
FP64 = np.dtype("float64")
FLOATS = [FP16, BF16, FP32]
GUARD = 77
GEMM = find_operation("gemm")


@dataclass(frozen=True)
class Device:
    name: str
    is_simulated: bool

    @property
    def target(self):
        return find_device(self.name).target

    @property
    def is_fast(self):
        return self.name != "cpu" and not self.is_simulated


def require_compiler(arch):
    if arch in clang_for_amd.NEEDS_CLANG and not shutil.which(clang_for_amd.CLANG):
        unavailable(f"{arch} is built with {clang_for_amd.CLANG}, which is not installed")
    try:
        find_compiler(find_target(arch).platform)
    except ckjit.CompileError as error:
        unavailable(str(error).partition(":")[0])


def python_command(*arguments, **variables):
    """Arguments for subprocess, to run this checkout; a variable set to None is removed."""
    path = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
    environment = os.environ | {"PYTHONPATH": path} | variables
    environment = {name: str(value) for name, value in environment.items() if value is not None}
    return {"args": [sys.executable, *map(str, arguments)], "env": environment, "text": True}


def run_python(*arguments, **variables):
    return subprocess.run(**python_command(*arguments, **variables), capture_output=True)


def start_as_from_a_terminal(*arguments, **variables):
    """In a group of its own, and open to Ctrl-C, which a job in the background inherits ignored."""
    return subprocess.Popen(
        **python_command(*arguments, **variables),
        stderr=subprocess.PIPE,
        process_group=0,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )


def run_script(script, **variables):
    ended = run_python("-c", textwrap.dedent(script), **variables)
    assert ended.returncode == 0, ended.stderr
    return ended


def wait_for(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.01)
    return found


def files_in(folder):
    return sorted(path for path in folder.rglob("*") if path.is_file())


def snapshot(folder):
    """Changes if anything in it is written, touched, made or removed."""
    return {path: path.stat().st_mtime_ns for path in [folder, *folder.rglob("*")] if path.exists()}


def unseen_source(body="*out = 1;"):
    """A kernel that no cache holds, this process's memory included."""
    return f"// {uuid.uuid4()}\n__global__ void set(int* out) {{ {body} }}"


def integers(shape, dtype, seed=0):
    """Small enough that every sum is exact in fp32, so results can be compared bit for bit."""
    return np.random.default_rng([seed, *shape]).integers(-3, 4, shape).astype(dtype)


def normal(shape, dtype, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(dtype)


def in_pytorch(torch, array, place):
    """PyTorch takes none of ml_dtypes' types from NumPy."""
    if own(array.dtype).is_numpys:
        return torch.tensor(array, device=place)
    bits = torch.tensor(array.view(f"i{array.itemsize}"), device=place)
    return bits.view(getattr(torch, array.dtype.name))


def f64(array):
    return np.asarray(array).astype(np.float64)


def assert_rounded(result, exact):
    """The result is the exact value, rounded once."""
    result = np.asarray(result)
    assert result.shape == np.shape(exact)
    np.testing.assert_array_equal(f64(result), f64(np.asarray(exact).astype(result.dtype)))


def assert_close(result, exact, accumulation_error=1e-4):
    result = np.asarray(result)
    assert result.shape == np.shape(exact)
    rounding = float(ml_dtypes.finfo(result.dtype).eps)
    np.testing.assert_allclose(f64(result), exact, rtol=rounding + 1e-6, atol=accumulation_error)


class Placed:
    """A matrix on the device inside a buffer of guard values, in any order, offset and pitch."""

    def __init__(self, values, order="r", offset=0, pitch=None, step=1):
        stored = values if order == "r" else values.T
        lines, length = stored.shape
        pitch = pitch or length * abs(step)

        def window(buffer):
            rows = buffer[64 + offset :][: lines * pitch].reshape(lines, pitch)
            view = rows[:, : length * abs(step)][:, ::step]
            return view if order == "r" else view.T

        host = np.full(128 + offset + lines * pitch, GUARD, values.dtype)
        window(host)[...] = values
        self._window = window
        self._buffer = ckjit.tensor(host)
        self.tensor = window(self._buffer)

    def assert_guards_intact(self):
        host = self._buffer.numpy()
        self._window(host)[...] = GUARD
        assert (f64(host) == GUARD).all()


def own(dtype):
    return to_dtype(dtype, "dtype")


def matrix_layout(rows, columns, order, dtype):
    return Layout((rows, columns), (columns, 1) if order == "r" else (1, rows), own(dtype))


def gemm_problem(m, n, k, dtype=FP16, layout="rcr"):
    shapes = ((m, k), (k, n), (m, n))
    a, b, c = (
        matrix_layout(*each, order, dtype) for each, order in zip(shapes, layout, strict=True)
    )
    return problem_of(request_of("gemm", a, b, out=c))


def request_of(op, /, *arguments, **keywords):
    return bind_call(op, arguments, keywords)[0]


def problem_of(request):
    """`request` may hold Tensors or Layouts."""
    return Spec.of(request, find_target("cpu")).problem


def instances_of(request, target):
    return request.operation.instances(problem_of(request), target)


def dense(shape, dtype=FP16):
    return Layout.row_major(shape, own(dtype))


def default_launches(operation, problem, arch):
    target = find_target(arch)
    return (
        operation.instances(problem, target)[0].plan(problem, target, target.compute_units).launches
    )

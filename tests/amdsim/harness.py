"""Compiles the tests' own kernels and runs them on the interpreter, with no HIP runtime."""

import shutil
import subprocess
from functools import cache
from pathlib import Path

import amdsim
import numpy as np
import pytest

from tests.availability import unavailable

ARCHS = ("gfx90a", "gfx942", "gfx950", "gfx1030", "gfx1100", "gfx1201")
KERNELS = Path(__file__).parent / "kernels"
CLANG = "clang-22"
CLANG_OPTIONS = "-x hip --offload-device-only --no-gpu-bundle-output -nogpulib -nogpuinc -o - -"


def clang():
    return shutil.which(CLANG) or unavailable(f"{CLANG} is not installed")


def hiprtc_module():
    try:
        from hip import hiprtc

        hiprtc.hiprtcVersion()
    except (ImportError, RuntimeError) as error:
        unavailable(f"hiprtc cannot be loaded: {error}")
    return hiprtc


def _compile_with_hiprtc(source, options):
    hiprtc = hiprtc_module()
    _, program = hiprtc.hiprtcCreateProgram(source.encode(), b"test.hip", 0, [], [])
    encoded = [option.encode() for option in options]
    (status,) = hiprtc.hiprtcCompileProgram(program, len(encoded), encoded)
    if status != 0:
        log = bytearray(hiprtc.hiprtcGetProgramLogSize(program)[1])
        hiprtc.hiprtcGetProgramLog(program, log)
        pytest.fail(log.decode())
    image = bytearray(hiprtc.hiprtcGetCodeSize(program)[1])
    hiprtc.hiprtcGetCode(program, image)
    return bytes(image)


def _compile_with_clang(source, options):
    command = [clang(), *options, *CLANG_OPTIONS.split()]
    result = subprocess.run(command, input=source.encode(), capture_output=True, check=False)
    assert result.returncode == 0, result.stderr.decode()
    return result.stdout


@cache
def compile_source(source, arch, *options):
    if amdsim.find_objdump() is None:
        unavailable("llvm-objdump is not installed")
    # The oldest supported hiprtc crashes on gfx950.
    compiler = _compile_with_clang if arch == "gfx950" else _compile_with_hiprtc
    source = (KERNELS / "prelude.h").read_text() + source
    image = compiler(source, [f"--offload-arch={arch}", "-O3", "-std=c++17", *options])
    return amdsim.CodeObject(image)


def compile_file(name, arch, *options):
    return compile_source((KERNELS / name).read_text(), arch, *options)


def as_dim3(size):
    return (size, 1, 1) if isinstance(size, int) else size


def run(code_object, name, grid, block, *arguments, **options):
    """Arrays are passed as pointers and updated in place; NumPy scalars are passed by value."""
    memory = amdsim.Memory()
    kernel = code_object.kernels[name]
    packed = bytearray(kernel.explicit_bytes)
    uploaded = []
    for value, argument in zip(arguments, kernel.explicit_arguments, strict=True):
        if isinstance(value, np.ndarray):
            allocation = memory.upload(value.tobytes())
            uploaded.append((value, allocation))
            value = np.uint64(allocation.address)
        assert value.nbytes == argument.size
        packed[argument.offset : argument.offset + argument.size] = value.tobytes()
    module = amdsim.Module(code_object, memory)
    launch = module.launch(name, as_dim3(grid), as_dim3(block), bytes(packed), **options)
    for array, allocation in uploaded:
        array[...] = allocation.data[: array.nbytes].view(array.dtype).reshape(array.shape)
    return launch

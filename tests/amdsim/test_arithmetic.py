"""The same expressions, compiled for each card and for the host, must give the same values."""

import ctypes
import subprocess
import tempfile
from functools import cache
from pathlib import Path

import amdsim
import numpy as np
import pytest

from tests.amdsim import expressions
from tests.amdsim.harness import ARCHS, KERNELS, clang, compile_source, run

COUNT = 256
# Each group's C++ type, NumPy type, elements per value and expressions.
GROUPS = {
    **{
        f"{kind}{bits}": (f"{kind}{bits}", f"{kind}{bits // 8}", 1, expressions.INTEGER)
        for kind, bits in (
            ("i", 8),
            ("u", 16),
            ("i", 16),
            ("u", 32),
            ("i", 32),
            ("u", 64),
            ("i", 64),
        )
    },
    **{f"f{bits}": (f"f{bits}", f"f{bits // 8}", 1, expressions.FLOAT) for bits in (16, 32, 64)},
    "u16x2": ("Vec<u16, 2>", "u2", 2, expressions.PACKED_INTEGER),
    "i16x2": ("Vec<i16, 2>", "i2", 2, expressions.PACKED_INTEGER),
    "f16x2": ("Vec<f16, 2>", "f2", 2, expressions.PACKED_FLOAT),
    "f32x2": ("Vec<f32, 2>", "f4", 2, expressions.PACKED_FLOAT),
}
OPTIONS = ("-ffp-contract=off", "-fwrapv", "-w")

# Indexing by block makes the values uniform, so the compiler uses the scalar unit where it can.
GROUP_SOURCE = """
namespace {name}_group {{
using T = {type};
DEVICE inline __attribute__((always_inline)) void evaluate(const T* in, T* out, int i) {{
  T a = in[i], b = in[i + {count}], c = in[i + 2 * {count}];
  {statements}
}}
#if defined(__HIP__)
KERNEL vector_{name}(const T* __restrict__ in, T* __restrict__ out) {{ evaluate(in, out, INDEX); }}
KERNEL scalar_{name}(const T* __restrict__ in, T* __restrict__ out) {{ evaluate(in, out, BLOCK); }}
#else
extern "C" void host_{name}(const T* in, T* out) {{
  for (int i = 0; i < {count}; ++i) evaluate(in, out, i);
}}
#endif
}}
"""


def group_source(name, type_name, text):
    statements = [
        f"out[i + {row * COUNT}] = ({expression});"
        for row, expression in enumerate(expressions.split(text))
    ]
    return GROUP_SOURCE.format(
        name=name, type=type_name, count=COUNT, statements="\n  ".join(statements)
    )


SOURCE = expressions.HELPERS + "".join(
    group_source(name, type_name, text) for name, (type_name, _, _, text) in GROUPS.items()
)


@cache
def host_library(source):
    with tempfile.TemporaryDirectory() as folder:
        library = Path(folder, "host.so")
        command = [clang(), *OPTIONS, "-shared", "-fPIC", "-x", "c++", "-", "-lm", "-o", library]
        source = (KERNELS / "prelude.h").read_text() + source
        subprocess.run(command, input=source, text=True, check=True)
        return ctypes.CDLL(str(library))


def on_host(source, name, inputs, rows):
    outputs = np.zeros((rows, inputs.shape[1]), inputs.dtype)
    pointers = (ctypes.c_void_p(array.ctypes.data) for array in (inputs, outputs))
    getattr(host_library(source), f"host_{name}")(*pointers)
    return outputs


def make_inputs(dtype, elements):
    random = np.random.default_rng(0)
    shape = (3, COUNT * elements)
    if dtype.kind == "f":
        values = random.standard_normal(shape) * 2.0 ** random.integers(-6, 8, shape)
        limits = np.finfo(dtype)
        edges = [0, -0.0, 1, -1, 0.5, 2.5, np.inf, -np.inf, np.nan, limits.max / 3]
        edges.append(limits.smallest_subnormal)
    else:
        limits = np.iinfo(dtype)
        values = random.integers(limits.min, limits.max, shape, dtype, endpoint=True)
        values >>= (random.integers(0, limits.bits, shape) * random.integers(0, 2, shape)).astype(
            dtype
        )
        edges = [0, 1, 2, 100, limits.min, limits.max - 1, limits.max]
    edges = np.array(edges, dtype)
    return np.where(random.random(shape) < 0.3, random.choice(edges, shape), values.astype(dtype))


def mismatches(text, inputs, actual, expected, agree):
    found = []
    for row, expression in enumerate(expressions.split(text)):
        for column in np.flatnonzero(~agree[row])[:1]:
            values = actual[row, column], expected[row, column]
            found.append(f"{expression} of {inputs[:, column]} is {values[0]}, not {values[1]}")
    return found


@pytest.mark.parametrize("group", GROUPS)
@pytest.mark.parametrize("arch", ARCHS)
def test_expressions_match_the_host(arch, group):
    _, dtype, elements, text = GROUPS[group]
    inputs = make_inputs(np.dtype(dtype), elements)
    expected = on_host(SOURCE, group, inputs, len(expressions.split(text)))
    code_object = compile_source(SOURCE, arch, *OPTIONS)
    for unit, grid, block in (("vector", COUNT // 64, 64), ("scalar", COUNT, 1)):
        assert amdsim.unknown_instructions(code_object.kernels[f"{unit}_{group}"]) == {}
        actual = np.zeros_like(expected)
        run(code_object, f"{unit}_{group}", grid, block, inputs, actual)
        agree = (actual == expected) | ((actual != actual) & (expected != expected))
        assert mismatches(text, inputs, actual, expected, agree) == [], unit


LIBRARY_SOURCE = "#if !defined(__HIP__)\n#include <math.h>\n#endif\n" + "".join(
    group_source(name, name, expressions.LIBRARY) for name in ("f32", "f64")
)


@pytest.mark.parametrize(("group", "dtype"), [("f32", np.float32), ("f64", np.float64)])
@pytest.mark.parametrize("arch", [arch for arch in ARCHS if arch != "gfx950"])
def test_library_functions_match_the_host(arch, group, dtype):
    inputs = make_inputs(np.dtype(dtype), 1)
    expected = on_host(LIBRARY_SOURCE, group, inputs, len(expressions.split(expressions.LIBRARY)))
    actual = np.zeros_like(expected)
    run(compile_source(LIBRARY_SOURCE, arch), f"vector_{group}", COUNT // 64, 64, inputs, actual)
    limits = np.finfo(dtype)
    agree = np.isclose(actual, expected, 4 * limits.eps, limits.tiny, equal_nan=True)
    assert mismatches(expressions.LIBRARY, inputs, actual, expected, agree) == []

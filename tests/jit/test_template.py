import struct

import numpy as np
import pytest

import ckjit
from ckjit.jit import includes
from tests.support import BF16, FP16, FP32, assert_rounded, f64, integers, unseen_source

AXPY = """
__global__ void __launch_bounds__(BLOCK) axpy(const T* x, T* y, float a, long long n) {
  const long long i = blockIdx.x * (long long)BLOCK + threadIdx.x;  // T and BLOCK are replaced.
  if (i < n) y[i] = a * x[i] + y[i];
}
"""


def run_once(template, **parameters):
    out = np.zeros(1, "i4")
    template.specialize(**parameters).launch(1, 1, out)
    return out[0]


@pytest.mark.parametrize(
    ("spelling", "dtype"), [("float", FP32), (FP16, FP16), (BF16, BF16)], ids=str
)
def test_specialize_and_launch(device, spelling, dtype):
    x, y = integers((200,), dtype), integers((200,), dtype, seed=1)
    expected = 2 * f64(x) + f64(y)
    ckjit.Template(AXPY).specialize(T=spelling, BLOCK=64).launch(4, 64, x, y, 2, 200)
    assert_rounded(y, expected)


def test_three_dimensions_barriers_and_dynamic_shared_memory(device):
    source = """
    extern "C" __global__ void reverse(int* out) {
      extern __shared__ int staged[];
      const int threads = blockDim.x * blockDim.y * blockDim.z;
      const int thread = (threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x;
      const int first = ((blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x) * threads;
      staged[thread] = first + thread;
      __syncthreads();
      out[first + thread] = staged[threads - 1 - thread];
    }"""
    out = ckjit.empty((12, 105), "int32")
    ckjit.Template(source).specialize().launch((2, 3, 2), (7, 5, 3), out, shared_bytes=420)
    assert_rounded(out, np.arange(12 * 105).reshape(12, 105)[:, ::-1])


def test_arguments_of_every_size_keep_their_places(device):
    source = """
    using Index = unsigned short;
    struct Pair { char small; double large; };
    __global__ void echo(bool a, double b, Index c, Pair d, signed char e, ckjit::bf16 f,
                         ckjit::f16 g, const void* null, double* out) {
      const double values[] = {double(a), b, double(c), double(d.small), d.large, double(e),
                               float(f), float(g), double(null == nullptr)};
      for (int i = 0; i < 9; ++i) out[i] = values[i];
    }"""
    out, pair = np.zeros(9), struct.pack("@bd", 4, 5.5)
    ckjit.Template(source).specialize().launch(1, 1, True, 2.5, 3, pair, -6, 7.0, 8.0, None, out)
    assert out.tolist() == [1, 2.5, 3, 4, 5.5, -6, 7, 8, 1]


@pytest.mark.parametrize("dtype", [FP16, BF16], ids=str)
def test_16_bit_conversions_match_numpy(device, dtype):
    source = """__global__ void convert(const FROM* in, TO* out) {
      const int i = blockIdx.x * 256 + threadIdx.x;
      out[i] = TO(float(in[i]));
    }"""
    template = ckjit.Template(source)
    codes = np.arange(2**16, dtype="u2").view(dtype)
    with np.errstate(all="ignore"):
        exact = codes.astype(FP32)
        widened = np.empty_like(exact)
        template.specialize(FROM=dtype, TO="float").launch(256, 256, codes, widened)
        np.testing.assert_array_equal(widened, exact)
        ties = exact / 2 + np.roll(exact, -1) / 2
        floats = np.concatenate([exact, ties, np.nextafter(ties, 0), ties * 1.0003])
        narrowed = np.empty(floats.shape, dtype)
        template.specialize(FROM="float", TO=dtype).launch(1024, 256, floats, narrowed)
        assert_rounded(narrowed, floats)


def test_numpy_views_are_seen_in_c_order_and_written_back():
    x, y = integers((6, 8), FP32), np.zeros((8, 12), FP32)
    ckjit.Template(AXPY).specialize(T="float", BLOCK=64).launch(1, 64, x.T, y[:, ::2], 1, 48)
    assert (y[:, ::2] == x.T).all()
    assert not y[:, 1::2].any()


def test_a_kernel_written_as_a_cpp_template():
    template = ckjit.Template("""
    template <typename T> __device__ T twice(T value) { return 2 * value; }
    template <typename T, int N = 21>
    __global__ void answer(T* out) { *out = twice<T>(N); }""")
    assert run_once(template, T="int") == 42
    assert run_once(template, T="int", N=5) == 10
    with pytest.raises(ValueError, match="needs T"):
        template.specialize()


def test_a_parameter_is_not_replaced_inside_a_literal():
    template = ckjit.Template(unseen_source("""*out = f + 'f' + "f"[0] + 1.f + ('"' - 34) * f;"""))
    assert run_once(template, f=1000) == 1000 + 2 * ord("f") + 1


def test_one_of_several_kernels():
    source = "void __global__ one(int* x) { *x = 1; }\nvoid __global__ two(int* x) { *x = 2; }"
    assert run_once(ckjit.Template(source, kernel="two")) == 2
    with pytest.raises(ValueError, match="one, two"):
        ckjit.Template(source)


def test_flags_reach_the_compiler():
    assert run_once(ckjit.Template(unseen_source("*out = X;"), flags=["-DX=9"])) == 9


def test_a_file_with_a_bom_crlf_and_headers_of_its_own(device, tmp_path):
    folder = tmp_path / 'a "b" $c'
    folder.mkdir()
    (tmp_path / "up.h").write_bytes(b"\xef\xbb\xbf#pragma once\r\n#define UP 40\r\n")
    (folder / "near.h").write_text('#include "../up.h"\n#include "empty.h"\n')
    (folder / "empty.h").touch()
    text = '#include "near.h"\n#include "../up.h"\n__global__ void f(int* x) { *x = UP + N; }\n'
    (folder / "plain.hip").write_text(text)
    (folder / "windows.hip").write_bytes(b"\xef\xbb\xbf" + text.replace("\n", "\r\n").encode())
    for name in ("plain.hip", "windows.hip"):
        assert run_once(ckjit.Template.from_file(folder / name), N=2) == 42


def test_long_values_that_differ_only_at_the_end(empty_cache):
    template = ckjit.Template(unseen_source("*out = VALUE;"))
    assert [run_once(template, VALUE="0+" * 500 + end) for end in "12"] == [1, 2]
    entries = ckjit.cache.entries()
    assert len({entry.id for entry in entries}) == 2
    assert all(len(entry.path.name) < 100 for entry in entries)


def test_threads_at_different_barriers_are_an_error_on_the_cpu():
    body = "if (threadIdx.x == 0) ckjit::sync_wave(); else __syncthreads();"
    with pytest.raises(ckjit.DeviceError, match="different barriers"):
        ckjit.Template(unseen_source(body)).specialize().launch(1, 32, np.zeros(1, "i4"))


X = np.zeros(4, FP32)


@pytest.mark.parametrize(
    ("arguments", "kind", "message"),
    [
        ((1, 64, X, X, 1.0), TypeError, "takes 4 arguments, but got 3"),
        ((1, 64, X.astype(FP16), X, 1.0, 4), TypeError, "argument 1 holds fp16"),
        ((1, 64, X, 5, 1.0, 4), TypeError, "argument 2 is a pointer"),
        ((1, 64, X, X, X, 4), TypeError, "argument 3 is fp32"),
        ((1, 64, X, X, 1.0, 4.5), ValueError, "argument 4 is 4.5"),
        ((1, 64, X, X, 1.0, 2**63), ValueError, "does not fit int64"),
        ((1, 64, X, np.broadcast_to(X, 4), 1.0, 4), ValueError, "argument 2 is read-only"),
        ((1, 2048, X, X, 1.0, 4), ValueError, "block"),
        (((1, 65536), 64, X, X, 1.0, 4), ValueError, "grid"),
        ((2**26, 64, X, X, 1.0, 4), ValueError, "grid"),
        ((1.5, 64, X, X, 1.0, 4), TypeError, "grid"),
    ],
)
def test_bad_launch(arguments, kind, message):
    with pytest.raises(kind, match=message) as raised:
        ckjit.Template(AXPY).specialize(T="float", BLOCK=64).launch(*arguments)
    assert isinstance(raised.value, ckjit.Error)


def test_bad_templates(tmp_path, monkeypatch):
    with pytest.raises(ValueError, match="no kernel"):
        ckjit.Template("// __global__ void f() {}")
    with pytest.raises(ValueError, match="has no BLOKC"):
        ckjit.Template(AXPY).specialize(T="float", BLOKC=64)
    with pytest.raises(TypeError, match="T is None"):
        ckjit.Template(AXPY).specialize(T=None)
    with pytest.raises(ValueError, match="cannot read"):
        ckjit.Template.from_file(tmp_path / "absent.hip")
    (tmp_path / "wide.hip").write_text(AXPY, encoding="utf-16")
    with pytest.raises(ValueError, match="not UTF-8"):
        ckjit.Template.from_file(tmp_path / "wide.hip")
    with pytest.raises(ValueError, match="limit"):
        ckjit.Template(" " * (includes.MAX_SOURCE_BYTES + 1))
    monkeypatch.setattr(includes, "MAX_HEADERS", 3)
    for number in range(5):
        (tmp_path / f"{number}.h").write_text(f'#include "{number + 1}.h"\n{AXPY}')
    with pytest.raises(ValueError, match="at most 3 headers"):
        ckjit.Template.from_file(tmp_path / "0.h")

"""A bad argument is a ckjit error that names it, and nothing is written."""

import numpy as np
import pytest

import ckjit
from tests.support import FP16, FP32

A, B = np.ones((4, 6), FP32), np.ones((6, 5), FP32)
TILED = "gemm_tiled_fp32_rrr_{}_16x16x4_{}_any-ab"


def read_only(array):
    array.flags.writeable = False
    return array


@pytest.mark.parametrize(
    ("arguments", "kind", "message"),
    [
        ({"b": B.T}, ValueError, r"a is \(4, 6\) and b is \(5, 6\).*b\.T"),
        ({"a": np.ones(6, FP32)}, ValueError, "a has the shape"),
        ({"a": A.astype("f8")}, TypeError, "a is fp64.*fp16, bf16 or fp32"),
        ({"b": B.astype("c8")}, TypeError, "b has the dtype 'complex64'"),
        ({"a": A.tolist()}, TypeError, "a is a list"),
        ({"a": np.ma.masked_equal(A, 1)}, TypeError, "a has a mask"),
        ({"alpha": "2"}, TypeError, "alpha"),
        ({"alpha": 1j}, TypeError, "alpha"),
        ({"beta": 1e300}, ValueError, "beta is too large"),
        ({"beta": 1, "out": None}, ValueError, "pass out="),
        ({"dtype": "fp17"}, TypeError, "dtype"),
        ({"dtype": "fp16"}, TypeError, "out is fp32, but dtype is fp16"),
        ({"out": np.ones((5, 4), FP32)}, ValueError, r"out has the shape \(5, 4\)"),
        ({"out": np.ones((4, 5), "i4")}, TypeError, "out is int32"),
        ({"out": read_only(np.ones((4, 5), FP32))}, ValueError, "out is read-only"),
        (
            {"out": np.ndarray((4, 5), FP32, np.ones(5, FP32), 0, (0, 4))},
            ValueError,
            "share memory",
        ),
        ({"stream": "fast"}, TypeError, "stream"),
        ({"instance": 3}, TypeError, "instance"),
        ({"instance": "fastest"}, ValueError, "such as gemm_tiled_fp32"),
        ({"instance": "gemm_sm90_fp16_rcr_64x64x64_cluster1_stages8"}, ValueError, "only on sm_90"),
        ({"instance": TILED.format("24x64x16_1x1x1", "compv4_intrawave")}, ValueError, "multiple"),
        (
            {"instance": TILED.format("64x64x16_1x1x1", "compv4_interwave")},
            ValueError,
            "only the mem",
        ),
        ({"instance": TILED.format("64x64x512_1x1x1", "compv4_intrawave")}, ValueError, "shared"),
    ],
)
def test_gemm(arguments, kind, message):
    out = np.full((4, 5), 7, FP32)
    with pytest.raises(kind, match=message) as raised:
        ckjit.gemm(**{"a": A, "b": B, "out": out} | arguments)
    assert isinstance(raised.value, ckjit.Error)
    assert (out == 7).all()


@pytest.mark.parametrize(
    ("arguments", "kind", "message"),
    [
        ({"axis": 2}, ValueError, "axis 2 is out of range.*-2 to 1"),
        ({"axis": (1, -1)}, ValueError, "repeats"),
        ({"axis": 1.0}, TypeError, "axis is 1.0"),
        ({"axis": True}, TypeError, "axis is True"),
        ({"axis": range(10**12)}, ValueError, "limit"),
        ({"op": "median"}, ValueError, "op is 'median'; use one of sum"),
        ({"op": "amax"}, ValueError, "max.*absmax"),
        ({"x": A.astype("i4")}, TypeError, "x is int32"),
        ({"x": np.empty((4, 0), FP16), "op": "max"}, ValueError, "empty axis has no max"),
        ({"keepdims": True}, ValueError, r"give it the result's, \(4, 1\)"),
    ],
)
def test_reduce(arguments, kind, message):
    out = np.full(4, 7, FP32)
    with pytest.raises(kind, match=message) as raised:
        ckjit.reduce(**{"x": A, "axis": 1, "out": out} | arguments)
    assert isinstance(raised.value, ckjit.Error)
    assert (out == 7).all()


def test_mixed_devices(device):
    if device.name == "cpu":
        assert ckjit.gemm(ckjit.tensor(A), B).device == "cpu"
        return
    with pytest.raises(ValueError, match=f"b is on cpu, but a is on {device.name}"):
        ckjit.gemm(ckjit.tensor(A), ckjit.tensor(B, "cpu"))
    with pytest.raises(ValueError, match="stream is on cpu"):
        ckjit.gemm(ckjit.tensor(A), B, stream=ckjit.Stream("cpu"))


def test_exhausted_memory_leaves_the_device_usable(device):
    for elements in (2**56, 2**80):
        with pytest.raises(ckjit.DeviceError, match=f"{device.name} is out of memory"):
            ckjit.empty(elements, "fp32")
    assert ckjit.tensor(A).numpy().sum() == A.size

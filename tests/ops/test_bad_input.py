"""A bad argument is a ckjit error that names it, and nothing is written."""

import numpy as np
import pytest

import ckjit
from ckjit.targets import find_target
from tests.support import FP16, FP32, dense, instances_of, request_of

A, B = np.ones((4, 6), FP32), np.ones((6, 5), FP32)
TILED = "gemm_tiled_fp32_rrr_{}_16x16x4_{}_any-ab"


def read_only(array):
    array.flags.writeable = False
    return array


@pytest.mark.parametrize(
    ("arguments", "kind", "message"),
    [
        ({"b": B.T}, ValueError, r"a is \(4, 6\) and b is \(5, 6\).*b\.T"),
        ({"a": np.float32(1)}, ValueError, "each needs at least one axis"),
        ({"a": np.ones((2, 4, 6), FP32), "b": np.ones((3, 6, 5), FP32)}, ValueError, "batch axes"),
        ({"a": A.astype("i4")}, TypeError, "a is int32.*takes fp16, bf16"),
        ({"scale_a": np.ones(5, FP32)}, ValueError, "one for each row of a, 4"),
        ({"scale_b": np.ones((4, 5), FP32)}, ValueError, "one for each column of b, 5"),
        ({"bias": np.ones(4, FP32)}, ValueError, r"bias has the shape \(4,\), which does not"),
        ({"activation": "swish"}, ValueError, "use one of relu"),
        ({"inputs": {"d": A}}, ValueError, "no expression uses"),
        ({"epilogue": "acc + d", "inputs": {"d": A}}, ValueError, "does not broadcast"),
        ({"epilogue": "acc * s", "inputs": {"s": 1e300}}, ValueError, "too large for fp32"),
        ({"dtype": "fp8", "out": None}, TypeError, "e4m3fn, e5m2"),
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
        ({"out": np.ones((4, 5), "u1")}, TypeError, "out is uint8"),
        ({"out": read_only(np.ones((4, 5), FP32))}, ValueError, "out is read-only"),
        (
            {"out": np.ndarray((4, 5), FP32, np.ones(5, FP32), 0, (0, 4))},
            ValueError,
            "share memory",
        ),
        ({"stream": "fast"}, TypeError, "stream"),
        ({"instance": 3}, TypeError, "instance"),
        ({"instance": "fastest"}, ValueError, "such as .*gemm_tiled_fp32"),
        (
            {"instance": "gemm_sm90_fp16_rcr_64x64x64_cluster1x1_stages8"},
            ValueError,
            "only on sm_90",
        ),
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
        ({"x": A.astype("c8")}, TypeError, "x has the dtype 'complex64'"),
        ({"indices": True}, ValueError, "for min, max and absmax, not sum"),
        ({"ddof": 1}, ValueError, "for var and std, not sum"),
        ({"op": "var", "ddof": -1}, ValueError, "ddof is -1"),
        ({"op": "argmax", "alpha": 2}, ValueError, "cannot be scaled"),
        ({"op": "argmax"}, TypeError, "fp32, which is no type for indices"),
        ({"op": "argmin", "x": np.ones((4, 200)), "out": np.ones(4, "i1")}, TypeError, "up to 199"),
        ({"propagate_nan": "False"}, TypeError, "give True or False"),
        ({"alpha": 1e300}, ValueError, "alpha is too large for fp32"),
        ({"op": "max", "instance": "atomic"}, ValueError, "such as twocall"),
        ({"out": read_only(np.ones(4, FP32))}, ValueError, "out is read-only"),
        ({"x": np.empty((4, 0), FP16), "op": "argmin"}, ValueError, "empty axis has no argmin"),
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


ROW = np.ones(6, FP32)


@pytest.mark.parametrize("norm", [ckjit.layernorm, ckjit.rmsnorm])
@pytest.mark.parametrize(
    ("arguments", "kind", "message"),
    [
        ({"x": A.astype("i4")}, TypeError, "x is int32"),
        ({"x": None}, TypeError, "x is a NoneType"),
        ({"weight": ROW[:4]}, ValueError, r"weight has the shape \(4,\).*\(6,\)"),
        ({"bias": ROW.astype("i8")}, TypeError, "bias is int64"),
        ({"residual": A.T}, ValueError, "residual has the shape.*does not broadcast"),
        ({"residual_out": ROW.copy()}, ValueError, "residual_out has the shape"),
        ({"residual_out": read_only(A.copy())}, ValueError, "residual_out is read-only"),
        ({"out": A.T.copy()}, ValueError, "out has the shape"),
        ({"dtype": "int8", "out": None}, TypeError, "dtype is int8"),
        ({"axis": 2}, ValueError, "out of range"),
        ({"axis": ()}, ValueError, "axis is empty"),
        ({"eps": -1}, ValueError, "eps is -1"),
        ({"eps": float("nan")}, ValueError, "eps is nan"),
        ({"activation": "swish"}, ValueError, "use one of relu"),
        ({"epilogue": abs}, TypeError, "give C.. text"),
        ({"epilogue": " "}, ValueError, "epilogue is blank"),
        ({"prologue": "x" * 10**6}, ValueError, "characters long"),
        ({"inputs": [1]}, TypeError, "give a dict"),
        ({"inputs": {"s": 1}}, ValueError, "'s', which no expression uses"),
        ({"epilogue": "y /* s */", "inputs": {"s": 1}}, ValueError, "no expression uses"),
        ({"epilogue": "y", "inputs": {"y": 1}}, ValueError, "own variable"),
        ({"epilogue": "y * Real", "inputs": {"Real": 1}}, ValueError, "rename it"),
        ({"epilogue": "y", "inputs": {"a b": 1}}, ValueError, "a name that C.. allows"),
        ({"epilogue": "y", "inputs": dict.fromkeys(range(99))}, ValueError, "the limit is"),
        ({"epilogue": "y * s", "inputs": {"s": "2"}}, TypeError, r"inputs\['s'\] is '2'"),
        ({"epilogue": "y * d", "inputs": {"d": ROW[:4]}}, ValueError, "does not broadcast"),
        ({"instance": "atomic"}, ValueError, "use one such as"),
    ],
)
def test_layernorm(norm, arguments, kind, message):
    out = np.full((4, 6), 7, FP32)
    with pytest.raises(kind, match=message) as raised:
        norm(**{"x": A, "out": out} | arguments)
    assert isinstance(raised.value, ckjit.Error)
    assert (out == 7).all()


@pytest.mark.parametrize(
    ("arguments", "kind", "message"),
    [
        ({"x": A[None], "out": None}, ValueError, "channel_axis is required"),
        ({"x": ROW}, ValueError, "a batch and a channel axis"),
        ({"channel_axis": 2}, ValueError, "channel_axis 2 is out of range"),
        ({"channel_axis": (1,)}, TypeError, "give one integer"),
        ({"channel_axis": 0}, ValueError, "one value for each channel"),
        ({"training": None}, ValueError, "training=True updates them"),
        ({"running_var": None}, ValueError, "only running_mean is given"),
        ({"running_mean": None, "running_var": None, "training": False}, ValueError, "needs"),
        ({"training": False, "return_stats": True}, ValueError, "return_stats is for training"),
        ({"momentum": None}, TypeError, "momentum is None"),
        ({"momentum": 90}, ValueError, "from 0 to 1"),
        ({"running_var": read_only(ROW.copy())}, ValueError, "running_var is read-only"),
        ({"weight": ROW.astype("i4")}, TypeError, "weight is int32"),
        ({"out": A.astype("f2"), "dtype": "fp32"}, TypeError, "out is fp16"),
    ],
)
def test_batchnorm(arguments, kind, message):
    out, mean, var = np.full((4, 6), 7, FP32), 7 * ROW, 7 * ROW
    usual = {"x": A, "running_mean": mean, "running_var": var, "training": True, "out": out}
    with pytest.raises(kind, match=message) as raised:
        ckjit.batchnorm(**usual | arguments)
    assert isinstance(raised.value, ckjit.Error)
    assert all((each == 7).all() for each in (out, mean, var))


def test_an_instance_of_another_shape_is_refused():
    (instance, *_) = instances_of(
        request_of("reduce", dense((4, 6), FP32), "sum", 0), find_target("cpu")
    )
    with pytest.raises(ValueError, match="need one such as reduce_sum_fp32"):
        ckjit.reduce(A, "sum", 1, instance=instance)
    with pytest.raises(TypeError, match="is not one of rmsnorm"):
        ckjit.rmsnorm(A, instance=instance)


def test_batchnorm_backward():
    with pytest.raises(ValueError, match="dy has the shape"):
        ckjit.batchnorm_backward(A.T, A)
    with pytest.raises(ValueError, match="only mean is given"):
        ckjit.batchnorm_backward(A, A, mean=ROW)


@pytest.mark.two_cards
@pytest.mark.parametrize("kind", [np.array, ckjit.tensor])
def test_two_written_arrays_may_not_share_memory(device, kind):
    both, running = kind(A), kind(ROW)
    with pytest.raises(ValueError, match="out and residual_out share memory"):
        ckjit.layernorm(A, out=both, residual_out=both[::-1])
    with pytest.raises(ValueError, match="running_mean and running_var share memory"):
        ckjit.batchnorm(A, running_mean=running, running_var=running, training=True)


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

"""ckjit's own binding of NVIDIA's driver, against NVIDIA's."""

import ctypes

import pytest

import ckjit
from ckjit.runtime.cuda_driver import Constant, LaunchAttribute, LaunchConfig
from tests.availability import unavailable
from tests.support import FP16, assert_rounded, f64, integers


@pytest.fixture
def theirs():
    try:
        from cuda.bindings import driver
    except ImportError:
        unavailable("cuda-bindings is not installed")
    return driver


def test_the_constants(theirs):
    members = [getattr(each, "__members__", {}) for each in vars(theirs).values()]
    values = {name: int(value) for each in members for name, value in dict(each).items()}
    for name, constant in Constant.__members__.items():
        assert values[f"CU_{name}"] == constant


def test_a_launchs_configuration(theirs):
    ours = LaunchConfig.having((2, 6))
    ours.grid, ours.block, ours.shared_bytes, ours.stream = (1, 2, 3), (4, 5, 6), 7, 2**40
    read = theirs.CUlaunchConfig(_ptr=ctypes.addressof(ours))
    sizes = [getattr(read, f"{kind}Dim{axis}") for kind in ("grid", "block") for axis in "XYZ"]
    assert (sizes, read.sharedMemBytes) == ([1, 2, 3, 4, 5, 6], 7)
    assert (int(read.hStream), read.numAttrs) == (2**40, 2)
    second = ctypes.addressof(ours.attributes.contents) + ctypes.sizeof(LaunchAttribute)
    early = theirs.CUlaunchAttribute(_ptr=second)
    assert (int(early.id), early.value.programmaticStreamSerializationAllowed) == (6, 1)


@pytest.mark.gpu
def test_a_call_leaves_another_context_current(device, theirs):
    if not device.name.startswith("cuda"):
        pytest.skip("contexts are NVIDIA's")
    values = integers((128, 128), FP16)
    arrays = [ckjit.tensor(values * step) for step in range(4)]
    parameters = [None] * (theirs.CUDA_VERSION >= 13_000)
    _, other = theirs.cuCtxCreate(*parameters, 0, 0)
    try:
        for step, a in enumerate(arrays):
            assert_rounded(ckjit.gemm(a, arrays[1].T), step * f64(values) @ f64(values).T)
            assert theirs.cuCtxGetCurrent()[1] == other
    finally:
        theirs.cuCtxDestroy(other)

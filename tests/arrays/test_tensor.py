import copy
import gc
import weakref

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, basic_indices

import ckjit
from ckjit.arrays.call import Call
from tests.support import BF16, FP16, FP32, assert_rounded, f64, integers


@pytest.mark.parametrize("dtype", [FP16, BF16, FP32, "f8", "i1", "u8", "?"], ids=str)
def test_round_trip(device, dtype):
    values = integers((3, 5), "i1").astype(dtype)
    tensor = ckjit.tensor(values)
    assert (tensor.shape, tensor.strides, tensor.dtype) == ((3, 5), (5, 1), values.dtype)
    assert (tensor.device, tensor.ndim, tensor.size, len(tensor)) == (device.name, 2, 15, 3)
    assert tensor.numpy().tobytes() == values.tobytes()


def test_views_follow_numpy(device):
    @settings(max_examples=60)
    @given(st.data(), array_shapes(min_dims=0, max_dims=4, min_side=0, max_side=5))
    def agree(data, shape):
        values = np.arange(np.prod(shape, dtype=int), dtype="i4").reshape(shape)
        index = data.draw(basic_indices(shape, allow_newaxis=True))
        assert_rounded(ckjit.tensor(values)[index].T.numpy(), values[index].T)

    agree()


def test_a_sparse_view_of_a_large_tensor(device):
    values = np.arange(2**20, dtype="i4").reshape(1024, 1024)
    tensor = ckjit.tensor(values)
    for index in (np.s_[::-7, 3], np.s_[5::100, ::-300], np.s_[:, ::3]):
        assert_rounded(tensor[index].numpy(), values[index])


def test_copies_keep_the_order_of_axes_and_share_nothing(device):
    values = integers((4, 6), FP32)
    tensor = ckjit.tensor(values.T[::2])
    expected = values.T[::2].copy()
    values[...] = 9
    assert tensor.strides == (1, 3)
    assert_rounded(tensor, expected)
    assert_rounded(ckjit.tensor(tensor, "cpu"), expected)
    assert_rounded(ckjit.tensor([[1.0, 2.0]]), [[1, 2]])


def test_byte_swapped_and_unaligned_arrays(device):
    values = integers((70, 136), FP32)
    unaligned = np.frombuffer(b"\0" + values.tobytes(), FP32, offset=1).reshape(values.shape)
    for array in (values.astype(">f4"), unaligned):
        out = np.zeros(70, ">f4")
        ckjit.reduce(array, "sum", 1, out=out)
        assert_rounded(out, f64(values).sum(1))


def test_a_broadcast_array_is_not_spread_out(device):
    rows = np.broadcast_to(np.arange(8, dtype=FP32), (2**50, 8))
    view = Call({"x": rows}, None).view("x")
    assert (view.shape, view.strides) == ((2**50, 8), (0, 1))
    assert_rounded(view[-1], np.arange(8))


def test_reshape_transpose_and_iteration():
    values = integers((2, 3, 4), FP32)
    tensor = ckjit.tensor(values)
    assert_rounded(tensor.reshape(4, -1), values.reshape(4, -1))
    assert_rounded(tensor.transpose(1, -1, 0), values.transpose(1, -1, 0))
    assert [row.shape for row in tensor] == [(3, 4), (3, 4)]


@pytest.mark.parametrize(
    ("action", "kind", "message"),
    [
        (lambda t: t[2], IndexError, "outside an axis of 2"),
        (lambda t: t[0, 0, 0], IndexError, "does not fit"),
        (lambda t: t[[0, 1]], TypeError, "gives no view"),
        (lambda t: t[::0], TypeError, "gives no view"),
        (lambda t: t.reshape(4), ValueError, "does not hold 6"),
        (lambda t: t.T.reshape(6), ValueError, "row-major"),
        (lambda t: t.transpose(0, 0), ValueError, "once"),
        (copy.deepcopy, TypeError, r"\.numpy\(\)"),
        (lambda t: ckjit.empty((2, -1), "fp32"), ValueError, "negative"),
        (lambda t: ckjit.empty(2, "fp32", "gpu"), ValueError, "hip:N, cuda:N or cpu"),
        (lambda t: ckjit.tensor([[1], [1, 2]]), ValueError, "rectangular"),
    ],
)
def test_bad_input(action, kind, message):
    with pytest.raises(kind, match=message) as raised:
        action(ckjit.empty((2, 3), "fp32"))
    assert isinstance(raised.value, ckjit.Error)


def test_dlpack_shares_memory_with_numpy_both_ways():
    values = integers((4, 6), FP32)
    shared = np.from_dlpack(ckjit.from_dlpack(values)[1:, ::2].T)
    assert np.shares_memory(shared, values)
    assert_rounded(shared, values[1:, ::2].T)


def test_an_export_outlives_its_tensor_and_then_lets_go():
    values = integers((4, 6), FP32)
    alive = weakref.ref(values)
    exported = np.from_dlpack(ckjit.from_dlpack(values))
    del values
    gc.collect()
    assert alive() is not None
    del exported
    gc.collect()
    assert alive() is None


class Producer:
    """A library of which ckjit knows only its DLPack, from before version 1."""

    def __init__(self, tensor):
        self._tensor = tensor
        self.__dlpack_device__ = tensor.__dlpack_device__

    def __dlpack__(self, stream=None):
        return self._tensor.__dlpack__(stream=stream)


def test_any_dlpack_producer_is_used_in_place(device):
    values, out = integers((70, 136), BF16), ckjit.empty(70, BF16)
    x = Producer(ckjit.tensor(values))
    result = ckjit.reduce(x, "sum", 1)
    assert (type(result), result.device) == (ckjit.Tensor, device.name)
    ckjit.reduce(x, "sum", 1, out=Producer(out))
    for each in (result, out):
        assert_rounded(each, f64(values).sum(1))


def test_freed_memory_is_reused_and_can_be_released(device):
    for _ in range(2000 if device.is_fast else 24):
        assert ckjit.empty(2**26, "uint8").size == 2**26
    ckjit.release_memory()
    assert_rounded(ckjit.tensor([1.0]), [1])


def test_streams_are_ordered_through_the_tensors_they_share(device):
    side = 2048 if device.is_fast else 64
    values = integers((side, side), FP16)
    first, second = ckjit.Stream(), ckjit.Stream()
    product = ckjit.tensor(np.zeros_like(values))
    a = ckjit.tensor(values)
    for _ in range(50 if device.is_fast else 1):
        ckjit.gemm(a, a.T, out=product, stream=first)
    ckjit.gemm(a, a.T, alpha=-1, out=product, stream=first)
    del a
    reuses_a = ckjit.tensor(np.zeros_like(values))
    lowest = ckjit.reduce(product, "min", 1, stream=second.handle)
    assert_rounded(lowest, -(values.astype(FP32) @ values.astype(FP32).T).max(1))
    assert not reuses_a.numpy().any()
    second.synchronize()
    ckjit.synchronize()

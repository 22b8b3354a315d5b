import numpy as np
import pytest

import ckjit
from tests.support import FP16, integers


def small_integers(torch, place, *shape, dtype="float16"):
    values = torch.from_numpy(integers(shape, np.float32))
    return values.to(place, getattr(torch, dtype))


@pytest.mark.hardware
@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32"])
def test_results_are_pytorch_tensors(torch, place, dtype):
    a, b = (small_integers(torch, place, rows, 136, dtype=dtype) for rows in (72, 88))
    product = ckjit.gemm(a, b.T)
    assert (type(product), product.device, product.dtype) == (torch.Tensor, a.device, a.dtype)
    assert torch.equal(product, (a.double() @ b.double().T).to(a.dtype))
    assert torch.equal(ckjit.reduce(a, "sum", 0, dtype=torch.float32), a.float().sum(0))


@pytest.mark.hardware
def test_out_is_written_in_place_and_autograd_hears_of_it(torch, place):
    x, whole = small_integers(torch, place, 70, 136), small_integers(torch, place, 70, 2)
    untouched, version = whole[:, 0].clone(), whole._version
    ckjit.reduce(x, "max", 1, out=whole[:, 1])
    assert torch.equal(whole, torch.stack([untouched, x.amax(1)], 1))
    assert whole._version > version


@pytest.mark.hardware
def test_dlpack_both_ways(torch, place):
    original = small_integers(torch, place, 4, 6, dtype="bfloat16")
    back = torch.from_dlpack(ckjit.from_dlpack(original)[1:, ::2])
    assert back.data_ptr() == original[1:].data_ptr()
    assert torch.equal(back, original[1:, ::2])


@pytest.mark.hardware
def test_numpy_joins_the_device_of_the_other_argument(torch, place):
    a, b = small_integers(torch, place, 72, 136), integers((88, 136), FP16).T
    assert ckjit.gemm(a, b).device == a.device
    assert isinstance(ckjit.gemm(b.T, a.T), np.ndarray)


def test_a_gradient_is_not_dropped_silently(torch):
    weight = torch.ones(70, 136, requires_grad=True)
    with pytest.raises(ValueError, match="x requires a gradient"):
        ckjit.reduce(weight, "sum", 1)
    with torch.no_grad():
        assert (ckjit.reduce(weight, "sum", 1) == 136).all()


def test_tensors_that_have_no_plain_memory(torch):
    with pytest.raises(ValueError, match="x is on meta"):
        ckjit.reduce(torch.ones(3, device="meta"))
    with pytest.raises(TypeError, match="x is sparse"):
        ckjit.reduce(torch.ones(3).to_sparse())


@pytest.mark.gpu
def test_a_call_is_asynchronous_on_the_current_stream_and_uses_pytorchs_allocator(torch, place):
    x = torch.zeros(3000, 2048, device=place)
    ckjit.reduce(x, "sum", 0)
    torch.cuda.synchronize()
    with torch.cuda.stream(side := torch.cuda.Stream()):
        torch.cuda._sleep(10**9)
        x.fill_(1)
        allocations = torch.cuda.memory_stats()["allocation.all.allocated"]
        total = ckjit.reduce(x, "sum", 0)
        assert not side.query()
        assert torch.cuda.memory_stats()["allocation.all.allocated"] == allocations + 2
        assert (total == 3000).all()


@pytest.mark.gpu
def test_a_named_stream_waits_for_the_current_one(torch, place):
    x = torch.zeros(70, 136, device=place)
    for stream in (torch.cuda.Stream(), ckjit.Stream()):
        ckjit.reduce(x, "sum", 1)
        torch.cuda._sleep(10**8)
        total = ckjit.reduce(x.add_(1), "sum", 1, stream=stream)
        stream.synchronize()
        assert torch.equal(total, x.sum(1))


@pytest.mark.gpu
def test_a_warmed_call_can_be_captured_in_a_graph(torch, place):
    a = small_integers(torch, place, 16, 4096)
    ckjit.gemm(a, a.T)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        product = ckjit.gemm(a, a.T)
    a.clamp_(0, 1)
    graph.replay()
    assert torch.equal(product, (a.double() @ a.double().T).half())

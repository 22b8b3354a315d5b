from concurrent.futures import ThreadPoolExecutor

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
def test_fp8_goes_in_and_comes_back(torch, place):
    x = small_integers(torch, place, 70, 136, dtype="float8_e4m3fn")
    largest = ckjit.reduce(x, "max", 1)
    assert largest.dtype == x.dtype
    assert torch.equal(largest.float(), x.float().amax(1))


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


def test_weights_that_start_within_an_element_are_read_from_a_copy(torch):
    values = integers((70, 136), np.float32)
    mapped = torch.frombuffer(bytearray(b"?" + values.tobytes()), dtype=torch.float32, offset=1)
    for _ in range(4):
        assert ckjit.reduce(mapped.view(70, 136), "sum", 1).tolist() == values.sum(1).tolist()
    with pytest.raises(ValueError, match="out does not start at a multiple of its element size"):
        ckjit.reduce(values, "sum", 1, out=mapped[:70])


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


class Producer:
    """Shows ckjit only a tensor's DLPack."""

    def __init__(self, tensor):
        self.__dlpack__, self.__dlpack_device__ = tensor.__dlpack__, tensor.__dlpack_device__


@pytest.mark.gpu
@pytest.mark.parametrize("given_as", [lambda x: x, Producer, ckjit.from_dlpack])
def test_a_slow_producer_and_an_input_freed_at_once(torch, place, given_as):
    producing, consuming = torch.cuda.Stream(), torch.cuda.Stream()
    for value in range(4):
        with torch.cuda.stream(consuming):
            torch.cuda._sleep(6 * 10**8 * (value % 2))
        with torch.cuda.stream(producing):
            x = torch.zeros(3000, 2048, device=place)
            torch.cuda._sleep(3 * 10**8)
            total = ckjit.reduce(given_as(x.fill_(value)), "sum", 0, stream=consuming)
            del x
            torch.full((3000, 2048), -1.0, device=place)
        assert value == 0 or not consuming.query()
        consuming.synchronize()
        assert (ckjit.tensor(total).numpy() == 3000 * value).all()


@pytest.mark.gpu
def test_eight_threads_on_eight_streams(torch, place):
    def work(seed):
        with torch.cuda.stream(torch.cuda.Stream()):
            a = torch.from_numpy(integers((128, 1024), FP16, seed)).to(place)
            own, stream = ckjit.from_dlpack(a), ckjit.Stream()
            sums = [ckjit.reduce(ckjit.gemm(a, a.T, dtype="fp32"), "max") for _ in range(300)]
            rows = [ckjit.reduce(own, "sum", 1, stream=stream) for _ in range(300)]
            assert (torch.stack(sums) == (a.double() @ a.double().T).max()).all()
            assert all(torch.equal(torch.from_dlpack(it), a.sum(1)) for it in rows[::30])

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(work, range(8)))


@pytest.mark.gpu
def test_a_thread_that_has_no_context_yet(torch, place):
    pairs = [[small_integers(torch, place, 128, 1024) + step] * 2 for step in range(4)]
    for a, b in pairs:
        with ThreadPoolExecutor(1) as pool:
            product = pool.submit(ckjit.gemm, a, b.T, dtype="fp32").result()
        assert torch.equal(product.double(), a.double() @ b.double().T)


@pytest.mark.gpu
@pytest.mark.parametrize("warming_calls", [1, 3])
def test_warmed_calls_can_be_captured_in_a_graph(torch, place, warming_calls):
    a = small_integers(torch, place, 16, 4096 + 64 * warming_calls)
    weight, bystander = ckjit.tensor(a), ckjit.empty(8, FP16)
    negate = ckjit.Template("__global__ void k(float* x) { x[threadIdx.x] *= -1; }").specialize()

    def work():
        product = ckjit.gemm(a, weight.T, dtype="fp32")
        negate.launch(1, 256, product)
        own = ckjit.reduce(weight, "sum", 1, stream=torch.cuda.current_stream())
        return product, ckjit.batchnorm(ckjit.layernorm(product)), own

    for _ in range(warming_calls):
        work()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        product, normalised, own = work()
        if warming_calls > 1:
            del bystander
    original = a.double()
    for _ in range(2):
        a.add_(1)
        graph.replay()
        assert torch.equal(product.double(), -a.double() @ original.T)
        assert torch.equal(normalised, work()[1])
        torch.cuda.synchronize()
        assert own.numpy().tolist() == original.sum(1).tolist()


@pytest.mark.gpu
def test_compiled_custom_ops_run_in_pytorchs_own_graphs(torch, place):
    weight = small_integers(torch, place, 88, 136)

    def layer(x):
        return ckjit.torch.layernorm(ckjit.torch.gemm(x + 1, weight.T, activation="relu"))

    compiled = torch.compile(layer, fullgraph=True, mode="reduce-overhead")
    for step in range(4):
        x = small_integers(torch, place, 72, 136) * step
        assert torch.equal(compiled(x), layer(x))

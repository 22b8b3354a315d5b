import gc
import weakref

import ml_dtypes
import numpy as np
import pytest

import ckjit
from tests.availability import unavailable
from tests.support import BF16, FP16, FP32, assert_rounded, f64, integers, wait_for

E4M3 = np.dtype(ml_dtypes.float8_e4m3fn)
SPIN = """extern "C" __global__ void spin(long long cycles) {
  for (const long long start = clock64(); clock64() - start < cycles;) {}
}"""


@pytest.fixture
def cupy(device):
    if device.name == "cpu":
        pytest.skip("CuPy needs a GPU")
    return pytest.importorskip("cupy")


@pytest.fixture
def delay(cupy):
    """Keeps CuPy's current stream busy for about half a second."""
    (spin := cupy.RawKernel(SPIN, "spin"))((1,), (1,), (np.int64(0),))
    return lambda: spin((1,), (1,), (np.int64(10**9),))


@pytest.fixture
def jax(device, monkeypatch):
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    try:
        import jax
    except ImportError:
        unavailable("JAX is not installed")
    with jax.default_device(jax.devices("cpu" if device.name == "cpu" else "gpu")[0]):
        yield jax


@pytest.mark.hardware
@pytest.mark.parametrize("dtype", [FP16, BF16, E4M3], ids=str)
@pytest.mark.parametrize("library", ["cupy", "jax"])
def test_results_are_of_the_arguments_kind(device, library, dtype, request):
    module = request.getfixturevalue(library)
    values = integers((72, 136), dtype)
    if library == "jax":
        x = module.numpy.asarray(values)
    else:  # CuPy makes no fp8 array, but holds one.
        x = module.asarray(values.view("u1")).view(dtype)
    product = ckjit.gemm(x, x.T, dtype=FP32)
    assert_rounded(ckjit.tensor(product), f64(values) @ f64(values).T)

    largest, places = ckjit.reduce(x, "max", 1, indices=True)
    assert {type(each) for each in (product, largest, places)} == {type(x)}
    assert (largest.dtype, largest.device) == (dtype, x.device)
    assert_rounded(ckjit.tensor(largest), f64(values).max(1))
    assert places.tolist() == f64(values).argmax(1).tolist()


@pytest.mark.hardware
def test_what_jax_cannot_give(jax):
    x = jax.numpy.ones((70, 136))
    with pytest.raises(ValueError, match=r"out is JAX's, and so read-only"):
        ckjit.reduce(x, "sum", 1, out=jax.numpy.ones(70))
    for transform in (jax.jit, jax.grad):
        with pytest.raises(TypeError, match="x is being traced by JAX"):
            transform(ckjit.reduce)(x)


@pytest.mark.gpu
def test_jax_waits_for_nothing_and_loses_nothing(jax):
    @jax.jit
    def slowly_filled(ones, value):
        return jax.lax.fori_loop(0, 40, lambda _, x: x @ ones / 8192, ones * value, unroll=True)

    ones = jax.numpy.ones((8192, 8192))
    for value in (1.0, 2.0, 3.0):
        total = ckjit.reduce(slowly_filled(ones, value), "sum", 0)
        reuses_the_input = ones * 0
        assert value == 1 or not total.is_ready()
        assert (total + reuses_the_input[0] == 8192 * value).all()


@pytest.mark.gpu
def test_a_jax_argument_can_be_donated_afterwards(jax, delay):
    double = jax.jit(lambda x: 2 * x, donate_argnums=0)
    x = jax.numpy.ones((8192, 8192))
    for step in range(4):
        delay()
        total = ckjit.reduce(x, "sum", 0)
        x = double(x)
        assert (double(total) == 8192 * 2 ** (step + 1)).all()


@pytest.mark.gpu
def test_cupy_is_followed_on_its_current_stream_and_pool(cupy, delay):
    pool = cupy.get_default_memory_pool()
    for value in range(1, 5):
        with cupy.cuda.Stream(non_blocking=True) as side:
            x = cupy.zeros((3000, 2048), "f4")
            gc.collect()
            delay()
            x.fill(value)
            used = pool.used_bytes()
            total = ckjit.reduce(x, "sum", 0)
            assert value == 1 or not side.done
            gc.collect()
            assert pool.used_bytes() == used + total.nbytes
            assert (total == 3000 * value).all()
            del total


@pytest.mark.gpu
def test_cupy_does_not_reuse_an_input_that_a_named_stream_still_needs(cupy, delay):
    side, pool = cupy.cuda.Stream(non_blocking=True), cupy.get_default_memory_pool()
    for is_warm in (False, True):
        x = cupy.ones((3000, 2048), "f4")
        with side:
            delay()
        total = ckjit.reduce(x, "sum", 0, stream=side)
        used, nbytes = pool.used_bytes(), x.nbytes
        del x
        cupy.zeros((3000, 2048), "f4")
        assert not (is_warm and side.done)
        side.synchronize()
        assert (total == 3000).all()
    wait_for(lambda: pool.used_bytes() <= used - nbytes)


@pytest.mark.gpu
def test_a_tensor_keeps_the_cupy_stream_that_wrote_it(cupy):
    with cupy.cuda.Stream(non_blocking=True) as stream:
        product = ckjit.gemm(ckjit.tensor(np.ones((72, 136), FP32)), cupy.ones((136, 88), "f4"))
    alive = weakref.ref(stream)
    del stream
    gc.collect()
    assert alive() is not None
    assert (product.numpy() == 136).all()


@pytest.mark.gpu
def test_two_libraries_streams_are_joined(cupy, delay, torch, place):
    a = torch.ones(72, 136, device=place)
    with cupy.cuda.Stream(non_blocking=True), torch.cuda.stream(torch.cuda.Stream()):
        b, out = cupy.zeros((136, 88), "f4"), cupy.zeros((72, 88), "f4")
        for value in (1, 2, 3):
            delay()
            b.fill(value)
            torch.cuda._sleep(15 * 10**8)
            assert (ckjit.gemm(a, b, out=out) == 136 * value).all()


@pytest.mark.gpu
def test_a_cupy_graph_keeps_its_workspace_to_itself(cupy):
    with cupy.cuda.Stream(non_blocking=True) as stream:
        x, total = cupy.ones((3000, 2048), "f4"), cupy.zeros(2048, "f4")
        for warming_calls in (1, 3):
            for _ in range(warming_calls):
                ckjit.reduce(x, "sum", 0, out=total, instance="twocall")
            stream.begin_capture()
            ckjit.reduce(x, "sum", 0, out=total, instance="twocall")
            graph = stream.end_capture()
            bystanders = [cupy.zeros(2**bits, "u1") for bits in range(9, 24)]
            x += 1
            for _ in range(2):
                graph.launch(stream)
            assert (total == 3000 * x[0, 0]).all()
            assert not any(each.get().any() for each in bystanders)

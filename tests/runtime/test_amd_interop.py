"""ROCm's side of DLPack, PyTorch, graphs and several devices, on the simulated cards."""

import gc
import threading
import weakref

import numpy as np
import pytest

import ckjit
from ckjit.runtime import hip, libraries
from ckjit.runtime.discovery import find_device
from tests.support import BF16, FP16, SIMULATED, assert_rounded, f64, integers, wait_for

ROCM = 10
pytestmark = pytest.mark.two_cards


@pytest.fixture
def card(device):
    if not device.is_simulated:
        pytest.skip("for the simulated cards")
    return find_device(device.name)


def runtime(name, *arguments):
    return hip.checked(getattr(hip._runtime(), name), *arguments)


@pytest.fixture
def waits(card, monkeypatch):
    """Each pair of streams that was put in order, and "host" for each time the host waited."""
    seen, order = [], card.order

    def ordered(first, then):
        seen.extend([(first, then)] * (first != then))
        order(first, then)

    gc.collect()
    monkeypatch.setattr(card, "order", ordered)
    monkeypatch.setattr(card, "synchronize", lambda stream=None: seen.append("host"))
    return seen


class Producer:
    """Holds its consumer to what DLPack says of ROCm's streams."""

    def __init__(self, tensor):
        self._tensor, self.streams = tensor, []
        self.__dlpack_device__ = tensor.__dlpack_device__

    def __dlpack__(self, *, stream, max_version):
        assert stream not in (1, 2)
        self.streams.append(stream)
        return self._tensor.__dlpack__(stream=stream, max_version=max_version)


@pytest.mark.parametrize("dtype", [BF16, "float8_e4m3fnuz"], ids=str)
def test_a_producer_is_told_the_stream_and_nobody_waits(card, waits, dtype):
    values, stream = integers((70, 136), dtype), ckjit.Stream()
    x = Producer(original := ckjit.tensor(values))
    assert x.__dlpack_device__() == (ROCM, card.index)
    assert ckjit.from_dlpack(x).pointer == original.pointer
    waits.clear()
    results = [ckjit.reduce(x, "max", 1, stream=each) for each in (None, stream)]
    assert x.streams == [0, 0, stream.handle]
    assert waits == [(0, stream.handle)]
    for result in results:
        assert_rounded(result, f64(values).max(1))


def test_a_freed_input_is_kept_until_its_kernel_has_run(card, monkeypatch):
    has_run = threading.Event()
    monkeypatch.setattr(card, "sleep_until", lambda event: has_run.wait())
    x = Producer(ckjit.tensor(integers((70, 136), BF16)))
    capsule_holds = weakref.ref(x._tensor.memory)
    ckjit.reduce(x, "max", 1)
    del x
    gc.collect()
    try:
        assert capsule_holds() is not None
    finally:
        has_run.set()
    wait_for(lambda: capsule_holds() is None)


def test_a_call_runs_on_its_arguments_device_and_leaves_the_current_one(card):
    values, other = integers((70, 136), FP16), SIMULATED.index("gfx90a")
    here, there = ckjit.tensor(values), ckjit.tensor(values, f"hip:{other}")
    try:
        for current in (card.index, other):
            runtime("hipSetDevice", current)
            for x in (here, there, Producer(there)) * 3:
                result = ckjit.reduce(x, "sum", 1)
                assert result.__dlpack_device__() == x.__dlpack_device__()
                assert_rounded(result, f64(values).sum(1))
                assert runtime("hipGetDevice") == current
    finally:
        runtime("hipSetDevice", 0)
    with pytest.raises(ValueError, match=f"b is on hip:{other}, but a is on {card.name}"):
        ckjit.gemm(here, there.T)
    with pytest.raises(ValueError, match=f"stream is on {card.name}"):
        ckjit.reduce(there, stream=ckjit.Stream())


def test_a_warmed_call_can_be_captured_in_a_graph(card):
    values, stream = integers((16, 4096), FP16), ckjit.Stream()
    a, product = ckjit.tensor(values), ckjit.empty((16, 16), FP16)
    ckjit.reduce(ckjit.gemm(a, a.T, alpha=0, out=product), "max", 1)
    runtime("hipStreamBeginCapture", stream.handle, hip._runtime().hipStreamCaptureMode(0))
    for _ in range(3):
        ckjit.gemm(Producer(a), a.T, out=product, stream=stream)
        largest = ckjit.reduce(product, "max", 1, stream=stream)
    graph = runtime("hipStreamEndCapture", stream.handle)
    assert not product.numpy().any()
    card.call(hip._runtime().hipGraphLaunch, runtime("hipGraphInstantiateWithFlags", graph, 0), 0)
    assert_rounded(largest, (f64(values) @ f64(values).T).max(1))


def test_a_rocm_build_of_pytorch(card, torch, waits, monkeypatch):
    """The cpu build stands in for one, with its tensors' addresses on the card."""

    class OnCard(torch.Tensor):
        is_cuda = True

        def get_device(self):
            return card.index

        def data_ptr(self):
            return self.on_card.pointer

    def wrapped(on_card):
        tensor = torch.ones(on_card.shape, dtype=torch.float16).as_subclass(OnCard)
        tensor.on_card = on_card
        return tensor

    def allocate(shape, strides, dtype, device):
        assert device == torch.device("cuda", card.index)
        return wrapped(ckjit.empty(shape, dtype))

    values, current = integers((70, 136), FP16), ckjit.Stream()
    x, weight = wrapped(ckjit.tensor(values)), ckjit.tensor(np.ones(136, FP16))
    monkeypatch.setattr(torch.version, "hip", "6.3.0")
    monkeypatch.setattr(torch, "empty_strided", allocate)
    monkeypatch.setattr(torch._C, "_cuda_getCurrentRawStream", lambda _: current.handle, False)
    monkeypatch.setattr(torch._C, "_cuda_getDevice", lambda: 0, False)
    waits.clear()
    result = ckjit.gemm(x, weight)
    assert waits == [(0, current.handle)]
    assert_rounded(result.on_card, f64(values).sum(1))


@pytest.mark.parametrize("folder", ["torch/lib", "_rocm_sdk_core/lib"])
def test_pytorchs_runtime_comes_first_even_before_its_import(folder, tmp_path, monkeypatch):
    own = tmp_path / "site-packages" / folder / "libamdhip64.so.7"
    for path in (own, tmp_path / "site-packages/torch/lib/libtorch_hip.so"):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
    monkeypatch.syspath_prepend(tmp_path / "site-packages")
    monkeypatch.setattr(libraries, "_already_loaded", lambda name: None)
    assert libraries.find_hip_runtime() == own

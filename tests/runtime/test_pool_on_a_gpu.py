"""The allocator against a real driver, with work that is really late and PyTorch's graphs."""

import gc
import random

import numpy as np
import pytest

import ckjit
from ckjit.runtime.discovery import find_device
from tests.support import wait_for

pytestmark = pytest.mark.gpu
MIB = 2**20


@pytest.fixture
def numbers(device):
    ckjit.release_memory()
    return ckjit.tensor(np.arange(64, dtype=np.float32).repeat(2**18).reshape(64, -1, 1))


def copy_of(numbers, value, length, stream):
    return ckjit.reduce(numbers[value, :length], "sum", 1, stream=stream)


def test_a1_no_stream_overwrites_what_a_late_one_has_yet_to_read(device, numbers):
    card, draw = find_device(device.name), random.Random(0)
    streams, sums = [ckjit.Stream() for _ in range(4)], []
    for step in range(3000):
        writer, reader = draw.choice(streams), draw.choice(streams)
        value, length = step % 64, draw.choice([2**10, 2**14, 2**18])
        if draw.random() < 0.05:
            card.pause(reader.handle, 0.002)
        x = copy_of(numbers, value, length, writer)
        sums.append((ckjit.reduce(x, stream=reader), value * length))
        del x
    assert all(found.numpy() == exact for found, exact in sums)


@pytest.mark.parametrize("mode", ["global", "thread_local"])
def test_a1_a_graph_keeps_its_memory_for_as_long_as_it_lives(device, numbers, torch, place, mode):
    def work(stream):
        return ckjit.reduce(copy_of(numbers, 3, 2**18, stream), stream=stream)

    def free_bytes():
        torch.cuda.synchronize()
        gc.collect()
        ckjit.release_memory()
        return torch.cuda.mem_get_info()[0]

    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    work(stream).numpy()
    ckjit.reduce(numbers, "sum", 2, stream=stream)
    dropped = copy_of(numbers, 1, 2**14, ckjit.Stream())
    free_bytes()
    with torch.cuda.graph(graph, stream=stream, capture_error_mode=mode):
        del dropped
        scratch = ckjit.reduce(numbers, "sum", 2, stream=stream)
        total = work(stream)
        del scratch
    with_graph = free_bytes()
    others = [copy_of(numbers, 5, 2**18, stream) for _ in range(8)]
    with torch.cuda.stream(stream):
        graph.replay()
    torch.cuda.synchronize()
    assert total.numpy() == 3 * 2**18
    assert all((each.numpy() == 5).all() for each in others)
    del graph, total, others
    wait_for(lambda: free_bytes() >= with_graph + 64 * MIB, 10)


def test_a1_what_lies_idle_is_given_back_before_memory_runs_out(device, torch, large_place):
    ckjit.release_memory()
    torch.cuda.empty_cache()
    most = torch.cuda.mem_get_info()[0]
    for share in (0.5, 0.7, 0.6):
        assert ckjit.empty(int(most * share), "uint8").shape == (int(most * share),)
    with pytest.raises(ckjit.DeviceError, match="out of memory"):
        ckjit.empty(2 * most, "uint8")
    assert torch.cuda.mem_get_info()[0] > 0.95 * most

"""The allocator, on a simulated card whose timeline knows what could still be running."""

import gc
import random
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest
from amdsim.hip import state

import ckjit
from ckjit.runtime import hip, pool
from ckjit.runtime.blocks import size_class
from ckjit.runtime.discovery import find_device
from tests.support import FP16, assert_rounded, f64, integers, run_script

MIB = 2**20
pytestmark = pytest.mark.one_card


class Card:
    """A device with a pool of its own, and the simulator's view of it."""

    def __init__(self, name):
        gc.collect()
        self.device = hip.HipDevice(find_device(name).index)
        self.simulated = state.device_at(self.device.index)
        self.timeline, self._free_at_first = self.simulated.timeline, self.simulated.free_bytes

    @property
    def taken(self):
        return self._free_at_first - self.simulated.free_bytes

    def call(self, name, *arguments):
        return self.device.call(getattr(hip._runtime(), name), *arguments)

    def write(self, pointer, stream, nbytes=1):
        """Returns the place of that write on the timeline."""
        self.call("hipMemsetAsync", pointer + nbytes - 1, 0, 1, stream)
        return self.timeline.end_of(stream)

    def begin(self, stream):
        self.call("hipStreamBeginCapture", stream, hip._runtime().hipStreamCaptureMode(0))

    def end(self, stream):
        """As PyTorch does, it keeps only the executable."""
        graph = self.call("hipStreamEndCapture", stream)
        executable = self.call("hipGraphInstantiateWithFlags", graph, 0)
        self.call("hipGraphDestroy", graph)
        return executable

    @contextmanager
    def with_room_for(self, nbytes):
        withheld = self.simulated.free_bytes - nbytes
        self.simulated.free_bytes -= withheld
        try:
            yield
        finally:
            self.simulated.free_bytes += withheld


@pytest.fixture
def card(device):
    yield (card := Card(device.name))
    card.device.release_memory()
    assert card.taken == 0


class Program:
    """Allocates, uses, frees, captures and replays at random, and checks each block."""

    def __init__(self, card, seed):
        self.card, self.device, self.random = card, card.device, random.Random(seed)
        self.streams = [0, *(self.device.create_stream() for _ in range(4))]
        self.live = {}  # Each one's size and streams.
        self.uses = {}  # Of every block, since it was last handed out.
        self.capturing = {}  # By stream, the blocks that its graph needs.
        self.scratch = {}  # By block, the one stream whose capture has had it so far.
        self.graphs = {}
        self.reuses = set()

    def allocate(self):
        stream, nbytes = self.random.choice(self.streams), int(2 ** self.random.uniform(4, 18))
        pointer = self.device.allocate(nbytes, stream)
        assert pointer not in self.live
        assert not any(pointer in needed for needed in self.graphs.values())
        for other, needed in self.capturing.items():
            assert pointer not in needed or self.scratch.get(pointer) == other == stream
        for user, clock in self.uses.pop(pointer, []):
            is_captured = stream in self.capturing
            assert self.card.timeline.precedes(clock, -1 if is_captured else stream)
            self.reuses.add("capture" if is_captured else "same" if user == stream else "other")
        self.scratch[pointer] = stream if stream in self.capturing else None
        self.live[pointer] = nbytes, {}
        self.use(pointer, stream)

    def use(self, pointer=None, stream=None):
        if pointer is None:
            pointer, stream = self.random.choice([*self.live]), self.random.choice(self.streams)
        nbytes, streams = self.live[pointer]
        streams[stream] = None
        clock = self.card.write(pointer, stream, nbytes)
        if self.scratch[pointer] != stream:
            self.scratch[pointer] = None
        if stream in self.capturing:
            self.capturing[stream].add(pointer)
        else:
            self.uses.setdefault(pointer, []).append((stream, clock))

    def free(self, pointer=None):
        pointer = pointer or self.random.choice([*self.live])
        self.device.free(pointer, self.live.pop(pointer)[1])

    def capture(self):
        if (stream := self.random.choice(self.streams[1:3])) not in self.capturing:
            self.card.begin(stream)
            self.capturing[stream] = set()
            return
        needed = self.capturing.pop(stream)
        # An array from outside the capture that outlives it is its user's to keep.
        kept = {it for it in needed if it not in self.live or self.scratch[it] == stream}
        self.scratch |= {it: None for it in needed if self.scratch[it] == stream}
        self.graphs[self.card.end(stream)] = kept

    def destroy(self):
        self.card.call("hipGraphExecDestroy", graph := self.random.choice([*self.graphs]))
        del self.graphs[graph]

    def replay(self):
        """The simulator refuses a write to a block that was given back."""
        for pointer in self.random.choice([*self.graphs.values()]):
            self.uses.setdefault(pointer, []).append((0, self.card.write(pointer, 0)))

    def run(self, steps):
        for _ in range(steps):
            actions = [self.allocate] * 20 * (len(self.live) < 40) + [self.capture] * 2
            actions += ([self.free] * 20 + [self.use] * 6) * bool(self.live)
            actions += [self.destroy, self.replay] * bool(self.graphs)
            actions += [self.device.release_memory] * (self.random.random() < 0.1)
            self.random.choice(actions)()
        for pointer in [*self.live]:
            self.free(pointer)
        for graph in [*self.graphs, *map(self.card.end, self.capturing)]:
            self.card.call("hipGraphExecDestroy", graph)


@pytest.mark.parametrize("seed", range(6))
def test_a1_no_block_is_handed_out_while_a_stream_or_a_graph_may_touch_it(card, seed, monkeypatch):
    monkeypatch.setattr(pool, "_IDLE_BYTES", seed % 2 * 64 * MIB)
    (program := Program(card, seed)).run(5000)
    assert program.reuses == {"same", "other", "capture"}


def test_a1_a_million_calls_take_bounded_memory(card, monkeypatch):
    monkeypatch.setattr(pool, "_IDLE_BYTES", 16 * MIB)
    device, draw = card.device, random.Random(0)
    streams = [0] * 14 + [device.create_stream(), device.create_stream()]
    held = [(device.allocate(16, 0), [0]) for _ in range(16)]

    def churn(calls):
        for turn in range(calls // 2):
            device.free(*held[at := turn * 7 % len(held)])
            pointer = device.allocate(int(2 ** draw.uniform(4, 19)), stream := draw.choice(streams))
            # Now and then a block ends on another stream than it began on.
            held[at] = pointer, [stream if turn % 50 else draw.choice(streams)]
            assert card.taken < 32 * MIB

    churn(200_000)
    gc.collect()
    objects = sys.getallocatedblocks()
    churn(800_000)
    gc.collect()
    assert sys.getallocatedblocks() - objects < 5000
    for each in held:
        device.free(*each)


def test_streams_that_come_and_go_leave_little_behind(card):
    for _ in range(1000):
        stream = card.device.create_stream()
        for _ in range(2):
            card.device.free(card.device.allocate(1024, stream), [stream])
        card.call("hipStreamDestroy", stream)
    assert card.taken < 300 * 1024


def test_a_graphs_memory_goes_back_when_it_is_destroyed(card):
    stream = card.device.create_stream()
    card.begin(stream)
    for _ in range(5):
        card.write(pointer := card.device.allocate(MIB, stream), stream)
        card.device.free(pointer, [stream])
    graph = card.end(stream)
    assert not card.device.release_memory()
    assert card.taken == MIB
    card.call("hipGraphLaunch", graph, 0)
    card.call("hipGraphExecDestroy", graph)
    assert card.device.release_memory()


def test_a1_everything_is_given_back_before_memory_runs_out(card):
    class Cycle:
        def __del__(self):
            device.free(self.pointer, [0])

    device, stream = card.device, card.device.create_stream()
    with card.with_room_for(9 * MIB + 1024):
        device.free(device.allocate(3 * MIB, stream), [stream])
        garbage = Cycle()
        garbage.pointer, garbage.cycle = device.allocate(4 * MIB, 0), garbage
        del garbage
        whole = device.allocate(9 * MIB + 1024, 0)  # Its size class would not fit.
        with pytest.raises(ckjit.DeviceError, match="out of memory: cannot allocate 16 bytes"):
            device.allocate(16, 0)
        device.free(whole, [0])
        assert device.allocate(9 * MIB, 0) == whole
        device.free(whole, [0])


def test_each_thread_has_a_stream_of_its_own_behind_one_handle(card):
    def take_and_free():
        card.write(pointer := device.allocate(MIB, per_thread), per_thread)
        device.free(pointer, [per_thread])
        return pointer

    device, per_thread = card.device, pool.PER_THREAD_STREAM
    with ThreadPoolExecutor(1) as other:
        theirs = other.submit(take_and_free).result()
        assert other.submit(take_and_free).result() == theirs != take_and_free()


def test_threads_and_finalisers_never_share_a_block(card):
    device, owners = card.device, {}

    class Holder:
        def __init__(self, nbytes, stream):
            self.cycle, self.stream, self.pointer = self, stream, device.allocate(nbytes, stream)
            assert owners.setdefault(self.pointer, id(self)) == id(self)

        def __del__(self):
            del owners[self.pointer]
            device.free(self.pointer, [self.stream])

    def work(seed):
        draw, stream = random.Random(seed), device.create_stream()
        for _ in range(3000):
            Holder(draw.randrange(16, 4096), draw.choice([0, stream]))

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(work, range(4)))
    gc.collect()
    assert not owners


def test_a_tensor_may_be_freed_during_a_capture_that_the_null_stream_would_join(card):
    device, stream = card.device, int(card.call("hipStreamCreate"))
    bystander = device.allocate(16, 0)
    card.begin(stream)
    device.free(device.allocate(16, stream), [stream])
    device.free(bystander, [0])
    card.call("hipGraphExecDestroy", card.end(stream))


def test_a5_waiting_for_an_earlier_call_ends_no_capture(card):
    device, stream = card.device, card.device.create_stream()
    card.write(pointer := device.allocate(16, stream), stream)
    written, event = card.timeline.end_of(stream), device.fence(stream)
    card.begin(stream)
    with ThreadPoolExecutor(1) as keeper:
        keeper.submit(device.sleep_until, event).result()
    assert card.timeline.has_finished(written)
    card.call("hipGraphExecDestroy", card.end(stream))
    device.free(pointer, [stream])


def test_a_replay_finds_an_input_that_was_dropped_during_its_capture(card):
    values, stream = integers((70, 136), FP16), ckjit.Stream()
    x, out = ckjit.tensor(values), ckjit.empty(70, FP16)
    ckjit.reduce(x, "max", 1, out=out)
    card.begin(stream.handle)
    ckjit.reduce(x, "max", 1, out=out, stream=stream)
    del x
    graph = card.end(stream.handle)
    ckjit.synchronize()
    others = [ckjit.tensor(values * 0) for _ in range(4)]
    card.call("hipGraphLaunch", graph, 0)
    assert_rounded(out, f64(values).max(1))
    card.call("hipGraphExecDestroy", graph)
    del others, out
    ckjit.release_memory()
    card._free_at_first = card.simulated.free_bytes


def test_a_size_class_wastes_at_most_a_sixteenth(device):
    sizes = sorted({2**bits + step for bits in range(9, 40) for step in (-1, 0, 1, 2**bits // 3)})
    classes = [size_class(each) for each in sizes]
    assert classes == sorted(classes)
    assert all(it <= size <= it * 17 / 16 for it, (_, size) in zip(sizes, classes, strict=True))


def test_exact_memory_shows_a_kernels_overrun(device):
    script = """
    import ckjit
    kernel = ckjit.Template("__global__ void past(int* x) { x[4] = 1; }").specialize()
    try:
        kernel.launch(1, 1, ckjit.empty(4, "int32"))
    except ckjit.DeviceError as error:
        print(error)
    """
    assert "hipErrorIllegalAddress" in run_script(script, CKJIT_EXACT_MEMORY=1).stdout

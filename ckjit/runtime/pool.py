"""A caching allocator over a GPU's plain malloc and free.

A freed block goes straight back to the stream that used it last. Other streams get it once a fence
shows that this one has passed it. What a graph touches is kept for as long as the graph lives.
The runtime's own free waits for the device, so any idle block can be given back at any time.
"""

from __future__ import annotations

import gc
import itertools
import math
from _thread import RLock, get_ident
from collections import defaultdict, deque
from collections.abc import Collection

from ckjit import settings
from ckjit.runtime.blocks import Block, IdleBlocks, size_class
from ckjit.runtime.device import DEFAULT_STREAM, PooledDevice
from ckjit.runtime.graphs import Graph

PER_THREAD_STREAM = 2
# Idle memory is held to the larger of these.
_IDLE_BYTES, _IDLE_TIMES_THE_PEAK = 256 << 20, 2
_MOST_STREAMS = 128


class Pool:
    def __init__(self, device: PooledDevice) -> None:
        self._device = device
        self.is_exact = settings.wants_exact_memory()
        """Whether each block is new and no larger than was asked, for a memory checker."""
        self._lock = RLock()
        self._clock = itertools.count(1)
        self._live: dict[int, Block] = {}
        self._live_bytes = self._peak_bytes = self._idle_bytes = 0

        # `free` touches only these, without the lock: a finaliser may interrupt anything.
        self._freed: deque[Block] = deque()
        self._fences: deque[tuple[object, int, int]] = deque()
        """Each is a stream, a moment, and an event after all that it had freed by then."""
        self._fenced: set[object] = {DEFAULT_STREAM}
        """The streams whose blocks no other has wanted since their last fence."""
        self._graphs: dict[int, Graph] = {}

        self._by_stream: dict[object, IdleBlocks] = {}
        self._passed = IdleBlocks()
        self._kept: defaultdict[Graph, dict[object, IdleBlocks]] = defaultdict(dict)
        """By graph, then by the stream of its capture that may have them again, or None."""
        self._unordered: list[Block] = []
        """No stream is known to follow their last use."""

    def allocate(self, nbytes: int, stream: int) -> int:
        graph = self._graph_of(stream) if stream else None
        queue = _queue_of(stream) if stream == PER_THREAD_STREAM else stream
        number, size = size_class(nbytes)
        with self._lock:
            if self._freed:
                self._sort_freed()
            block = None if self.is_exact else self._reuse(number, queue, graph)
            if block is None:
                self._trim()
                block = self._new_block(nbytes if self.is_exact else size, nbytes, graph)
            block.queue, block.graphs = queue, (graph,) if graph else ()
            self._live[block.pointer] = block
            self._live_bytes += block.size
            if self._live_bytes > self._peak_bytes:
                self._peak_bytes = self._live_bytes
        return block.pointer

    def free(self, pointer: int, streams: Collection[int]) -> None:
        """`streams` are all that may still have work on it. None but these is touched."""
        block, last = self._live.pop(pointer), next(iter(streams))
        taker, block.queue = block.queue, None
        try:
            if last or len(streams) > 1 or block.graphs:
                block.queue = self._last_queue(block, taker, streams)
            else:
                block.queue = last
        finally:
            queue = None if block.graphs else block.queue
            block.freed_at = next(self._clock)
            self._freed.append(block)
        if queue is not None and queue not in self._fenced:
            moment = next(self._clock)
            if event := self._device.fence(last):
                self._fenced.add(queue)
                self._fences.append((queue, moment, event))

    def release(self) -> bool:
        """Gives back every block that is idle, and returns whether there was one."""
        with self._lock:
            self._sort_freed()
            self._peak_bytes = self._live_bytes
            self._drop_dead_graphs()
            return self._give_back(math.inf)

    def _graph_of(self, stream: int) -> Graph | None:
        if (capture := self._device.capture_of(stream)) is None:
            return None
        number, handle = capture
        if (graph := self._graphs.get(number)) is None:
            self._device.call_at_end_of(handle, *(graph := Graph()).destructor)
            graph = self._graphs.setdefault(number, graph)
        return graph

    def _last_queue(self, block: Block, taker: object, streams: Collection[int]) -> object:
        """Returns the stream that follows every use of the block, or None. Notes its graphs."""
        last, *others = streams
        graphs = tuple([graph for each in streams if each and (graph := self._graph_of(each))])
        queue = _queue_of(last)
        if graphs or block.graphs:
            # One from before the capture may hold an input, which every replay reads.
            is_scratch = graphs == block.graphs and not others
            block.graphs = (*block.graphs, *graphs) if not is_scratch else graphs
            return queue if is_scratch else None
        if PER_THREAD_STREAM in streams and taker != _queue_of(PER_THREAD_STREAM):
            return None  # That may have been another thread's.
        for other in others:
            self._device.order(other, last)
        return queue

    def _sort_freed(self) -> None:
        while self._freed:
            block = self._freed.popleft()
            self._live_bytes -= block.size
            if block.graphs:
                self._kept[block.graphs[0]].setdefault(block.queue, IdleBlocks()).add(block)
                continue
            self._idle_bytes += block.size
            if block.queue is None:
                self._unordered.append(block)
                continue
            if (idle := self._by_stream.get(block.queue)) is None:
                if len(self._by_stream) >= _MOST_STREAMS:
                    self._unordered += self._by_stream.pop(next(iter(self._by_stream)))
                idle = self._by_stream[block.queue] = IdleBlocks()
            idle.add(block)

    def _reuse(self, number: int, queue: object, graph: Graph | None) -> Block | None:
        """A graph may be replayed on any stream, so it takes nothing that is still in use."""
        own = (self._kept[graph] if graph else self._by_stream).get(queue)
        block = None if own is None else own.take(number)
        if block and graph:
            return block
        if not (block := block or self._passed.take(number)):
            self._fenced = {queue}
            self._follow_fences()
            block = self._passed.take(number)
        if block:
            self._idle_bytes -= block.size
        return block

    def _follow_fences(self) -> None:
        behind = set()
        for _ in range(len(self._fences)):
            queue, moment, event = fence = self._fences.popleft()
            if queue in behind or not self._device.has_passed(event):
                behind.add(queue)
                self._fences.append(fence)
                continue
            self._device.spare_events.append(event)
            if (idle := self._by_stream.get(queue)) is not None:
                for block in idle.take_freed_before(moment):
                    self._passed.add(block)
                if not idle:
                    del self._by_stream[queue]

    def _drop_dead_graphs(self) -> None:
        for number, graph in list(self._graphs.items()):
            if not graph.is_alive():
                del self._graphs[number]
        for graph in [each for each in self._kept if not each.is_alive()]:
            for block in itertools.chain(*self._kept.pop(graph).values()):
                block.graphs, block.queue = tuple(filter(Graph.is_alive, block.graphs)), None
                self._live_bytes += block.size
                self._freed.append(block)
        self._sort_freed()

    def _trim(self) -> None:
        """Over the limit, the oldest half goes, so that the device is seldom waited for."""
        self._drop_dead_graphs()
        limit = 0 if self.is_exact else max(_IDLE_BYTES, _IDLE_TIMES_THE_PEAK * self._peak_bytes)
        if self._idle_bytes > limit or len(self._unordered) > _MOST_STREAMS:
            idle = itertools.chain(self._passed, *self._by_stream.values())
            moment, room = 0, limit // 2
            for block in sorted(idle, key=lambda block: -block.freed_at):
                if (room := room - block.size) < 0:
                    moment = block.freed_at + 1
                    break
            self._give_back(moment)

    def _give_back(self, freed_before: float) -> bool:
        blocks, self._unordered = self._unordered, []
        passed, self._passed = self._passed, IdleBlocks()
        for block in sorted(passed, key=lambda block: block.freed_at):
            (blocks.append if block.freed_at < freed_before else self._passed.add)(block)
        for idle in list(self._by_stream.values()):
            blocks += idle.take_freed_before(freed_before)
        self._idle_bytes -= sum(block.size for block in blocks)
        for block in blocks:
            self._device.free_now(block.pointer)
        return bool(blocks)

    def _new_block(self, size: int, least: int, graph: Graph | None) -> Block:
        if pointer := self._device.malloc(size):
            return Block(pointer, size)
        if not graph:  # To collect one of PyTorch's graphs would end the capture.
            gc.collect()
        self.release()
        for each in (size, least):
            if pointer := self._device.malloc(each):
                return Block(pointer, each)
        raise self._device.out_of_memory(least)


def _queue_of(stream: int) -> object:
    return (stream, get_ident()) if stream == PER_THREAD_STREAM else stream

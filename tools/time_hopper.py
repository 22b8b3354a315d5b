"""Times Hopper's listed instances on random products, for tools/fit_hopper.py.

    python tools/time_hopper.py TIMINGS.jsonl [--products N] [--seed N]

It needs an H100, and a CUDA build of PyTorch. Lines are added to the file. Each instance is timed
under a steady load, which throttles the card, and then with rests.
"""

import argparse
import json
import math
import random
import statistics
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, NamedTuple

import torch

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

from bench_peers import replay_between_events
from workloads import Gemm

import ckjit
from ckjit.core.spec import Spec
from ckjit.launch.loaded import LoadedPlan
from ckjit.ops.catalogue import find_operation
from ckjit.ops.gemm.sm90 import Sm90Gemm
from ckjit.ops.gemm.sm90_cost import MOST_MULTIPLIES, Blocks, Product
from ckjit.ops.gemm.sm90_tilings import every_hopper_instance
from ckjit.support import parallel
from ckjit.targets import find_target

TARGET = find_target("sm_90")
MOST_ELEMENTS = 2**28
POOL_BYTES, WORKSPACE_BYTES, ALIGNMENT = 2**33, 2**30, 1024
GRAPH_MICROSECONDS, MOST_CALLS, ROUNDS, TIMED_TOGETHER = 200, 10, 3, 40
HOST_MICROSECONDS, CYCLES_PER_MICROSECOND = 70, 2000
COOLING_SECONDS, REST = 0.05, 1.0  # The latter is a share of the time at work.
# By today's model: all of the best are timed, some of those up to OUTSIDE, and a few of the others.
FAVOURITES, RUNNERS_UP, OUTSIDE, OUTSIDERS = 10, 9, 40, 3


class Graphs(NamedTuple):
    by_id: dict[str, Any]
    calls: int
    """In each."""
    microseconds: float
    """About what the fastest takes."""


def random_product(draw: random.Random) -> Gemm:
    """Most are like a layer's. The others are ragged, deep, shallow, batched, fused or 8-bit."""

    def side(low: int, high: int, unit: int = 1) -> int:
        return unit * round(math.exp(draw.uniform(math.log(low / unit), math.log(high / unit))))

    layout = draw.choice(["rcr", "rcr", "rrr", "crr", "ccr"])
    tokens = side(*draw.choice([(1, 200), (100, 1500), (200, 2000), (500, 8192)]))
    outputs, inputs = (side(512, 32768, draw.choice([128, 256, 512])) for _ in "nk")
    layer = Gemm("", tokens, outputs, inputs, "bf16")
    m, n, k = (side(16, 16384, draw.choice([8, 16, 64])) or 64 for _ in "mnk")
    ragged = Gemm("", m, n, k, "bf16", layout)
    heads = side(8, 1024, 4)
    kinds = {
        layer: 50,
        replace(layer, layout="rrr"): 8,
        replace(layer, m=side(512, 16384, 128), layout="crr"): 6,
        replace(layer, gated=True): 6,
        replace(layer, fused=True, k=side(256, 8192, 128)): 5,
        replace(layer, dtype=draw.choice(["e4m3fn", "int8"])): 7,
        replace(layer, n=layer.n + 1): 5,
        replace(layer, k=side(64, 512, 64)): 3,
        ragged: 14,
        replace(ragged, m=side(16, 1024, 8), n=side(16, 1024, 8), k=side(4096, 2**18, 64)): 4,
        replace(
            ragged,
            m=side(64, 2048, 32),
            n=side(64, 2048, 32),
            k=side(64, 2048, 32),
            batch=side(2, 1024),
        ): 5,
        Gemm("", keys := side(128, 4096, 64), keys, side(64, 256, 64), "bf16", batch=heads): 3,
        Gemm("", keys, side(64, 256, 64), keys, "bf16", "rrr", batch=heads): 1,
    }
    drawn = draw.choices([*kinds], [*kinds.values()])[0]
    m, n, k, batch = drawn.m, drawn.n, drawn.k, drawn.batch or 1
    fits = (
        batch * m * n * k <= MOST_MULTIPLIES and batch * max(m * n, m * k, n * k) <= MOST_ELEMENTS
    )
    return drawn if fits else random_product(draw)


def spec_of(workload: Gemm) -> Spec:
    op, arguments = workload.call()
    return Spec.of(find_operation(op).bind(workload.layouts() | arguments), TARGET)


def entrants(spec: Spec, draw: random.Random) -> dict[Sm90Gemm, float]:
    """With their estimated microseconds."""
    problem = spec.problem
    listed = every_hopper_instance(problem)
    blocks = Blocks([each.block_for(problem) for each in listed], TARGET.compute_units)
    splits, microseconds = blocks.corrected(Product.of(problem))
    every = {
        replace(instance, split_k=int(count)): float(taken)
        for row in zip(splits, microseconds, strict=True)
        for instance, count, taken in zip(listed, *row, strict=True)
    }
    ranked = sorted(every, key=every.__getitem__)
    chosen = ranked[:FAVOURITES]
    for others, count in ((ranked[FAVOURITES:OUTSIDE], RUNNERS_UP), (ranked[OUTSIDE:], OUTSIDERS)):
        chosen += draw.sample(others, min(count, len(others)))
    return {each: every[each] for each in chosen}


class Stopwatch:
    """Operands lie in one pool of random bits, which are finite in every type.

    Each call reads the next part of it, so none finds its operands in L2.
    """

    def __init__(self) -> None:
        torch.cuda.set_stream(torch.cuda.Stream())
        self.pool = torch.randn(POOL_BYTES // 2, device="cuda", dtype=torch.bfloat16)
        self.pool.view(torch.int16).bitwise_and_(~1)
        self.out, self.workspace = torch.empty(2, WORKSPACE_BYTES, device="cuda", dtype=torch.int8)
        self.device = ckjit.tensor(self.out).memory.device
        self._next, self._draw = 0, random.Random(0)

    def graphs(self, spec: Spec, estimates: dict[Sm90Gemm, float]) -> Graphs:
        least = min(estimates.values())
        count = max(2, min(MOST_CALLS, int(GRAPH_MICROSECONDS / least)))
        plans = {each.id: LoadedPlan(spec, self.device, each) for each in estimates}
        by_id = {id: self._graph(plan, count) for id, plan in plans.items()}
        return Graphs(by_id, count, count * least)

    def throttled(self, products: list[Graphs]) -> list[dict[str, float]]:
        """The median of some rounds, after one that uploads the graphs."""
        rounds = [[self._round(each) for _ in range(1 + ROUNDS)][1:] for each in products]
        torch.cuda.synchronize()
        return [*map(_microseconds, products, rounds)]

    def rested(self, product: Graphs) -> dict[str, float]:
        start = time.perf_counter()
        events = self._round(product)
        torch.cuda.synchronize()
        time.sleep(REST * (time.perf_counter() - start))
        return _microseconds(product, [events])

    def _round(self, product: Graphs) -> dict[str, tuple[Any, Any]]:
        graphs = self._draw.sample([*product.by_id.items()], len(product.by_id))
        # No graph may wait for the host between its events.
        lead = HOST_MICROSECONDS + len(graphs) * max(0, HOST_MICROSECONDS - product.microseconds)
        torch.cuda._sleep(int(lead * CYCLES_PER_MICROSECOND))
        return {id: replay_between_events(graph) for id, graph in graphs}

    def _graph(self, plan: LoadedPlan, calls: int) -> Any:
        base, stream = self.workspace.data_ptr(), torch.cuda.current_stream().cuda_stream
        slots: dict[str, Any] = {"out": self.out.data_ptr(), "alpha": 1.0, "beta": 0.0}
        slots |= {name: base + offset for name, offset in plan.workspace_offsets.items()}
        graph = torch.cuda.CUDAGraph()
        graph.capture_begin()
        for _ in range(calls):
            for name, layout in plan.spec.layouts:
                self._next *= self._next + layout.nbytes <= POOL_BYTES
                slots[name] = self.pool.data_ptr() + self._next
                self._next += layout.nbytes + -layout.nbytes % ALIGNMENT
            plan.launch(stream, slots)
        graph.capture_end()
        return graph


def _microseconds(product: Graphs, rounds: list[dict[str, tuple[Any, Any]]]) -> dict[str, float]:
    def median(id: str) -> float:
        return float(
            statistics.median(start.elapsed_time(end) for start, end in (it[id] for it in rounds))
        )

    return {id: round(median(id) * 1e3 / product.calls, 2) for id in product.by_id}


def compile_all(work: list[tuple[Spec, dict[Sm90Gemm, float]]]) -> None:
    plans = (spec.plan(instance) for spec, estimates in work for instance in estimates)
    kernels = {launch.kernel.id: launch.kernel for plan in plans for launch in plan.launches}
    with ThreadPoolExecutor(parallel.job_count(None)) as pool:
        list(pool.map(lambda kernel: kernel.compile(TARGET.name), kernels.values()))


def main() -> None:
    parser = argparse.ArgumentParser(description="Times Hopper's gemm on random products.")
    parser.add_argument("timings", type=Path)
    parser.add_argument("--products", type=int, default=2000)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    if not torch.cuda.is_available():
        sys.exit("this needs an H100, and a CUDA build of PyTorch")
    draw = random.Random(arguments.seed)
    products = [random_product(draw) for _ in range(arguments.products)]
    products.sort(key=lambda each: each.m * each.n * each.k * (each.batch or 1))
    work = [(spec, entrants(spec, draw)) for spec in map(spec_of, products)]
    compile_all(work)
    stopwatch = Stopwatch()
    # Products of like size are timed together, so each meets the clocks that it would cause.
    starts = range(0, len(work), TIMED_TOGETHER)
    with arguments.timings.open("a") as file:
        for start in draw.sample(starts, len(starts)):
            graphs = [stopwatch.graphs(*each) for each in work[start : start + TIMED_TOGETHER]]
            throttled = stopwatch.throttled(graphs)
            time.sleep(COOLING_SECONDS)
            rested = [*map(stopwatch.rested, graphs)]
            for product, *times in zip(products[start:], throttled, rested, strict=False):
                print(json.dumps([asdict(product), *times]), file=file, flush=True)


if __name__ == "__main__":
    main()

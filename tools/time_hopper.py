"""Times Hopper's listed instances on random products, for tools/fit_hopper.py.

    python tools/time_hopper.py TIMINGS.jsonl [--products N] [--seed N]

It needs an H100, and a CUDA build of PyTorch. Lines are added to the file. The card is left idle
enough not to throttle.
"""

import argparse
import json
import math
import random
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import torch

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

from workloads import Gemm

import ckjit
from ckjit.core.spec import Spec
from ckjit.launch.loaded import LoadedPlan
from ckjit.ops.catalogue import find_operation
from ckjit.ops.gemm.sm90 import Sm90Gemm
from ckjit.ops.gemm.sm90_cost import MOST_MULTIPLIES, Blocks, Product
from ckjit.ops.gemm.sm90_tilings import hopper_instances
from ckjit.support import parallel
from ckjit.targets import find_target

TARGET = find_target("sm_90")
MOST_ELEMENTS = 2**28
POOL_BYTES, WORKSPACE_BYTES, FLUSHED_BYTES, ALIGNMENT = 2**32, 2**30, 2**28, 1024
GRAPH_MICROSECONDS, MOST_CALLS, HEATING_MICROSECONDS = 220, 10, 60
# Those estimated at this many times the best are timed only now and then.
HOPELESS, NOW_AND_THEN = 1.3, 0.1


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
        replace(layer, n=layer.n + 1): 3,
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
    listed = [*hopper_instances(spec.problem, TARGET)]
    blocks = Blocks([each.block_for(spec.problem) for each in listed], TARGET.compute_units)
    splits, microseconds = blocks.corrected(Product.of(spec.problem))
    every = {
        replace(instance, split_k=int(count)): float(taken)
        for row in zip(splits, microseconds, strict=True)
        for instance, count, taken in zip(listed, *row, strict=True)
    }
    limit = HOPELESS * microseconds.min()
    return {
        it: taken for it, taken in every.items() if taken < limit or draw.random() < NOW_AND_THEN
    }


class Stopwatch:
    """Operands lie in one pool of random bits, which are finite in every type."""

    def __init__(self) -> None:
        torch.cuda.set_stream(torch.cuda.Stream())
        self.pool = torch.randn(POOL_BYTES // 2, device="cuda", dtype=torch.bfloat16)
        self.pool.view(torch.int16).bitwise_and_(~1)
        self.flushed = torch.zeros(FLUSHED_BYTES // 4, device="cuda")
        self.out, self.workspace = torch.empty(2, WORKSPACE_BYTES, device="cuda", dtype=torch.int8)
        self.device = ckjit.tensor(self.flushed).memory.device

    def microseconds(self, spec: Spec, estimates: dict[Sm90Gemm, float]) -> dict[str, float]:
        least = min(estimates.values())
        calls = self._calls(spec, max(2, min(MOST_CALLS, int(GRAPH_MICROSECONDS / least))))
        timed = {}
        for instance in estimates:
            *_, end = timed[instance.id] = self._replay(
                LoadedPlan(spec, self.device, instance), calls
            )
            if least > HEATING_MICROSECONDS:
                end.synchronize()
                time.sleep(2 * least * len(calls) * 1e-6)
        torch.cuda.synchronize()
        return {
            id: round(start.elapsed_time(end) * 1e3 / len(calls), 2)
            for id, (_, start, end) in timed.items()
        }

    def _calls(self, spec: Spec, count: int) -> list[dict[str, Any]]:
        calls, at = [], 0
        for _ in range(count):
            calls.append(slots := {"out": self.out.data_ptr(), "alpha": 1.0, "beta": 0.0})
            for name, layout in spec.layouts:
                at *= at + layout.nbytes <= POOL_BYTES
                slots[name] = self.pool.data_ptr() + at
                at += layout.nbytes + -layout.nbytes % ALIGNMENT
        return calls

    def _replay(self, plan: LoadedPlan, calls: list[dict[str, Any]]) -> tuple[Any, Any, Any]:
        """The graph, and the events around its second replay."""
        base, stream = self.workspace.data_ptr(), torch.cuda.current_stream().cuda_stream
        workspace = {name: base + offset for name, offset in plan.workspace_offsets.items()}
        graph = torch.cuda.CUDAGraph()
        graph.capture_begin()
        for slots in calls:
            plan.launch(stream, slots | workspace)
        graph.capture_end()
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        graph.replay()
        self.flushed.sum()
        start.record()
        graph.replay()
        end.record()
        return graph, start, end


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
    work = [(spec, entrants(spec, draw)) for spec in map(spec_of, products)]
    compile_all(work)
    stopwatch = Stopwatch()
    with arguments.timings.open("a") as file:
        for product, each in zip(products, work, strict=True):
            print(
                json.dumps([asdict(product), stopwatch.microseconds(*each)]), file=file, flush=True
            )


if __name__ == "__main__":
    main()

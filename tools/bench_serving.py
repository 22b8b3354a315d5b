"""Times a server's calls under CKJIT_COMPILE=background, from a cache that was warmed for one M.

    python tools/bench_serving.py [--calls N] [--pause SECONDS] [--seed N]

It needs a GPU, and a build of PyTorch for it. docs/benchmarks.md describes the method.
"""

import argparse
import gc
import multiprocessing
import os
import random
import statistics
import sys
import tempfile
import time
from pathlib import Path
from typing import Any, NamedTuple

import torch

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

import ckjit

MOST_TOKENS, WARMED_TOKENS, WIDTH = 4096, 512, 4096
LAST_SHARE, REPLAYS = 0.1, 3


class Step(NamedTuple):
    tokens: int
    host_seconds: float
    fell_back: bool


def serve(x: Any, weight: Any, stream: list[int], pause: float) -> list[Step]:
    """The pause stands for the rest of a server's step."""
    steps = []
    for tokens in stream:
        a, before, started = x[:tokens], ckjit.cache.stats().fallbacks, time.perf_counter()
        ckjit.gemm(a, weight)
        taken = time.perf_counter() - started
        steps.append(Step(tokens, taken, ckjit.cache.stats().fallbacks > before))
        time.sleep(pause)
    return steps


def device_seconds(x: Any, weight: Any, stream: list[int]) -> float:
    """Of these calls as a graph, on the kernels that they run now."""
    graph, (start, end) = torch.cuda.CUDAGraph(), (torch.cuda.Event(True) for _ in range(2))
    with torch.cuda.graph(graph):
        for tokens in stream:
            ckjit.gemm(x[:tokens], weight)
    times = []
    for _ in range(REPLAYS):
        time.sleep(0.2)
        start.record()
        graph.replay()
        end.record()
        end.synchronize()
        times.append(start.elapsed_time(end) / 1e3)
    return float(min(times))


def report(calls: int, pause: float, seed: int) -> None:
    """In a new process, which has nothing of the warming in memory."""
    x, weight = torch.randn(2, MOST_TOKENS, WIDTH, device="cuda", dtype=torch.bfloat16)
    weight = weight.T
    gc.collect()  # What importing PyTorch has left is not to be collected in a call.
    draw = random.Random(seed)
    stream = [draw.randint(1, MOST_TOKENS) for _ in range(calls)]
    (first,) = serve(x, weight, [WARMED_TOKENS], pause)
    print(f"the first call, at the M that was warmed: {first.host_seconds * 1e3:.1f} ms")
    compiles = ckjit.cache.stats().compiles
    steps = serve(x, weight, stream, pause)
    *_, second, longest = times = sorted(each.host_seconds * 1e3 for each in steps)
    print(
        f"{calls} calls: the median {statistics.median(times):.2f} ms, the 99th percentile "
        f"{times[calls * 99 // 100]:.1f}, the longest two {second:.1f} and {longest:.1f}; "
        f"{ckjit.cache.stats().compiles - compiles} kernels were compiled meanwhile"
    )
    size = int(calls * LAST_SHARE)
    tenths = (sum(it.fell_back for it in steps[at : at + size]) for at in range(0, calls, size))
    print("calls that fell back, in each tenth of the stream:", *tenths)
    at_the_end = device_seconds(x, weight, stream[-size:])
    os.environ["CKJIT_COMPILE"] = "foreground"
    serve(x, weight, stream[-size:], 0)
    share = device_seconds(x, weight, stream[-size:]) / at_the_end
    print(f"at the end, the last tenth runs at {share:.1%} of the speed of its own kernels")


def main() -> None:
    parser = argparse.ArgumentParser(description="Times calls while their kernels compile.")
    parser.add_argument("--calls", type=int, default=2000)
    parser.add_argument("--pause", type=float, default=0.01, help="between calls, in seconds")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    if arguments.calls < 10 or not arguments.pause >= 0:
        parser.error("--calls must be 10 or more, and --pause 0 or more")
    if not torch.cuda.is_available():
        sys.exit("this benchmark needs a GPU, and a CUDA or ROCm build of PyTorch")
    with tempfile.TemporaryDirectory() as folder:
        os.environ["CKJIT_CACHE_DIR"] = folder
        ckjit.warm({"gemm": {"dtype": "bf16", "m": WARMED_TOKENS, "n": WIDTH, "k": WIDTH}})
        os.environ["CKJIT_COMPILE"] = "background"
        fresh = multiprocessing.get_context("spawn")
        server = fresh.Process(
            target=report, args=(arguments.calls, arguments.pause, arguments.seed)
        )
        server.start()
        server.join()
    sys.exit(server.exitcode)


if __name__ == "__main__":
    main()

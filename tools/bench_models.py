"""Times whole models with and without ckjit.torch.accelerate, on a CUDA or ROCm build of PyTorch.

    python tools/bench_models.py [--only REGEX] [--kernels]

It needs transformers, and downloads nothing: the weights are random. docs/benchmarks.md describes
the method.
"""

import argparse
import multiprocessing
import re
import statistics
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import torch

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

from model_steps import STEPS, Step

import ckjit.torch

WARM_UP_CALLS, ROUNDS, CALLS = 3, 5, 6
LOSSES, SHOWN_KERNELS = 20, 14
VARIANTS = ("original", "accelerated")
COMPILED = ("compiled", "compiled accelerated")
ROWS = {
    "llama prefill": (*VARIANTS, *COMPILED),
    "llama decode": (*VARIANTS, *COMPILED, "compiled accelerated int4"),
    "gpt training": VARIANTS,
    "resnet training": VARIANTS,
}


class Timing(NamedTuple):
    call_by_call: float
    graph: float
    losses: list[float]
    kernels: list[str]


def prepared(row: str, variant: str) -> Step:
    torch.manual_seed(0)
    step = STEPS[row]()
    if "accelerated" in variant:
        ckjit.torch.accelerate(step.model, quantize="int4" if "int4" in variant else None)
    if "compiled" in variant:
        step.model.compile(dynamic=False)
    return step


def milliseconds(call: Callable[[], Any], rewind: Callable[[], Any]) -> float:
    rounds = []
    for _ in range(ROUNDS):
        rewind()
        torch.cuda.synchronize()
        start = time.perf_counter()
        for _ in range(CALLS):
            call()
        torch.cuda.synchronize()
        rounds.append((time.perf_counter() - start) * 1e3 / CALLS)
    return statistics.median(rounds)


def slowest_kernels(graph: Any) -> list[str]:
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        graph.replay()
        torch.cuda.synchronize()
    kernels = sorted(profile.key_averages(), key=lambda each: -each.device_time_total)
    return [
        f"{each.device_time_total:8.0f} us {each.count:4} x {each.key[:120]}"
        for each in kernels[:SHOWN_KERNELS]
    ]


def measure(row: str, variant: str, ready: Any, turn: Any, shows_kernels: bool) -> Timing:
    """All compile at once. Then each has the machine to itself."""
    try:
        step, stream, graph = prepared(row, variant), torch.cuda.Stream(), torch.cuda.CUDAGraph()
        torch.cuda.synchronize()
        with torch.cuda.stream(stream):
            losses = [float(step.run()) for _ in range(LOSSES * step.model.training)]
            for _ in range(WARM_UP_CALLS):
                step.run()
        with torch.cuda.graph(graph, stream=stream):
            step.run()
    finally:
        ready.wait()
    with turn, torch.cuda.stream(stream):
        times = milliseconds(step.run, step.rewind), milliseconds(graph.replay, step.rewind)
        return Timing(*times, losses, slowest_kernels(graph) if shows_kernels else [])


def report(row: str, variant: str, timings: dict[tuple[str, str], Timing]) -> None:
    own, line = timings[row, variant], f"{row:16} {variant:26}"
    line += f" {own.call_by_call:6.2f} / {own.graph:5.2f}"
    peer = timings.get((row, "compiled" if "compiled" in variant else "original"))
    if peer and peer is not own:
        line += f"  ratio {peer.call_by_call / own.call_by_call:.2f} / {peer.graph / own.graph:.2f}"
        if own.losses:
            apart = max(abs(a / b - 1) for a, b in zip(own.losses, peer.losses, strict=True))
            line += f"  loss {own.losses[0]:.3f} to {own.losses[-1]:.3f}, within {apart:.2%}"
    print(line, *own.kernels, sep="\n", flush=True)


def measure_together(chosen: list[tuple[str, str]], shows_kernels: bool) -> int:
    """Returns how many succeeded."""
    context, timings = multiprocessing.get_context("spawn"), {}
    with context.Manager() as manager, ProcessPoolExecutor(len(chosen), context) as pool:
        ready, turn = manager.Barrier(len(chosen)), manager.Lock()
        futures = {
            each: pool.submit(measure, each[0], each[1], ready, turn, shows_kernels)
            for each in chosen
        }
        for each, future in futures.items():
            if error := future.exception():
                print(*each, "failed:", error.__cause__)
            else:
                timings[each] = future.result()
                report(*each, timings)
    return len(timings)


def main() -> None:
    parser = argparse.ArgumentParser(description="Times whole models, with ckjit and without.")
    parser.add_argument("--only", type=re.compile, default="", help="match on 'row variant'")
    parser.add_argument("--kernels", action="store_true", help="list each graph's slowest")
    arguments = parser.parse_args()
    every = ((row, variant) for row, variants in ROWS.items() for variant in variants)
    chosen = [each for each in every if arguments.only.search(" ".join(each))]
    if not chosen:
        parser.error(f"--only matches none of {', '.join(ROWS)}")
    if not torch.cuda.device_count():
        sys.exit("this benchmark needs a GPU, and a CUDA or ROCm build of PyTorch")

    print(f"PyTorch {torch.__version__}; milliseconds, call by call / as a graph")
    # All of them at once would not fit in 80 GB.
    batches = ([it for it in chosen if ("training" in it[0]) == trains] for trains in (False, True))
    measured = sum(measure_together(batch, arguments.kernels) for batch in batches if batch)
    sys.exit(measured < len(chosen))


if __name__ == "__main__":
    main()

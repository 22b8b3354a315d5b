"""Times ckjit's default instances beside PyTorch, on a CUDA or ROCm build of it.

    python tools/bench_peers.py [--only REGEX] [--no-compile] [--json FILE]

docs/benchmarks.md describes the method.
"""

import argparse
import json
import math
import random
import re
import statistics
import sys
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import torch
from workloads import WORKLOADS, Gemm, Reduce

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

import ckjit

ROTATED_BYTES = 400e6
MIN_CALLS_PER_GRAPH = 4
# Under load the card drops its clocks after a moment. Samples from both states would make the
# median a matter of luck.
WARM_UP_SECONDS = 0.5
TIMED_SECONDS = 1.5
ROUNDS_PER_WAIT = 8
TYPES = {"fp16": torch.float16, "bf16": torch.bfloat16, "fp32": torch.float32}
# Of the error's norm to the result's: a little over what rounding the result alone gives.
TOLERANCES = {"fp16": 5e-4, "bf16": 4e-3, "fp32": 1e-5}

Contender = Callable[..., Any]


@dataclass(frozen=True)
class Row:
    group: str
    workload: str
    microseconds: dict[str, float]
    ratio: float


def make_inputs(workload: Gemm | Reduce) -> list[Any]:
    shapes = zip(workload.input_shapes(), workload.input_orders(), strict=True)
    made = []
    for shape, order in shapes:
        stored = shape if order == "r" else shape[::-1]
        values = torch.randn(stored, device="cuda", dtype=TYPES[workload.dtype])
        made.append(values if order == "r" else values.T)
    return made


def ours_and_eager(workload: Gemm | Reduce) -> tuple[Contender, Contender]:
    if isinstance(workload, Gemm):
        return ckjit.gemm, lambda a, b: a @ b
    op, axes = workload.op, workload.axes
    peer = torch.linalg.vector_norm if op == "norm2" else getattr(torch, op.replace("max", "amax"))
    return lambda x: ckjit.reduce(x, op, axes), lambda x: peer(x, dim=axes)


def check(name: str, result: Any, exact: Any, tolerance: float) -> None:
    error = float(
        torch.linalg.vector_norm(result.double() - exact) / torch.linalg.vector_norm(exact)
    )
    if not error <= tolerance:
        sys.exit(f"{name}: the result is off by {error:.2e} of its norm, over {tolerance:g}")


def time_together(contenders: dict[str, Contender], workload: Gemm | Reduce) -> dict[str, float]:
    """Microseconds a call."""
    sets = [make_inputs(workload)]
    set_bytes = sum(each.numel() * each.element_size() for each in sets[0])
    sets += [make_inputs(workload) for _ in range(math.ceil(ROTATED_BYTES / set_bytes) - 1)]
    calls = sets * math.ceil(MIN_CALLS_PER_GRAPH / len(sets))

    graphs = {}
    for name, contender in contenders.items():
        contender(*sets[0])
        graphs[name] = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graphs[name]):
            for inputs in calls:
                contender(*inputs)

    replay_in_turns(graphs, WARM_UP_SECONDS)
    milliseconds = replay_in_turns(graphs, TIMED_SECONDS)
    return {name: statistics.median(each) * 1e3 / len(calls) for name, each in milliseconds.items()}


def replay_in_turns(graphs: dict[str, Any], seconds: float) -> dict[str, list[float]]:
    """The turns are shuffled, since each replay affects the speed of the next."""
    timed: dict[str, list[Any]] = {name: [] for name in graphs}
    draw, deadline = random.Random(0), time.monotonic() + seconds
    while time.monotonic() < deadline:
        for _ in range(ROUNDS_PER_WAIT):
            for name, graph in draw.sample(list(graphs.items()), len(graphs)):
                start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
                start.record()
                graph.replay()
                end.record()
                timed[name].append((start, end))
        torch.cuda.synchronize()
    return {name: [start.elapsed_time(end) for start, end in each] for name, each in timed.items()}


def run(workload: Gemm | Reduce, with_compile: bool) -> Row:
    ours, eager = ours_and_eager(workload)
    inputs = make_inputs(workload)
    exact = eager(*(each.double() for each in inputs))
    check(str(workload), ours(*inputs), exact, TOLERANCES[workload.dtype])
    del inputs, exact

    contenders = {"ckjit": ours, "eager": eager}
    if with_compile:
        torch.compiler.reset()
        contenders["compile"] = torch.compile(eager, dynamic=False)
    times = time_together(contenders, workload)
    best_peer = min(taken for name, taken in times.items() if name != "ckjit")
    return Row(workload.group, str(workload), times, best_peer / times["ckjit"])


def main() -> None:
    parser = argparse.ArgumentParser(description="Times ckjit beside PyTorch.")
    parser.add_argument("--only", type=re.compile, default="", help="match on 'group workload'")
    parser.add_argument("--no-compile", action="store_true", help="leave out torch.compile")
    parser.add_argument("--json", type=Path, help="also write the rows to this file")
    arguments = parser.parse_args()
    if not torch.cuda.is_available():
        sys.exit("this benchmark needs a GPU, and a CUDA or ROCm build of PyTorch")

    torch.manual_seed(0)
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}; microseconds a call")
    rows = []
    for workload in WORKLOADS:
        if arguments.only.search(f"{workload.group} {workload}"):
            rows.append(row := run(workload, not arguments.no_compile))
            times = "  ".join(f"{name} {taken:8.1f}" for name, taken in row.microseconds.items())
            print(f"{row.group:12} {row.workload:42} {times}  ratio {row.ratio:.2f}", flush=True)
    for group in dict.fromkeys(row.group for row in rows):
        ratios = [row.ratio for row in rows if row.group == group]
        print(
            f"{group:12} geomean {statistics.geometric_mean(ratios):.2f}, lowest {min(ratios):.2f}"
        )
    if arguments.json:
        arguments.json.write_text(json.dumps([asdict(row) for row in rows], indent=2))


if __name__ == "__main__":
    main()

"""Times ckjit's default instances beside PyTorch, on a CUDA or ROCm build of it.

    python tools/bench_peers.py [--only REGEX] [--no-compile] [--bursts | --seconds S] [--seed N]
                                [--json FILE]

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
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import torch

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

import attention_peers
import host_time
import model_workloads
import quantized_peers
from attention_workloads import ATTENTION, FLASH, Attention
from peers import Contender, eager, make_inputs, vendor_fused
from quantized_workloads import QUANTIZED, Product
from row_peers import step
from row_workloads import ROWS, Training
from workloads import PORTABLE, STAGED, SWEEP, WORKLOADS, Reduce, Workload

from ckjit.core.spec import Spec
from ckjit.ops.catalogue import find_operation
from ckjit.targets import find_target

ROTATED_BYTES = 400e6
MIN_CALLS_PER_GRAPH = 4
# Tiny inputs would need millions of sets. Their time is that of a launch, in L2 or not.
MAX_INPUT_SETS = 2000
# Under load the card drops its clocks after a moment. Samples from both states would make the
# median a matter of luck.
WARM_UP_SECONDS = 0.25
TIMED_SECONDS = 1.5
ROUNDS_PER_WAIT = 4
IDLE_SECONDS, BURST_REPLAYS = 0.1, 15
# A longer burst may or may not throttle the card, by what ran before it, so it is repeated.
LONG_BURST_MILLISECONDS, LONG_BURSTS = 20, 6
# Of the error's norm to the result's: a little over what rounding the result alone gives.
TOLERANCES = {torch.float16: 5e-4, torch.bfloat16: 4e-3, torch.float32: 1e-5, torch.float64: 1e-13}
# A dequantised weight is rounded too, and so is what lies between two products.
FURTHER_ROUNDINGS = 2
BEST_STAGED = "gemm_tiled_bf16_rcr_128x256x64_2x4x1_16x16x16_compv4_intrawave"


@dataclass(frozen=True)
class Row:
    group: str
    workload: str
    microseconds: dict[str, float]
    ratio: float


def ours(workload: Workload) -> Contender:
    if isinstance(workload, Training):
        return step(workload)
    if isinstance(workload, Attention):
        return attention_peers.ours(workload)
    operation = find_operation(workload.call()[0])
    instance = BEST_STAGED if workload in STAGED else None
    if workload in PORTABLE:
        request = operation.bind(workload.arguments(workload.layouts()))
        instance = Spec.of(request, find_target("sm_80")).select().id
    return lambda **arrays: operation.function(**workload.arguments(arrays), instance=instance)


def peers_of(workload: Workload, with_compile: bool) -> dict[str, Contender]:
    if isinstance(workload, Attention):
        return attention_peers.peers(workload)
    if isinstance(workload, Product):
        torch.compiler.reset()
        contenders = quantized_peers.peers(workload, with_compile)
        for contender in contenders.values():
            check(workload, contender)
        return contenders
    if workload in PORTABLE + STAGED:
        from triton_gemm import CONTENDERS

        for contender in CONTENDERS.values():
            check(workload, contender)
        return dict(CONTENDERS)
    peers = {"eager": eager(workload), **vendor_fused(workload)}
    if with_compile:
        torch.compiler.reset()
        peers["compile"] = torch.compile(eager(workload), dynamic=False)
    if isinstance(workload, Training):
        return {name: step(workload, forward) for name, forward in peers.items()}
    return peers


def in_float64(workload: Workload, inputs: dict[str, Any]) -> Any:
    if isinstance(workload, Attention):
        return attention_peers.exact(workload, inputs)
    if isinstance(workload, Product):
        return quantized_peers.exact(workload, inputs)
    reference = (
        step(workload, eager(workload)) if isinstance(workload, Training) else eager(workload)
    )
    return reference(
        **{name: it if name == "target" else it.double() for name, it in inputs.items()}
    )


def check(workload: Workload, contender: Contender) -> None:
    inputs = make_inputs(workload)
    exact = in_float64(workload, inputs)
    result = contender(**inputs)
    exact, result = (each[0] if isinstance(each, tuple) else each for each in (exact, result))
    norm = torch.linalg.vector_norm
    size = norm(exact.double())
    if isinstance(workload, Reduce) and workload.op == "sum":  # One sum may cancel by chance.
        size = max(size, norm(inputs["x"].double()))
    error = float(norm(result.double() - exact) / size)
    roundings = FURTHER_ROUNDINGS if isinstance(workload, Product | Attention) else 1
    if not error <= roundings * TOLERANCES.get(result.dtype, 0):
        sys.exit(f"{workload}: the result is off by {error:.2e} of its norm")


def input_sets(workload: Workload) -> list[dict[str, Any]]:
    """One for each call of a graph."""
    set_bytes = sum(each.nbytes for each in workload.layouts().values())
    count = min(math.ceil(ROTATED_BYTES / set_bytes), MAX_INPUT_SETS)
    return [make_inputs(workload) for _ in range(count)] * math.ceil(MIN_CALLS_PER_GRAPH / count)


def captured(contenders: dict[str, Contender], calls: list[dict[str, Any]]) -> dict[str, Any]:
    graphs = {}
    for name, contender in contenders.items():
        contender(**calls[0])
        graphs[name] = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graphs[name]):
            for inputs in calls:
                contender(**inputs)
    return graphs


def time_together(graphs: dict[str, Any], calls: int, seconds: float | None) -> dict[str, float]:
    """Microseconds a call: throttled for so many seconds, or with None in bursts."""
    if seconds is None:
        milliseconds = bursts_in_turns(graphs)
    else:
        replay_in_turns(graphs, WARM_UP_SECONDS)
        timed = replay_in_turns(graphs, seconds)
        milliseconds = {name: statistics.median(each) for name, each in timed.items()}
    return {name: each * 1e3 / calls for name, each in milliseconds.items()}


def bursts_in_turns(graphs: dict[str, Any]) -> dict[str, float]:
    """The mean of the bursts' medians. Every other round goes backwards."""
    medians: dict[str, list[float]] = {name: [] for name in graphs}
    for turn in range(LONG_BURSTS):
        for name in [*graphs][:: -1 if turn % 2 else 1]:
            medians[name].append(statistics.median(replay_from_idle(graphs[name])))
        if BURST_REPLAYS * min(each[0] for each in medians.values()) < LONG_BURST_MILLISECONDS:
            break
    return {name: statistics.mean(each) for name, each in medians.items()}


def replay_in_turns(graphs: dict[str, Any], seconds: float) -> dict[str, list[float]]:
    """The turns are shuffled, since each replay affects the speed of the next."""
    timed: dict[str, list[Any]] = {name: [] for name in graphs}
    draw, deadline = random.Random(0), time.monotonic() + seconds
    while time.monotonic() < deadline:
        for _ in range(ROUNDS_PER_WAIT):
            for name, graph in draw.sample(list(graphs.items()), len(graphs)):
                timed[name].append(replay_between_events(graph))
        torch.cuda.synchronize()
    return {name: [start.elapsed_time(end) for start, end in each] for name, each in timed.items()}


def replay_from_idle(graph: Any) -> list[float]:
    torch.cuda.synchronize()
    time.sleep(IDLE_SECONDS)
    timed = [replay_between_events(graph) for _ in range(BURST_REPLAYS)]
    torch.cuda.synchronize()
    return [start.elapsed_time(end) for start, end in timed]


def replay_between_events(graph: Any) -> tuple[Any, Any]:
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    start.record()
    graph.replay()
    end.record()
    return start, end


def print_summary(name: str, ratios: list[float]) -> None:
    if ratios:
        print(
            f"{name:13} geomean {statistics.geometric_mean(ratios):.2f}, lowest {min(ratios):.2f}"
        )


def run(workload: Workload, with_compile: bool, seconds: float | None) -> Row:
    check(workload, ours(workload))
    contenders = {"ckjit": ours(workload), **peers_of(workload, with_compile)}
    calls = input_sets(workload)
    times = time_together(captured(contenders, calls), len(calls), seconds)
    best_peer = min(taken for name, taken in times.items() if name != "ckjit")
    return Row(workload.group, str(workload), times, best_peer / times["ckjit"])


def main() -> None:
    parser = argparse.ArgumentParser(description="Times ckjit beside PyTorch.")
    parser.add_argument(
        "--only", type=re.compile, default="", help="match on 'group workload', 'host' or 'memory'"
    )
    parser.add_argument("--no-compile", action="store_true", help="leave out torch.compile")
    timing = parser.add_mutually_exclusive_group()
    timing.add_argument("--bursts", action="store_true", help="time from idle, not throttled")
    timing.add_argument("--seconds", type=float, default=TIMED_SECONDS, help="for each row")
    parser.add_argument("--seed", type=int, default=0, help="of the models' layers and tokens")
    parser.add_argument("--json", type=Path, help="also write the rows to this file")
    arguments = parser.parse_args()
    if not arguments.seconds > 0:
        parser.error("--seconds must be above 0")
    earlier = arguments.json.read_bytes() if arguments.json and arguments.json.is_file() else b""
    if earlier and not re.match(rb'\[\s*(\]|\{\s*"group")', earlier):
        parser.error(f"{arguments.json} exists, and is not an earlier run's; name another file")
    if not torch.cuda.is_available():
        sys.exit("this benchmark needs a GPU, and a CUDA or ROCm build of PyTorch")

    torch.manual_seed(0)
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}; microseconds a call")
    rows, seconds = [], None if arguments.bursts else arguments.seconds
    on_nvidia = [] if torch.version.hip else PORTABLE + STAGED
    inference = model_workloads.inference(arguments.seed)
    of_models = [*inference, *model_workloads.training(arguments.seed)]
    of_models += model_workloads.BATCHED + model_workloads.GATED
    for workload in [
        *WORKLOADS,
        *ROWS,
        *QUANTIZED,
        *ATTENTION,
        *FLASH,
        *of_models,
        *SWEEP,
        *on_nvidia,
    ]:
        if arguments.only.search(f"{workload.group} {workload}"):
            rows.append(row := run(workload, not arguments.no_compile, seconds))
            times = "  ".join(f"{name} {taken:8.1f}" for name, taken in row.microseconds.items())
            print(f"{row.group:14} {row.workload:48} {times}  ratio {row.ratio:.2f}", flush=True)
    for group in dict.fromkeys(row.group for row in rows):
        print_summary(group, [row.ratio for row in rows if row.group == group])
    for low, high in model_workloads.TOKEN_BANDS:
        band = {(each.group, str(each)) for each in inference if low <= each.m <= high}
        ratios = [row.ratio for row in rows if (row.group, row.workload) in band]
        print_summary(f"gemm-models, {low} to {high} tokens:", ratios)
    if arguments.only.search("host"):
        host_time.repeated_calls()
        host_time.other_calls()
        host_time.new_token_counts()
        host_time.training_steps()
        host_time.import_time()
    if arguments.only.search("memory"):
        host_time.memory_over_many_shapes()
    if arguments.json:
        arguments.json.write_text(json.dumps([asdict(row) for row in rows], indent=2))


if __name__ == "__main__":
    main()

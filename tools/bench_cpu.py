"""Times the cpu device beside NumPy, in turns.

    python tools/bench_cpu.py [--only REGEX] [--seconds S]

docs/benchmarks.md describes the method.
"""

import argparse
import os
import re
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

import ckjit

Call = Callable[[], Any]
# OpenBLAS's threads spin for a while after a call, and would take the next contender's cores.
REST_SECONDS, TURNS = 0.3, 3


def layernorm(x: Any, weight: Any, bias: Any) -> Any:
    centred = x - x.mean(-1, keepdims=True)
    return centred / np.sqrt((centred * centred).mean(-1, keepdims=True) + 1e-5) * weight + bias


def softmax(x: Any) -> Any:
    exponentials = np.exp(x - x.max(-1, keepdims=True))
    return exponentials / exponentials.sum(-1, keepdims=True)


def workloads() -> Iterator[tuple[str, Call, Call]]:
    """Yields a name, ckjit's call and NumPy's, which is always in fp32."""
    drawn: Callable[..., Any] = partial(np.random.default_rng(0).standard_normal, dtype=np.float32)
    for m, n, k in ((768, 768, 768), (1, 4096, 4096), (8, 3072, 768)):
        for layout in ("rrr", "rcr"):
            a, b = drawn((m, k)), drawn((k, n)) if layout == "rrr" else drawn((n, k)).T
            for name, dtype in (("fp32", "f4"), ("fp16", "f2"), ("bf16", ml_dtypes.bfloat16)):
                ours = partial(ckjit.gemm, a.astype(dtype), b.astype(dtype))
                yield f"gemm {m}x{n}x{k} {layout} {name}", ours, partial(np.matmul, a, b)
    for shape in ((4096, 4096), (1024, 768)):
        x, (weight, bias) = drawn(shape), drawn((2, shape[1]))
        for name, axis in (("row", 1), ("column", 0)):
            yield f"{name} sum {shape}", partial(ckjit.reduce, x, "sum", axis), partial(x.sum, axis)
        both = (partial(each, x, weight, bias) for each in (ckjit.layernorm, layernorm))
        yield f"layernorm {shape}", next(both), next(both)
        yield f"softmax {shape}", partial(ckjit.softmax, x), partial(softmax, x)


def times_of(call: Call, seconds: float) -> list[float]:
    time.sleep(REST_SECONDS)
    times, deadline = [], time.perf_counter() + seconds
    while (started := time.perf_counter()) < deadline:
        call()
        times.append(time.perf_counter() - started)
    return times


def main() -> None:
    parser = argparse.ArgumentParser(description="Times ckjit's cpu device beside NumPy.")
    parser.add_argument("--only", type=re.compile, default="", help="match on a workload's name")
    parser.add_argument("--seconds", type=float, default=0.3, help="for each turn")
    arguments = parser.parse_args()
    if not arguments.seconds > 0:
        parser.error("--seconds must be above 0")
    os.environ["CKJIT_DEVICE"] = "cpu"
    print(f"{len(os.sched_getaffinity(0))} cores, NumPy {np.__version__}; milliseconds a call")
    for name, *calls in workloads():
        if arguments.only.search(name):
            found, expected = (np.asarray(each(), np.float64) for each in calls)
            if np.linalg.norm(found - expected) > 0.01 * np.linalg.norm(expected):
                sys.exit(f"{name}: the results differ")
            turns = [[times_of(each, arguments.seconds) for each in calls] for _ in range(TURNS)]
            ours, theirs = (1e3 * statistics.median(sum(it, [])) for it in zip(*turns, strict=True))  # noqa: RUF017
            print(f"{name:32} ckjit {ours:8.3f}  NumPy {theirs:8.3f}  ratio {theirs / ours:.2f}")


if __name__ == "__main__":
    main()

"""What a call costs the host, for tools/bench_peers.py."""

import gc
import itertools
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, cast

import torch

import ckjit

# So few that the card's queue never fills, which would make the host wait for it.
CALLS_PER_ROUND, STEPS_PER_ROUND = 256, 32
ROUNDS = 101
ROTATED_SETS = 64
SHAPES, PASSES, CALLS_PER_SHAPE = 10_000, 4, 25
IMPORT = "import numpy, time; t = time.perf_counter(); import ckjit; print(time.perf_counter() - t)"

Loop = Callable[[list[Any]], None]


def microseconds(loops: dict[str, tuple[Loop, list[Any]]]) -> dict[str, float]:
    """The median round of each, taken in turns."""
    rounds: dict[str, list[float]] = {name: [] for name in loops}
    for _ in range(ROUNDS):
        for name, (loop, calls) in loops.items():
            torch.cuda.synchronize()
            started = time.perf_counter()
            loop(calls)
            rounds[name].append((time.perf_counter() - started) * 1e6 / len(calls))
    return {name: statistics.median(each) for name, each in rounds.items()}


def loop_of(statement: str) -> Loop:
    """Written out as a user would, since a lambda's call would be a tenth of the time."""
    names = {"ckjit": ckjit, "torch": torch}
    exec(f"def loop(calls):\n  for a, b, product, sums in calls: {statement}", names)
    return cast(Loop, names["loop"])


def repeated_calls() -> None:
    def new_set() -> list[Any]:
        a, b, product = torch.randn(3, 64, 64, device="cuda", dtype=torch.float16)
        return [a, b.T, product, torch.empty_like(a[0])]

    statements = {
        "gemm": ("torch.mm(a, b)", "ckjit.gemm(a, b{})", ", out=product"),
        "reduce": ("torch.sum(a, 1)", "ckjit.reduce(a, 'sum', 1{})", ", out=sums"),
    }
    for (op, (peer, ours, out)), count in itertools.product(statements.items(), (1, ROTATED_SETS)):
        theirs = [new_set() for _ in range(count)]
        own = [[ckjit.tensor(each) for each in arrays] for arrays in theirs]
        theirs, own = (sets * (CALLS_PER_ROUND // count) for sets in (theirs, own))
        _compare(
            {
                f"{op} on {count} sets of arrays: {peer}": (loop_of(peer), theirs),
                "Tensors and out=": (loop_of(ours.format(out)), own),
                "Tensors": (loop_of(ours.format("")), own),
                "PyTorch's tensors": (loop_of(ours.format("")), theirs),
                "ckjit.torch": (loop_of(ours.replace(".", ".torch.").format("")), theirs),
            }
        )


def other_calls() -> None:
    a, b, product = torch.randn(3, 64, 64, device="cuda", dtype=torch.float16)
    source = "__global__ void nothing(const ckjit::f16*, ckjit::f16*, int) {}"
    kernel, turned = ckjit.Template(source).specialize(), b.T
    numbers = [[a, turned, product, float(each)] for each in range(CALLS_PER_ROUND)]
    weights = [[a, b, product, turned]] * CALLS_PER_ROUND
    with_input = "ckjit.gemm(a, b, epilogue='acc * s', inputs={{'s': {}}})".format
    _compare(
        {
            "torch.mm": (loop_of("torch.mm(a, b)"), numbers),
            "gemm with a new alpha": (loop_of("ckjit.gemm(a, b, alpha=sums)"), numbers),
            "a new number in inputs=": (loop_of(with_input("sums")), numbers),
            "an array in inputs=": (loop_of(with_input("product")), numbers),
            "Kernel.launch": (
                loop_of("a.launch(1, 64, b, product, 64)"),
                [[kernel, b, product, None]] * CALLS_PER_ROUND,
            ),
        }
    )
    _compare(
        {
            "F.linear": (loop_of("torch.nn.functional.linear(a, b)"), weights),
            "ckjit.torch.gemm": (loop_of("ckjit.torch.gemm(a, sums)"), weights),
            "with the transposing": (loop_of("ckjit.torch.gemm(a, b.T)"), weights),
            "ckjit.torch.linear": (loop_of("ckjit.torch.linear(a, b)"), weights),
        }
    )


def new_token_counts() -> None:
    """The first call at each M. The odd ones go first, to load the kernels of the even ones."""
    x, weight = torch.randn(2, 4096, 4096, device="cuda", dtype=torch.bfloat16)
    medians = {}
    for name, product in (("torch.mm", torch.mm), ("ckjit.gemm", ckjit.gemm)):
        for first in (1, 2):
            seconds = []
            for tokens in range(first, len(x), 14):
                a, b = x[:tokens], weight.T
                torch.cuda.synchronize()
                started = time.perf_counter()
                product(a, b)
                seconds.append(time.perf_counter() - started)
        medians[name] = statistics.median(seconds) * 1e6
    found = "; ".join(f"{name} {it:.0f}" for name, it in medians.items())
    print(f"host         the first call at a new M: {found}", flush=True)


def training_steps() -> None:
    """Forward and backward, which adds to the gradients of the input, the weight and the bias."""
    x, matrix, seed = (torch.randn(64, 64, device="cuda", requires_grad=True) for _ in range(3))
    weight, bias = (torch.randn(64, device="cuda", requires_grad=True) for _ in range(2))
    running = {"running_mean": weight.detach().clone(), "running_var": weight.detach().abs()}

    def steps(forward: str, *parameters: Any) -> tuple[Loop, list[Any]]:
        calls = [[(x, *parameters), running, seed.detach(), None]] * STEPS_PER_ROUND
        return loop_of(f"{forward}.backward(product)"), calls

    _compare(
        {
            "a step of F.linear": steps("torch.nn.functional.linear(*a)", matrix, bias),
            "ckjit.torch.linear": steps("ckjit.torch.linear(*a)", matrix, bias),
        }
    )
    theirs = "torch.nn.functional.batch_norm(a[0], *b.values(), *a[1:], True)"
    _compare(
        {
            "a step of F.batch_norm": steps(theirs, weight, bias),
            "ckjit.torch.batchnorm": steps(
                "ckjit.torch.batchnorm(*a, **b, training=True)", weight, bias
            ),
        }
    )


def _compare(loops: dict[str, tuple[Loop, list[Any]]]) -> None:
    """The first is the peer."""
    (peer, of_peer), *ours = microseconds(loops).items()
    found = "; ".join(f"{name} {it:.1f}, {it / of_peer:.2f} x" for name, it in ours)
    print(f"host         {peer} {of_peer:.1f}; {found}", flush=True)


def import_time() -> None:
    variables = {name: it for name, it in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
    command, root = [sys.executable, "-c", IMPORT], Path(ckjit.__file__).parent.parent
    seconds = [float(subprocess.check_output(command, cwd=root, env=variables)) for _ in range(15)]
    print(f"host         importing ckjit after NumPy: {statistics.median(seconds) * 1e3:.0f} ms")


def memory_over_many_shapes() -> None:
    """Half of the calls are on Tensors, and half on PyTorch's. Each allocates its result."""
    whole = torch.randn(SHAPES, 64, device="cuda", dtype=torch.float16)
    kinds = whole, ckjit.tensor(whole)
    for turn in range(1, PASSES + 1):
        for rows in range(1, SHAPES + 1):
            x = kinds[rows % 2]
            a, b = x[:rows], x[:64].T
            for _ in range(CALLS_PER_SHAPE):
                ckjit.gemm(a, b) if rows % 4 < 2 else ckjit.reduce(a, "sum", 0)
        torch.cuda.synchronize()
        gc.collect()
        free, total = torch.cuda.mem_get_info()
        host = int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")
        print(
            f"memory       after {turn * SHAPES * CALLS_PER_SHAPE:,} calls over {SHAPES:,} shapes: "
            f"host {host / 2**20:.1f} MiB, device {(total - free) / 2**20:.1f} MiB",
            flush=True,
        )

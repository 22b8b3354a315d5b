"""ckjit bench."""

from typing import Annotated, Any

import typer

from ckjit.bench.inputs import INITS
from ckjit.bench.measure import Check, measure
from ckjit.cli.output import JsonOption, print_json
from ckjit.cli.problems import WorkloadFor, for_each_operation
from ckjit.core import checks
from ckjit.core.spec import Spec
from ckjit.errors import ArgumentError, unknown_choice
from ckjit.runtime.discovery import default_device
from ckjit.tuning.benchmarking import Timing
from ckjit.tuning.timing import StreamConfig

_USUAL = StreamConfig()
_SECONDS_BY_DEFAULT = 1.0
_INITS = "The inputs: none (left as found), one, integer (-5 to 4) or decimal (normal)."
Init = Annotated[str, typer.Option(help=_INITS)]
_CHECKS = "Check against fp64: 1 on the host (the default), 2 on the device, 0 not."
Verify = Annotated[int | None, typer.Option(min=0, max=2, help=_CHECKS)]
Rtol = Annotated[float | None, typer.Option(help="Else one step of the result's type.")]
Atol = Annotated[float | None, typer.Option(help="Else a bound from the type and the sum's terms.")]
Timed = Annotated[bool, typer.Option("--time/--no-time", help="Whether to time it.")]
Warmup = Annotated[int | None, typer.Option(help=f"Untimed runs; else up to {_USUAL.warmup}.")]
Iterations = Annotated[
    int | None, typer.Option(help=f"Timed runs; else {_USUAL.iterations}, or a second's worth.")
]
GpuTimer = Annotated[
    bool, typer.Option("--gpu-timer/--cpu-timer", help="The device's events, or the host's clock.")
]
Flush = Annotated[bool, typer.Option("--flush-cache", help="Evict L2 before each run.")]
Rotating = Annotated[int, typer.Option(help="Copies of the arrays, used in turn.")]
LogLevel = Annotated[int, typer.Option(help="On standard error: 1 each launch, 2 also each time.")]
Verbose = Annotated[bool, typer.Option("--verbose", "-v", help="Print each grid and block.")]
InstanceId = Annotated[
    str | None, typer.Option(help="The id or algorithm to run, in place of the default.")
]


def _bench(
    workload_for: WorkloadFor,
    instance: InstanceId = None,
    init: Init = "decimal",
    verify: Verify = None,
    rtol: Rtol = None,
    atol: Atol = None,
    timed: Timed = True,
    warmup: Warmup = None,
    iterations: Iterations = None,
    gpu_timer: GpuTimer = True,
    flush_cache: Flush = False,
    rotating_count: Rotating = 1,
    log_level: LogLevel = 0,
    verbose: Verbose = False,
    as_json: JsonOption = False,
) -> None:
    device = default_device()
    title, request = workload_for(device.target)
    if (start := init.strip().lower()) not in INITS:
        raise unknown_choice("--init", init, INITS)
    counts = _given(warmup=warmup, iterations=iterations)
    if not timed and (counts or flush_cache or rotating_count != 1 or not gpu_timer):
        raise ArgumentError("--no-time leaves nothing for the timing flags to do; leave them out")
    config = StreamConfig(
        **counts,
        time_kernel=timed,
        log_level=log_level,
        gpu_timer=gpu_timer,
        flush_cache=flush_cache,
        rotating_count=rotating_count,
        max_seconds=None if counts else _SECONDS_BY_DEFAULT,
    )
    found = measure(request, start, _check(start, verify, rtol, atol), config, instance)
    verdict = "unchecked" if found.wrong is None else "FAIL" if found.wrong else "PASS"
    if as_json:
        launches = [launch._asdict() for launch in found.timing.launches]
        about = {"workload": title, "device": device.name, **figures(found.timing)}
        print_json(about | {"launches": launches, "wrong": found.wrong, "verdict": verdict})
    else:
        for launch in found.timing.launches if verbose else []:
            print(launch)
        counts_flops = request.operation.flops(Spec.of(request, device.target).problem) is not None
        speed = _speed(found.timing, counts_flops) if found.timing.times else ""
        wrong = f" ({found.wrong} elements wrong)" if found.wrong else ""
        print(f"{title} on {device.name}: {speed}{found.timing.id}, {verdict}{wrong}")
    if found.wrong:
        raise typer.Exit(1)


def figures(timing: Timing) -> dict[str, object]:
    """For JSON. What was not timed is null."""
    names = ("min", "max", "mean", "median", "tflops", "gbps")
    measured = {name: getattr(timing, name) if timing.times else None for name in names}
    return {"instance": timing.id, "iterations": len(timing.times), **measured}


def _check(init: str, verify: int | None, rtol: float | None, atol: float | None) -> Check:
    if init == "none" and verify:
        raise ArgumentError("--init none leaves nothing to verify; choose another, or --verify 0")
    level = int(init != "none") if verify is None else verify
    for flag, tolerance in _given(rtol=rtol, atol=atol).items():
        checks.not_negative(tolerance, f"--{flag}")
        if not level:
            raise ArgumentError(f"--{flag} is given, but nothing is verified; leave it out")
    return Check(level, rtol, atol)


def _given(**flags: Any) -> dict[str, Any]:
    return {name: value for name, value in flags.items() if value is not None}


def _speed(timing: Timing, counts_flops: bool) -> str:
    spread = ", ".join(f"{it} {getattr(timing, it) * 1e3:.4g}" for it in ("min", "mean", "max"))
    flops = f"{timing.tflops:.4g} TFLOPS, " * counts_flops
    return f"{timing.median * 1e3:.4g} ms ({spread}), {flops}{timing.gbps:.4g} GB/s, "


app = for_each_operation(_bench, "Run, check and time an operation on made-up data.")

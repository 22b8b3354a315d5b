"""Times the cache and the tuner, each figure in new processes. docs/benchmarks.md has the method.

python tools/bench_cache.py [--arch gfx942] [warm] [size] [first] [tune]
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import ckjit
from ckjit.storage import entry, names
from ckjit.storage.store import Store

MANIFEST = """
[[gemm]]
dtype = ["fp16", "bf16"]
layout = "rcr"
m = "1..4096"
n = 4096
k = 4096

[[reduce]]
op = "mean"
dtype = "fp16"
shape = [16, 64, 32, 960]
axis = [0, 1, 2]
"""
# Making the arrays makes the context, so that is not counted.
FIRST_CALL = """
import sys, time, numpy as np, ckjit
a = np.ones((4096, 4096), "f2")
if sys.argv[1] == "PyTorch":
    import torch
    a, wait = torch.from_numpy(a).cuda(), torch.cuda.synchronize
else:
    a, wait = ckjit.tensor(a), ckjit.synchronize
started = time.perf_counter()
c = ckjit.gemm(a, a.T)
wait()
print(time.perf_counter() - started)
"""
# All of a first call but the launch, so that it needs no card.
FIRST_KERNEL = """
import sys, time, ckjit
from ckjit.manifest.entries import single_call
started = time.perf_counter()
sizes = dict.fromkeys("mnk", 4096)
call = single_call({"operation": "gemm", "dtype": "fp16", **sizes}, sys.argv[1])
for launch in call.plan(call.instances()[0]).launches:
    launch.kernel.compile(sys.argv[1])
print(time.perf_counter() - started)
"""
TUNING = """
import json, time, numpy as np, ckjit
random = np.random.default_rng(0)
a, b = (ckjit.tensor(random.standard_normal((4096, 4096), "f4").astype("f2")) for _ in "ab")
default, started = ckjit.instances(ckjit.gemm, a, b.T)[0], time.perf_counter()
ranked = ckjit.tune(ckjit.gemm, a, b.T)
took = time.perf_counter() - started
def from_idle(instance):
    time.sleep(0.2)
    return ckjit.benchmark(ckjit.gemm, a, b.T, instance=instance).median

def sustained(instance, out=ckjit.empty((4096, 4096), "fp16")):
    started = time.perf_counter()
    for _ in range(2000):
        ckjit.gemm(a, b.T, out=out, instance=instance)
    ckjit.synchronize()
    return (time.perf_counter() - started) / 2000

# In a fixed order, one of the two can fall in step with the card's power control.
medians = []
for measure, rounds in ((from_idle, 9), (sustained, 9)):
    times = {default: [], None: []}
    for _ in range(rounds):
        for instance in random.permutation(list(times)):
            times[instance].append(measure(instance))
    medians.append([np.median(each) for each in times.values()])
print(json.dumps([took, len(ranked), [default.id, ranked[0].id], *medians]))
"""


def python(cache: Path, *arguments: object, cores: int | None = None) -> str:
    def confine() -> None:
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:cores])

    return subprocess.run(
        [sys.executable, *map(str, arguments)],
        env=os.environ | {"CKJIT_CACHE_DIR": "", "XDG_CACHE_HOME": str(cache.parent)},
        preexec_fn=confine,
        stdout=subprocess.PIPE,
        text=True,
        check=True,
    ).stdout


def seconds(cache: Path, *command: object, cores: int | None = None) -> float:
    started = time.perf_counter()
    python(cache, "-m", "ckjit", *command, cores=cores)
    return time.perf_counter() - started


def median_of(count: int, measure: Callable[[], float | str]) -> float:
    return statistics.median(float(measure()) for _ in range(count))


def new_cache(folder: Path) -> Path:
    """It is found as the default folder is, which takes longer than a named one."""
    return Path(tempfile.mkdtemp(dir=folder), "ckjit")


def warm(folder: Path, arch: str) -> None:
    (manifest := folder / "manifest.toml").write_text(MANIFEST)
    command = ("warm", manifest, "--arch", arch)
    pairs = [[seconds(new_cache(folder), *command, cores=it) for it in (1, 2)] for _ in range(3)]
    one, two = map(statistics.median, zip(*pairs, strict=True))
    print(f"warming for {arch}: {one:.1f} s on one core, {two:.1f} s on two, {one / two:.2f} x")


def size(folder: Path, arch: str) -> None:
    """Copies of one real entry, under other hashes, stand for the rest."""
    caches = {count: new_cache(folder) for count in (10, 10_000)}
    for count, cache in caches.items():
        python(cache, "-c", FIRST_KERNEL, arch)
        model = entry.decode(Store(cache).paths()[0].read_bytes())
        for _ in range(count - 1):
            copy = replace(model, hash=os.urandom(16).hex())
            (path := cache / names.entry_name(copy)).parent.mkdir(exist_ok=True)
            path.write_bytes(entry.encode(copy))
    hits = [
        [float(python(it, "-c", FIRST_KERNEL, arch)) for it in caches.values()] for _ in range(21)
    ]
    few, many = (1e3 * statistics.median(each) for each in zip(*hits, strict=True))
    print(f"a process's first hit: {few:.1f} ms among 10 entries, {many:.1f} ms among 10,000")
    for flags in ((), ("--json",)):
        took = median_of(3, lambda: seconds(caches[10_000], "cache", "list", *flags))  # noqa: B023
        print(f"ckjit cache list {' '.join(flags)} of 10,000: {took:.2f} s")


def first(folder: Path, arch: str) -> None:
    cold = median_of(5, lambda: python(new_cache(folder), "-c", FIRST_KERNEL, arch))
    print(f"planning and compiling a 4096^3 gemm for {arch}: {cold:.2f} s")
    if ckjit.empty(1, "fp16").device == "cpu":
        return
    for kind in ("ckjit", "PyTorch"):
        script = ("-c", FIRST_CALL, kind)
        cold = median_of(3, lambda: python(new_cache(folder), *script))  # noqa: B023
        python(cache := new_cache(folder), *script)
        hot = median_of(7, lambda: python(cache, *script))  # noqa: B023
        print(f"first gemm on {kind}'s tensors: {cold:.2f} s cold, {hot * 1e3:.1f} ms warm")


def tune(folder: Path, arch: str) -> None:
    took, count, *columns = json.loads(python(new_cache(folder), "-c", TUNING))
    print(f"tuning {count} instances of a 4096^3 gemm from an empty cache: {took:.1f} s")
    for name, id, from_idle, sustained in zip(("default", "winner"), *columns, strict=True):
        print(
            f"  {name}: {from_idle * 1e6:.1f} µs from idle, {sustained * 1e6:.1f} sustained, {id}"
        )


def main() -> None:
    parts = {each.__name__: each for each in (warm, size, first, tune)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"{', '.join(parts)}; else all but tune")
    parser.add_argument("--arch", default="gfx942", help="what to compile for without a card")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        for name in given.parts or list(parts)[:-1]:
            parts[name](Path(folder), given.arch)


if __name__ == "__main__":
    main()

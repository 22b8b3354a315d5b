"""Times every instance of a batchnorm, saves the best one's id, and runs it in a new process."""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

import ckjit

x = np.random.default_rng(0).standard_normal((4, 6, 5, 32), np.float32)


def search(saved: Path) -> list[ckjit.Timing]:
    config = ckjit.StreamConfig(iterations=20, max_seconds=0.1)
    timings = [
        ckjit.benchmark(ckjit.batchnorm, x, channel_axis=-1, instance=each, config=config)
        for each in ckjit.instances(ckjit.batchnorm, x, channel_axis=-1)
    ]
    timings.sort(key=lambda timing: timing.median)
    saved.write_text(timings[0].id)
    return timings


def rerun(saved: Path) -> None:
    y = ckjit.batchnorm(x, channel_axis=-1, instance=saved.read_text())
    batch, exact = (0, 1, 2), x.astype(np.float64)
    expected = (exact - exact.mean(batch)) / np.sqrt(exact.var(batch) + 1e-5)
    np.testing.assert_allclose(y, expected, atol=1e-5)


if sys.argv[1:2] == ["--rerun"]:
    rerun(Path(sys.argv[2]))
else:
    with tempfile.TemporaryDirectory() as folder:
        ranked = search(best := Path(folder, "best.txt"))
        subprocess.run([sys.executable, __file__, "--rerun", best], check=True)
    print(f"PASS: a new process ran the best of {len(ranked)}", *ranked, sep="\n")

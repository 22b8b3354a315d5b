"""A mean by each of reduce's algorithms. Without `instance`, the shape picks one."""

import numpy as np

import ckjit

values = np.random.default_rng(0).standard_normal((16, 64, 96)).astype(np.float32)
x = ckjit.tensor(values)
expected = values.mean(axis=(0, 1), dtype=np.float64)

# threadwise: a thread to each output. blockwise: a block's threads share it.
# twocall: several blocks share it, and a second kernel merges their results.
# atomic: they add them to the output as they finish, so its last bits vary from run to run.
algorithms = ("threadwise", "blockwise", "twocall", "atomic")
for algorithm in algorithms:
    mean = ckjit.reduce(x, "mean", axis=(0, 1), instance=algorithm)
    np.testing.assert_allclose(mean.numpy(), expected, atol=1e-6)
print(f"PASS on {x.device}: {', '.join(algorithms)}")

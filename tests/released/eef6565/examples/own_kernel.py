"""A template of your own, compiled, cached and launched as the built-in ones are."""

from pathlib import Path

import numpy as np

import ckjit

ROWS, LENGTH, BLOCK, TEMPERATURE = 6, 1000, 128, 0.5

template = ckjit.Template.from_file(Path(__file__).with_name("softmax.hip"))
kernel = template.specialize(T=np.float16, BLOCK=BLOCK, LOGIT="value / temperature")
x = np.random.default_rng(0).standard_normal((ROWS, LENGTH)).astype(np.float16)
y = np.empty_like(x)
kernel.launch(ROWS, BLOCK, x, y, LENGTH, TEMPERATURE)

weights = np.exp(x.astype(np.float64) / TEMPERATURE)
np.testing.assert_allclose(y, weights / weights.sum(1, keepdims=True), rtol=1e-3, atol=1e-7)
print(f"PASS: {kernel.compile()}")

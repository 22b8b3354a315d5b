"""A template of your own, compiled, cached and launched as the built-in ones are."""

import numpy as np

import ckjit

SOURCE = """
__global__ void transform(const T* x, T* y, int n) {
  const int i = blockIdx.x * BLOCK + threadIdx.x;
  if (i >= n) return;
  const float value = x[i];
  y[i] = EXPRESSION;
}
"""
BLOCK = 256

kernel = ckjit.Template(SOURCE).specialize(T="float", BLOCK=BLOCK, EXPRESSION="value * value + 1")
x = np.arange(1000, dtype=np.float32)
y = np.empty_like(x)
kernel.launch((x.size + BLOCK - 1) // BLOCK, BLOCK, x, y, x.size)

np.testing.assert_array_equal(y, x * x + 1)
print(f"PASS: {kernel.compile()}")

// Finishes a product that was split along k: adds the splits' float matrices, in a fixed order.
#include "common/scaled_store.h"

using namespace ckjit;

using Loaded = Vector<float, 4>;

// A product is split only when it has few tiles, so 32 bits index the result.
__global__ void __launch_bounds__(THREADS)
    gemm_split_sum(const float* __restrict__ partials, C_TYPE* __restrict__ c, float alpha,
                   float beta, u32 m, u32 n, u32 pitch, int splits, i64 c_row_stride,
                   i64 c_column_stride) {
  const u32 first = (blockIdx.x * THREADS + threadIdx.x) * 4;
  const u32 row = first / pitch, column = first % pitch;
  if (row >= m) return;

  Array<float, 4> totals = {};
#pragma unroll 4
  for (int split = 0; split < splits; ++split) {
    const auto share = Loaded::load(partials + u64(split) * m * pitch + first).unpack();
#pragma unroll
    for (int i = 0; i < 4; ++i) totals[i] += share[i];
  }
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    if (column + i >= n) break;
    Scaling{alpha, beta}.store(c + row * c_row_stride + (column + i) * c_column_stride, totals[i]);
  }
}

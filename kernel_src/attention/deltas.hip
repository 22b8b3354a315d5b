// Each row's product of its result and that result's gradient, which the softmax's gradient takes
// from every key's. A few lanes share a row.
#include "attention/sequences.h"
#include "common/block_reduce.h"
#include "common/matrix_walk.h"

using namespace ckjit;
using namespace ckjit::attention;

constexpr int kLanes = LANES, kWidth = WIDTH;

// A row of the walk is a head, and a run a token. `deltas` is dense.
__global__ void CKJIT_BLOCK_OF_LOADS(THREADS)
    attention_deltas(MatrixWalk<RANK> rows, Heads<const ELEMENT_TYPE, RANK> dout,
                     Heads<const RESULT_TYPE, RANK> result, float* deltas, int depth) {
  await_earlier_kernels();
  admit_next_kernel();
  constexpr int kRows = THREADS / kLanes;
  for (u64 base = u64(blockIdx.x) * kRows; base < rows.count; base += u64(gridDim.x) * kRows) {
    const u64 row = base + threadIdx.x / kLanes;
    const Place<RANK> at = rows[lesser(row, rows.count - 1)];
    float sum = 0;
    for (int index = threadIdx.x % kLanes * kWidth; index < depth; index += kLanes * kWidth) {
      const auto run_of = [&](const auto& array) {
        const auto* first = array.at(at.batch, at.row, at.column);
        return load_run<float, kWidth>(first + index * array.tokens.column_stride);
      };
      const auto gradients = run_of(dout), values = run_of(result);
#pragma unroll
      for (int i = 0; i < kWidth; ++i) sum += gradients[i] * values[i];
    }
    sum = across_lanes(sum, 1, kLanes, [](float a, float b) { return a + b; });
    if (row < rows.count && threadIdx.x % kLanes == 0) deltas[row] = sum;
  }
}

// Merges the results of the blocks that split a row's keys, in a fixed order. A block takes a few
// columns of one row, and its threads share the splits.
#include "attention/scores.h"
#include "common/block_reduce.h"
#include "common/matrix_walk.h"

using namespace ckjit;
using namespace ckjit::attention;

constexpr int kColumns = 32, kSharers = THREADS / kColumns;

// A row of the walk is a head, and a run a token. The splits' arrays are dense.
__global__ void CKJIT_BLOCK_OF_LOADS(THREADS)
    attention_merge(MatrixWalk<RANK> rows, const float* partials, const float* logs,
                    Heads<OUT_TYPE, RANK> out, Heads<float, RANK> lse, int splits, int pitch,
                    int depth) {
  const Place<RANK> at = rows[blockIdx.x];
  const int column = blockIdx.y * kColumns + threadIdx.x % kColumns;
  await_earlier_kernels();
  admit_next_kernel(true);
  Weighted sum = {-infinity(), 0, 0};
#pragma unroll 4
  for (int split = threadIdx.x / kColumns; split < splits; split += kSharers) {
    const u64 row = split * rows.count + blockIdx.x;
    sum = Weighted::merge(sum, {logs[row], 1, partials[row * pitch + column]});
  }
  sum = merge_in_block<Weighted, THREADS, kColumns>(sum, kSharers);
  if (threadIdx.x >= kColumns) return;
  if (column < depth) {
    out.at(at.batch, at.row, at.column)[column * out.tokens.column_stride] =
        convert<OUT_TYPE>(sum.mean());
  }
  if (column == 0 && lse.tokens.data) *lse.at(at.batch, at.row, at.column) = sum.log_sum();
}

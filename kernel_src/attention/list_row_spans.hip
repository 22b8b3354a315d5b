// Finds the MaskSpan of each row of a mask. A wave takes a row.
#include "attention/mask_survey.h"

using namespace ckjit;
using namespace ckjit::attention;

using Mask = MASK_TYPE;
constexpr int kWidth = WIDTH;

// A row of the walk is a head, and a run a query. `spans` is dense.
__global__ void CKJIT_BLOCK_OF_LOADS(THREADS)
    list_row_spans(MatrixWalk<RANK> rows, Heads<const Mask, RANK> mask, MaskSpan* spans, int keys) {
  await_earlier_kernels();
  admit_next_kernel(true);
  constexpr int kRows = THREADS / kWaveSize;
  const int lane = threadIdx.x % kWaveSize;
  for (u64 row = u64(blockIdx.x) * kRows + wave_index(); row < rows.count;
       row += u64(gridDim.x) * kRows) {
    const Place<RANK> at = rows[row];
    const Mask* const start = mask.at(at.batch, at.row, at.column);
    auto found = MaskSurvey::empty();
#pragma unroll 4
    for (int first = lane * kWidth; first < keys; first += kWaveSize * kWidth) {
      const auto run = load_run<float, kWidth>(start + first * mask.tokens.column_stride);
#pragma unroll
      for (int i = 0; i < kWidth; ++i) found.add<Mask>(run[i], first + i);
    }
    found = merge_in_wave<MaskSurvey>(found, 1, kWaveSize);
    if (lane == 0) spans[row] = found.span(1, 1);
  }
}

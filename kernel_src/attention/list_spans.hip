// Finds the MaskSpan of each row of a mask. A wave takes a row.
#include "attention/mask_spans.h"
#include "common/matrix_walk.h"

using namespace ckjit;
using namespace ckjit::attention;

using Mask = MASK_TYPE;
constexpr int kWidth = WIDTH;

struct Survey {
  Interval keys;
  int unchanged;

  static CKJIT_INLINE Survey merge(Survey a, Survey b) {
    return {a.keys.joined(b.keys), a.unchanged + b.unchanged};
  }
};

// A row of the walk is a head, and a run a query. `spans` is dense.
__global__ void CKJIT_BLOCK_OF_LOADS(THREADS)
    list_mask_spans(MatrixWalk<RANK> rows, Heads<const Mask, RANK> mask, MaskSpan* spans,
                    int keys) {
  await_earlier_kernels();
  admit_next_kernel(true);
  constexpr int kRows = THREADS / kWaveSize;
  const int lane = threadIdx.x % kWaveSize;
  for (u64 row = u64(blockIdx.x) * kRows + wave_index(); row < rows.count;
       row += u64(gridDim.x) * kRows) {
    const Place<RANK> at = rows[row];
    const Mask* const start = mask.at(at.batch, at.row, at.column);
    Survey found = {kNoToken, 0};
#pragma unroll 4
    for (int first = lane * kWidth; first < keys; first += kWaveSize * kWidth) {
      const auto run = load_run<float, kWidth>(start + first * mask.tokens.column_stride);
#pragma unroll
      for (int i = 0; i < kWidth; ++i) {
        const bool hides = run[i] == (kSame<Mask, bool> ? 0 : -infinity());
        const Interval own = hides ? kNoToken : Interval{first + i, first + i + 1};
        found = Survey::merge(found, {own, kSame<Mask, bool> ? !hides : run[i] == 0});
      }
    }
    found = merge_in_wave<Survey>(found, 1, kWaveSize);
    if (lane == 0) spans[row] = {found.keys, found.unchanged >= found.keys.end - found.keys.first};
  }
}

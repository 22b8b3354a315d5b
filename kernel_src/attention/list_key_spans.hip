// Finds the MaskSpan of each key of a mask, in whole queries. A block takes a few adjacent keys, so
// that it reads whole sectors, and its threads share the rows.
#include "attention/mask_survey.h"

using namespace ckjit;
using namespace ckjit::attention;

using Mask = MASK_TYPE;
constexpr int kKeys = KEYS, kWidth = WIDTH, kSlots = kKeys / kWidth;

// A row of the walk is a head of keys, and a run a block's keys. For each, the mask has `heads` x
// `queries` rows of its own, and each of those queries stands for `rows_to_a_query` of a sequence's
// rows. `spans` is dense.
__global__ void CKJIT_BLOCK_OF_LOADS(THREADS)
    list_key_spans(MatrixWalk<RANK> runs, Heads<const Mask, RANK> mask, MaskSpan* spans, int keys,
                   int heads, int queries, int rows_to_a_query) {
  await_earlier_kernels();
  admit_next_kernel(true);
  for (u64 run = blockIdx.x; run < runs.count; run += gridDim.x) {
    const Place<RANK> at = runs[run];
    const int first_key = at.column * kKeys;
    const int own_key = lesser<int>(first_key + threadIdx.x % kSlots * kWidth, keys - kWidth);
    auto found = array_of<kWidth>([](int) { return MaskSurvey::empty(); });
    for (int head = at.row * heads; head < (at.row + 1) * heads; ++head) {
      const Mask* const start = mask.at(at.batch, head, 0) + own_key * mask.tokens.column_stride;
#pragma unroll 4
      for (int query = threadIdx.x / kSlots; query < queries; query += THREADS / kSlots) {
        const auto values = load_run<float, kWidth>(start + query * mask.tokens.row_stride);
#pragma unroll
        for (int i = 0; i < kWidth; ++i) found[i].template add<Mask>(values[i], query);
      }
    }
    merge_columns<MaskSurvey, THREADS, kSlots>(found, kSlots, [&](int slot, int i, MaskSurvey all) {
      const int key = first_key + slot * kWidth + i;
      if (key < keys)
        spans[runs.runs.quotient(run) * keys + key] = all.span(heads, rows_to_a_query);
    });
  }
}

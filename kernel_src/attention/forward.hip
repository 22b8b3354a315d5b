// softmax(q k) v for a tile of rows, over the keys that they see, with a running maximum and sum.
// Blocks along the grid's y split those keys, and leave their results to merge.hip.
#include "attention/passing.h"
#include "attention/softmax.h"

using namespace ckjit;
using namespace ckjit::attention;

constexpr int kRank = RANK, kWaveRows = WAVE_ROWS, kWaves = WAVES, kKeys = COLUMNS;

struct Config {
  using Element = ELEMENT_TYPE;
  using Mma = MMA;
  static constexpr int kThreads = kWaves * kWaveSize;
  static constexpr bool kInVectors = IN_VECTORS;
  static constexpr bool kReadsOnce = kWaves == 1;  // So few rows are mostly all that a key has.
};

using Geometry = SEQUENCES;
using Scores = SCORING;
using KeyDepth = KEY_DEPTH;
using ValueDepth = VALUE_DEPTH;
using Input = Heads<const Config::Element, kRank>;
using Queries = OwnTokens<Config, KeyDepth, kWaveRows, HOLDS>;
using Keys = PASSING<Config, KeyDepth, kKeys, false>;
using Values = PASSING<Config, ValueDepth, kKeys, true>;
using Logits = AccumulatorTile<Config::Mma, kWaveRows, kKeys>;
using Totals = AccumulatorTile<Config::Mma, kWaveRows, ValueDepth::kPadded>;
constexpr int kAtKeys = Keys::kIsCopied ? Queries::kBytes : Queries::kLastingBytes;
constexpr int kSharedBytes =
    kMax<kMax<Queries::kBytes, kWaves * kStagingBytes>, kAtKeys + Keys::kBytes + Values::kBytes>;
static_assert(kSharedBytes == SHARED_BYTES, "the planner and the kernel disagree on shared memory");
using Softmax = RunningSoftmax<Scores, Config::Mma, kWaveRows, SCALE_IS_POSITIVE>;
// A lone wave of a split has so little to do that its first loads' wait would count.
constexpr bool kStartsEarly = Geometry::kIsWhole && kWaves == 1;

// With splits, `partials` has their results and `lse` their logs, each split `*_step` after the
// last.
__global__ void CKJIT_BLOCK_OF(Config::kThreads, WAVES_PER_SIMD)
    attention_forward(Geometry geometry, Scores scores, Input q, Input k, Input v,
                      Scores::Spans spans, Heads<const SINK_TYPE, kRank> sinks,
                      Heads<OUT_TYPE, kRank> out, Heads<float, kRank> partials,
                      Heads<float, kRank> lse, i64 partials_step, i64 lse_step, u32 tiles,
                      int key_depth, int value_depth, bool out_takes_vectors) {
  if (!kStartsEarly) await_earlier_kernels();
  const auto work = geometry.work<kWaves * kWaveRows, false>(tiles);
  const Sequence<kRank>& sequence = work.sequence;
  if (kStartsEarly) {
    if (gridDim.y > 1 && Config::kInVectors) {
      const Interval early = sequence.share_of_keys<kKeys>(work.own, kEveryToken);
      prefetch_keys<Config, kKeys>(sequence, k, early, key_depth);
      prefetch_keys<Config, kKeys>(sequence, v, early, value_depth);
    }
    await_earlier_kernels();
  }
  admit_next_kernel(gridDim.y > 1);
  if (work.own.first >= work.own.end) return;
  const SharedSpan span = spans.shared_by(work);
  const Interval seen = sequence.share_of_keys<kKeys>(work.own, span.of_any);
  const int start = seen.first, end = seen.end;

  char* const shared = block_storage<kSharedBytes>();
  Keys keys(shared + kAtKeys, {key_depth}, k.tokens.column_stride);
  Values values(keys.tile.bytes + Keys::kBytes, {value_depth}, v.tokens.column_stride);
  const KeySource<Geometry, Input> of_k{geometry, sequence, k, end},
      of_v{geometry, sequence, v, end};
  // Staged tiles may lie where the queries do at first, and have no registers to spare for them.
  keys.prepare(of_k, start);
  if (Keys::kIsCopied) values.prepare(of_v, start);
  const Queries queries(shared, {key_depth}, q.tokens.column_stride, work.own,
                        [&](int row) { return sequence.row_of(q, row); });
  if (!Keys::kIsCopied) values.prepare(of_v, start), keys.fill(of_k, start);
  keys.await();
  sync_shared();
  if (!Keys::kIsCopied && start < end) values.fill(of_v, start);

  Softmax softmax(work.own, spans, span);
  Totals totals;
#pragma unroll 1
  for (int first = start; first < end; first += kKeys) {
    Logits logits = queries.times<kKeys>(keys.tile);
    values.await();
    sync_shared();  // The keys are read, and the values are there.
    keys.fill(of_k, first + kKeys);
    softmax.weigh(logits, scores, sequence, first);
    softmax.rescale(totals);
    add_weighted(totals, logits, values.tile);
    keys.await();
    sync_shared();
    if (first + kKeys < end) values.fill(of_v, first + kKeys);
  }

  softmax.finish(totals, scores, sequence, sinks, lse, blockIdx.y * lse_step);
  if (gridDim.y > 1) {
    write_rows<float, kSharedBytes / kWaves>(
        totals, shared, work.own, ValueDepth::kPadded, 1, true,
        [&](int row) { return sequence.row_of(partials, row) + blockIdx.y * partials_step; });
  } else {
    write_rows<OUT_TYPE, kSharedBytes / kWaves>(totals, shared, work.own, value_depth,
                                                out.tokens.column_stride, out_takes_vectors,
                                                [&](int row) { return sequence.row_of(out, row); });
  }
}

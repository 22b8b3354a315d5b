// softmax(q k) v for a tile of rows, over the keys that they see, with a running maximum and sum.
// Blocks along the grid's y split those keys, and leave their results to merge.hip.
#include "attention/scores.h"
#include "attention/tiles.h"

using namespace ckjit;
using namespace ckjit::attention;

constexpr int kRank = RANK, kWaveRows = WAVE_ROWS, kWaves = WAVES, kKeys = COLUMNS;

struct Config {
  using Element = ELEMENT_TYPE;
  using Mma = MMA;
  static constexpr int kThreads = kWaves * kWaveSize;
  static constexpr bool kInVectors = IN_VECTORS;
};

using Geometry = SEQUENCES;
using Scores = SCORING;
using KeyDepth = KEY_DEPTH;
using ValueDepth = VALUE_DEPTH;
using Input = Heads<const Config::Element, kRank>;
using Queries = OwnTokens<Config, KeyDepth, kWaveRows, HOLDS>;
using Keys = TokenTile<Config, KeyDepth, kKeys, false>;
using Values = TokenTile<Config, ValueDepth, kKeys, true>;
using Logits = AccumulatorTile<Config::Mma, kWaveRows, kKeys>;
using Totals = AccumulatorTile<Config::Mma, kWaveRows, ValueDepth::kPadded>;
constexpr int kRowsOfLane = Totals::kRowsOfLane;
constexpr int kSharedBytes = kMax<kMax<Queries::kBytes, kWaves * kStagingBytes>,
                                  Queries::kLastingBytes + Keys::kBytes + Values::kBytes>;
static_assert(kSharedBytes == SHARED_BYTES, "the planner and the kernel disagree on shared memory");
// A positive scale can wait for the exponent, where it costs nothing.
constexpr bool kDefersScale = Scores::kOnlyScales && SCALE_IS_POSITIVE;

struct Greater {
  static CKJIT_INLINE float merge(float a, float b) { return max_of_numbers(a, b); }
};

struct RunningSoftmax {
  Totals totals;
  Totals::RowValues greatest = array_of<kRowsOfLane>([](int) { return -infinity(); });
  Totals::RowValues sums = {};  // Of this lane's columns.

  // Turns logits into weights, and rescales what came before. The difference is taken before the
  // product, which for large logits would not cancel.
  CKJIT_INLINE void weigh(Logits& logits, float to_exponent) {
    const auto here = logits.reduce_rows<Greater>(-infinity());
    Totals::RowValues origins, shrinking;
#pragma unroll
    for (int row = 0; row < kRowsOfLane; ++row) {
      const float higher = max_of_numbers(greatest[row], here[row]);
      origins[row] = origin_for(higher);
      shrinking[row] = power_of_two((greatest[row] - origins[row]) * to_exponent);
      greatest[row] = higher, sums[row] *= shrinking[row];
    }
    logits.transform_in_rows([&](float logit, int row, int) {
      const float weight = power_of_two((logit - origins[row]) * to_exponent);
      sums[row] += weight;
      return weight;
    });
    totals.transform_rows(shrinking, [](float total, float factor) { return total * factor; });
  }
};

// With splits, `partials` has their results and `lse` their logs, each split `*_step` after the
// last.
__global__ void CKJIT_BLOCK_OF(Config::kThreads, WAVES_PER_SIMD)
    attention_forward(Geometry geometry, Scores scores, Input q, Input k, Input v,
                      Heads<const SINK_TYPE, kRank> sinks, Heads<OUT_TYPE, kRank> out,
                      Heads<float, kRank> partials, Heads<float, kRank> lse, i64 partials_step,
                      i64 lse_step, u32 tiles, int key_depth, int value_depth,
                      bool out_takes_vectors) {
  await_earlier_kernels();
  admit_next_kernel(gridDim.y > 1);
  const auto work = geometry.work<kWaves * kWaveRows, false>(tiles);
  const Sequence<kRank>& sequence = work.sequence;
  if (work.own.first >= work.own.end) return;
  const Interval seen = sequence.keys_seen_by(work.own);
  const int share =
      u32(seen.end - seen.first + gridDim.y * kKeys - 1) / (gridDim.y * kKeys) * kKeys;
  const int start = seen.first + blockIdx.y * share, end = lesser(seen.end, start + share);

  char* const shared = block_storage<kSharedBytes>();
  Keys keys(shared + Queries::kLastingBytes, {key_depth}, k.tokens.column_stride);
  Values values(keys.tile.bytes + Keys::kBytes, {value_depth}, v.tokens.column_stride);
  const auto load = [&](auto& tokens, const Input& array, int first) {
    if constexpr (Geometry::kIsPaged) {
      tokens.template load<true>(first, end,
                                 [&](int key) { return geometry.paged(sequence, array, key); });
    } else {
      tokens.load(sequence.key_of(array, first), array.tokens.row_stride, end - first);
    }
  };
  load(keys, k, start);
  const Queries queries(shared, {key_depth}, q.tokens.column_stride, work.own,
                        [&](int row) { return sequence.row_of(q, row); });
  load(values, v, start);
  keys.store();
  load(keys, k, start + kKeys);
  sync_shared();

  const int first_row = work.own.first + wave_index() * kWaveRows, last_row = work.own.end - 1;
  const Interval own = {lesser(first_row, last_row), lesser(first_row + kWaveRows, last_row + 1)};
  const auto rows = Totals::rows_of_lane(first_row);
  const auto row_at = [&](int row) { return lesser(rows[row], last_row); };
  RunningSoftmax softmax;
#pragma unroll 1
  for (int first = start; first < end; first += kKeys) {
    values.store();
    load(values, v, first + kKeys);
    Logits logits = queries.times<kKeys>(keys.tile);
    sync_shared();  // The keys are read, and the values are there.
    keys.store();
    load(keys, k, first + 2 * kKeys);

    if constexpr (!kDefersScale) {
      logits.transform_in_rows([&](float product, int row, int column) {
        const auto* mask = sequence.row_of(scores.mask, row_at(row));
        return scores.masked(scores.capped(product), mask, lesser(first + column, end - 1));
      });
    }
    if (!sequence.sees_all(own, {first, first + kKeys})) {
      logits.transform_in_rows([&](float logit, int row, int column) {
        return sequence.sees(sequence.query_of(row_at(row)), first + column) ? logit : -infinity();
      });
    }
    softmax.weigh(logits, kDefersScale ? scores.scale * kLog2E : kLog2E);
    add_weighted(softmax.totals, logits, values.tile);
    sync_shared();
  }

  const auto factors = array_of<kRowsOfLane>([&](int row) {
    using Mma = Config::Mma;
    const float greatest = softmax.greatest[row];
    Weighted sum = {kDefersScale ? scores.capped(greatest) : greatest,
                    merge_in_wave<Plus>(softmax.sums[row], Mma::kRowLaneStride, Mma::kRowLanes), 1};
    if (kGiven<SINK_TYPE> && blockIdx.y == 0) {
      sum = Weighted::merge(sum, {read_or(sequence.row_of(sinks, row_at(row)), 0, 0.0f), 1, 0});
    }
    if (lse.tokens.data && rows[row] <= last_row && Mma::column(lane_index(), 0) == 0) {
      sequence.row_of(lse, rows[row])[blockIdx.y * lse_step] = sum.log_sum();
    }
    return sum.mean();
  });
  softmax.totals.transform_rows(factors, [](float total, float factor) { return total * factor; });
  if (gridDim.y > 1) {
    write_rows<float>(softmax.totals, shared, work.own, ValueDepth::kPadded, 1, true, [&](int row) {
      return sequence.row_of(partials, row) + blockIdx.y * partials_step;
    });
  } else {
    write_rows<OUT_TYPE>(softmax.totals, shared, work.own, value_depth, out.tokens.column_stride,
                         out_takes_vectors, [&](int row) { return sequence.row_of(out, row); });
  }
}

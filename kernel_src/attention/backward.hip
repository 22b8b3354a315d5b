// The gradients of a tile of rows, or of a tile of keys. Each sum is made by one wave, so there are
// no atomics, and every run gives the same bits. The price is that both compute the weights.
#include "attention/gradients.h"
#include "attention/tiles.h"

using namespace ckjit;
using namespace ckjit::attention;

constexpr int kRank = RANK, kWaveRows = WAVE_ROWS, kWaves = WAVES, kColumns = COLUMNS;
// Whether it gives dq or dk, and whether dv.
constexpr bool kOwnsKeys = OWNS_KEYS, kGivesFirst = GIVES_FIRST, kGivesSecond = GIVES_SECOND;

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
using Output = Heads<OUT_TYPE, kRank>;
using OwnFirst = OwnTokens<Config, KeyDepth, kWaveRows, HOLDS>;
using OwnSecond = OwnTokens<Config, ValueDepth, kWaveRows, HOLDS>;
template <bool kTurned> using First = TokenTile<Config, KeyDepth, kColumns, kTurned>;
template <bool kTurned> using Second = TokenTile<Config, ValueDepth, kColumns, kTurned>;
using Logits = AccumulatorTile<Config::Mma, kWaveRows, kColumns>;
constexpr bool kRefinesDeltas = !kOwnsKeys && sizeof(Config::Element) == 2;

// Where each lies in shared memory.
constexpr int kAtFirst = OwnFirst::kLastingBytes + OwnSecond::kLastingBytes;
constexpr int kAtSecond = kAtFirst + First<false>::kBytes;
constexpr int kAtTurnedFirst = kAtSecond + kGivesFirst * Second<false>::kBytes;
constexpr int kAtTurnedSecond = kAtTurnedFirst + kGivesFirst * First<true>::kBytes;
constexpr int kAtFacts = kAtTurnedSecond + kGivesSecond * Second<true>::kBytes;
constexpr int kSharedBytes =
    kMax<kMax<kMax<OwnFirst::kBytes, OwnSecond::kBytes>, kWaves * kStagingBytes>,
         kAtFacts + kOwnsKeys * kColumns * sizeof(RowFacts)>;
static_assert(kSharedBytes == SHARED_BYTES, "the planner and the kernel disagree on shared memory");
static_assert(kColumns <= Config::kThreads);

// The head and the first token of a passing tile.
struct Turn {
  int head, from;
};

__global__ void CKJIT_BLOCK_OF(Config::kThreads, WAVES_PER_SIMD)
    attention_backward(Geometry geometry, Scores scores, Input q, Input k, Input v,
                       Scores::Spans spans, Input dout, Heads<const float, kRank> lse,
                       Heads<float, kRank> deltas, Output first_out, Output second_out, u32 tiles,
                       int key_depth, int value_depth, bool first_takes_vectors,
                       bool second_takes_vectors) {
  await_earlier_kernels();
  admit_next_kernel();
  const auto work = geometry.work<kWaves * kWaveRows, kOwnsKeys>(tiles);
  const Sequence<kRank>& sequence = work.sequence;
  if (work.own.first >= work.own.end) return;
  // Rows pass one head at a time, since a division for each address would take as long as the
  // products.
  const int heads = kOwnsKeys ? sequence.group.value : 1;
  const auto of_head = [&](int head) { return kOwnsKeys ? sequence.of_head(head) : sequence; };
  const auto in_a_head = [&](Interval all) {
    return kOwnsKeys ? Interval{sequence.query_of(all.first), sequence.query_of(all.end)} : all;
  };
  const Passing passing = passing_by<kOwnsKeys>(work, spans);
  const Interval others = in_a_head(passing.tokens);
  const auto tokens_of = [&](const auto& array) {
    return [&](int token) {
      return kOwnsKeys ? sequence.key_of(array, token) : sequence.row_of(array, token);
    };
  };

  char* const shared = block_storage<kSharedBytes>();
  const Interval given = {work.own.first,
                          lesser(work.own.end, kOwnsKeys ? sequence.keys : sequence.rows)};
  const Input &own_of_first = kOwnsKeys ? k : q, &own_of_second = kOwnsKeys ? v : dout;
  const Input &of_first = kOwnsKeys ? q : k, &of_second = kOwnsKeys ? dout : v;
  const OwnFirst own_first(shared, {key_depth}, own_of_first.tokens.column_stride, given,
                           tokens_of(own_of_first));
  const OwnSecond own_second(shared + OwnFirst::kLastingBytes, {value_depth},
                             own_of_second.tokens.column_stride, given, tokens_of(own_of_second));
  const i64 first_step = of_first.tokens.column_stride,
            second_step = of_second.tokens.column_stride;
  First<false> first(shared + kAtFirst, {key_depth}, first_step);
  Second<false> second(shared + kAtSecond, {value_depth}, second_step);
  First<true> turned_first(shared + kAtTurnedFirst, {key_depth}, first_step);
  Second<true> turned_second(shared + kAtTurnedSecond, {value_depth}, second_step);
  const auto each_tile = [&](auto visit) {
    visit(first, of_first);
    if (kGivesFirst) visit(second, of_second), visit(turned_first, of_first);
    if (kGivesSecond) visit(turned_second, of_second);
  };
  RowFacts* const of_columns = reinterpret_cast<RowFacts*>(shared + kAtFacts);
  RowFacts coming;
  const auto load = [&](Turn turn) {
    const Sequence<kRank> part = of_head(turn.head);
    const int end = turn.head < heads ? others.end : 0;
    each_tile([&](auto& tokens, const Input& array) {
      tokens.load(kOwnsKeys ? part.row_of(array, turn.from) : part.key_of(array, turn.from),
                  array.tokens.row_stride, end - turn.from);
    });
    if (kOwnsKeys)
      coming = RowFacts::of(part, lse, deltas, turn.from + threadIdx.x % kColumns, end);
  };

  SoftmaxGradient<Logits, kOwnsKeys> softmax(work, in_a_head(passing.unmasked), lse, deltas);
  AccumulatorTile<Config::Mma, kWaveRows, KeyDepth::kPadded> first_sums;
  AccumulatorTile<Config::Mma, kWaveRows, ValueDepth::kPadded> second_sums;
  Turn next = {others.first < others.end ? 0 : heads, others.first};
  load(next);
#pragma unroll 1
  while (next.head < heads) {
    const auto [head, from] = next;
    next =
        from + kColumns < others.end ? Turn{head, from + kColumns} : Turn{head + 1, others.first};
    each_tile([](auto& tokens, const Input&) { tokens.store(); });
    if (kOwnsKeys && threadIdx.x < kColumns) of_columns[threadIdx.x] = coming;
    load(next);
    sync_shared();

    Logits capped = own_first.times<kColumns>(first.tile);
    const Logits weights = softmax.weights(capped, scores, of_head(head), from, of_columns);
    if (kGivesSecond) add_weighted(second_sums, weights, turned_second.tile);
    if (kGivesFirst) {
      Logits gradients = own_second.times<kColumns>(second.tile);
      if (kRefinesDeltas && others.end - others.first <= kColumns) {
        schedule::keep_branch();
        softmax.refine_deltas(gradients, weights, work, deltas);
      }
      softmax.differentiate(gradients, weights, capped, scores, of_columns);
      add_weighted(first_sums, gradients, turned_first.tile);
    }
    sync_shared();
  }

  sync_shared();
  if (kGivesFirst) {
    first_sums.transform([&](float sum, int, int) { return sum * scores.scale; });
    write_rows<OUT_TYPE>(first_sums, shared, work.own, key_depth, first_out.tokens.column_stride,
                         first_takes_vectors, tokens_of(first_out));
  }
  if (kGivesSecond) {
    write_rows<OUT_TYPE>(second_sums, shared, work.own, value_depth,
                         second_out.tokens.column_stride, second_takes_vectors,
                         tokens_of(second_out));
  }
}

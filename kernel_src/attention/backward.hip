// The gradients of a tile of rows, or of a tile of keys. Each sum is made by one wave, so there are
// no atomics, and every run gives the same bits. The price is that both compute the weights.
#include "attention/gradients.h"
#include "attention/passing_pairs.h"

using namespace ckjit;
using namespace ckjit::attention;

constexpr int kRank = RANK, kWaveRows = WAVE_ROWS, kWaves = WAVES, kColumns = COLUMNS;
constexpr bool kOwnsKeys = OWNS_KEYS;

struct Config {
  using Element = ELEMENT_TYPE;
  using Mma = MMA;
  static constexpr int kThreads = kWaves * kWaveSize;
  static constexpr bool kInVectors = IN_VECTORS, kReadsOnce = false;
  // Whether it gives dq or dk, and whether dv.
  static constexpr bool kGivesFirst = GIVES_FIRST, kGivesSecond = GIVES_SECOND;
};

using Geometry = SEQUENCES;
using Scores = SCORING;
using KeyDepth = KEY_DEPTH;
using ValueDepth = VALUE_DEPTH;
using Input = Heads<const Config::Element, kRank>;
using Output = Heads<OUT_TYPE, kRank>;
using OwnFirst = OwnTokens<Config, KeyDepth, kWaveRows, HOLDS>;
using OwnSecond = OwnTokens<Config, ValueDepth, kWaveRows, HOLDS>;
using Pairs = PASSING<Config, KeyDepth, ValueDepth, kColumns, kOwnsKeys>;
using Logits = AccumulatorTile<Config::Mma, kWaveRows, kColumns>;
constexpr bool kRefinesDeltas = !kOwnsKeys && sizeof(Config::Element) == 2;

// Where each lies in shared memory.
constexpr int kAtPairs = OwnFirst::kLastingBytes + OwnSecond::kLastingBytes;
constexpr int kSharedBytes =
    kMax<kMax<kMax<OwnFirst::kBytes, OwnSecond::kBytes>, kWaves * kStagingBytes>,
         kAtPairs + Pairs::kBytes>;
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
  const auto tokens_of = [](const Sequence<kRank>& of, const auto& array) {
    return [&](int token) { return kOwnsKeys ? of.key_of(array, token) : of.row_of(array, token); };
  };

  char* const shared = block_storage<kSharedBytes>();
  const Interval given = {work.own.first,
                          lesser(work.own.end, kOwnsKeys ? sequence.keys : sequence.rows)};
  const Input &own_of_first = kOwnsKeys ? k : q, &own_of_second = kOwnsKeys ? v : dout;
  const Input &of_first = kOwnsKeys ? q : k, &of_second = kOwnsKeys ? dout : v;
  const OwnFirst own_first(shared, {key_depth}, own_of_first.tokens.column_stride, given,
                           tokens_of(sequence, own_of_first));
  const OwnSecond own_second(shared + OwnFirst::kLastingBytes, {value_depth},
                             own_of_second.tokens.column_stride, given,
                             tokens_of(sequence, own_of_second));
  Pairs pairs(shared + kAtPairs, {key_depth}, of_first.tokens.column_stride, {value_depth},
              of_second.tokens.column_stride);
  RowFacts coming;
  const auto load = [&](Turn turn) {
    const Sequence<kRank> part = of_head(turn.head);
    const int end = turn.head < heads ? others.end : 0;
    const auto run_of = [&](const Input& array) {
      return TokenRun<Input>{
          array, kOwnsKeys ? part.row_of(array, turn.from) : part.key_of(array, turn.from),
          end - turn.from};
    };
    pairs.load(run_of(of_first), run_of(of_second));
    if (kOwnsKeys)
      coming = RowFacts::stored(part, lse, deltas, turn.from + threadIdx.x % kColumns, end);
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
    pairs.receive();
    RowFacts* const of_columns = pairs.facts();
    if (kOwnsKeys && threadIdx.x < kColumns) of_columns[threadIdx.x] = coming.for_weights();
    if (!Pairs::kAlternates) load(next);
    sync_shared();
    if (Pairs::kAlternates) load(next);

    Logits capped = own_first.times<kColumns>(pairs.first());
    const Logits weights = softmax.weights(capped, scores, of_head(head), from, of_columns);
    if (Config::kGivesSecond) add_weighted(second_sums, weights, pairs.turned_second());
    if (Config::kGivesFirst) {
      Logits gradients = own_second.times<kColumns>(pairs.second());
      if (kRefinesDeltas && others.end - others.first <= kColumns) {
        schedule::keep_branch();
        softmax.refine_deltas(gradients, weights, work, deltas);
      }
      softmax.differentiate(gradients, weights, capped, scores, of_columns);
      add_weighted(first_sums, gradients, pairs.turned_first());
    }
    if (!Pairs::kAlternates) sync_shared();
  }

  sync_shared();
  // Worked out again, since the loop has no registers in which to keep it.
  const auto ended = geometry.work<kWaves * kWaveRows, kOwnsKeys>(schedule::opaque(tiles));
  if (Config::kGivesFirst) {
    first_sums.transform([&](float sum, int, int) { return sum * scores.scale; });
    write_rows<OUT_TYPE>(first_sums, shared, ended.own, key_depth, first_out.tokens.column_stride,
                         first_takes_vectors, tokens_of(ended.sequence, first_out));
  }
  if (Config::kGivesSecond) {
    write_rows<OUT_TYPE>(second_sums, shared, ended.own, value_depth,
                         second_out.tokens.column_stride, second_takes_vectors,
                         tokens_of(ended.sequence, second_out));
  }
}

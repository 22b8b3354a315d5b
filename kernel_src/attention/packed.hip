// The cpu's own forward pass. A block is one thread, which takes a tile of rows past their keys.
#include "arch/cpu_multiplier.h"
#include "attention/scores.h"
#include "common/lanes.h"

using namespace ckjit;
using namespace ckjit::attention;

constexpr int kRank = RANK, kRows = ROWS, kKeys = KEYS, kDepth = DEPTH, kLanes = 16, kPanel = 32;
using Geometry = SEQUENCES;
using Element = ELEMENT_TYPE;
using Input = Heads<const Element, kRank>;

struct alignas(64) Pieces {
  float queries[kRows][kDepth], logits[kRows][kKeys], totals[kRows][kDepth];
  float panel[kMax<kDepth, kKeys> * kPanel], greatest[kRows], sums[kRows];
};
static_assert(sizeof(Pieces) == SHARED_BYTES, "the planner and the kernel disagree on memory");

// A choice vectorises, as max_of_numbers does not.
struct Greater {
  using State = float;
  static CKJIT_INLINE float identity() { return -infinity(); }
  static CKJIT_INLINE float merge(float a, float b) { return b > a ? b : a; }
};

// Merges term(0) to term(count - 1), for a count of whole vectors.
template <class Operation, class Term> CKJIT_INLINE float merged(int count, Term term) {
  LaneStates<Operation, kLanes, false> lanes;
  for (i64 first = 0; first < count; first += kLanes) {
    lanes.update(kLanes,
                 [&](float& it, i64 lane) { it = Operation::merge(it, term(first + lane)); });
  }
  return lanes.merged(kLanes);
}

// Turns a row's logits into weights, and rescales what came before.
CKJIT_INLINE void weigh(Pieces& pieces, int row, int count) {
  float* logits = pieces.logits[row];
  const float before = pieces.greatest[row];
  const float higher =
      Greater::merge(before, merged<Greater>(count, [=](i64 i) { return logits[i]; }));
  const float origin = origin_for(higher), shrinking = activation::exponential(before - origin);
  const auto weight = [=](i64 i) {
    return logits[i] = activation::exponential(logits[i] - origin);
  };
  pieces.sums[row] = pieces.sums[row] * shrinking + merged<Plus>(count, weight);
  pieces.greatest[row] = higher;
  each_lane(kDepth, [&](i64 i) { pieces.totals[row][i] *= shrinking; });
}

// Writes `count` of a token's elements kStep apart, or zeros for a null token.
template <int kStep>
CKJIT_INLINE void pack(const Element* token, i64 step, int first, int count, float* to) {
  if (token)
    each_lane(count, [&](i64 i) { to[i * kStep] = convert<float>(token[(first + i) * step]); });
  else each_lane(count, [&](i64 i) { to[i * kStep] = 0; });
}

__global__ void CKJIT_BLOCK_OF_LOADS(1)
    attention_packed(Geometry geometry, SCORING scores, Input q, Input k, Input v,
                     Heads<const SINK_TYPE, kRank> sinks, Heads<OUT_TYPE, kRank> out,
                     Heads<float, kRank> lse, u32 tiles, int key_depth, int value_depth) {
  const auto work = geometry.work<kRows, false>(tiles);
  const Sequence<kRank> sequence = work.sequence;
  const int first_row = work.own.first, rows = work.own.end - first_row;
  if (rows <= 0) return;
  Pieces& pieces = *reinterpret_cast<Pieces*>(cpu::block->dynamic_shared);
  for (int row = 0; row < rows; ++row) {
    pack<1>(sequence.row_of(q, first_row + row), q.tokens.column_stride, 0, key_depth,
            pieces.queries[row]);
    memset(pieces.totals[row], 0, sizeof(pieces.totals[row]));
    pieces.greatest[row] = -infinity(), pieces.sums[row] = 0;
  }

  const Interval seen = sequence.keys_seen_by(work.own);
  cpu::vectorised([=, &pieces](auto width) {
    using Multiplier = cpu::Multiplier<float, decltype(width)::kBytes, false>;
    constexpr int kColumns = Multiplier::kColumns;
    for (int first = seen.first; first < seen.end; first += kKeys) {
      const int keys = lesser(seen.end - first, kKeys),
                padded = (keys + kPanel - 1) / kPanel * kPanel;
      const auto token = [&](const Input& array, int key) -> const Element* {
        if (key >= keys) return nullptr;
        if constexpr (Geometry::kIsPaged) return geometry.paged(sequence, array, first + key);
        else return sequence.key_of(array, first + key);
      };
      memset(pieces.logits, 0, rows * sizeof(pieces.logits[0]));
      for (int column = 0; column < keys; column += kColumns) {
        for (int i = 0; i < kColumns; ++i) {
          pack<kColumns>(token(k, column + i), k.tokens.column_stride, 0, key_depth,
                         pieces.panel + i);
        }
        Multiplier::add(pieces.queries, pieces.panel, pieces.logits, column, rows, key_depth);
      }
      for (int row = 0; row < rows; ++row) {
        const auto* mask = sequence.row_of(scores.mask, first_row + row);
        const int query = sequence.query_of(first_row + row);
        float* logits = pieces.logits[row];
        each_lane(keys, [&](i64 i) {
          logits[i] = scores.masked(scores.capped(logits[i]), mask, first + i);
        });
        const int from = clamped(query + sequence.lowest - first, 0, keys);
        const int to = clamped(query + sequence.highest + 1 - first, 0, keys);
        each_lane(padded,
                  [&](int i) { logits[i] = i >= from && i < to ? logits[i] : -infinity(); });
        weigh(pieces, row, padded);
      }
      for (int column = 0; column < value_depth; column += kColumns) {
        const int columns = lesser(value_depth - column, kColumns);
        if (columns < kColumns) memset(pieces.panel, 0, sizeof(pieces.panel));
        for (int i = 0; i < keys; ++i) {
          pack<1>(token(v, i), v.tokens.column_stride, column, columns,
                  pieces.panel + i * kColumns);
        }
        Multiplier::add(pieces.logits, pieces.panel, pieces.totals, column, rows, keys);
      }
    }
  });

  for (int row = 0; row < rows; ++row) {
    Weighted sum = {pieces.greatest[row], pieces.sums[row], 1};
    if (kGiven<SINK_TYPE>) {
      sum = Weighted::merge(sum, {read_or(sequence.row_of(sinks, first_row + row), 0, 0.0f), 1, 0});
    }
    if (lse.tokens.data) *sequence.row_of(lse, first_row + row) = sum.log_sum();
    OUT_TYPE* result = sequence.row_of(out, first_row + row);
    const float factor = sum.mean();
    each_lane(value_depth, [&](i64 i) {
      result[i * out.tokens.column_stride] = convert<OUT_TYPE>(pieces.totals[row][i] * factor);
    });
  }
}

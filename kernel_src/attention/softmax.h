// The softmax of a wave's rows, over keys that come a tile at a time.
#pragma once

#include "arch/schedule.h"
#include "attention/scores.h"
#include "tile/register_tile.h"

namespace ckjit::attention {

template <class Scores, class Mma, int kWaveRows, bool kScaleIsPositive> class RunningSoftmax {
  using Rows = tile::AccumulatorTile<Mma, kWaveRows, kShapeOf<Mma>.n>;
  using RowValues = typename Rows::RowValues;
  static constexpr int kRowsOfLane = Rows::kRowsOfLane;
  // A positive scale can wait for the exponent, where it costs nothing.
  static constexpr bool kDefersScale = Scores::kOnlyScales && kScaleIsPositive;
  // In powers of two. Weights may grow so far past 1 before a row's origin moves, which is then
  // rare. Up to kNearOrigin, an origin can be scaled apart from the logits, and rounded. Both are
  // for weights that are rounded to 16 bits anyway.
  static constexpr bool kIsNarrow = sizeof(typename Mma::Operand) == 2;
  static constexpr float kHeadroom = kIsNarrow ? 6 : 0, kNearOrigin = 128;

 public:
  // `of_block` has the rows of all the waves.
  CKJIT_INLINE RunningSoftmax(Interval of_block, const typename Scores::Spans& spans,
                              SharedSpan shared)
      : spans_(spans),
        unmasked_{int(schedule::hidden(shared.of_all.first)),
                  int(schedule::hidden(shared.of_all.end))},
        reads_mask_(!shared.is_exact),
        first_row_(of_block.first + wave_index() * kWaveRows),
        last_row_(of_block.end - 1) {}

  // Turns products with the keys from `first` on into weights. `rescale` must follow.
  template <class Logits, int kRank> CKJIT_INLINE void weigh(Logits& logits, const Scores& scores,
                                                             const Sequence<kRank>& sequence,
                                                             int first) {
    to_logits(logits, scores, sequence, first);
    const float to_exponent = kDefersScale ? scores.scale * kLog2E : kLog2E;
    const auto here = logits.template reduce_rows<Greater>(-infinity());
    RowValues origins, scaled;
    bool is_far = !kIsNarrow;
    has_moved_ = false;
#pragma unroll
    for (int row = 0; row < kRowsOfLane; ++row) {
      const float rise = (here[row] - origins_[row]) * to_exponent;
      const bool moves = rise > kHeadroom;
      shrinking_[row] = moves ? power_of_two(-rise) : 1;
      origins_[row] = moves ? here[row] : origins_[row];
      sums_[row] *= shrinking_[row];
      origins[row] = origin_for(origins_[row]);
      scaled[row] = origins[row] * to_exponent;
      has_moved_ |= moves, is_far |= magnitude(scaled[row]) > kNearOrigin;
    }
    if (__builtin_expect(is_far, false)) {
      schedule::keep_branch();
      logits.transform_rows(origins, [](float logit, float origin) { return logit - origin; });
      scaled = {};
    }
    logits.transform_in_rows([&](float logit, int row, int) {
      const float weight = power_of_two(fmaf(logit, to_exponent, -scaled[row]));
      sums_[row] += weight;
      return weight;
    });
#pragma unroll
    for (int row = 0; row < kRowsOfLane; ++row) schedule::settle(sums_[row]);
  }

  // Brings the sums over earlier keys to the origins of the latest weights.
  template <class Totals> CKJIT_INLINE void rescale(Totals& totals) const {
    if (!has_moved_) return;
    schedule::keep_branch();
    totals.transform_rows(shrinking_, [](float total, float factor) { return total * factor; });
  }

  // Divides by the weights' sums, whose logs go `offset` further into `lse`. Of blocks that split
  // the keys, the first has the sinks.
  template <class Totals, class Sink, int kRank>
  CKJIT_INLINE void finish(Totals& totals, const Scores& scores, const Sequence<kRank>& sequence,
                           const Heads<const Sink, kRank>& sinks, const Heads<float, kRank>& lse,
                           i64 offset = 0) const {
    const auto rows = Rows::rows_of_lane(first_row_);
    const auto factors = array_of<kRowsOfLane>([&](int row) {
      Weighted sum = {kDefersScale ? scores.capped(origins_[row]) : origins_[row],
                      merge_in_wave<Plus>(sums_[row], Mma::kRowLaneStride, Mma::kRowLanes), 1};
      if (kGiven<Sink> && blockIdx.y == 0) {
        sum = Weighted::merge(sum, {read_or(sequence.row_of(sinks, row_at(row)), 0, 0.0f), 1, 0});
      }
      if (lse.tokens.data && rows[row] <= last_row_ && Rows::first_column_of_lane() == 0)
        sequence.row_of(lse, rows[row])[offset] = sum.log_sum();
      return sum.mean();
    });
    totals.transform_rows(factors, [](float total, float factor) { return total * factor; });
  }

 private:
  struct Greater {
    static CKJIT_INLINE float merge(float a, float b) { return max_of_numbers(a, b); }
  };

  // Worked out where it is needed, since most tiles do not.
  CKJIT_INLINE int row_at(int row) const {
    return lesser(Rows::rows_of_lane(schedule::opaque_on_amd(first_row_))[row], last_row_);
  }

  template <class Logits, int kRank>
  CKJIT_INLINE void to_logits(Logits& logits, const Scores& scores, const Sequence<kRank>& sequence,
                              int first) const {
    if (!kDefersScale)
      logits.transform([&](float product, int, int) { return scores.capped(product); });
    if (Scores::kHasMask && reads_mask_) {
      const auto masked = [&](float logit, int row, int column) {
        const auto* mask = sequence.row_of(scores.mask, row_at(row));
        return scores.masked(logit, mask, lesser(first + column, sequence.keys - 1));
      };
      if constexpr (Scores::kAddsMask) logits.transform_in_rows(masked);
      else if constexpr (Scores::kHasMask)
        logits.keep_where([&](int row, int column) { return masked(0, row, column) == 0; },
                          -infinity());
    }
    const Interval own = {lesser(first_row_, last_row_),
                          lesser(first_row_ + kWaveRows, last_row_ + 1)};
    const int end = first + Logits::kWidth;
    const bool has_spans = Scores::kHasMask && !reads_mask_;
    const bool is_unmasked = !has_spans || unmasked_.contains({first, end});
    if (is_unmasked && sequence.sees_all(own, {first, end})) return;
    schedule::keep_branch();
    keep_within(logits, -infinity(), first, [&](int row) {
      const Interval seen = sequence.keys_seen_by({row_at(row), row_at(row) + 1});
      return has_spans ? seen.within(sequence.row_of(spans_.of_tokens, row_at(row))->others) : seen;
    });
  }

  const typename Scores::Spans& spans_;
  Interval unmasked_;  // In vector registers, since gfx950 has no scalar ones left.
  bool reads_mask_;
  int first_row_, last_row_;
  RowValues origins_ = array_of<kRowsOfLane>([](int) { return -infinity(); });
  RowValues sums_ = {};  // Of this lane's columns.
  RowValues shrinking_;
  bool has_moved_;
};

}  // namespace ckjit::attention

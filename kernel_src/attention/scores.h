// From a query's product with a key to its logit.
#pragma once

#include "arch/schedule.h"
#include "attention/mask_spans.h"
#include "common/activations.h"

namespace ckjit::attention {

inline constexpr float kLog2E = 1.44269504f;

template <class Mask, int kRank, bool kIsCapped> struct Scoring {
  static constexpr bool kHasMask = kGiven<Mask>, kAddsMask = kHasMask && !kSame<Mask, bool>;
  static constexpr bool kOnlyScales = !kAddsMask && !kIsCapped;
  using Spans = MaskSpans<Mask, kRank>;

  Heads<const Mask, kRank> mask;
  alignas(8) float scale;
  alignas(8) float softcap;

  // Rounded, so that both passes get the same bits. A product would fuse with what follows.
  CKJIT_INLINE float capped(float product) const {
    if (kIsCapped) return fmaf(softcap, activation::tanh(product * (scale / softcap)), 0);
    return fmaf(product, scale, 0);
  }

  // That of the cap, given its value.
  CKJIT_INLINE float slope(float capped) const {
    const float share = capped * reciprocal(softcap);
    return kIsCapped ? 1 - share * share : 1;
  }

  // `of_row` is the start of the mask's row.
  CKJIT_INLINE float masked(float logit, const Mask* of_row, int key) const {
    if constexpr (kGiven<Mask>) {
      const Mask value = load_element(of_row + key * mask.tokens.column_stride);
      if constexpr (kSame<Mask, bool>) return value ? logit : -infinity();
      else return logit + convert<float>(value);
    } else {
      return logit;
    }
  }
};

// Gives `outside` to each sum whose token is not in interval_of(its row). The tile's columns are
// the tokens from `first` on.
template <class Tile, class IntervalOf>
CKJIT_INLINE void keep_within(Tile& tile, float outside, int first, IntervalOf interval_of) {
  const auto intervals = array_of<Tile::kRowsOfLane>(interval_of);
  // A column is the lane's first, and a constant.
  const int of_lane = Tile::first_column_of_lane();
  const auto shifts = array_of<Tile::kRowsOfLane>(
      [&](int row) { return schedule::opaque(u32(first + of_lane - intervals[row].first)); });
  tile.transform_in_rows([&](float sum, int row, int column) {
    const auto [start, end] = intervals[row];
    return shifts[row] + (column - of_lane) < u32(end < start ? 0 : end - start) ? sum : outside;
  });
}

struct Plus {
  using State = float;
  static CKJIT_INLINE float identity() { return 0; }
  static CKJIT_INLINE float merge(float a, float b) { return a + b; }
};

// What logits are measured from, for a row whose greatest may be -inf.
CKJIT_INLINE float origin_for(float greatest) { return greatest == -infinity() ? 0 : greatest; }

// A weighted sum over some keys, with the log of its weights' sum.
struct Weighted {
  float greatest, weight, value;

  static CKJIT_INLINE Weighted merge(Weighted a, Weighted b) {
    const float greatest = max_or_nan(a.greatest, b.greatest), origin = origin_for(greatest);
    const float of_a = activation::exponential(a.greatest - origin);
    const float of_b = activation::exponential(b.greatest - origin);
    return {greatest, a.weight * of_a + b.weight * of_b, a.value * of_a + b.value * of_b};
  }

  CKJIT_INLINE float mean() const { return weight == 0 ? 0 : value / weight; }
  CKJIT_INLINE float log_sum() const { return greatest + logarithm(weight); }
};

}  // namespace ckjit::attention

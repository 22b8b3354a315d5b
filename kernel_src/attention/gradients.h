// The softmax again, from its log, and its gradient:
//
//   weights = exp(logits - lse)                dv = weights^T dout
//   dlogits = weights (dout v^T - deltas)      dq = dlogits k          dk = dlogits^T q
//
// The passes for dq, and for dk and dv, are mirror images. A block owns tokens of q and dout, and
// passes over those of k and v, or the other way. "First" is q or k, and "second" is dout or v.
#pragma once

#include "arch/schedule.h"
#include "attention/scores.h"
#include "tile/register_tile.h"

namespace ckjit::attention {

struct alignas(8) RowFacts {
  float lse, delta;

  // A row from `end` on is like one with no key.
  template <int kRank> static CKJIT_INLINE RowFacts stored(const Sequence<kRank>& sequence,
                                                           const Heads<const float, kRank>& lse,
                                                           const Heads<float, kRank>& deltas,
                                                           int row, int end) {
    if (row >= end) return {-infinity(), 0};
    return {*sequence.row_of(lse, row), *sequence.row_of(deltas, row)};
  }

  // A row with no key gets weights of 0. This waits for the loads, so it comes as late as it can.
  CKJIT_INLINE RowFacts for_weights() const {
    return {lse == -infinity() ? infinity() : lse, delta};
  }
};

// The tokens that pass a block's own, and those whose logits a mask leaves as they are.
struct Passing {
  Interval tokens, unmasked;
};

// The whole wave must ask.
template <bool kOwnsKeys, class Mask, int kRank>
CKJIT_INLINE Passing passing_by(const Work<kRank>& work, const MaskSpans<Mask, kRank>& spans) {
  const Interval seen =
      kOwnsKeys ? work.sequence.rows_that_see(work.own) : work.sequence.keys_seen_by(work.own);
  if (!kGiven<Mask>) return {seen, kEveryToken};
  const SharedSpan span = spans.template shared_by<kOwnsKeys>(work);
  return {seen.within(span.of_any), span.is_exact ? span.of_all : kNoToken};
}

// For a wave's own tokens. If those are keys, `of_columns` has the facts of the rows that pass.
template <class Logits, bool kOwnsKeys> class SoftmaxGradient {
 public:
  template <int kRank> CKJIT_INLINE SoftmaxGradient(const Work<kRank>& work, Interval unmasked,
                                                    const Heads<const float, kRank>& lse,
                                                    const Heads<float, kRank>& deltas)
      : first_own_(work.own.first + wave_index() * Logits::kHeight), unmasked_(unmasked) {
    if (kOwnsKeys) return;
    of_rows_ = array_of<Logits::kRowsOfLane>([&](int row) {
      return RowFacts::stored(work.sequence, lse, deltas, own(row), work.own.end).for_weights();
    });
  }

  // From the products with the tokens from `from` on, which it caps.
  template <class Scores, int kRank>
  CKJIT_INLINE Logits weights(Logits& products, const Scores& scores,
                              const Sequence<kRank>& sequence, int from,
                              const RowFacts* of_columns) const {
    products.transform([&](float product, int, int) { return scores.capped(product); });
    Logits weights = products;
    const Interval owned = {first_own_, first_own_ + Logits::kHeight};
    const Interval passing = {from, from + Logits::kWidth};
    if (Scores::kHasMask && !unmasked_.contains(passing)) {
      schedule::keep_branch();
      weights.transform_in_rows([&](float logit, int row, int column) {
        const int of_q = kOwnsKeys ? from + column : own(row);
        const int key = kOwnsKeys ? own(row) : from + column;
        const auto* mask = sequence.row_of(scores.mask, lesser(of_q, sequence.rows - 1));
        return scores.masked(logit, mask, lesser(key, sequence.keys - 1));
      });
    }
    weights.transform_in_rows([&](float logit, int row, int column) {
      return activation::exponential(logit - facts(row, column, of_columns).lse);
    });
    if (!sequence.sees_all(kOwnsKeys ? passing : owned, kOwnsKeys ? owned : passing)) {
      schedule::keep_branch();
      keep_within(weights, 0, from, [&](int row) {
        const Interval token = {own(row), own(row) + 1};
        return kOwnsKeys ? sequence.rows_that_see(token) : sequence.keys_seen_by(token);
      });
    }
    return weights;
  }

  // deltas.hip works from a result that was rounded, and over few keys that error does not average
  // out. If these are all the rows' keys, this sums the deltas anew, for both passes.
  template <int kRank> CKJIT_INLINE void refine_deltas(Logits gradients, const Logits& weights,
                                                       const Work<kRank>& work,
                                                       const Heads<float, kRank>& deltas) {
    gradients.transform_in_rows(
        [](float gradient, int, int, float weight) { return weight * gradient; }, weights);
    const auto sums = gradients.template reduce_rows<Plus>(0);
#pragma unroll
    for (int row = 0; row < Logits::kRowsOfLane; ++row) {
      of_rows_[row].delta = sums[row];
      const int own_row = schedule::opaque(own(row));
      if (own_row < work.own.end && Logits::first_column_of_lane() == 0)
        *work.sequence.row_of(deltas, own_row) = sums[row];
    }
  }

  // Turns the weights' gradients into those of the logits.
  template <class Scores>
  CKJIT_INLINE void differentiate(Logits& gradients, const Logits& weights, const Logits& capped,
                                  const Scores& scores, const RowFacts* of_columns) const {
    gradients.transform_in_rows(
        [&](float gradient, int row, int column, float weight, float logit) {
          return weight * (gradient - facts(row, column, of_columns).delta) * scores.slope(logit);
        },
        weights, capped);
  }

 private:
  CKJIT_INLINE int own(int row) const { return Logits::rows_of_lane(first_own_)[row]; }

  CKJIT_INLINE RowFacts facts(int row, int column, const RowFacts* of_columns) const {
    return kOwnsKeys ? of_columns[column] : of_rows_[row];
  }

  int first_own_;
  Interval unmasked_;
  Array<RowFacts, Logits::kRowsOfLane> of_rows_;
};

}  // namespace ckjit::attention

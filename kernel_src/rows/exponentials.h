// The sum of exp(value - greatest), which is what softmax and logsumexp measure.
#pragma once

#include "common/activations.h"
#include "common/block_reduce.h"
#include "rows/share.h"

namespace ckjit::rows {

template <class Real> struct Exponentials {
  struct State {
    Real greatest, sum;
  };

  // It starts finite, so that -inf adds 0 and not NaN.
  static CKJIT_INLINE State identity() {
    return {Real(sizeof(Real) == 4 ? -0x1.fffffep127 : -0x1.fffffffffffffp1023), 0};
  }

  static CKJIT_INLINE State merge(State a, State b) {
    const Real greatest = max_or_nan(a.greatest, b.greatest);
    return {greatest, sum_about(a, greatest) + sum_about(b, greatest)};
  }

  // With the greatest known first, each sum is scaled once.
  static CKJIT_INLINE State merge_in_wave(State state, int stride, int count) {
    const auto greater = [](Real a, Real b) { return max_or_nan(a, b); };
    const Real greatest = across_lanes(state.greatest, stride, count, greater);
    const auto plus = [](Real a, Real b) { return a + b; };
    return {greatest, across_lanes(sum_about(state, greatest), stride, count, plus)};
  }

  // each(visit) calls visit(value) for every value that is added.
  template <class Each> static CKJIT_INLINE void add(State& state, Each each) {
    Real greatest = state.greatest, sum = 0;
    each([&](Real value) { greatest = max_or_nan(greatest, value); });
    each([&](Real value) { sum += activation::exponential(value - greatest); });
    state = {greatest, sum_about(state, greatest) + sum};
  }

  template <class Tiling, class Values>
  static CKJIT_INLINE void absorb(State& state, const Share<Tiling>& mine, const Values& values) {
    add(state, [&](auto visit) { mine.for_each(visit, values); });
  }

  static CKJIT_INLINE Real log_sum_exp(State state) {
    return state.greatest == infinity() ? state.greatest : state.greatest + logarithm(state.sum);
  }

 private:
  static CKJIT_INLINE Real sum_about(State state, Real greatest) {
    return state.sum * activation::exponential(state.greatest - greatest);
  }
};

}  // namespace ckjit::rows

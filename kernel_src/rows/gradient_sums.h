// What a norm's backward pass measures of x and dy. It finds the mean as it goes, so recomputing
// the statistics costs no further pass.
#pragma once

#include "common/moments.h"

namespace ckjit::rows {

template <class Real> struct GradientSums {
  struct State {
    Moments<Real> of_x;
    Real dy, product;  // The sums of dy, and of dy * (x - of_x.mean).

    CKJIT_INLINE Real product_about(Real mean) const { return product + (of_x.mean - mean) * dy; }
  };
  static CKJIT_INLINE State identity() { return {}; }

  static CKJIT_INLINE State merge(State a, State b) {
    const auto of_x = Moments<Real>::merge(a.of_x, b.of_x);
    return {of_x, a.dy + b.dy, a.product_about(of_x.mean) + b.product_about(of_x.mean)};
  }

  // each(visit) calls visit(x, dy) at least once, and `some_x` is one of those.
  template <class Each> static CKJIT_INLINE void add(State& state, Real some_x, Each each) {
    if (state.of_x.count == 0) state.of_x.mean = some_x;
    const Real centre = state.of_x.mean;
    int added = 0;
    Real deviations = 0, squared = 0, sum = 0, product = 0;
    each([&](Real x, Real dy) {
      const Real deviation = x - centre;
      ++added;
      deviations += deviation;
      squared += deviation * deviation;
      sum += dy;
      product += dy * deviation;
    });
    state.of_x.add(added, deviations, squared);
    state.dy += sum;
    state.product += product + (centre - state.of_x.mean) * state.dy;
  }

  template <class Item, int kCount, class IndexOf>
  static CKJIT_INLINE void absorb(State& state, const Array<Item, kCount>& items, IndexOf) {
    add(state, items[0].x, [&](auto visit) {
#pragma unroll
      for (int i = 0; i < kCount; ++i) visit(items[i].x, items[i].dy);
    });
  }
};

}  // namespace ckjit::rows

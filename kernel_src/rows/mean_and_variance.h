// The operation that measures a mean and a variance together.
#pragma once

#include "common/moments.h"

namespace ckjit::rows {

template <class Total> struct MeanAndVariance {
  using State = Moments<Total>;
  static CKJIT_INLINE State identity() { return {}; }
  static CKJIT_INLINE State merge(State a, State b) { return State::merge(a, b); }

  template <class Item, int kCount, class IndexOf>
  static CKJIT_INLINE void absorb(State& state, const Array<Item, kCount>& items, IndexOf) {
    state.template add_each<kCount>([&](int i) { return convert<Total>(items[i]); });
  }
};

}  // namespace ckjit::rows

// Several plain sums that are merged together.
#pragma once

#include "common/vector.h"

namespace ckjit::rows {

template <class Real, int kCount> struct Sums {
  using State = Array<Real, kCount>;
  static CKJIT_INLINE State identity() { return {}; }
  static CKJIT_INLINE State merge(State a, State b) {
    return array_of<kCount>([&](int i) { return a[i] + b[i]; });
  }
};

}  // namespace ckjit::rows

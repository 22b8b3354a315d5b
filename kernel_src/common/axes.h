// Turns a flat index over several axes into an offset in elements.
#pragma once

#include "common/numeric.h"

namespace ckjit {

// The fastest axis comes first.
template <class Offset, int kRank> struct Axes {
  using Count = Choose<sizeof(Offset) == 4, u32, u64>;
  Count sizes[kRank];
  Offset strides[kRank];

  CKJIT_INLINE Offset offset(Count index) const {
    Offset total = 0;
#pragma unroll
    for (int axis = 0; axis < kRank - 1; ++axis) {
      const Count rest = index / sizes[axis];
      total += Offset(index - rest * sizes[axis]) * strides[axis];
      index = rest;
    }
    return total + Offset(index) * strides[kRank - 1];
  }
};

}  // namespace ckjit

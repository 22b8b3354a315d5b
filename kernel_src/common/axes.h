// Turns a flat index over several axes into offsets in several arrays. ckjit/core/axes.py packs
// these structs.
#pragma once

#include "common/vector.h"

namespace ckjit {

template <class Offset> using CountOf = Choose<sizeof(Offset) == 4, u32, u64>;

// Divides by multiplying, for dividends whose highest bit is clear.
template <class Count> struct Divisor {
  Count value, multiplier, shift;

  CKJIT_INLINE Count quotient(Count dividend) const {
    Count high;
    if constexpr (sizeof(Count) == 4) high = u64(dividend) * multiplier >> 32;
    else high = multiply_high(dividend, multiplier);
    return (high + dividend) >> shift;
  }
  CKJIT_INLINE Count remainder(Count dividend) const {
    return dividend - quotient(dividend) * value;
  }

  // The same for dividends of 31 bits, which the value must also fit in.
  CKJIT_INLINE Divisor<u32> narrowed() const {
    return {u32(value), u32(u64(multiplier - 1) >> 8 * (sizeof(Count) - 4)) + 1, u32(shift)};
  }
};

// The fastest axis comes first.
template <class Offset, int kRank, int kArrays> struct Axes {
  using Count = CountOf<Offset>;
  using Offsets = Array<Offset, kArrays>;

  struct Axis {
    Divisor<Count> size;
    Offsets strides;
  } axes[kRank];

  // Unsigned, since an index past the end may wrap. Its offsets are never used.
  CKJIT_INLINE Offsets offsets(Count index) const {
    Array<Count, kArrays> totals{};
#pragma unroll
    for (int axis = 0; axis < kRank; ++axis) {
      const Count rest = axis + 1 < kRank ? axes[axis].size.quotient(index) : 0;
      const Count along = index - rest * axes[axis].size.value;
#pragma unroll
      for (int i = 0; i < kArrays; ++i) totals[i] += along * Count(axes[axis].strides[i]);
      index = rest;
    }
    return array_of<kArrays>([&](int i) { return Offset(totals[i]); });
  }
};

}  // namespace ckjit

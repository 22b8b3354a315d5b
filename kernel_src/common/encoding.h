// Quantising: a block's scale from its largest magnitude, and each element's value from that.
#pragma once

#include "common/quantized.h"

namespace ckjit {

// For merge_in_block. A NaN stays, and so reaches the scale.
struct LargestMagnitude {
  template <class Real> static CKJIT_INLINE Real merge(Real a, Real b) { return max_or_nan(a, b); }

  template <class Real, int kCount> static CKJIT_INLINE Real of(const Array<Real, kCount>& values) {
    return fold<kCount>([&](int i) { return magnitude(values[i]); }, merge<Real>);
  }
};

template <class Value, class Scale, class Real> CKJIT_INLINE Scale scale_for(Real largest) {
  if constexpr (kSame<Value, Fp4Word>) {
    // The next power of two up, so that no element is clipped.
    const u32 bits = bit_cast<u32>(float(largest) / 6) & 0x7fffffff;
    return {u8(lesser<u32>((bits + 0x7fffff) >> 23, 255))};
  } else if constexpr (kIsFloat8<Value>) {
    const Real highest = convert<Real>(bit_cast<Value>(u8(Value::kLargest)));
    return convert<Scale>(max_or_nan(largest, Real(1e-4)) / highest);
  } else {
    return convert<Scale>(largest / (kIsPacked<Value> ? 7 : 127));
  }
}

CKJIT_INLINE float nearest_integer(float value) { return rintf(value); }
CKJIT_INLINE double nearest_integer(double value) { return rint(value); }

// To the nearest, and from a tie to an even code. A packed type gives its 4 bits.
template <class Value, class Real> CKJIT_INLINE auto encoded(Real element, Real scale) {
  const Real ratio = scale == 0 ? 0 : element / scale;
  if constexpr (kSame<Value, Fp4Word>) {
    const Real size = magnitude(ratio);
    const u32 code = (size > Real(0.25)) + (size >= Real(0.75)) + (size > Real(1.25)) +
                     (size >= Real(1.75)) + (size > Real(2.5)) + (size >= Real(3.5)) + (size > 5);
    return code | (ratio < 0) << 3;
  } else if constexpr (kSame<Value, Int4Word>) {
    return u32(saturated<i4>(nearest_integer(ratio)) + kImpliedZero<Value>);
  } else {
    return convert<Value>(kIsFloat<Value> ? ratio : nearest_integer(ratio));
  }
}

// The values, or the one word, of code(0), code(1), ...
template <class Value, int kCount, class Code> CKJIT_INLINE auto packed(Code code) {
  if constexpr (kIsPacked<Value>) {
    static_assert(kCount == kCodesInWord);
    const auto placed = [&](int i) { return code(i) << shift_of_code(i); };
    return Vector<Value, 1>{fold<kCount>(placed, [](u32 a, u32 b) { return a | b; })};
  } else {
    return Vector<Value, kCount>::pack(array_of<kCount>(code));
  }
}

}  // namespace ckjit

// The 8-bit floating-point types, converted in plain arithmetic so that each works on every chip.
#pragma once

#include "arch/platform.h"

namespace ckjit {

// An FNUZ type has no infinity and no -0, whose code is its NaN, and its exponents are one lower.
// Of OCP's, e5m2 is like IEEE's types, and e4m3 has only its highest code for NaN.
template <int kMantissaBits, bool kFnuz> struct Float8 {
  static constexpr int kBias = (1 << (6 - kMantissaBits)) - 1 + kFnuz, kShift = 23 - kMantissaBits;
  static constexpr bool kHasInfinity = !kFnuz && kMantissaBits == 2;
  static constexpr u32 kLargest = kFnuz ? 0x7f : kHasInfinity ? 0x7b : 0x7e;
  static constexpr u32 kRebias = (127 - kBias) << 23;

  u8 bits;
  Float8() = default;

  // To nearest even. What is too large gives the largest number.
  CKJIT_INLINE Float8(float value) {
    const u32 sign = bit_cast<u32>(value) >> 24 & 0x80, size = bit_cast<u32>(value) & 0x7fffffff;
    u32 code;
    if (size < kRebias + (1 << 23)) {
      // Floats beside this one are spaced as the subnormals are, so the addition does the rounding.
      constexpr u32 kSpacer = kRebias + ((kShift + 1) << 23);
      code = bit_cast<u32>(bit_cast<float>(size) + bit_cast<float>(u32(kSpacer))) - kSpacer;
    } else {
      code = (size - kRebias + (1 << (kShift - 1)) - 1 + (size >> kShift & 1)) >> kShift;
    }
    if (code > kLargest) code = kLargest + (kHasInfinity && size == 0x7f800000);
    bits = value != value ? (kFnuz ? 0x80 : 0x7f) : kFnuz && code == 0 ? 0 : sign | code;
  }

  CKJIT_INLINE operator float() const {
    const u32 code = bits & 0x7f, sign = u32(bits & 0x80) << 24;
    // Scaling, where adding to the exponent would not, also normalises a subnormal.
    const float size =
        bit_cast<float>(sign | code << kShift) * bit_cast<float>(kRebias + (127u << 23));
    if (kFnuz) return bits == 0x80 ? bit_cast<float>(0x7fc00000u) : size;
    const bool is_infinite = kHasInfinity && code == kLargest + 1;
    return code > kLargest ? bit_cast<float>(sign | (is_infinite ? 0x7f800000 : 0x7fc00000)) : size;
  }
};

using e4m3fn = Float8<3, false>;
using e5m2 = Float8<2, false>;
using e4m3fnuz = Float8<3, true>;
using e5m2fnuz = Float8<2, true>;

template <class Number> inline constexpr bool kIsFloat8 = false;
template <int kBits, bool kFnuz> inline constexpr bool kIsFloat8<Float8<kBits, kFnuz>> = true;

}  // namespace ckjit

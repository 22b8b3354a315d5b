// The 16-bit floating-point types. They store; arithmetic on them is done in float.
#pragma once

#include "arch/platform.h"

namespace ckjit {

struct f16 {
  u16 bits;
  f16() = default;
  CKJIT_INLINE f16(float value) : bits(float_to_half(value)) {}
  CKJIT_INLINE operator float() const { return half_to_float(bits); }
};

struct bf16 {
  u16 bits;
  bf16() = default;
  CKJIT_INLINE bf16(float value) : bits(float_to_bfloat(value)) {}
  CKJIT_INLINE operator float() const { return bit_cast<float>(u32(bits) << 16); }
};

template <class To, class From> CKJIT_INLINE To convert(From value) {
  if constexpr (kSame<To, From>) return value;
  else return To(float(value));
}

CKJIT_INLINE float infinity() { return bit_cast<float>(0x7f800000u); }

template <class Number> CKJIT_INLINE Number lesser(Number a, Number b) { return b < a ? b : a; }

}  // namespace ckjit

// The narrow number types, and conversions between all types. Narrow types only store: arithmetic
// on them is done in float or int.
#pragma once

#include "common/float8.h"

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

// The low half of a byte, as ml_dtypes stores it.
struct i4 {
  u8 bits;
  i4() = default;
  CKJIT_INLINE i4(int value) : bits(value & 15) {}
  CKJIT_INLINE operator int() const { return i32(u32(bits) << 28) >> 28; }
};

template <class Number> inline constexpr bool kIsFloat =
    kSame<Number, f16> || kSame<Number, bf16> || kSame<Number, float> || kSame<Number, double> ||
    kIsFloat8<Number>;

template <class Number> using Widened =
    Choose<(sizeof(Number) >= 4), Number, Choose<kIsFloat<Number>, float, int>>;

template <class Number> inline constexpr bool kIsNarrowFloat =
    kIsFloat<Number> && sizeof(Number) < 4;

#define CKJIT_ASSIGNMENT(assignment, operation)                                                   \
  template <class Narrow, class Number>                                                           \
  CKJIT_INLINE OnlyIf<kIsNarrowFloat<Narrow>, Narrow&> operator assignment(Narrow& a, Number b) { \
    return a = Narrow(float(a) operation b);                                                      \
  }
CKJIT_ASSIGNMENT(+=, +)
CKJIT_ASSIGNMENT(-=, -)
CKJIT_ASSIGNMENT(*=, *)
CKJIT_ASSIGNMENT(/=, /)
#undef CKJIT_ASSIGNMENT

// What products of it are summed in.
template <class Number> using SumOf = Widened<Number>;

template <class Integer> struct Range {
  static constexpr bool kSigned = Integer(-1) < 0;
  static constexpr u64 kHighest = ~u64(0) >> (64 - 8 * sizeof(Integer) + kSigned);
  static constexpr i64 kLowest = kSigned ? -i64(kHighest) - 1 : 0;
};
template <> struct Range<i4> {
  static constexpr u64 kHighest = 7;
  static constexpr i64 kLowest = -8;
};

// Cuts off a fraction, gives 0 for NaN, and stops at the ends of the type.
template <class Integer, class From> CKJIT_INLINE Widened<Integer> saturated(From value) {
  constexpr u64 kHighest = Range<Integer>::kHighest;
  constexpr i64 kLowest = Range<Integer>::kLowest;
  if constexpr (kIsFloat<From>) {
    if (value != value) return 0;
    if (value >= From(kHighest)) return kHighest;
    if (value <= From(kLowest)) return kLowest;
  } else if (value > 0 ? u64(value) > kHighest : i64(value) < kLowest) {
    return value > 0 ? Widened<Integer>(kHighest) : Widened<Integer>(kLowest);
  }
  return Widened<Integer>(value);
}

template <class To, class From> CKJIT_INLINE To convert(From value) {
  if constexpr (kSame<To, From>) return value;
  else if constexpr (kSame<To, bool>) return Widened<From>(value) != 0;
  else if constexpr (kIsFloat<To>) return To(Widened<To>(Widened<From>(value)));
  else return To(saturated<To>(Widened<From>(value)));
}

CKJIT_INLINE float infinity() { return bit_cast<float>(0x7f800000u); }
CKJIT_INLINE float not_a_number() { return bit_cast<float>(0x7fc00000u); }

template <class Number> CKJIT_INLINE Number lesser(Number a, Number b) { return b < a ? b : a; }

// With these, one template serves float and double.
CKJIT_INLINE double reciprocal(double value) { return 1 / value; }
CKJIT_INLINE double inverse_root(double value) { return 1 / sqrt(value); }
CKJIT_INLINE double max_or_nan(double a, double b) { return a > b || a != a ? a : b; }
CKJIT_INLINE float max_of_numbers(float a, float b) { return fmaxf(a, b); }
CKJIT_INLINE double max_of_numbers(double a, double b) { return fmax(a, b); }
CKJIT_INLINE float magnitude(float value) { return fabsf(value); }
CKJIT_INLINE double magnitude(double value) { return fabs(value); }
CKJIT_INLINE float logarithm(float value) { return logf(value); }
CKJIT_INLINE double logarithm(double value) { return log(value); }
CKJIT_INLINE float square_root(float value) { return sqrtf(value); }
CKJIT_INLINE double square_root(double value) { return sqrt(value); }

}  // namespace ckjit

// The usual names of C's headers and of HIP, of which each compiler has only some. None is a macro,
// so a parameter may shadow it. Each is left out if it is a macro already, which is how
// ckjit/jit/source.py hides those that a template declares for itself.
#pragma once

#include "common/numeric.h"

namespace ckjit {

// Where a compiler has int64_t already, ours must be the same type.
#if defined(CKJIT_CPU)
using Int64 = long;
using UInt64 = unsigned long;
#else
using Int64 = i64;
using UInt64 = u64;
#endif

// The type of a + b, for numbers of two types that the compiler has no overload for.
#if defined(CKJIT_NVIDIA)
template <class A, class B> inline constexpr bool kLacksOverload = !kSame<A, B>;
#elif defined(CKJIT_AMD)
template <class A, class B> inline constexpr bool kLacksOverload =
    !kSame<A, B> && (kIsNarrowFloat<A> || kIsNarrowFloat<B>);
#else
template <class A, class B> inline constexpr bool kLacksOverload = false;
#endif
template <class A, class B> using Mixed = OnlyIf<kLacksOverload<A, B>, decltype(A() + B())>;

}  // namespace ckjit

#ifndef int8_t
typedef signed char int8_t;
#endif
#ifndef int16_t
typedef short int16_t;
#endif
#ifndef int32_t
typedef int int32_t;
#endif
#ifndef int64_t
typedef ckjit::Int64 int64_t;
#endif
#ifndef uint8_t
typedef unsigned char uint8_t;
#endif
#ifndef uint16_t
typedef unsigned short uint16_t;
#endif
#ifndef uint32_t
typedef unsigned uint32_t;
#endif
#ifndef uint64_t
typedef ckjit::UInt64 uint64_t;
#endif
#ifndef uint
typedef unsigned uint;
#endif
#ifndef intptr_t
typedef long intptr_t;
#endif
#ifndef uintptr_t
typedef unsigned long uintptr_t;
#endif
#ifndef ptrdiff_t
typedef long ptrdiff_t;
#endif

#ifndef INFINITY
constexpr float INFINITY = __builtin_bit_cast(float, 0x7f800000);
#endif
#ifndef NAN
constexpr float NAN = __builtin_bit_cast(float, 0x7fc00000);
#endif
#ifndef HUGE_VALF
constexpr float HUGE_VALF = __builtin_bit_cast(float, 0x7f800000);
#endif
#ifndef HUGE_VAL
constexpr double HUGE_VAL = __builtin_bit_cast(float, 0x7f800000);
#endif
#ifndef FLT_MAX
constexpr float FLT_MAX = 0x1.fffffep127f;
#endif
#ifndef FLT_MIN
constexpr float FLT_MIN = 0x1p-126f;
#endif
#ifndef FLT_EPSILON
constexpr float FLT_EPSILON = 0x1p-23f;
#endif
#ifndef DBL_MAX
constexpr double DBL_MAX = 0x1.fffffffffffffp1023;
#endif
#ifndef DBL_MIN
constexpr double DBL_MIN = 0x1p-1022;
#endif
#ifndef DBL_EPSILON
constexpr double DBL_EPSILON = 0x1p-52;
#endif
#ifndef INT_MAX
constexpr int INT_MAX = 0x7fffffff;
#endif
#ifndef INT_MIN
constexpr int INT_MIN = -0x7fffffff - 1;
#endif
#ifndef UINT_MAX
constexpr unsigned UINT_MAX = ~0u;
#endif
#ifndef M_PI
constexpr double M_PI = 3.14159265358979323846;
#endif
#ifndef M_E
constexpr double M_E = 2.71828182845904523536;
#endif
#ifndef M_SQRT2
constexpr double M_SQRT2 = 1.41421356237309504880;
#endif
#ifndef M_SQRT1_2
constexpr double M_SQRT1_2 = 0.70710678118654752440;
#endif
#ifndef M_LN2
constexpr double M_LN2 = 0.69314718055994530942;
#endif
#ifndef M_LN10
constexpr double M_LN10 = 2.30258509299404568402;
#endif
#ifndef M_LOG2E
constexpr double M_LOG2E = 1.44269504088896340736;
#endif
#ifndef M_2_SQRTPI
constexpr double M_2_SQRTPI = 1.12837916709551257390;
#endif

#define CKJIT_OF_MIXED_TYPES(name)                                             \
  template <class A, class B> CKJIT_INLINE ckjit::Mixed<A, B> name(A a, B b) { \
    return name(ckjit::Mixed<A, B>(a), ckjit::Mixed<A, B>(b));                 \
  }
#ifndef max
CKJIT_OF_MIXED_TYPES(max)
#endif
#ifndef min
CKJIT_OF_MIXED_TYPES(min)
#endif

#if defined(CKJIT_NVIDIA)
#include "arch/nvidia_math.h"
#elif defined(CKJIT_CPU)
#include "arch/cpu_math.h"
#endif

// Fixed-width integers and compile-time helpers. The run-time compilers have no standard library.
#pragma once

#define CKJIT_INLINE __device__ __forceinline__

namespace ckjit {

using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned int;
using u64 = unsigned long long;
using i32 = int;
using i64 = long long;

template <class A, class B> inline constexpr bool kSame = false;
template <class A> inline constexpr bool kSame<A, A> = true;

template <bool kCondition, class Then, class Else> struct Choice {
  using Type = Then;
};
template <class Then, class Else> struct Choice<false, Then, Else> {
  using Type = Else;
};
template <bool kCondition, class Then, class Else> using Choose =
    typename Choice<kCondition, Then, Else>::Type;

// The Type, in an overload that exists only where the condition holds.
template <bool kCondition, class Then> struct Enabling {};
template <class Then> struct Enabling<true, Then> {
  using Type = Then;
};
template <bool kCondition, class Type> using OnlyIf = typename Enabling<kCondition, Type>::Type;

template <int kA, int kB> inline constexpr int kMin = kA < kB ? kA : kB;
template <int kA, int kB> inline constexpr int kMax = kA > kB ? kA : kB;
template <int kValue> inline constexpr int kPowerOfTwoFactor = kValue & -kValue;

}  // namespace ckjit

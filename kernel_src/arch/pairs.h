// Arithmetic on two 16-bit floats in one register. The cpu multiplies floats, and has none.
#pragma once

#include "common/vector.h"

namespace ckjit {

// x * factor + addend in each half. The result must be exact, since rounding differs by platform.
template <class Half> CKJIT_INLINE u32 fma_pairs(u32 x, u32 factor, u32 addend);

// Bytes 2 * pair and 2 * pair + 1 of a word, each in the low bits of a half.
template <class Word> CKJIT_INLINE u32 spread_bytes(Word word, int pair);

// (word & mask) | bits. Given two constants, NVIDIA's compiler would take two instructions.
CKJIT_INLINE u32 masked_with(u32 word, u32 mask, u32 bits) {
#if defined(CKJIT_NVIDIA)
  asm("lop3.b32 %0, %0, %1, %2, 0xea;" : "+r"(word) : "r"(mask), "r"(bits));
  return word;
#else
  return word & mask | bits;
#endif
}

// Two floats that a bf16 holds exactly. Only AMD needs it.
template <class Number> CKJIT_INLINE u32 as_bfloat_pair(Number low, Number high);

// Without it, fma_pairs goes by way of floats.
#if defined(CKJIT_NVIDIA)
template <class Half> inline constexpr bool kHasPairArithmetic = true;
#else
template <class Half> inline constexpr bool kHasPairArithmetic = kSame<Half, f16>;
#endif

// Two of OCP's e4m3, on a chip with kConvertsFloat8.
template <class Half> CKJIT_INLINE u32 e4m3_pair(u16 bytes);

#if defined(CKJIT_NVIDIA) && __CUDA_ARCH__ >= 890

inline constexpr bool kConvertsFloat8 = true;

template <class Half> CKJIT_INLINE u32 e4m3_pair(u16 bytes) {
  u32 halves;
  asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(halves) : "h"(bytes));
  if constexpr (kSame<Half, f16>) return halves;
  const auto widened = [](u16 half) { return bit_cast<u32>(half_to_float(half)); };
  return __byte_perm(widened(halves), widened(halves >> 16), 0x7632);
}

#else
inline constexpr bool kConvertsFloat8 = false;
#endif

#if defined(CKJIT_NVIDIA)

template <class Half> CKJIT_INLINE u32 fma_pairs(u32 x, u32 factor, u32 addend) {
#define CKJIT_FMA(type) asm("fma.rn." type " %0, %0, %1, %2;" : "+r"(x) : "r"(factor), "r"(addend))
  if constexpr (kSame<Half, f16>) CKJIT_FMA("f16x2");
  else CKJIT_FMA("bf16x2");
#undef CKJIT_FMA
  return x;
}

template <class Word> CKJIT_INLINE u32 spread_bytes(Word word, int pair) {
  return __byte_perm(word, 0, pair ? 0x4342 : 0x4140);
}

#elif defined(CKJIT_AMD)

template <class Number> CKJIT_INLINE u32 as_bfloat_pair(Number low, Number high) {
  return __builtin_amdgcn_perm(bit_cast<u32>(high), bit_cast<u32>(low), 0x07060302);
}

// For an operand, not a result. bf16's ties go away from zero, which takes a fifth of the work.
template <class Half> CKJIT_INLINE u32 rounded_pair(float low, float high) {
  const auto raised = [](float value) { return bit_cast<u32>(value) + 0x8000; };
  if constexpr (kSame<Half, f16>) return bit_cast<u32>(Array<Half, 2>{{low, high}});
  else return as_bfloat_pair(raised(low), raised(high));
}

template <class Half> CKJIT_INLINE u32 fma_pairs(u32 x, u32 factor, u32 addend) {
  if constexpr (kSame<Half, f16>) {
    using Pair = Native<_Float16, 2>;
    return bit_cast<u32>(bit_cast<Pair>(x) * bit_cast<Pair>(factor) + bit_cast<Pair>(addend));
  } else {
    const auto sum = [&](int i) {
      const auto half = [&](u32 pair) {
        return bit_cast<float>(i ? pair & 0xffff0000 : pair << 16);
      };
      return half(x) * half(factor) + half(addend);
    };
    return as_bfloat_pair(sum(0), sum(1));
  }
}

template <class Word> CKJIT_INLINE u32 spread_bytes(Word word, int pair) {
  return __builtin_amdgcn_perm(0, word, pair ? 0x0c030c02 : 0x0c010c00);
}

#endif

}  // namespace ckjit

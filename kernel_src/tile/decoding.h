// Turns quantised values, less their zero, into operands of a matrix instruction. This is exact:
// the scales go on the sums.
#pragma once

#include "arch/pairs.h"
#include "arch/schedule.h"
#include "common/quantized.h"

namespace ckjit::tile {

// When the sums are scaled: never, once, or after each block of k. Or else the weights are, and are
// rounded to the operands' type.
enum Scaling { kUnscaled, kAtEnd, kEachBlock, kInWeights };

// gfx942 multiplies only FNUZ, in which the bytes of OCP's e4m3 mean half as much.
template <class Operand, class Value> inline constexpr bool kIsHalved =
    kSame<Operand, e4m3fnuz> && kSame<Value, e4m3fn>;

// FNUZ has its NaN where OCP has -0, and a number where OCP has NaN.
CKJIT_INLINE u32 as_fnuz(u32 four) {
  const u32 size = four & 0x7f7f7f7f, nan = size + 0x01010101 & 0x80808080;
  const u32 signed_unless_zero = four & (size + 0x7f7f7f7f | 0x7f7f7f7f);
  return signed_unless_zero & ~(nan - (nan >> 7)) | nan;
}

// Each function gives two neighbours, by moving their bits into a 16-bit float's.
template <class Half> struct PairDecoder {
  static constexpr u32 kBoth = 0x10001, kMantissa = kSame<Half, f16> ? 10 : 7;
  static constexpr u32 kBias = kSame<Half, f16> ? 15 : 127, kSign = 0x8000 * kBoth;
  static constexpr u32 kOne = (kBias << kMantissa) * kBoth;
  // The power of two from which the mantissa counts in ones.
  static constexpr u32 kCounting = (kBias + kMantissa << kMantissa) * kBoth;

  static CKJIT_INLINE u32 int4(u32 word, int pair, float zero) {
    if constexpr (kHasPairArithmetic<Half>) {
      const u32 offset = Half(-(zero + (1 << kMantissa))).bits * kBoth;
      return fma_pairs<Half>(masked_with(word >> 4 * pair, 15 * kBoth, kCounting), kOne, offset);
    } else {
      // A byte becomes a float in one instruction, unless the compiler knows more of it.
      zero = bit_cast<float>(schedule::hidden(bit_cast<u32>(zero)));
      const u32 bytes = schedule::hidden(word >> pair % 2 * 4 & 0x0f0f0f0f) >> pair / 2 * 8;
      return as_bfloat_pair<Widened<Half>>(u8(bytes) - zero, u8(bytes >> 16) - zero);
    }
  }

  static CKJIT_INLINE u32 fp4(u32 word, int pair) {
    const u32 codes = word >> 4 * pair;
    return rebiased<1>((codes & 7 * kBoth) << (kMantissa - 1) | codes << 12 & kSign);
  }

  static CKJIT_INLINE u32 e4m3(u32 word, int pair) {
    if constexpr (kConvertsFloat8) return e4m3_pair<Half>(word >> 16 * pair);
    const u32 bytes = spread_bytes(word, pair), size = bytes & 0x7f * kBoth;
    const u32 nan = (size + kBoth & 0x80 * kBoth) * 0xf0;
    return rebiased<7>(size << (kMantissa - 3) | nan | bytes << 8 & kSign);
  }

  static CKJIT_INLINE u32 int8(u32 word, int pair) {
    using Byte = signed char;
    if constexpr (kHasPairArithmetic<Half>) {
      // The low seven bits, less the 128 that the highest stands for.
      const u32 bytes = spread_bytes(word, pair);
      return fma_pairs<Half>(masked_with(bytes, 0x80 * kBoth, kCounting), kOne | kSign,
                             masked_with(bytes, 0x7f * kBoth, kCounting));
    } else {
      const auto value = [&](int i) -> Widened<Half> { return Byte(word >> 8 * (2 * pair + i)); };
      return as_bfloat_pair(value(0), value(1));
    }
  }

 private:
  // A product, where adding to the exponent would not, also normalises a subnormal.
  template <u32 kOwnBias> static CKJIT_INLINE u32 rebiased(u32 bits) {
    return fma_pairs<Half>(bits, (2 * kBias - kOwnBias << kMantissa) * kBoth, kSign);
  }
};

// The address counts only if the stack has zeros.
template <class Stack> CKJIT_INLINE float zero_at(const typename Stack::Zero* zero) {
  if constexpr (kGiven<typename Stack::Zero>) return convert<float>(*zero);
  else return kImpliedZero<typename Stack::Value>;
}

template <class Operand, bool kHasZero, class Value, int kCount>
CKJIT_INLINE Array<Operand, kCount * kCodesIn<Value>> decoded(const Vector<Value, kCount>& values,
                                                              float zero) {
  constexpr int kCodes = kCount * kCodesIn<Value>;
  constexpr bool kToHalf = kSame<Operand, f16> || kSame<Operand, bf16>;
  constexpr bool kIsKnownByte = kSame<Value, e4m3fn> || kSame<Value, signed char>;
  using Result = Array<Operand, kCodes>;
  using Words = Array<u32, sizeof(values) / 4>;
  if constexpr (kSame<Operand, Value> && !kHasZero) {
    return values.unpack();
  } else if constexpr (kIsHalved<Operand, Value>) {
    return bit_cast<Result>(
        array_of<kCount / 4>([&](int i) { return as_fnuz(bit_cast<Words>(values)[i]); }));
  } else if constexpr (kToHalf && (kIsPacked<Value> || (kIsKnownByte && !kHasZero))) {
    using Decoder = PairDecoder<Operand>;
    const auto words = bit_cast<Words>(values);
    return bit_cast<Result>(array_of<kCodes / 2>([&](int i) {
      if constexpr (kSame<Value, Int4Word>) return Decoder::int4(words[i / 4], i % 4, zero);
      else if constexpr (kSame<Value, Fp4Word>) return Decoder::fp4(words[i / 4], i % 4);
      else if constexpr (kSame<Value, e4m3fn>) return Decoder::e4m3(words[i / 2], i % 2);
      else return Decoder::int8(words[i / 2], i % 2);
    }));
  } else {
    const auto each = values.unpack();
    return array_of<kCodes>([&](int i) {
      if constexpr (kIsPacked<Value>) return convert<Operand>(each[i / 8][i % 8] - zero);
      else if constexpr (kHasZero) return convert<Operand>(convert<float>(each[i]) - zero);
      else return convert<Operand>(each[i]);
    });
  }
}

}  // namespace ckjit::tile

// Quantised matrices, whose elements are (value - zero) * scale. ckjit/quantization/stored.py packs
// the struct.
//
// Codes of 4 bits lie eight to a word, in the order 0, 2, 4, 6, 1, 3, 5, 7 from the low bits. One
// mask then leaves two neighbours in the halves of a register. A row is whole vectors of 32 codes.
#pragma once

#include "common/matrices.h"
#include "common/optional.h"

namespace ckjit {

inline constexpr int kCodesInWord = 8;

CKJIT_INLINE u32 shift_of_code(u32 index) { return index / 2 % 4 * 4 + index % 2 * 16; }

// Integers from 0 to 15.
struct Int4Word {
  u32 bits;
  CKJIT_INLINE float operator[](u32 index) const { return bits >> shift_of_code(index) & 15; }
};

// Floats with a sign, two bits of exponent and one of mantissa.
struct Fp4Word {
  u32 bits;
  CKJIT_INLINE float operator[](u32 index) const {
    const u32 code = bits >> shift_of_code(index);
    return bit_cast<float>((code & 8) << 28 | (code & 7) << 22) * 0x1p126f;
  }
};

// 2^(bits - 127). The highest code is NaN.
struct e8m0 {
  u8 bits;
};

template <class Value> inline constexpr bool kIsPacked =
    kSame<Value, Int4Word> || kSame<Value, Fp4Word>;
template <class Value> inline constexpr int kCodesIn = kIsPacked<Value> ? kCodesInWord : 1;
template <class Value> inline constexpr int kImpliedZero = kSame<Value, Int4Word> ? 8 : 0;

template <class Real, class Scale> CKJIT_INLINE Real scale_as(Scale scale) {
  if constexpr (kSame<Scale, e8m0>) {
    const bool is_at_an_end = scale.bits == 0 || scale.bits == 255;
    return bit_cast<float>(u32(scale.bits) << 23 | u32(is_at_an_end) << 22);
  } else {
    return convert<Real>(scale);
  }
}

// A stack of them. With no Scale it is a plain one.
//
// Codes are packed along the rows, or with kTurned down the columns. With kHasPositions, an array
// tells where along that axis each element is stored.
template <class ValueType, class ScaleType, class ZeroType, int kRank, bool kTurned,
          bool kHasPositions>
struct QuantizedStack {
  using Value = ValueType;
  using Scale = ScaleType;
  using Zero = ZeroType;
  using At = Place<kRank>;

  Matrices<Value, kRank> values;
  Matrices<Scale, kRank> scales;
  Matrices<Zero, kRank> zeros;
  Divisor<u64> block_rows, block_columns;
  const i32* positions;
  i64 position_step;
  u64 stored_length;

  CKJIT_INLINE At block_of(const At& at) const {
    return {at.batch, i64(block_rows.quotient(at.row)), i64(block_columns.quotient(at.column))};
  }

  // The address of a value, or of its word.
  CKJIT_INLINE Value* address(At at) const {
    (kTurned ? at.row : at.column) = u64(kTurned ? at.row : at.column) / kCodesIn<Value>;
    return values.at(at);
  }

  CKJIT_INLINE i64 position_of(i64 index) const {
    return lesser<u64>(positions[index * position_step], stored_length - 1);
  }

  template <class Real> CKJIT_INLINE Real element(At at) const {
    i64& along = kTurned ? at.row : at.column;
    if constexpr (kHasPositions) along = position_of(along);
    return widened<Real>(Array<Value, 1>{{*address(at)}}, at, along)[0];
  }

  // Eight from one block, whose values are one aligned vector of a row.
  template <class Real> CKJIT_INLINE Array<Real, kCodesInWord> run(const At& at) const {
    static_assert(!kTurned && !kHasPositions);
    const auto loaded = Vector<Value, kCodesInWord / kCodesIn<Value>>::load(address(at));
    return widened<Real, kCodesInWord>(loaded.unpack(), at, 0);
  }

 private:
  template <class Real, int kCount = 1, class Loaded>
  CKJIT_INLINE Array<Real, kCount> widened(const Loaded& loaded, const At& at, u32 first) const {
    Real scale = 1, zero = kImpliedZero<Value>;
    if constexpr (kGiven<Scale>) scale = scale_as<Real>(*scales.at(block_of(at)));
    if constexpr (kGiven<Zero>) zero = convert<Real>(*zeros.at(block_of(at)));
    return array_of<kCount>([&](int i) -> Real {
      if constexpr (kIsPacked<Value>) return (loaded[0][first + i] - zero) * scale;
      else return (convert<Real>(loaded[i]) - zero) * scale;
    });
  }
};

}  // namespace ckjit

// How an operand lies in global memory, and so how a kernel loads it.
#pragma once

#include "common/vector.h"

namespace ckjit::tile {

enum Access {
  kAligned,    // In vectors. Lines are contiguous, and start on multiples of 16 bytes.
  kUnaligned,  // In vectors, each shifted out of two aligned ones. Lines are contiguous.
  kAnyStrides  // Element by element.
};

// A block's part of an operand, as rows (of M for A, of N for B) by k. Strides are in elements.
// Aligned lines must be whole vectors, or padded with zeros.
template <class Type, bool kLinesAlongK, Access kHow> struct GlobalOperand {
  using Element = Type;
  static constexpr bool kAlongK = kLinesAlongK, kIsGathered = false;
  static constexpr Access kAccess = kHow;
  static constexpr int kWidth = kAccess == kAnyStrides ? 1 : kVectorWidth<Element>;

  const Element* origin;
  i64 row_stride, k_stride;
  int rows;

  CKJIT_INLINE i64 row_bytes() const { return row_stride * i64(sizeof(Element)); }
  CKJIT_INLINE i64 k_bytes() const {
    return (kAlongK && kWidth > 1 ? 1 : k_stride) * i64(sizeof(Element));
  }

  // Rows past the edge repeat the last ones. They only feed results that are never stored, so a
  // main loop needs no guard.
  CKJIT_INLINE int clamped(int row) const {
    constexpr int kTogether = kAlongK ? 1 : kWidth;
    return lesser(row, (rows - 1) / kTogether * kTogether);
  }
};

// One of a few nearly equal parts of some work.
struct Share {
  int part = 0, parts = 1;

  CKJIT_INLINE bool has(int item, int items) const { return item * parts / items == part; }
  CKJIT_INLINE bool is_last() const { return part + 1 == parts; }
};

}  // namespace ckjit::tile

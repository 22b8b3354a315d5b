// For 16-bit arrays whose neighbours belong to different rows. Eight lanes that have adjacent rows
// each move one column of them all, as a vector, and trade elements.
#pragma once

#include "common/vector.h"

namespace ckjit::rows {

inline constexpr int kRowsInVector = 8;

// Of kRows adjacent rows, a lane has one. The lanes that trade lie kGap apart, so that neighbours
// move neighbouring vectors.
template <int kRows> struct AcrossRows {
  static constexpr int kGap = kMax<1, kRows / kRowsInVector>;

  static CKJIT_INLINE int row_in_vector() { return threadIdx.x / kGap % kRowsInVector; }
  static CKJIT_INLINE int row() { return threadIdx.x % kGap * kRowsInVector + row_in_vector(); }

  // Element i of trader j becomes element j of trader i. The whole wave must come.
  template <class Element>
  static CKJIT_INLINE auto transposed(Vector<Element, kRowsInVector> vector) {
    auto words = bit_cast<Array<u32, 4>>(vector.bits);
#pragma unroll
    for (int gap = 2; gap > 0; gap /= 2) {
      const bool is_upper = row_in_vector() & 2 * gap;
#pragma unroll
      for (int low = 0; low < 4; ++low) {
        if (low & gap) continue;
        const u32 first = words[low], second = words[low + gap];
        const u32 traded = shuffle_xor(is_upper ? first : second, 2 * gap * kGap);
        words[low] = is_upper ? traded : first;
        words[low + gap] = is_upper ? second : traded;
      }
    }
    const bool is_odd = row_in_vector() & 1;
    const auto word = [&](int i) {
      const u32 own = words[i], other = shuffle_xor(own, kGap);
      return is_odd ? (own & 0xffff0000) | other >> 16 : (own & 0xffff) | other << 16;
    };
    return Vector<Element, kRowsInVector>{Bits128{word(0), word(1), word(2), word(3)}};
  }
};

}  // namespace ckjit::rows

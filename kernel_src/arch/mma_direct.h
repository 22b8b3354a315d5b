// The 16 x 16 matrix instruction, for operands that come straight from global memory.
//
// A lane gives kDepth consecutive k of each of its kRows rows, and kGroups lanes share a row. Which
// k a group has does not matter, as long as A and B agree.
#pragma once

#include "arch/mma.h"

namespace ckjit {

template <class Element> struct DirectMma {
#if defined(CKJIT_NVIDIA)
  static constexpr int kRows = 2, kGroups = 4, kDepth = kVectorWidth<Element>;
  static CKJIT_INLINE int row(int lane, int i) { return lane / kGroups + 8 * i; }
  static CKJIT_INLINE int group(int lane) { return lane % kGroups; }
#else
#if defined(__GFX11__)
  static constexpr int kRows = 1, kGroups = 1, kDepth = 2 * kVectorWidth<Element>;
#else
  static constexpr int kRows = 1, kGroups = kWaveSize / 16, kDepth = kVectorWidth<Element>;
#endif
  static CKJIT_INLINE int row(int lane, int) { return lane % 16; }
  static CKJIT_INLINE int group(int lane) { return lane / 16 % kGroups; }
#endif

  // NVIDIA's instructions for narrow types take half of a lane's vector.
  static constexpr int kHalves = kRows == 2 && sizeof(Element) <= 4 ? 2 : 1;
  using Mma = MatrixMma<Element, 16, 16, kGroups * kDepth / kHalves>;
  using Fragment = Array<Vector<Element, kDepth>, kRows>;

  static CKJIT_INLINE void multiply(typename Mma::Accumulator& total, const Fragment& a,
                                    const Fragment& b) {
    if constexpr (kHalves == 2) {
      const auto x = bit_cast<Array<u32, 8>>(a), y = bit_cast<Array<u32, 8>>(b);
#pragma unroll
      for (int i = 0; i < 4; i += 2) {
        Mma::multiply(total, {{x[i], x[i + 4], x[i + 1], x[i + 5]}},
                      {{y[i], y[i + 1], y[i + 4], y[i + 5]}});
      }
    } else {
      Mma::multiply(total, bit_cast<typename Mma::FragmentA>(a),
                    bit_cast<typename Mma::FragmentB>(b));
    }
  }
};

}  // namespace ckjit

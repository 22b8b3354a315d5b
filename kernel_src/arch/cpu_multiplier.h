// The cpu's product of packed operands, a few rows at a time in vector registers.
//
// b is a panel of kColumns. With kDots each column is a line like those of a, padded with zeros to
// whole vectors, and vectors run along k. Otherwise b[k][column], and they run along the columns.
#pragma once

#include "common/vector.h"

namespace ckjit::cpu {

template <class Number, int kBytes> struct Simd {
  typedef Number Type __attribute__((vector_size(kBytes), aligned(sizeof(Number)), may_alias));
};

template <class Real, int kBytes, bool kDots> struct Multiplier {
  using Lanes = typename Simd<Real, kBytes>::Type;
  static constexpr int kLanes = kBytes / sizeof(Real);
  // As many sums as the vector registers hold: 32 of them with 64 bytes, and otherwise 16.
  static constexpr int kMostRows = kDots ? 4 : kBytes == 64 ? 12 : 6;
  static constexpr int kVectors = kDots && kBytes == 64 ? 4 : 2;
  static constexpr int kColumns = kDots ? kVectors : kVectors * kLanes;

  // Adds the products of rows of a, from `row` on, to kColumns of c.
  template <int kRows = kMostRows, int kPitch, class Row>
  static CKJIT_INLINE void add(const Real (*a)[kPitch], const Real* b, Row* c, int column, int rows,
                               int depth, int row = 0) {
    for (; row + kRows <= rows; row += kRows) {
      Lanes sums[kRows][kVectors] = {};
      for (int k = 0; k < depth; k += kDots ? kLanes : 1) {
#pragma GCC unroll 24
        for (int i = 0; i < kRows * kVectors; ++i) {
          const Real* of_a = a[row + i / kVectors] + k;
          const int n = i % kVectors;
          if constexpr (kDots) sums[i / kVectors][n] += at(of_a) * at(b + n * kPitch + k);
          else sums[i / kVectors][n] += *of_a * at(b + k * kColumns + n * kLanes);
        }
      }
#pragma GCC unroll 24
      for (int i = 0; i < kRows * kVectors; ++i) {
        add_to(c[row + i / kVectors] + column, i % kVectors, sums[i / kVectors][i % kVectors]);
      }
    }
    if constexpr (kRows > 1) add<(kRows > 4 ? 4 : 1)>(a, b, c, column, rows, depth, row);
  }

 private:
  static CKJIT_INLINE const Lanes& at(const Real* first) { return *(const Lanes*)first; }

  template <class Total> static CKJIT_INLINE void add_to(Total* c, int n, const Lanes& sums) {
    if constexpr (kDots) {
      using Quarter = typename Simd<Real, 16>::Type;
      Quarter parts[kBytes / 16], total = {};
      memcpy(parts, &sums, kBytes);
      for (const Quarter& part : parts) total += part;
      c[n] += Total(fold<16 / sizeof(Real)>([&](int i) { return total[i]; },
                                            [](Real x, Real y) { return x + y; }));
    } else {
      using Totals = typename Simd<Total, kLanes * sizeof(Total)>::Type;
      *(Totals*)(c + n * kLanes) += __builtin_convertvector(sums, Totals);
    }
  }
};

}  // namespace ckjit::cpu

// The multiply-accumulate of mma.h in plain arithmetic.
#pragma once

#include "arch/schedule.h"
#include "common/block_reduce.h"

namespace ckjit {

template <class Number, int kM, int kN, int kK> struct FmaMma {
  // Lanes form a grid. Each takes every kLaneRows-th row and every kLaneColumns-th column, so that
  // one read touches consecutive rows of a shared tile, which the swizzle keeps in separate banks.
  static constexpr int kLaneRows = 8, kLaneColumns = kWaveSize / kLaneRows;
  static constexpr int kRows = kM / kLaneRows, kColumns = kN / kLaneColumns;
  static_assert(kM % kLaneRows == 0 && kN % kLaneColumns == 0 && kK == 4);

  static constexpr int kValues = kRows * kColumns, kRun = 1, kInstructions = 0, kReads = kRows;
  static constexpr int kRowsOfLane = kRows, kRowLanes = kLaneColumns, kRowLaneStride = 2;
  static constexpr bool kTransposesReads = false;
  using Operand = Number;
  using Sum = Number;
  using FragmentA = Array<Array<Number, kK>, kRows>;
  using FragmentB = Array<Array<Number, kK>, kColumns>;
  using Accumulator = Array<Number, kValues>;

  template <class Tile>
  static CKJIT_INLINE FragmentA read_a(const Tile& tile, int row, int k, int lane) {
    return read<kRows, kLaneRows>(tile, row + lane_row(lane), k);
  }

  template <class Tile>
  static CKJIT_INLINE FragmentB read_b(const Tile& tile, int row, int k, int lane) {
    return read<kColumns, kLaneColumns>(tile, row + lane_column(lane), k);
  }

  static CKJIT_INLINE void multiply(Accumulator& total, const FragmentA& a, const FragmentB& b) {
#if defined(CKJIT_AMD)
#pragma clang fp contract(on)  // Or LLVM 22 packs the products, and rounds them before the sums.
#endif
#pragma unroll
    for (int i = 0; i < kValues; ++i) {
      const auto from_a = a[i / kColumns], from_b = b[i % kColumns];
#pragma unroll
      for (int k = 0; k < kK; ++k) total[i] += from_a[k] * from_b[k];
    }
#pragma unroll
    for (int i = 0; i < kValues; ++i) schedule::settle(total[i]);
  }

  static CKJIT_INLINE int row(int lane, int i) { return lane_row(lane) + i / kColumns * kLaneRows; }
  static CKJIT_INLINE int column(int lane, int i) {
    return lane_column(lane) + i % kColumns * kLaneColumns;
  }
  static CKJIT_INLINE int row_of_lane(int i) { return i / kColumns; }

  static CKJIT_INLINE u32 column_at(u32 k) { return k; }
  static CKJIT_INLINE FragmentA as_operand(const Accumulator* totals, int k, int lane) {
    return array_of<kRows>([&](int row) {
      return array_of<kK>([&](int i) {
        const int column = (k + i) % kN, owner = column % kLaneColumns;
        return shuffle_state(totals[k / kN][row * kColumns + column / kLaneColumns],
                             (lane_column(lane) ^ owner) * kRowLaneStride);
      });
    });
  }

 private:
  // Each four lanes form a square. NVIDIA serves pairs that read one address in half the time.
  static CKJIT_INLINE int lane_row(u32 lane) { return lane / (2 * kLaneColumns) * 2 + lane % 2; }
  static CKJIT_INLINE int lane_column(u32 lane) { return lane / 2 % kLaneColumns; }

  template <int kCount, int kStep, class Tile>
  static CKJIT_INLINE Array<Array<Number, kK>, kCount> read(const Tile& tile, int row, int k) {
    Array<Array<Number, kK>, kCount> fragment;
#pragma unroll
    for (int i = 0; i < kCount; ++i) fragment[i] = tile.below(i * kStep).template read<kK>(row, k);
    return fragment;
  }
};

}  // namespace ckjit

// Sums down the columns, beside the work on the rows, in the same order on every run. A block takes
// many rows, and leaves a row of partial sums for rows/sums.hip.
//
// A resident row's threads keep theirs in registers. Otherwise each of the rows that a block has at
// a time adds to a row of its own in memory.
#pragma once

#include "rows/sums.h"
#include "rows/tiling.h"

namespace ckjit::rows {

template <class Tiling, int kCount> struct ColumnSums {
  using Mine = Share<Tiling>;
  using Operation = Sums<typename Tiling::Real, kCount>;
  using Sum = typename Operation::State;
  static constexpr int kItems = Mine::kItems, kWidth = Mine::kWidth;
  static constexpr int kRows = Tiling::kThreads / Tiling::kParts;
  using Piece = Vector<Sum, kWidth>;

  Sum* partials;
  Array<Array<Sum, kWidth>, kItems> held;

  // term(item, i) is a Sum.
  template <class Term> CKJIT_INLINE void add(const Row<Tiling>& row, const Mine& mine, Term term) {
    const u64 at_a_time = u64(gridDim.x) * kRows;
    CKJIT_UNROLL
    for (int item = 0; item < kItems; ++item) {
      const auto add_to = [&](Array<Sum, kWidth>& sums) {
#pragma unroll
        for (int i = 0; i < kWidth; ++i) sums[i] = Operation::merge(sums[i], term(item, i));
      };
      if constexpr (Tiling::kPass == kResident) {
        if (row.exists()) add_to(held[item]);
      } else if (mine.has(item)) {
        const u64 own = u64(blockIdx.x) * kRows + Tiling::slot();
        Sum* place = partials + own * row.tiling.length + mine.first + item * Mine::kGap;
        auto sums = row.own_row < at_a_time ? Array<Sum, kWidth>{} : Piece::load(place).unpack();
        if (row.exists()) add_to(sums);
        Piece::pack(sums).store(place);
      }
    }
  }

  // Every thread calls it, after its last row.
  CKJIT_INLINE void finish(const Tiling& tiling) const {
    if constexpr (Tiling::kPass == kResident) {
      const int length = tiling.length, first = Tiling::part() * kWidth;
      Sum* of_block = partials + u64(blockIdx.x) * length;
#pragma unroll
      for (int item = 0; item < kItems; ++item) {
        const int start = item * Mine::kGap;
        if constexpr (kRows > 1) merge_rows(held[item], of_block + start, length - start);
        else if (start + first < length) Piece::pack(held[item]).store(of_block + start + first);
      }
    }
  }

 private:
  static CKJIT_INLINE void merge_rows(const Array<Sum, kWidth>& mine, Sum* to, int columns) {
    auto& offered = shared_table<Sum, kRows, Mine::kGap>();
#pragma unroll
    for (int i = 0; i < kWidth; ++i) offered[Tiling::slot()][Tiling::part() * kWidth + i] = mine[i];
    sync_shared();
#pragma unroll 1
    for (int at = threadIdx.x; at < lesser(columns, int(Mine::kGap)); at += Tiling::kThreads) {
      Sum total = offered[0][at];
#pragma unroll 8
      for (int row = 1; row < kRows; ++row) total = Operation::merge(total, offered[row][at]);
      to[at] = total;
    }
    sync_shared();  // The next call writes `offered` again.
  }
};

}  // namespace ckjit::rows

// The work of a grouped product, which products/spans.hip lists on the device.
#pragma once

#include "tile/scheduler.h"

namespace ckjit::tile {

// What the groups divide.
enum Grouping { kUngrouped, kGroupedRows, kGroupedDepth };

// The rows of one tile, or a group's part of k. The first of a list holds only their count.
struct Span {
  i64 first, count, group;
};
inline constexpr i64 kPastTheGroups = -1;

// A GridScheduler whose batches are groups. Its grid has room for the most tiles that any sizes of
// the groups could need. Rows past the last group come as the batch kPastTheGroups.
template <Grouping kGrouping, int kTileM, int kTileN> struct GroupScheduler {
  static constexpr int kRows = kTileM, kColumns = kTileN;
  GridScheduler<kTileM, kTileN> grid;
  const Span* spans;

  CKJIT_INLINE GroupScheduler(GridScheduler<kTileM, kTileN> whole, const Span* list)
      : grid(whole), spans(list + 1) {
    if (kGrouping == kGroupedRows) grid.tile_rows = list->count, grid.batches = 1;
  }

  CKJIT_INLINE BlockWork work(u32 number = GridScheduler<kTileM, kTileN>::block()) const {
    BlockWork work = grid.work(number);
    if (kGrouping == kGroupedRows) {
      const Span span = spans[work.row / kTileM];
      work.batch = span.group, work.row = span.first, work.extent.rows = span.count;
    } else if (kGrouping == kGroupedDepth) {
      work.first_k = spans[work.batch].first, work.depth = spans[work.batch].count;
    }
    return work;
  }

  static CKJIT_INLINE bool is_past(const BlockWork& work) {
    return kGrouping == kGroupedRows && work.batch == u32(kPastTheGroups);
  }

  // Writes zeros instead of a product, if these are rows that no group has.
  template <int kThreads, class Epilogue>
  static CKJIT_INLINE bool clears(const BlockWork& work, const Epilogue& epilogue) {
    if (!is_past(work)) return false;
#pragma unroll 1
    for (u32 element = threadIdx.x; element < kTileM * kTileN; element += kThreads) {
      const int row = element / kTileN, column = element % kTileN;
      if (row >= work.extent.rows || column >= work.extent.columns) continue;
      *epilogue.c.at({{}, work.row + row, work.column + column}) =
          convert<typename Epilogue::Out>(0.0f);
    }
    return true;
  }
};

}  // namespace ckjit::tile

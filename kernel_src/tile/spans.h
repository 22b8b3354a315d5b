// The work of a grouped product, which products/spans.hip lists on the device.
#pragma once

#include "tile/scheduler.h"

namespace ckjit::tile {

// What the groups divide.
enum Grouping { kUngrouped, kGroupedRows, kGroupedDepth };

// The rows of one tile, or a group's part of k. The first of a list holds their count, and
// that of the tiles which persistent blocks have taken.
struct Span {
  i64 first, count, group;
  u32 place_in_band, band_rows;  // Tiles are walked in bands that lie within a group.
};
inline constexpr i64 kPastTheGroups = -1;

CKJIT_INLINE u32* tiles_taken(Span* list) { return reinterpret_cast<u32*>(&list->first); }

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
      work = grid.work_at(0, place_of(gather_by_chiplet(number, grid.count())));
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

 private:
  // The tiles that read the same weights start together.
  CKJIT_INLINE TilePlace place_of(u32 tile) const {
    const u32 in_band = tile / grid.tile_columns, first = in_band - spans[in_band].place_in_band;
    const u32 within = tile - first * grid.tile_columns, rows = spans[in_band].band_rows;
    return {first + within % rows, within / rows};
  }
};

}  // namespace ckjit::tile

// Which tile of the result, and which part of k, a block computes.
#pragma once

#include "common/numeric.h"

namespace ckjit::tile {

struct TilePlace {
  u32 row, column;
};

// Blocks are dealt to chiplets in turn, and each chiplet has its own L2. This renumbers them so
// that a chiplet gets consecutive tiles.
CKJIT_INLINE u32 gather_by_chiplet(u32 block, u32 blocks) {
  const u32 chiplet = block % kChiplets;
  return chiplet * (blocks / kChiplets) + lesser(chiplet, blocks % kChiplets) + block / kChiplets;
}

inline constexpr u32 kBandRows = 8;

// Walks bands of kRows rows column by column, so that the tiles in flight form a patch that is
// nearly square and share their operands in L2.
template <u32 kRows> CKJIT_INLINE TilePlace place_in_bands(u32 tile, u32 rows, u32 columns) {
  const u32 first_row = tile / columns / kRows * kRows;
  const u32 within = tile - first_row * columns;
  const u32 height = lesser(kRows, rows - first_row);
  return {first_row + within % height, within / height};
}

// How much of a block's tile is inside the result.
struct Extent {
  int rows, columns;
};

struct BlockWork {
  u32 batch, split;
  i64 row, column, first_k, depth;
  Extent extent;
};

// Where the blocks that split k leave their sums, for gemm/split_sum.hip.
template <class Sum> struct Partials {
  Sum* sums;
  i64 pitch, m;
  u32 batches;

  CKJIT_INLINE Sum* at(const BlockWork& work, i64 row, i64 column) const {
    return sums + ((i64(work.split) * batches + work.batch) * m + row) * pitch + column;
  }

  // From a product's to its gate's.
  CKJIT_INLINE i64 product_step() const { return i64(gridDim.y) * batches * m * pitch; }
};

// One block for each tile and split. The splits lie along the grid's y, and its z carries on where
// its x reaches the launch limit.
template <int kTileM, int kTileN> struct GridScheduler {
  i64 m, n, k, split_depth;
  u32 tile_rows, tile_columns, batches;

  static CKJIT_INLINE bool splits_k() { return gridDim.y > 1; }
  static CKJIT_INLINE u32 block() { return blockIdx.z * gridDim.x + blockIdx.x; }

  CKJIT_INLINE u32 count() const { return tile_rows * tile_columns * batches; }

  // A persistent block gives the number of each block that it stands for.
  CKJIT_INLINE bool has_work(u32 number = block()) const { return number < count(); }

  CKJIT_INLINE BlockWork work(u32 number = block()) const {
    const u32 tiles = tile_rows * tile_columns, tile = gather_by_chiplet(number, tiles * batches);
    return work_at(tile / tiles, place_in_bands<kBandRows>(tile % tiles, tile_rows, tile_columns));
  }

  CKJIT_INLINE BlockWork work_at(u32 batch, TilePlace place) const {
    const i64 row = i64(place.row) * kTileM, column = i64(place.column) * kTileN;
    const i64 first_k = blockIdx.y * split_depth;
    const Extent extent = {int(lesser<i64>(m - row, kTileM)), int(lesser<i64>(n - column, kTileN))};
    return {batch, blockIdx.y, row, column, first_k, lesser(k - first_k, split_depth), extent};
  }
};

}  // namespace ckjit::tile

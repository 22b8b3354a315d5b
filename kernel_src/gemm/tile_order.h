// Which tile of the result a block computes.
#pragma once

#include "common/numeric.h"

namespace ckjit::gemm {

struct TilePlace {
  u32 row, column;
};

// Blocks are dealt to chiplets in turn, and each chiplet has its own L2. This renumbers them so
// that a chiplet gets consecutive tiles.
CKJIT_INLINE u32 gather_by_chiplet(u32 block, u32 blocks) {
  const u32 chiplet = block % kChiplets;
  return chiplet * (blocks / kChiplets) + lesser(chiplet, blocks % kChiplets) + block / kChiplets;
}

// Walks bands of kBandRows rows column by column, so that the tiles in flight form a patch that is
// nearly square and share their operands in L2.
template <u32 kBandRows> CKJIT_INLINE TilePlace place_in_bands(u32 tile, u32 rows, u32 columns) {
  const u32 first_row = tile / columns / kBandRows * kBandRows;
  const u32 within = tile - first_row * columns;
  const u32 height = lesser(kBandRows, rows - first_row);
  return {first_row + within % height, within / height};
}

}  // namespace ckjit::gemm

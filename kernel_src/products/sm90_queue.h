// Hands the tiles of a grouped product to the blocks of products/sm90.hip as each comes free.
//
// The tiles differ in length. Dealt in turn, the blocks would end at different times, and those
// that read the same weights would drift too far apart to find them in L2.
#pragma once

#include "products/sm90_stage.h"

namespace ckjit::products {

// Every warp that works on the tiles follows the queue, and one of them leads.
template <class Config> struct TileQueue {
  using Layout = StageLayout<Config>;
  char* storage;
  u32* taken;
  typename Layout::QueueRing ring{shared_address(storage)};

  CKJIT_INLINE u32 next(bool leads, u32 tiles) {
    u32& queued = reinterpret_cast<u32*>(storage + Layout::kQueueStart)[ring.stage];
    if (leads && sm90::is_elected()) {
      // Each tile is followed by one request, so the count wraps to 0 for the next product.
      const u32 tile = gridDim.x + atomicInc(taken, tiles - 1);
      ring.emptied().wait(ring.phase ^ 1);
      queued = tile;
      ring.filled().arrive();
    }
    ring.filled().wait(ring.phase);
    const u32 tile = schedule::uniform(queued);
    ring.emptied().arrive();
    ring.advance();
    return tile;
  }
};

}  // namespace ckjit::products

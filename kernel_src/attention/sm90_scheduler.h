// The order in which Hopper's persistent blocks take their tiles.
#pragma once

#include "attention/sequences.h"

namespace ckjit::attention {

// Under a causal mask a head's tiles run from long to short. A section is a few heads whose keys
// fit in L2 together, with their tiles sorted by length; every other section runs backwards, and
// the last ends with the shortest. Dealt to the blocks to and fro, such a run gives each as much.
struct Schedule {
  u32 tiles, heads_in_section;

  // Calls visit(work) for each of this block's.
  template <int kTile, bool kOwnsKeys, class Geometry, class Visit>
  CKJIT_INLINE void for_each(const Geometry& geometry, Visit visit) const {
    const u32 heads = geometry.heads();
#pragma unroll 1
    for (u32 round = 0;; ++round) {
      const u32 place = round * gridDim.x + (round % 2 ? gridDim.x - 1 - blockIdx.x : blockIdx.x);
      if (place >= heads * tiles) break;
      const u32 first_head = place / (heads_in_section * tiles) * heads_in_section;
      const u32 within = place - first_head * tiles, left = heads - first_head;
      const u32 size = lesser(left, heads_in_section), rank = within / size;
      const bool goes_up = (left - 1) / heads_in_section % 2;
      const u32 number = (first_head + within % size) * tiles + (goes_up ? tiles - 1 - rank : rank);
      const auto work = geometry.template work<kTile, kOwnsKeys>(tiles, number);
      if (work.own.first < work.own.end) visit(work);
    }
  }
};

// The warpgroup after the consumers gives them its registers.
template <int kConsumers> struct Roles {
  static constexpr int kWarps = 4 * kConsumers, kThreads = (kWarps + 4) * kWaveSize;
  static constexpr int kOfProducer = kConsumers == 2 ? 40 : 32;
  static constexpr int kOfConsumer = kConsumers == 2 ? 232 : 160;
};

}  // namespace ckjit::attention

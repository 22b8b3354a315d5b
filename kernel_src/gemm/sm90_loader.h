// Starts the copies that bring one step of an operand into the blocks of a cluster.
#pragma once

#include "arch/sm90_copy.h"

namespace ckjit::gemm {

inline constexpr int kLineBytes = 128;

struct Source {
  int batch_step;  // 0 for an operand that all the batches share, and otherwise 1.
  int rows;        // That a stage receives. A short operand leaves the rest as it was.
  int is_read_once;
};

// Loads this block's share of an operand's kRows, for itself and for the others among `blocks`.
// The swizzle spans 64 elements, so an operand whose rows are contiguous comes in boxes of 64 rows.
template <bool kAlongK, int kRows, int kSharers>
CKJIT_INLINE void load_share(u32 to, const sm90::TensorMap& map, Source source, int sharer,
                             u16 blocks, int row, int k, int batch, sm90::Barrier arrived) {
  constexpr int kBoxes = kAlongK ? 1 : kRows / kSharers / 64;
  const int share = kAlongK ? u32(source.rows) / kSharers : kBoxes * 64;
#pragma unroll
  for (int first = sharer * share, box = 0; box < kBoxes && first < source.rows;
       ++box, first += 64) {
    const sm90::BoxPlace place = {kAlongK ? k : row + first, kAlongK ? row + first : k,
                                  batch * source.batch_step};
    if (source.is_read_once)
      sm90::load_box<kSharers, true>(to + first * kLineBytes, map, place, arrived, blocks);
    else sm90::load_box<kSharers, false>(to + first * kLineBytes, map, place, arrived, blocks);
  }
}

}  // namespace ckjit::gemm

// Writes the 16 rows of a tile that one warp of the Hopper kernel holds.
#pragma once

#include "arch/sm90_copy.h"
#include "common/scaled_store.h"

namespace ckjit::gemm {

inline constexpr int kStagingColumns = 64, kStagingBytes = 16 * kStagingColumns * 2,
                     kStagingBuffers = 2;

// Calls visit(row, column, i) for each pair of values i, i + 1 that starts inside rows x columns.
template <int kValues, class Visit>
CKJIT_INLINE void for_each_pair(int rows, int columns, Visit visit) {
  const int lane = threadIdx.x % kWaveSize;
#pragma unroll
  for (int i = 0; i < kValues; i += 2) {
    const int row = lane / 4 + i / 2 % 2 * 8, column = i / 4 * 8 + lane % 4 * 2;
    if (row < rows && column < columns) visit(row, column, i);
  }
}

// Sends 64 columns at a time through the warp's staging buffers. The copies finish on their own,
// while the warp is already on its next tile.
template <class Out, int kValues>
CKJIT_INLINE void store_by_copy_engine(const float (&totals)[kValues], float alpha,
                                       const sm90::TensorMap& map, int row, int column, u32 staging,
                                       u32& stores) {
  const u32 lane = threadIdx.x % kWaveSize;
#pragma unroll
  for (int box = 0; box < 2 * kValues / kStagingColumns; ++box) {
    const u32 buffer = staging + stores++ % kStagingBuffers * kStagingBytes;
    if (lane == 0) sm90::wait_for_stores<kStagingBuffers - 1>();
    sync_wave();
#pragma unroll
    for (int square = 0; square < kStagingColumns / 16; ++square) {
      const int first = box * kStagingColumns / 2 + square * 8;
      u32 words[4];
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        words[i] =
            sm90::pack_pair<Out>(alpha * totals[first + 2 * i], alpha * totals[first + 2 * i + 1]);
      }
      const u32 swizzled_chunk = (square * 2 + lane / 16) ^ lane % 8;
      sm90::store_matrices(buffer + lane % 16 * 128 + swizzled_chunk * 16, words);
    }
    sm90::publish_to_copy_engine();
    sync_wave();
    if (lane == 0) sm90::store_box(map, column + box * kStagingColumns, row, buffer);
  }
}

}  // namespace ckjit::gemm

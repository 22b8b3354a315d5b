// Copies one operand's tiles from global memory straight into a shared tile.
#pragma once

#include "arch/async_copy.h"
#include "tile/access.h"
#include "tile/shared_tile.h"

namespace ckjit::tile {

// A wave's copy fills consecutive bytes, so the swizzle is in where each lane reads.
template <class Global, class Mma, int kRows, int kDepth, int kThreads> class AsyncLoader {
 public:
  using Tile = Choose<Global::kAlongK, SharedTile<typename Mma::Operand, kRows, kDepth>,
                      TransposedTile<Mma, kRows, kDepth>>;
  static constexpr int kRoundBytes = 16 * kThreads, kLoads = Tile::kBytes / kRoundBytes,
                       kWrites = 0;
  static_assert(kSame<typename Global::Element, typename Mma::Operand>);
  static_assert(Global::kAccess == kAligned && Tile::kBytes % kRoundBytes == 0);

  CKJIT_INLINE AsyncLoader(const Global& global)
      : origin_(reinterpret_cast<const char*>(global.origin)), k_bytes_(global.k_bytes()) {
#pragma unroll
    for (int load = 0; load < kLoads; ++load) {
      const auto [row, k] = position_of(load);
      offsets_[load] = global.clamped(row) * u32(global.row_bytes()) + k * u32(k_bytes_);
    }
  }

  // Starts one of the kLoads copies of a tile, or writes zeros if that does not exist. With
  // kRagged, only the first `depth_inside` of its k do.
  template <bool kRagged> CKJIT_INLINE void copy(Tile target, int load, int k_block, bool exists,
                                                 u32 depth_inside = kDepth) const {
    const CopySource source(origin_ + i64(k_block) * kDepth * k_bytes_, exists);
    source.copy(target.bytes + load * kRoundBytes + wave_start_, offsets_[load],
                !kRagged || position_of(load).column < depth_inside);
  }

 private:
  static CKJIT_INLINE Position position_of(int load) {
    return Tile::position_of(load * kRoundBytes + threadIdx.x * 16);
  }

  const char* origin_;
  i64 k_bytes_;
  int wave_start_ = wave_index() * kWaveSize * 16;
  u32 offsets_[kLoads];  // The planner checks that they fit.
};

}  // namespace ckjit::tile

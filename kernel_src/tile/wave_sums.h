// The end of a block whose waves have each summed a part of k for the same small tile.
#pragma once

#include "tile/scheduler.h"
#include "common/vector.h"

namespace ckjit::tile {

template <class Sum, int kProducts, int kWaves, int kTileM, int kTileN> struct WaveSums {
  int wave;

  // Where this wave leaves a sum.
  CKJIT_INLINE Sum& at(int product, int row, int column) const {
    return of_waves()[product][wave][row][column];
  }

  // Adds the waves' sums in a fixed order. They go through the epilogue, unless k is split.
  template <class Epilogue, class Index>
  CKJIT_INLINE void store(const BlockWork& work, const Epilogue& epilogue, const Index& index,
                          Partials<Sum> partials) const {
    sync_shared();
#pragma unroll
    for (u32 done = 0; done < kTileM * kTileN; done += kWaves * kWaveSize) {
      const int down = (done + threadIdx.x) / kTileN, across = (done + threadIdx.x) % kTileN;
      if (down >= work.extent.rows || across >= work.extent.columns) break;
      const auto total = [&](int which) {
        return Array<Sum, 1>{
            {fold<kWaves>([&](int each) { return of_waves()[which][each][down][across]; },
                          [](Sum x, Sum y) { return x + y; })}};
      };
      if (gridDim.y > 1) {
#pragma unroll
        for (int which = 0; which < kProducts; ++which) {
          partials.at(work, work.row + down,
                      work.column + across)[which * partials.product_step()] = total(which)[0];
        }
      } else {
        epilogue.template store_products<kProducts>({index, work.row + down, work.column + across},
                                                    total);
      }
    }
  }

 private:
  // The padding keeps a wave's rows in different banks.
  static CKJIT_INLINE auto& of_waves() {
    __shared__ Sum sums[kProducts][kWaves][kTileM][kTileN + 4];
    return sums;
  }
};

}  // namespace ckjit::tile

// Writes a warpgroup's slabs of products/sm90.hip: through the epilogue, or as one split's share.
#pragma once

#include "arch/sm90_wgmma.h"
#include "products/sm90_stage.h"

namespace ckjit::products {

// The sums pass through shared memory in boxes, after which a thread holds runs of a row.
template <class Config> struct SlabStore {
  static constexpr bool kTransposed = Config::kTransposed;
  static constexpr int kProducts = Config::kProducts, kRun = 4;
  static constexpr int kAlong = kMin<Config::kLength, 32 / kProducts>;
  static constexpr int kRows = kTransposed ? kAlong : kSlabRows;
  static constexpr int kColumns = kTransposed ? kSlabRows : kAlong;
  static constexpr int kPitch = kColumns + (kTransposed ? 4 : 8);  // Against bank conflicts.
  static constexpr int kBytes = kProducts * kRows * kPitch * sizeof(float);

  char* staging;
  int warp;

  // The loop stays rolled, however much code the epilogue is.
  template <class Epilogue> CKJIT_INLINE void write(const SlabSums<Config>& totals,
                                                    const BlockWork& work, const Epilogue& epilogue,
                                                    Partials<float> partials,
                                                    bool in_vectors) const {
    constexpr int kBoxesAlong = Config::kLength / kAlong, kOwnSlabs = Config::kSlabs / kProducts;
#pragma unroll 1
    for (int box = 0; box < kOwnSlabs * kBoxesAlong; ++box) {
      const int across = (warp / 4 * kOwnSlabs + box / kBoxesAlong) * kSlabRows;
      const int along = box % kBoxesAlong * kAlong;
      const int down = kTransposed ? along : across, right = kTransposed ? across : along;
      if (down >= work.extent.rows || right >= work.extent.columns) continue;
      sync();
#pragma unroll
      for (int known = 0; known < kOwnSlabs * kBoxesAlong; ++known) {
        if (box == known) stage(totals, known / kBoxesAlong, known % kBoxesAlong * kAlong / 2);
      }
      sync();
      drain(work, down, right, epilogue, partials, in_vectors);
    }
  }

 private:
  CKJIT_INLINE float* at(int product, int row, int column) const {
    return reinterpret_cast<float*>(staging) + (product * kRows + row) * kPitch + column;
  }

  // Unless it is transposed, a warp has whole rows.
  CKJIT_INLINE void sync() const {
    if constexpr (kTransposed) sm90::sync_warpgroup(warp / 4);
    else sync_wave();
  }

  CKJIT_INLINE void stage(const SlabSums<Config>& totals, int slab, int first) const {
#pragma unroll
    for (int i = 0; i < kProducts * kAlong / 2; i += 2) {
      const int product = i / (kAlong / 2), nth = i % (kAlong / 2);
      const int across = warp % 4 * 16 + lane_index() / 4 + nth / 2 % 2 * 8;
      const int along = nth / 4 * 8 + lane_index() % 4 * 2;
      const float* const pair = totals[slab + product] + first + nth;
      if constexpr (kTransposed) {
        *at(product, along, across) = pair[0], *at(product, along + 1, across) = pair[1];
      } else {
        Vector<float, 2>::pack({{pair[0], pair[1]}}).store(at(product, across, along));
      }
    }
  }

  template <class Epilogue>
  CKJIT_INLINE void drain(const BlockWork& work, int down, int right, const Epilogue& epilogue,
                          Partials<float> partials, bool in_vectors) const {
    constexpr int kAcross = kColumns / kRun, kStep = kWaveSize / kAcross, kOwnRows = kRows / 4;
    const int first = warp % 4 * kOwnRows + lane_index() / kAcross;
    const int column = lane_index() % kAcross * kRun, rows = work.extent.rows - down - first;
    const int columns = work.extent.columns - right - column;
    const typename Epilogue::At corner = {
        {{work.batch}}, work.row + down + first, work.column + right + column};
    const auto for_each_run = [&](auto visit) {
      const auto runs = array_of<kOwnRows / kStep * kProducts>([&](int i) {
        return Vector<float, kRun>::load(at(i % kProducts, first + i / kProducts * kStep, column));
      });
#pragma unroll
      for (int i = 0; i < kOwnRows / kStep; ++i) {
        if (i * kStep < rows) visit(corner.moved(i * kStep, 0), &runs[i * kProducts]);
      }
    };
    if (columns <= 0) return;
    if (gridDim.y > 1) {
      for_each_run([&](const auto& place, const auto* runs) {
#pragma unroll
        for (int product = 0; product < kProducts; ++product)
          runs[product].store(partials.at(work, place.row, place.column) +
                              product * partials.product_step());
      });
    } else if (in_vectors) {
      for_each_run([&](const auto& place, const auto* runs) {
        epilogue.template store_products<kProducts>(place, [&](int i) { return runs[i].unpack(); });
      });
    } else {
#pragma unroll 1
      for (int i = 0; i < kOwnRows / kStep * kRun; ++i) {
        const int below = i / kRun * kStep, beside = i % kRun;
        if (below >= rows || beside >= columns) continue;
        epilogue.template store_products<kProducts>(corner.moved(below, beside), [&](int product) {
          return Array<float, 1>{{*at(product, first + below, column + beside)}};
        });
      }
    }
  }
};

}  // namespace ckjit::products

// Writes a block's accumulators: to the result, or as one split's share of it.
#pragma once

#include "gemm/epilogue.h"
#include "gemm/shared_tile.h"

namespace ckjit::gemm {

// How much of a block's tile is inside the result.
struct Extent {
  int rows, columns;
};

template <class Product> struct TileStore {
  using Mma = typename Product::Mma;
  using Sum = typename Mma::Sum;
  static constexpr int kGroup =
      kMin<kPowerOfTwoFactor<Product::kRepeatsN>, 256 / sizeof(Sum) / Product::kWarpN>;
  static constexpr int kGroups = Product::kRepeatsN / kGroup,
                       kPasses = Product::kRepeatsM * kGroups;
  using Staging = SharedTile<Sum, Product::kWarpM, kGroup * Product::kWarpN>;
  static constexpr int kSharedBytes = Product::kThreads / kWaveSize * Staging::kBytes;

  // A lane's accumulators are scattered. Each wave passes them through its own piece of shared
  // memory, after which neighbouring lanes hold neighbouring vectors of a row.
  template <class Epilogue>
  static CKJIT_INLINE void store(const Product& product, const Epilogue& epilogue,
                                 typename Epilogue::At corner, Extent extent, bool in_vectors) {
    const Staging staging{product.shared + product.wave * Staging::kBytes};
    sync_shared();  // The operands lay here.
    // A rolled loop keeps the code and its compile short. It also keeps every accumulator alive to
    // the end, which the largest tiles cannot afford.
    constexpr int kUnrolled = Product::kAccumulators > 128 ? kPasses : 1;
#pragma unroll kUnrolled
    for (int pass = 0; pass < kPasses; ++pass) {
#pragma unroll
      for (int known = 0; known < kPasses; ++known) {
        if (pass == known) stage(product, staging, known / kGroups, known % kGroups * kGroup);
      }
      sync_wave();
      const int row = product.wave_row + pass / kGroups * Product::kWarpM;
      const int column = product.wave_column + pass % kGroups * Staging::kLength;
      const auto at = corner.moved(row, column);
      const Extent inside = {extent.rows - row, extent.columns - column};
      constexpr int kWidth = kVectorWidth<typename Epilogue::Out>;
      if (in_vectors) drain<kWidth>(staging, epilogue, at, inside, product.lane);
      else drain<1>(staging, epilogue, at, inside, product.lane);
      sync_wave();
    }
  }

  // Rows of partial results are padded to whole runs.
  static CKJIT_INLINE void store_partial(const Product& product, Sum* corner, i64 pitch,
                                         Extent out) {
#pragma unroll
    for (int m = 0; m < Product::kRepeatsM; ++m) {
#pragma unroll
      for (int n = 0; n < Product::kRepeatsN; ++n) {
#pragma unroll
        for (int i = 0; i < Mma::kValues; i += Mma::kRun) {
          const int row = product.wave_row + m * Product::kWarpM + Mma::row(product.lane, i);
          const int column =
              product.wave_column + n * Product::kWarpN + Mma::column(product.lane, i);
          if (row >= out.rows || column >= out.columns) continue;
          Vector<Sum, Mma::kRun>::pack(run_at(product.totals[m][n], i))
              .store(corner + row * pitch + column);
        }
      }
    }
  }

 private:
  static CKJIT_INLINE Array<Sum, Mma::kRun> run_at(const typename Mma::Accumulator& total,
                                                   int first) {
    Array<Sum, Mma::kRun> run;
#pragma unroll
    for (int i = 0; i < Mma::kRun; ++i) run[i] = total[first + i];
    return run;
  }

  static CKJIT_INLINE void stage(const Product& product, Staging staging, int m, int first_n) {
#pragma unroll
    for (int n = 0; n < kGroup; ++n) {
#pragma unroll
      for (int i = 0; i < Mma::kValues; i += Mma::kRun) {
        staging.write(Mma::row(product.lane, i), n * Product::kWarpN + Mma::column(product.lane, i),
                      run_at(product.totals[m][first_n + n], i));
      }
    }
  }

  template <int kWidth, class Epilogue>
  static CKJIT_INLINE void drain(Staging staging, const Epilogue& epilogue,
                                 typename Epilogue::At corner, Extent inside, int lane) {
    constexpr u32 kAcross = Staging::kLength / kWidth;
#pragma unroll 1
    for (u32 first = 0; first < Staging::kRows * kAcross; first += kWaveSize) {
      const int row = (first + lane) / kAcross, column = (first + lane) % kAcross * kWidth;
      if (row >= Staging::kRows || row >= inside.rows || column >= inside.columns) continue;
      epilogue.store(corner.moved(row, column), staging.template read<kWidth>(row, column));
    }
  }
};

}  // namespace ckjit::gemm

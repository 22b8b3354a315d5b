// Writes a block's accumulators: to the result, or as one split's share of it.
#pragma once

#include "common/scaled_store.h"
#include "gemm/shared_tile.h"

namespace ckjit::gemm {

// The part of a matrix that starts at a block's tile.
template <class Element> struct Corner {
  Element* origin;
  i64 row_stride, column_stride;
  int rows, columns;  // How much of the tile is inside the matrix.
};

template <class Product> struct Epilogue {
  using Mma = typename Product::Mma;
  static constexpr int kGroup = kMin<kPowerOfTwoFactor<Product::kRepeatsN>, 64 / Product::kWarpN>;
  static constexpr int kGroups = Product::kRepeatsN / kGroup,
                       kPasses = Product::kRepeatsM * kGroups;
  using Staging = SharedTile<float, Product::kWarpM, kGroup * Product::kWarpN>;
  static constexpr int kSharedBytes = Product::kThreads / kWaveSize * Staging::kBytes;

  // A lane's accumulators are scattered. Each wave passes them through its own piece of shared
  // memory, after which neighbouring lanes hold neighbouring vectors of a row.
  template <class Out> static CKJIT_INLINE void store(const Product& product, Corner<Out> out,
                                                      Scaling scaling, bool in_vectors) {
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
      if (in_vectors) drain<kVectorWidth<Out>>(staging, out, scaling, row, column, product.lane);
      else drain<1>(staging, out, scaling, row, column, product.lane);
      sync_wave();
    }
  }

  // Rows of partial results are padded to whole runs.
  static CKJIT_INLINE void store_partial(const Product& product, Corner<float> out) {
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
          Vector<float, Mma::kRun>::pack(run_at(product.totals[m][n], i))
              .store(out.origin + row * out.row_stride + column);
        }
      }
    }
  }

 private:
  static CKJIT_INLINE Array<float, Mma::kRun> run_at(const typename Mma::Accumulator& total,
                                                     int first) {
    Array<float, Mma::kRun> run;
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

  template <int kWidth, class Out> static CKJIT_INLINE void drain(Staging staging, Corner<Out> out,
                                                                  Scaling scaling, int first_row,
                                                                  int first_column, int lane) {
    constexpr u32 kAcross = Staging::kLength / kWidth;
    const i64 column_stride = kWidth > 1 ? 1 : out.column_stride;
#pragma unroll 1
    for (u32 first = 0; first < Staging::kRows * kAcross; first += kWaveSize) {
      const int row = (first + lane) / kAcross, column = (first + lane) % kAcross * kWidth;
      if (row >= Staging::kRows || first_row + row >= out.rows ||
          first_column + column >= out.columns)
        continue;
      scaling.store(
          out.origin + (first_row + row) * out.row_stride + (first_column + column) * column_stride,
          staging.template read<kWidth>(row, column));
    }
  }
};

}  // namespace ckjit::gemm

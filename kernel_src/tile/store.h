// Writes a wave's accumulators: through an epilogue, or as one split's share of the result.
#pragma once

#include "tile/register_tile.h"
#include "tile/scheduler.h"
#include "tile/shared_tile.h"

namespace ckjit::tile {

// The accumulators hold kProducts side by side, as a BlockProduct leaves them.
template <class Totals, int kProducts = 1> class TileStore;

template <class Mma, int kRows, int kColumns, int kProducts>
class TileStore<AccumulatorTile<Mma, kRows, kColumns>, kProducts> {
  using Totals = AccumulatorTile<Mma, kRows, kColumns>;
  using Sum = typename Mma::Sum;
  static constexpr int kPieceRows = kShapeOf<Mma>.m, kPieceColumns = kShapeOf<Mma>.n;
  static constexpr int kPiecesAcross = Totals::kAcross / kProducts;

 public:
  static constexpr int kFewestBytes = kProducts * kPieceRows * kPieceColumns * sizeof(Sum);

  // A lane's sums are scattered. The wave passes them through kBytes of shared memory of its own,
  // after which neighbouring lanes hold neighbouring vectors of a row.
  template <int kBytes, class Epilogue>
  static CKJIT_INLINE void store(const Totals& totals, char* shared, const Epilogue& epilogue,
                                 typename Epilogue::At corner, Extent inside, bool in_vectors) {
    constexpr int kMost =
        kMin<kMin<kBytes / kFewestBytes, 256 / sizeof(Sum) / kPieceColumns>, kPiecesAcross>;
    constexpr int kGroup = kMost >= 4 ? 4 : kMost >= 2 ? 2 : 1;
    constexpr int kGroups = (kPiecesAcross + kGroup - 1) / kGroup,
                  kPasses = Totals::kDown * kGroups;
    const SharedTile<Sum, kProducts * kPieceRows, kGroup * kPieceColumns> staging{shared};
    inside.columns = lesser(inside.columns, kColumns / kProducts);
    // A rolled loop keeps the code and its compile short. It also keeps every accumulator alive to
    // the end, which the largest tiles cannot afford.
    constexpr int kUnrolled = kRows * kColumns * sizeof(Sum) / kWaveSize > 512 ? kPasses : 1;
#pragma unroll kUnrolled
    for (int pass = 0; pass < kPasses; ++pass) {
#pragma unroll
      for (int known = 0; known < kPasses; ++known) {
        if (pass == known) stage(totals, staging, known / kGroups, known % kGroups * kGroup);
      }
      sync_wave();
      const int row = pass / kGroups * kPieceRows, column = pass % kGroups * staging.kLength;
      const auto at = corner.moved(row, column);
      const Extent left = {inside.rows - row, inside.columns - column};
      if (in_vectors) drain<kVectorWidth<typename Epilogue::Out>>(staging, epilogue, at, left);
      else drain<1>(staging, epilogue, at, left);
      sync_wave();
    }
  }

  // Rows of partial results are padded to whole runs. The products lie `product_step` apart.
  static CKJIT_INLINE void store_partial(const Totals& totals, Sum* corner, i64 pitch,
                                         i64 product_step, Extent inside) {
#pragma unroll
    for (int m = 0; m < Totals::kDown; ++m) {
#pragma unroll
      for (int n = 0; n < Totals::kAcross; ++n) {
#pragma unroll
        for (int i = 0; i < Mma::kValues; i += Mma::kRun) {
          const int row = m * kPieceRows + Mma::row(lane_index(), i);
          const int column = n % kPiecesAcross * kPieceColumns + Mma::column(lane_index(), i);
          if (row >= inside.rows || column >= inside.columns) continue;
          Vector<Sum, Mma::kRun>::pack(run_at(totals.pieces[m][n], i))
              .store(corner + n / kPiecesAcross * product_step + row * pitch + column);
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

  template <class Staging>
  static CKJIT_INLINE void stage(const Totals& totals, Staging staging, int m, int first_n) {
#pragma unroll
    for (int n = 0; n < lesser(Staging::kLength / kPieceColumns, kPiecesAcross - first_n); ++n) {
#pragma unroll
      for (int product = 0; product < kProducts; ++product) {
#pragma unroll
        for (int i = 0; i < Mma::kValues; i += Mma::kRun) {
          staging.write(product * kPieceRows + Mma::row(lane_index(), i),
                        n * kPieceColumns + Mma::column(lane_index(), i),
                        run_at(totals.pieces[m][product * kPiecesAcross + first_n + n], i));
        }
      }
    }
  }

  template <int kWidth, class Staging, class Epilogue>
  static CKJIT_INLINE void drain(Staging staging, const Epilogue& epilogue,
                                 typename Epilogue::At corner, Extent inside) {
    constexpr u32 kAcross = Staging::kLength / kWidth;
#pragma unroll 1
    for (u32 first = 0; first < kPieceRows * kAcross; first += kWaveSize) {
      const u32 vector = first + lane_index();
      const int row = vector / kAcross, column = vector % kAcross * kWidth;
      if (row >= kPieceRows || row >= inside.rows || column >= inside.columns) continue;
      epilogue.template store_products<kProducts>(corner.moved(row, column), [&](int product) {
        return staging.template read<kWidth>(product * kPieceRows + row, column);
      });
    }
  }
};

// The same for all the waves of a BlockProduct, whose shared memory it takes over.
template <class Product, class Totals = typename Product::Totals> class BlockStore {
  using Store = TileStore<Totals, Product::kProducts>;
  static constexpr int kWaves = Product::kThreads / kWaveSize, kFewest = Store::kFewestBytes;

 public:
  static constexpr int kSharedBytes = kMax<Product::kSharedBytes, kWaves * kFewest>;

  template <class Epilogue, class Index>
  static CKJIT_INLINE void store(const Product& product, const Totals& totals,
                                 const BlockWork& work, const Epilogue& epilogue,
                                 const Index& index, Partials<typename Totals::Sum> partials,
                                 bool in_vectors) {
    constexpr int kStagingBytes = kSharedBytes / kWaves / kFewest * kFewest;
    const int down = product.wave_row, across = product.wave_column;
    const i64 row = work.row + down, column = work.column + across;
    const Extent inside = {work.extent.rows - down, work.extent.columns - across};
    if (gridDim.y > 1) {
      Store::store_partial(totals, partials.at(work, row, column), partials.pitch,
                           partials.product_step(), inside);
    } else {
      sync_shared();  // The operands lay where the sums are staged.
      Store::template store<kStagingBytes>(totals, product.shared + product.wave * kStagingBytes,
                                           epilogue, {index, row, column}, inside, in_vectors);
    }
  }
};

}  // namespace ckjit::tile

// One block's product, as the steps that a pipeline puts in order.
#pragma once

#include "tile/paired_loader.h"
#include "tile/register_tile.h"
#include "tile/shared_tile.h"

namespace ckjit::tile {

// A pipeline calls its hook with the number of each block of k, once that is in the sums.
struct NoHook {
  CKJIT_INLINE void operator()(int) const {}
};

// Config has the GlobalOperands A and B, the Mma, the Pipeline, and the Shapes kTile and kWaves.
// The waves form a grid over the tile. If B is a Pair, a wave has its columns of the first product,
// and beside them the same of the second.
template <class Config> struct BlockProduct {
  using Mma = typename Config::Mma;
  using Pipeline = typename Config::Pipeline;
  static constexpr int kTileM = Config::kTile.m, kTileN = Config::kTile.n, kTileK = Config::kTile.k;
  static constexpr int kWavesM = Config::kWaves.m, kWavesN = Config::kWaves.n;
  static constexpr int kThreads = kWavesM * kWavesN * kWaveSize;
  static constexpr int kStepDepth = kShapeOf<Mma>.k, kSteps = kTileK / kStepDepth;
  static_assert(kTileM % kWavesM == 0 && kTileN % kWavesN == 0 && Config::kWaves.k == 1);
  static_assert(kTileK % kStepDepth == 0);

  static constexpr int kProducts = kOperandsIn<typename Config::B>, kWaveColumns = kTileN / kWavesN;
  using Totals = AccumulatorTile<Mma, kTileM / kWavesM, kProducts * kWaveColumns>;
  template <class Global, int kRows> using Loader =
      typename Pipeline::template Loader<Global, Mma, kRows, kTileK, kThreads>;
  template <class Global> using ColumnLoader = Loader<Global, kTileN>;
  using LoaderA = Loader<typename Config::A, kTileM>;
  using LoaderB = typename LoaderFor<typename Config::B, ColumnLoader, kWaveColumns>::Type;
  static constexpr int kBufferBytes = LoaderA::Tile::kBytes + LoaderB::Tile::kBytes;
  static constexpr int kSharedBytes = Pipeline::kBuffers * kBufferBytes;

  // In 32-bit registers.
  static constexpr int kAccumulators =
      kProducts * kTileM * kTileN / kThreads * sizeof(typename Mma::Sum) / 4;
  // Instructions for a block of k, and for a step.
  static constexpr int kLoads = LoaderA::kLoads + LoaderB::kLoads;
  static constexpr int kStepReads = (Totals::kDown + Totals::kAcross) * Mma::kReads;
  static constexpr int kStepMultiplies = Totals::kDown * Totals::kAcross * Mma::kInstructions;

  struct Fragments {
    typename Totals::A a;
    typename Totals::B b;
  };

  Totals totals;
  const LoaderA a;
  const LoaderB b;
  char* const shared;
  const int wave = wave_index();
  const int wave_row = wave / kWavesN * (kTileM / kWavesM);
  const int wave_column = wave % kWavesN * kWaveColumns;
  const int turns;  // Blocks of k: at least one, which is all zeros for an empty k.
  const int last_depth;

  CKJIT_INLINE BlockProduct(typename Config::A a, typename Config::B b, i64 depth, char* shared)
      : a(a),
        b(b),
        shared(shared),
        turns(depth == 0 ? 1 : (depth + kTileK - 1) / kTileK),
        last_depth(depth - i64(turns - 1) * kTileK) {}

  // The last block of k, which may be ragged, has the first turn. That keeps its guards out of the
  // main loop.
  template <class Hook = NoHook> CKJIT_INLINE void run(Hook hook = {}) {
    Pipeline::run(*this, [&](int turn) { hook(turn == 0 ? turns - 1 : turn - 1); });
  }

  CKJIT_INLINE typename LoaderA::Tile tile_a(int buffer) const {
    return {shared + buffer * kBufferBytes};
  }
  CKJIT_INLINE typename LoaderB::Tile tile_b(int buffer) const {
    return {tile_a(buffer).bytes + LoaderA::Tile::kBytes};
  }

  CKJIT_INLINE void read(Fragments& fragments, int buffer, int step) const {
    fragments.a.read(tile_a(buffer), wave_row, step * kStepDepth);
    fragments.b.read(tile_b(buffer), wave_column, step * kStepDepth);
  }

  // Those of B come first.
  CKJIT_INLINE void read_piece(int piece, Fragments& fragments, int buffer, int step) const {
    const int k = step * kStepDepth;
    if (piece < Totals::kAcross) fragments.b.read_piece(piece, tile_b(buffer), wave_column, k);
    else fragments.a.read_piece(piece - Totals::kAcross, tile_a(buffer), wave_row, k);
  }

  CKJIT_INLINE void multiply(const Fragments& fragments) {
    totals.multiply_add(fragments.a, fragments.b);
  }
};

}  // namespace ckjit::tile

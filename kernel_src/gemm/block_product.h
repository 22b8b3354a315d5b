// One block's product, as the steps that a pipeline puts in order:
// load (global to registers), store (to shared), read (to fragments) and multiply.
#pragma once

#include "arch/mma.h"
#include "gemm/tile_loader.h"

namespace ckjit::gemm {

struct Shape {
  int m, n, k;
};

template <class Config> class BlockProduct {
 public:
  using Mma = typename Config::Mma;
  static constexpr int kTileM = Config::kTile.m, kTileN = Config::kTile.n, kTileK = Config::kTile.k;
  static constexpr int kWarpM = Config::kWarp.m, kWarpN = Config::kWarp.n, kWarpK = Config::kWarp.k;
  static constexpr int kWavesM = Config::kWaves.m, kWavesN = Config::kWaves.n;
  static constexpr int kThreads = kWavesM * kWavesN * kWaveSize;
  static constexpr int kRepeatsM = kTileM / (kWavesM * kWarpM),
                       kRepeatsN = kTileN / (kWavesN * kWarpN);
  // In 32-bit registers.
  static constexpr int kAccumulators = kTileM * kTileN / kThreads * sizeof(typename Mma::Sum) / 4;
  static constexpr int kSteps = kTileK / kWarpK;
  static_assert(kTileM % (kWavesM * kWarpM) == 0 && kTileN % (kWavesN * kWarpN) == 0);
  static_assert(kTileK % kWarpK == 0 && Config::kWaves.k == 1);

  using LoaderA = TileLoader<typename Config::A, typename Mma::Operand, kTileM, kTileK, kThreads,
                             Config::kAAlongK, Config::kAAccess>;
  using LoaderB = TileLoader<typename Config::B, typename Mma::Operand, kTileN, kTileK, kThreads,
                             Config::kBAlongK, Config::kBAccess>;
  static constexpr int kBufferBytes = LoaderA::Tile::kBytes + LoaderB::Tile::kBytes;

  // Instructions per tile, and per step, for the schedulers.
  static constexpr int kLoads = LoaderA::kLoads + LoaderB::kLoads;
  static constexpr int kWrites = LoaderA::kWrites + LoaderB::kWrites;
  static constexpr int kStepReads = (kRepeatsM + kRepeatsN) * Mma::kReads;
  static constexpr int kStepMultiplies = kRepeatsM * kRepeatsN * Mma::kInstructions;

  struct Registers {
    typename LoaderA::Registers a;
    typename LoaderB::Registers b;
  };

  struct Fragments {
    typename Mma::FragmentA a[kRepeatsM];
    typename Mma::FragmentB b[kRepeatsN];
  };

  typename Mma::Accumulator totals[kRepeatsM][kRepeatsN] = {};
  char* const shared;
  const int lane = threadIdx.x % kWaveSize;
  const int wave = wave_index();
  const int wave_row = wave / kWavesN * kRepeatsM * kWarpM;
  const int wave_column = wave % kWavesN * kRepeatsN * kWarpN;
  const int tiles;  // At least one, which is all zeros for an empty k.

  CKJIT_INLINE BlockProduct(LoaderA a, LoaderB b, i64 depth, char* shared)
      : shared(shared),
        tiles(depth == 0 ? 1 : (depth + kTileK - 1) / kTileK),
        a_(a),
        b_(b),
        last_depth_(depth - i64(tiles - 1) * kTileK) {}

  // The one tile that may be ragged is taken first, which keeps its guards out of the main loop.
  CKJIT_INLINE void load_first(Registers& registers) const {
    a_.template load<true>(registers.a, tiles - 1, last_depth_);
    b_.template load<true>(registers.b, tiles - 1, last_depth_);
  }

  // `turn` is from 1 to tiles - 1.
  CKJIT_INLINE void load(Registers& registers, int turn) const {
    a_.template load<false>(registers.a, turn - 1, kTileK);
    b_.template load<false>(registers.b, turn - 1, kTileK);
  }

  CKJIT_INLINE void store(const Registers& registers, int buffer) const {
    a_.store(registers.a, tile_a(buffer));
    b_.store(registers.b, tile_b(buffer));
  }

  CKJIT_INLINE void read(Fragments& fragments, int buffer, int step) const {
#pragma unroll
    for (int m = 0; m < kRepeatsM; ++m) {
      fragments.a[m] = Mma::read_a(tile_a(buffer).below(m * kWarpM), wave_row, step * kWarpK, lane);
    }
#pragma unroll
    for (int n = 0; n < kRepeatsN; ++n) {
      fragments.b[n] =
          Mma::read_b(tile_b(buffer).below(n * kWarpN), wave_column, step * kWarpK, lane);
    }
  }

  CKJIT_INLINE void multiply(const Fragments& fragments) {
#pragma unroll
    for (int m = 0; m < kRepeatsM; ++m) {
#pragma unroll
      for (int n = 0; n < kRepeatsN; ++n)
        Mma::multiply(totals[m][n], fragments.a[m], fragments.b[n]);
    }
  }

 private:
  CKJIT_INLINE typename LoaderA::Tile tile_a(int buffer) const {
    return {shared + buffer * kBufferBytes};
  }
  CKJIT_INLINE typename LoaderB::Tile tile_b(int buffer) const {
    return {tile_a(buffer).bytes + LoaderA::Tile::kBytes};
  }

  const LoaderA a_;
  const LoaderB b_;
  const int last_depth_;
};

}  // namespace ckjit::gemm

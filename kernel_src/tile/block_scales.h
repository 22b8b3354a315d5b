// Scales the sums of a BlockProduct, and adds them up in floats.
#pragma once

#include "arch/schedule.h"
#include "tile/decoding.h"
#include "tile/register_tile.h"
#include "tile/window.h"

namespace ckjit::tile {

// An Mma's layout, for sums that are floats whatever its own are.
template <class Mma> struct FloatSums : Mma {
  using Sum = float;
  using Accumulator = Array<float, Mma::kValues>;
};

}  // namespace ckjit::tile

namespace ckjit {
template <class Mma> inline constexpr Shape kShapeOf<tile::FloatSums<Mma>> = kShapeOf<Mma>;
}

namespace ckjit::tile {

// The scales of a wave's kRows of one operand. A lane loads a few, and needs others, so they pass
// through kBytes of shared memory of the wave's own.
template <class Rows, class Operand, int kRows> class WaveScales {
  using Scale = typename Rows::Stack::Scale;
  static constexpr int kOwn = (kRows + kWaveSize - 1) / kWaveSize;

 public:
  static constexpr int kBytes = kRows * sizeof(float);

  CKJIT_INLINE WaveScales(const Rows& window, int first_row, char* shared)
      : window_(window), shared_(reinterpret_cast<float*>(shared)) {
#pragma unroll
    for (int i = 0; i < kOwn; ++i) {
      rows_[i] = window.first_of(window.stack.scales, first_row + own_row(i));
    }
  }

  CKJIT_INLINE void load(i64 k) {
    const i64 step = window_.step_to(window_.stack.scales, k);
#pragma unroll
    for (int i = 0; i < kOwn; ++i) loaded_[i] = kGiven<Scale> ? rows_[i][step] : Scale{};
  }

  CKJIT_INLINE void share() const {
    if constexpr (kGiven<Scale>) {
#pragma unroll
      for (int i = 0; i < kOwn; ++i) {
        if (own_row(i) < kRows) shared_[own_row(i)] = scale_as<float>(loaded_[i]) * kFactor;
      }
    }
  }

  CKJIT_INLINE float operator[](int row) const { return kGiven<Scale> ? shared_[row] : kFactor; }

 private:
  static constexpr float kFactor = kIsHalved<Operand, typename Rows::Stack::Value> ? 2 : 1;
  static CKJIT_INLINE int own_row(int i) { return i * kWaveSize + lane_index(); }

  Rows window_;
  float* shared_;
  const Scale* rows_[kOwn];
  Scale loaded_[kOwn] = {};
};

template <class Product, class RowsA, class RowsB> class BlockScales {
  using Mma = typename Product::Mma;
  static constexpr int kRows = Product::kTileM / Product::kWavesM, kColumns = Product::kWaveColumns;
  using OfA = WaveScales<RowsA, typename Mma::Operand, kRows>;
  using OfB = WaveScales<RowsB, typename Mma::Operand, kColumns>;
  static constexpr int kWaveBytes = OfA::kBytes + Product::kProducts * OfB::kBytes;

 public:
  using Totals = AccumulatorTile<FloatSums<Mma>, kRows, Product::kProducts * kColumns>;
  static constexpr int kSharedBytes = Product::kWavesM * Product::kWavesN * kWaveBytes;

  Totals totals;

  // Without a gate, `gate` is not used.
  CKJIT_INLINE BlockScales(const Product& product, const RowsA& a, const RowsB& b,
                           const RowsB& gate, char* shared)
      : a_(a, product.wave_row, shared += product.wave * kWaveBytes),
        b_(b, product.wave_column, shared + OfA::kBytes),
        gate_(gate, product.wave_column, shared + OfA::kBytes + OfB::kBytes) {}

  // Starts the loads for the next `add`.
  CKJIT_INLINE void load(int k_block) {
    const i64 k = i64(k_block) * Product::kTileK;
    a_.load(k), b_.load(k);
    if (Product::kProducts > 1) gate_.load(k);
  }

  // Moves the product's sums here.
  CKJIT_INLINE void add(typename Product::Totals& sums) {
    constexpr int kAcross = Totals::kAcross / Product::kProducts;
    sync_wave();
    a_.share(), b_.share();
    if (Product::kProducts > 1) gate_.share();
    sync_wave();
    Array<float, Totals::kDown * Mma::kRowsOfLane> of_a;
#pragma unroll
    for (int value = 0; value < Totals::kDown * Mma::kValues; ++value) {
      const int m = value / Mma::kValues, i = value % Mma::kValues;
      of_a[m * Mma::kRowsOfLane + Mma::row_of_lane(i)] =
          a_[m * kShapeOf<Mma>.m + Mma::row(lane_index(), i)];
    }
#pragma unroll
    for (int n = 0; n < Totals::kAcross; ++n) {
      const auto of_b = array_of<Mma::kValues>([&](int i) {
        const int column = n % kAcross * kShapeOf<Mma>.n + Mma::column(lane_index(), i);
        return n < kAcross ? b_[column] : gate_[column];
      });
#pragma unroll
      for (int value = 0; value < Totals::kDown * Mma::kValues; ++value) {
        const int m = value / Mma::kValues, i = value % Mma::kValues;
        const float of_row = of_a[m * Mma::kRowsOfLane + Mma::row_of_lane(i)];
        totals.pieces[m][n][i] += float(sums.pieces[m][n][i]) * of_row * of_b[i];
        if (kWaveSize == 32) schedule::settle(totals.pieces[m][n][i]);  // RDNA would spill.
        sums.pieces[m][n][i] = 0;
      }
    }
  }

 private:
  OfA a_;
  OfB b_, gate_;
};

}  // namespace ckjit::tile

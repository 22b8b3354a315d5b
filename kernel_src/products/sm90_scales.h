// The warps of products/sm90.hip that bring its scales and zeros, as floats, from any strides.
#pragma once

#include "products/sm90_stage.h"

namespace ckjit::products {

// Neighbouring threads take the groups of one row. Each of their instructions delays a consumer's.
template <class Config, int kWarps, int kInFlight> struct ScaleLoader {
  using Layout = StageLayout<Config>;
  using Left = typename Config::Left;
  static constexpr int kProducts = Config::kProducts, kGroups = Layout::kChunkGroups;
  static constexpr int kRowsAtOnce = kWarps * kWaveSize / kGroups;
  template <int kRows> static constexpr int kLoadsFor = (kRows + kRowsAtOnce - 1) / kRowsAtOnce;
  static constexpr bool kMayStep =
      kProducts == 1 && Config::kScaling != kAtEnd && kLoadsFor<Layout::kLeftScales> > kInFlight;

  const Array<Left, kProducts>& left;
  const typename Config::Right& right;
  const i32* a_rows;
  int first_row_of_b;
  u32 thread;

  CKJIT_INLINE void produce(Stage<Config>& stage, const BlockWork& work) const {
    const Tile tile = Tile::of<Config::kTransposed>(work);
    const int end = work.first_k + work.depth, group = thread % kGroups;
    const int step = Config::kScaling == kAtEnd ? work.depth : kGroups * Config::kScaleDepth;
    const bool lie_evenly = left[0].block_rows.value == 1 && tile.left.count == Layout::kLeftRows;
#pragma unroll 1
    for (int first = work.first_k; first < end; first += step, stage.chunk.advance()) {
      const int k = lesser(first + group * Config::kScaleDepth, end - 1);
      const auto of_left = [&](auto part) {
        return [&, part](int nth) {
          const int slab = u32(nth) / kSlabRows, product = slab % kProducts;
          const int row = tile.left.row(slab / kProducts * kSlabRows + u32(nth) % kSlabRows);
          return *address_of(left[0], left[product].*part, tile.batch,
                             row + (product ? 0 : first_row_of_b), k);
        };
      };
      stage.chunk.emptied().wait(stage.chunk.phase ^ 1);
      const auto right_row = [&](int nth) {
        const int row = tile.right.row(nth);
        return *address_of(right, right.scales, tile.batch, Config::kGathers ? a_rows[row] : row,
                           k);
      };
      const auto copy_in_steps = [&](float* to, const auto& part) {
        const int row = tile.left.first + first_row_of_b + thread / kGroups;
        copy_evenly(to, address_of(left[0], part, tile.batch, row, k), part.row_stride);
      };
      copy<Layout::kRightScales>(stage.right_scales(group), right_row, [&] {
        if constexpr (kMayStep) {
          if (lie_evenly) {
            if constexpr (Layout::kZeros > 0) copy_in_steps(stage.zeros(group), left[0].zeros);
            return copy_in_steps(stage.left_scales(group), left[0].scales);
          }
        }
        copy<Layout::kZeros>(stage.zeros(group), of_left(&Left::zeros), [&] {
          copy<Layout::kLeftScales>(stage.left_scales(group), of_left(&Left::scales), [] {});
        });
      });
      if constexpr (kMayStep) stage.chunk.filled().expect_own_loads();
      stage.chunk.filled().arrive();
    }
  }

 private:
  template <class Stack, class Part>
  static CKJIT_INLINE auto address_of(const Stack& stack, const Part& part, int batch, u32 row,
                                      u32 k) {
    return part.at({{{batch}},
                    stack.block_rows.narrowed().quotient(row),
                    stack.block_columns.narrowed().quotient(k)});
  }

  // Calls meanwhile() once. Few loads are then still in flight.
  template <int kRows, class Load, class Meanwhile>
  CKJIT_INLINE void copy(float* to, Load load, Meanwhile meanwhile) const {
    constexpr int kLoads = kLoadsFor<kRows>, kBatches = (kLoads + kInFlight - 1) / kInFlight;
    if constexpr (kBatches != 1) meanwhile();
    if constexpr (kRows > 0) {
      constexpr int kBatch = (kLoads + kBatches - 1) / kBatches;
#pragma unroll 1
      for (int first = thread / kGroups, batch = 0; batch < kBatches; ++batch) {
        const auto loaded = array_of<kBatch>(
            [&](int i) { return load(lesser(first + i * kRowsAtOnce, kRows - 1)); });
        if constexpr (kBatches == 1) meanwhile();
#pragma unroll
        for (int i = 0; i < kBatch; ++i, first += kRowsAtOnce) {
          if (first < kRows) to[first] = scale_as<float>(loaded[i]);
        }
      }
    }
  }

  // The left operand's, where each row of a whole tile has its own. `from` is this thread's first.
  // An address costs one addition, and a float passes through no register.
  template <class Scale>
  CKJIT_INLINE void copy_evenly(float* to, const Scale* from, i64 row_stride) const {
    constexpr bool kIsDirect = kSame<Scale, float>;
    constexpr int kRows = Layout::kLeftRows, kLoads = kLoadsFor<kRows>;
    constexpr int kBatches = kIsDirect ? 2 : (kLoads + kInFlight - 1) / kInFlight;
    constexpr int kBatch = (kLoads + kBatches - 1) / kBatches;
    constexpr int kAlways = kRows / kRowsAtOnce - (kBatches - 1) * kBatch;
#pragma unroll 1
    for (int batch = 0; batch < kBatches; ++batch) {
      const auto row = [&](int i) { return thread / kGroups + (batch * kBatch + i) * kRowsAtOnce; };
      const auto exists = [&](int i) { return i < kAlways || row(i) < kRows; };
      Scale loaded[kBatch] = {};
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        if (exists(i) && kIsDirect) sm90::load_float(shared_address(to) + 4 * row(i), from);
        else if (exists(i)) loaded[i] = *from;
        const char* const next = reinterpret_cast<const char*>(from + row_stride * kRowsAtOnce);
        from = reinterpret_cast<const Scale*>(schedule::opaque(next));
      }
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        if (exists(i) && !kIsDirect) to[row(i)] = scale_as<float>(loaded[i]);
      }
    }
  }
};

}  // namespace ckjit::products

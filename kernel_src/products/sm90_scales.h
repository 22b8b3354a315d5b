// The warps of products/sm90.hip that bring its scales and zeros, as floats, from any strides.
#pragma once

#include "products/sm90_stage.h"

namespace ckjit::products {

// Neighbouring threads take the groups of one row. Each of their instructions delays a consumer's.
template <class Config, int kWarps, int kInFlight> struct ScaleLoader {
  using Layout = StageLayout<Config>;
  using Left = typename Config::Left;
  static constexpr int kProducts = Config::kProducts, kGroups = Layout::kChunkGroups;
  static constexpr int kRowsAtOnce = kWarps * kWaveSize / kGroups, kDirectBatch = 11;

  const Array<Left, kProducts>& left;
  const typename Config::Right& right;
  const i32* a_rows;
  int first_row_of_b;
  u32 thread;

  CKJIT_INLINE void produce(Stage<Config>& stage, const BlockWork& work) const {
    const Tile tile = Tile::of<Config::kTransposed>(work);
    const int end = work.first_k + work.depth, group = thread % kGroups;
    const int step = Config::kScaling == kAtEnd ? work.depth : kGroups * Config::kScaleDepth;
    const bool lie_evenly = kProducts == 1 && Config::kScaling != kAtEnd &&
                            left[0].block_rows.value == 1 && tile.left.count == Layout::kLeftRows;
#pragma unroll 1
    for (int first = work.first_k; first < end; first += step, stage.chunk.advance()) {
      const int k = lesser(first + group * Config::kScaleDepth, end - 1);
      const auto of_left = [&](auto part) {
        return [&, part](int nth) {
          const int slab = u32(nth) / kSlabRows, product = slab % kProducts;
          const int row = tile.left.row(slab / kProducts * kSlabRows + u32(nth) % kSlabRows);
          return address_of(left[0], left[product].*part, tile.batch,
                            row + (product ? 0 : first_row_of_b), k);
        };
      };
      // The same by an addition each, for a thread's rows in their order.
      const auto in_steps = [&](auto part) {
        const i64 apart = (left[0].*part).row_stride * kRowsAtOnce;
        return [apart, at = of_left(part)(first_row()) - apart](int) mutable {
          return at = decltype(at)(schedule::opaque(reinterpret_cast<const char*>(at + apart)));
        };
      };
      const auto of_right = [&](int nth) {
        const int row = tile.right.row(nth);
        return address_of(right, right.scales, tile.batch, Config::kGathers ? a_rows[row] : row, k);
      };
      const auto copy_all = [&](auto addresses) {
        copy<Layout::kRightScales>(stage.right_scales(group), of_right, [&] {
          copy<Layout::kZeros>(stage.zeros(group), addresses(&Left::zeros), [&] {
            copy<Layout::kLeftScales>(stage.left_scales(group), addresses(&Left::scales), [] {});
          });
        });
      };
      stage.chunk.emptied().wait(stage.chunk.phase ^ 1);
      if (lie_evenly) copy_all(in_steps);
      else copy_all(of_left);
      stage.chunk.filled().expect_own_loads();
      stage.chunk.filled().arrive();
    }
  }

 private:
  CKJIT_INLINE int first_row() const { return thread / kGroups; }

  template <class Stack, class Part>
  static CKJIT_INLINE auto address_of(const Stack& stack, const Part& part, int batch, u32 row,
                                      u32 k) {
    return part.at({{{batch}},
                    stack.block_rows.narrowed().quotient(row),
                    stack.block_columns.narrowed().quotient(k)});
  }

  template <class Scale> static CKJIT_INLINE Scale load_if(bool exists, const Scale* from) {
    return exists ? *from : Scale{};
  }

  // Calls meanwhile() once, when few loads hold registers. Many floats are copied without any.
  template <int kRows, class Address, class Meanwhile>
  CKJIT_INLINE void copy(float* to, Address address, Meanwhile meanwhile) const {
    constexpr int kLoads = (kRows + kRowsAtOnce - 1) / kRowsAtOnce;
    constexpr bool kIsDirect = kSame<decltype(address(0)), float*> && kLoads > kInFlight;
    constexpr int kMost = kIsDirect ? kDirectBatch : kInFlight,
                  kBatches = (kLoads + kMost - 1) / kMost;
    constexpr bool kOverlaps = kBatches == 1 && !kIsDirect;
    if constexpr (!kOverlaps) meanwhile();
    if constexpr (kRows > 0) {
      constexpr int kBatch = (kLoads + kBatches - 1) / kBatches;
      constexpr int kAlways = kRows / kRowsAtOnce - (kBatches - 1) * kBatch;
#pragma unroll 1
      for (int batch = 0; batch < kBatches; ++batch) {
        const auto row = [&](int i) { return first_row() + (batch * kBatch + i) * kRowsAtOnce; };
        const auto exists = [&](int i) { return i < kAlways || row(i) < kRows; };
        const auto loaded = array_of<kBatch>([&](int i) {
          const auto* const from = address(exists(i) ? row(i) : 0);
          if (kIsDirect && exists(i)) sm90::load_float(shared_address(to) + 4 * row(i), from);
          return load_if(!kIsDirect && exists(i), from);
        });
        if constexpr (kOverlaps) meanwhile();
#pragma unroll
        for (int i = 0; i < kBatch; ++i) {
          if (!kIsDirect && exists(i)) to[row(i)] = scale_as<float>(loaded[i]);
        }
      }
    }
  }
};

}  // namespace ckjit::products

// The warps of products/sm90.hip that fill its stages.
#pragma once

#include "products/sm90_stage.h"

namespace ckjit::products {

// A warp fills a whole stage. It waits for the scales that it loads, so several take turns.
template <class Config> struct Producer {
  using Layout = StageLayout<Config>;
  using Left = typename Config::Left;
  using Right = typename Config::Right;
  static constexpr int kProducts = Config::kProducts, kLength = Config::kLength;
  // A barrier tells only two phases apart, so no warp may be more than a ring ahead.
  static constexpr int kWarps =
      Layout::kGroupFloats > 0 || Config::kGathers ? kMin<4, Config::kStages> : 1;

  const sm90::TensorMap &left_map, &gate_map, &right_map;
  const Array<Left, kProducts>& left;
  const Right& right;
  const i32* a_rows;
  int first_row_of_b, right_box_rows;
  bool left_is_read_once;

  // `turn` counts the stages that other warps fill before this one's next.
  CKJIT_INLINE void produce(Stage<Config>& stage, int& turn, const BlockWork& work) const {
    const Tile tile = tile_of(work);
    const auto gathered = array_of<(kLength + kWaveSize - 1) / kWaveSize>([&](int i) {
      const int row = tile.right.row(i * kWaveSize + lane_index());
      return Config::kGathers ? a_rows[row] : row;
    });
    const int end = work.first_k + work.depth;
#pragma unroll 1
    for (int k = work.first_k; k < end; k += Config::kDepth, stage.advance()) {
      if (turn-- > 0) continue;
      turn = kWarps - 1;
      stage.emptied().wait(stage.phase ^ 1);
      if (sm90::is_elected()) load_boxes(stage, tile, k);
      if constexpr (Config::kGathers) gather(stage, tile, gathered, k, end);
      if constexpr (Layout::kGroupFloats > 0) {
#pragma unroll 1
        for (int group = 0; group < Layout::kGroups; ++group) {
          const int own_k = lesser(k + group * Config::kScaleDepth, end - 1);
          copy_scales(stage, group, tile, gathered, own_k);
        }
      }
      stage.filled().arrive_as_warp();
    }
  }

  // The first stages of the weights into L2, which is right even while an earlier kernel runs.
  CKJIT_INLINE void prefetch(const BlockWork& work) const {
    if (!left_is_read_once) return sm90::prefetch(left_map);
#pragma unroll 1
    for (int step = 0; step < lesser(Layout::steps(work), Config::kStages); ++step) {
      for_each_slab(tile_of(work), work.first_k + step * Config::kDepth,
                    [](int, const auto& map, sm90::BoxPlace at) { sm90::prefetch_box(map, at); });
    }
  }

 private:
  struct Rows {
    int first, count;

    // Those past the edge repeat the last.
    CKJIT_INLINE int row(int nth) const { return first + lesser(nth, count - 1); }
  };
  struct Tile {
    Rows left, right;
    int batch;
  };

  static CKJIT_INLINE Tile tile_of(const BlockWork& work) {
    const Rows of_a = {int(work.row), work.extent.rows};
    const Rows of_b = {int(work.column), work.extent.columns};
    return {Config::kTransposed ? of_b : of_a, Config::kTransposed ? of_a : of_b, int(work.batch)};
  }

  template <class Stack> static CKJIT_INLINE int matrix_of(const Stack& stack, int batch) {
    return stack.values.batch_strides[0] == 0 ? 0 : batch;
  }

  // The maps count in bytes along k, unless the lines run across it.
  template <class Visit> CKJIT_INLINE void for_each_slab(Tile tile, int k, Visit visit) const {
#pragma unroll
    for (int slab = 0; slab < kConsumers * Config::kSlabs; ++slab) {
      const int down = slab / kProducts * kSlabRows, matrix = matrix_of(left[0], tile.batch);
      if (down >= tile.left.count) break;
      const bool is_gate = slab % kProducts;
      const int row = tile.left.first + down + (is_gate ? 0 : first_row_of_b);
      const int byte = u32(k) / Config::kDepth * Layout::kLeftLine;
      visit(slab, is_gate ? gate_map : left_map,
            {Config::kLeftAlongK ? byte : row, Config::kLeftAlongK ? row : k, matrix});
    }
  }

  // What lies wholly past the tile's edge is left as it was, and only feeds sums that are dropped.
  CKJIT_INLINE void load_boxes(const Stage<Config>& stage, Tile tile, int k) const {
    const sm90::Barrier filled = stage.filled();
    u32 bytes = 0;
    for_each_slab(tile, k, [&](int slab, const sm90::TensorMap& map, sm90::BoxPlace at) {
      const u32 to = stage.a() + slab * Layout::kSlabBytes;
      if (left_is_read_once) sm90::load_box<1, true>(to, map, at, filled, 0);
      else sm90::load_box<1, false>(to, map, at, filled, 0);
      bytes += Layout::kSlabBytes;
    });
#pragma unroll 1
    for (int down = 0; !Config::kGathers && down < tile.right.count; down += right_box_rows) {
#pragma unroll
      for (int panel = 0; panel < Layout::kPanels; ++panel) {
        const int byte = k * int(sizeof(typename Config::Operand)) + panel * kLineBytes;
        sm90::load_box<1, false>(stage.b() + panel * Layout::kPanelBytes + down * kLineBytes,
                                 right_map,
                                 {byte, tile.right.first + down, matrix_of(right, tile.batch)},
                                 filled, 0);
      }
      bytes += Layout::kPanels * right_box_rows * kLineBytes;
    }
    filled.expect(bytes);
  }

  template <class Indices> CKJIT_INLINE void gather(const Stage<Config>& stage, Tile tile,
                                                    const Indices& rows, int k, int end) const {
    const int bytes = lesser(end - k, Config::kDepth) * sizeof(typename Config::Operand);
#pragma unroll
    for (int first = 0; first < kLength; first += kWaveSize) {
      if (first >= tile.right.count) break;
      sm90::gather_lines<Layout::kPanels, kMin<kLength, kWaveSize>>(
          stage.b() + first * kLineBytes, Layout::kPanelBytes,
          right.values.template at<true>({{}, rows[first / kWaveSize], k}), bytes);
    }
    stage.filled().expect_own_vectors();
  }

  template <class Stack, class Part>
  static CKJIT_INLINE auto element_of(const Stack& stack, const Part& part, int batch, u32 row,
                                      u32 k) {
    return *part.at({{{batch}},
                     stack.block_rows.narrowed().quotient(row),
                     stack.block_columns.narrowed().quotient(k)});
  }

  // All the loads come before the first store, so that they are in flight together.
  template <class Indices> CKJIT_INLINE void copy_scales(const Stage<Config>& stage, int group,
                                                         Tile tile, const Indices& right_rows,
                                                         int k) const {
    constexpr int kOfLeft = Layout::kLeftRows / kWaveSize;
    constexpr int kOfRight = (Layout::kRightScales + kWaveSize - 1) / kWaveSize;
    const auto of_left = [&](auto part) {
      return array_of<kOfLeft>([&](int i) {
        const int slab = i * kWaveSize / kSlabRows, product = slab % kProducts;
        const int nth = slab / kProducts * kSlabRows + i * kWaveSize % kSlabRows + lane_index();
        const int row = tile.left.row(nth) + (product ? 0 : first_row_of_b);
        return element_of(left[0], left[product].*part, tile.batch, row, k);
      });
    };
    const auto scales = of_left(&Left::scales);
    const auto zeros = of_left(&Left::zeros);
    const auto of_right = array_of<kMax<1, kOfRight>>(
        [&](int i) { return element_of(right, right.scales, tile.batch, right_rows[i], k); });
#pragma unroll
    for (int i = 0; i < kOfLeft; ++i) {
      const int at = i * kWaveSize + lane_index();
      if constexpr (Layout::kLeftScales > 0) stage.left_scales(group)[at] = scale_as<float>(scales[i]);
      if constexpr (Layout::kZeros > 0) stage.zeros(group)[at] = convert<float>(zeros[i]);
    }
    if constexpr (kOfRight > 0) {
#pragma unroll
      for (int i = 0; i < kOfRight; ++i) {
        const int at = i * kWaveSize + lane_index();
        if (at < Layout::kRightScales) stage.right_scales(group)[at] = scale_as<float>(of_right[i]);
      }
    }
  }
};

}  // namespace ckjit::products

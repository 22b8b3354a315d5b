// The warps of products/sm90.hip that fill its stages.
#pragma once

#include "products/sm90_stage.h"

namespace ckjit::products {

// A warp fills a whole stage. One alone cannot keep up with a group's many boxes, so they take
// turns.
template <class Config> struct Producer {
  using Layout = StageLayout<Config>;
  using Left = typename Config::Left;
  using Right = typename Config::Right;
  static constexpr int kProducts = Config::kProducts, kLength = Config::kLength;
  static constexpr int kWarps =
      !Layout::kIsScaled ? kMin<4, Config::kStages> : 1 + Config::kIsGrouped;
  static_assert(kWarps <= Config::kStages, "a barrier tells only two phases apart");

  const sm90::TensorMap &left_map, &gate_map, &right_map;
  const Array<Left, kProducts>& left;
  const Right& right;
  const i32* a_rows;
  int first_row_of_b, right_box_rows;
  bool left_is_read_once;

  // `turn` counts the stages that other warps fill before this one's next.
  CKJIT_INLINE void produce(Stage<Config>& stage, int& turn, const BlockWork& work) const {
    const Tile tile = Tile::of<Config::kTransposed>(work);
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
      stage.filled().arrive_as_warp();
    }
  }

  // The first stages of the weights into L2, which is right even while an earlier kernel runs.
  CKJIT_INLINE void prefetch(const BlockWork& work) const {
    if (!left_is_read_once) return sm90::prefetch(left_map);
#pragma unroll 1
    for (int step = 0; step < lesser(Layout::steps(work), Config::kStages); ++step) {
      for_each_slab(Tile::of<Config::kTransposed>(work), work.first_k + step * Config::kDepth,
                    [](int, const auto& map, sm90::BoxPlace at) { sm90::prefetch_box(map, at); });
    }
  }

 private:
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
    constexpr int kCluster = Config::kCluster, kEveryBlock = (1 << kCluster) - 1;
    const sm90::Barrier filled = stage.filled();
    u32 bytes = 0;
    for_each_slab(tile, k, [&](int slab, const sm90::TensorMap& map, sm90::BoxPlace at) {
      const u32 to = stage.a() + slab * Layout::kSlabBytes;
      bytes += Layout::kSlabBytes;
      if (kCluster > 1 && slab % kCluster != sm90::cluster_rank()) return;
      if (left_is_read_once) sm90::load_box<kCluster, true>(to, map, at, filled, kEveryBlock);
      else sm90::load_box<kCluster, false>(to, map, at, filled, kEveryBlock);
    });
#pragma unroll 1
    for (int down = 0; !Config::kGathers && down < tile.right.count; down += right_box_rows) {
#pragma unroll
      for (int panel = 0; panel < Layout::kPanels; ++panel) {
        const u32 to = stage.b() + panel * Layout::kPanelBytes + down * kLineBytes;
        const int byte = k * int(sizeof(typename Config::Operand)) + panel * kLineBytes;
        const sm90::BoxPlace at = {byte, tile.right.first + down, matrix_of(right, tile.batch)};
        sm90::load_box<1, false>(to, right_map, at, filled, 0);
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
    stage.filled().expect_own_loads();
  }
};

}  // namespace ckjit::products

// The one thread of Hopper's kernel that copies operands into the rings of a cluster's blocks.
#pragma once

#include "tile/sm90_ring.h"
#include "gemm/sm90_scheduler.h"

namespace ckjit::gemm {

struct Source {
  int batch_step;  // 0 for an operand that all the batches share, and otherwise 1.
  int rows;        // That a stage receives. A short operand leaves the rest as it was.
  int is_read_once;
};

// This block's share of an operand's kRows in a tile. `blocks` has a bit for each of the sharers.
template <bool kAlongK, int kRows, int kSharers> struct OperandShare {
  Source source;
  int sharer;
  u16 blocks;
  int row, batch;

  CKJIT_INLINE void load(u32 to, const sm90::TensorMap& map, int k, sm90::Barrier arrived) const {
    for_each_box(k, [&](int first, sm90::BoxPlace place) {
      if (source.is_read_once)
        sm90::load_box<kSharers, true>(to + first * kLineBytes, map, place, arrived, blocks);
      else sm90::load_box<kSharers, false>(to + first * kLineBytes, map, place, arrived, blocks);
    });
  }

  CKJIT_INLINE void prefetch(const sm90::TensorMap& map, int k) const {
    for_each_box(k, [&](int, sm90::BoxPlace place) { sm90::prefetch_box(map, place); });
  }

 private:
  // The swizzle spans 64 elements, so an operand whose rows are contiguous comes in boxes of 64
  // rows. Sharers that cannot have as many of those each take a part of k. `visit` is given the
  // box's first line in the stage.
  template <class Visit> CKJIT_INLINE void for_each_box(int k, Visit visit) const {
    constexpr bool kSharesK = !kAlongK && kRows / 64 % kSharers != 0;
    constexpr int kBoxes = kAlongK ? 1 : kRows / 64 / (kSharesK ? 1 : kSharers);
    const int share = kAlongK ? u32(source.rows) / kSharers : kSharesK ? 0 : kBoxes * 64;
    const int deeper = kSharesK ? sharer * (64 / kSharers) : 0;
#pragma unroll
    for (int first = sharer * share, box = 0; box < kBoxes && (kAlongK || first < source.rows);
         ++box, first += 64) {
      visit(first + deeper, {kAlongK ? k : row + first, kAlongK ? row + first : k + deeper,
                             batch * source.batch_step});
    }
  }
};

template <class Config> struct Producer {
  using Ring = typename Config::Ring;
  using Scheduler = typename Config::Scheduler;
  static constexpr int kTileM = Config::kTileM, kTileN = Config::kTileN, kTileK = Config::kTileK;
  static constexpr int kClusterM = Config::kClusterM, kClusterN = Config::kClusterN,
                       kProducts = Config::kProducts;

  const sm90::TensorMap &a_map, &b_map, &gate_map;
  Source a_source, b_source;

  // The steps from `first` to `end`.
  CKJIT_INLINE Ring produce(Ring ring, WorkTile work, int first, int end) const {
    const auto a = share_of_a(work);
    const auto b = share_of_b(work);
#pragma unroll 1
    for (int step = first, k = work.first_k + first * kTileK; step < end; ++step, k += kTileK) {
      ring.emptied().wait(ring.phase ^ 1);
      ring.filled().arrive_expecting((a_source.rows + kProducts * b_source.rows) * kLineBytes);
      a.load(ring.a(), a_map, k, ring.filled());
      b.load(ring.b(), b_map, k, ring.filled());
      if constexpr (kProducts > 1)
        b.load(ring.b() + kTileN * kLineBytes, gate_map, k, ring.filled());
      ring.advance();
    }
    return ring;
  }

  // Into L2, which is right even while an earlier kernel still writes there. The clusters that
  // read the same operand take its first steps in turn.
  CKJIT_INLINE void prefetch(WorkTile work, u32 cluster_rows, u32 cluster_columns) const {
    constexpr int kPrefetchedLines = 512;
    const int steps =
        lesser(work.steps, kMax<2, kPrefetchedLines / kMax<kTileM, kProducts * kTileN>>);
#pragma unroll 1
    for (u32 step = work.place.row; step < steps; step += cluster_rows) {
      share_of_b(work).prefetch(b_map, work.first_k + step * kTileK);
      if constexpr (kProducts > 1)
        share_of_b(work).prefetch(gate_map, work.first_k + step * kTileK);
    }
#pragma unroll 1
    for (u32 step = work.place.column; step < steps; step += cluster_columns)
      share_of_a(work).prefetch(a_map, work.first_k + step * kTileK);
  }

 private:
  static constexpr u16 kFirstColumn = (1 << kClusterM) - 1,
                       kFirstRow = ((1 << kClusterM * kClusterN) - 1) / kFirstColumn;

  CKJIT_INLINE OperandShare<Config::kAAlongK, kTileM, kClusterN> share_of_a(WorkTile work) const {
    const u16 blocks = kFirstRow << (Scheduler::first_rank() + Scheduler::rank_down());
    return {a_source, int(Scheduler::rank_across()), blocks, work.row, work.batch};
  }

  CKJIT_INLINE OperandShare<Config::kBAlongK, kTileN, kClusterM> share_of_b(WorkTile work) const {
    const u16 blocks = kFirstColumn
                       << (Scheduler::first_rank() + kClusterM * Scheduler::rank_across());
    return {b_source, int(Scheduler::rank_down()), blocks, work.column, work.batch};
  }
};

}  // namespace ckjit::gemm

// The work that the clusters of Hopper's kernel take in turn, by number.
#pragma once

#include "arch/sm90_copy.h"
#include "tile/scheduler.h"

namespace ckjit::gemm {

using namespace tile;

// One tile over one split of k.
struct WorkTile {
  int batch, row, column, split, first_k, steps;
};

template <int kTileM, int kTileN, int kTileK, int kClusterM, int kClusterN> struct TileScheduler {
  int k, split_depth;
  u32 cluster_rows, cluster_columns, batches, splits;
  // The copy engine takes four times as long over a row past the edge as over a real one. So no
  // tile starts beyond these, and those at the edges compute some results a second time.
  int last_row, last_column;

  // A block's place in its cluster.
  static CKJIT_INLINE u32 rank_down() {
    return kClusterM > 1 ? sm90::cluster_rank() % kClusterM : 0;
  }
  static CKJIT_INLINE u32 rank_across() {
    return kClusterN > 1 ? sm90::cluster_rank() / kClusterM : 0;
  }

  CKJIT_INLINE u32 in_a_split() const { return cluster_rows * cluster_columns * batches; }
  CKJIT_INLINE u32 count() const { return in_a_split() * splits; }

  CKJIT_INLINE WorkTile operator[](u32 index) const {
    const u32 tiles = cluster_rows * cluster_columns, matrix = index / tiles;
    const int split = matrix / batches;
    const TilePlace place =
        place_in_bands<16 / kClusterM>(index % tiles, cluster_rows, cluster_columns);
    const int row = (place.row * kClusterM + rank_down()) * kTileM;
    const int column = (place.column * kClusterN + rank_across()) * kTileN;
    return {int(matrix % batches), lesser(row, last_row), lesser(column, last_column), split,
            split * split_depth,   steps(index)};
  }

  CKJIT_INLINE int steps(u32 index) const {
    const bool is_last_split = index >= in_a_split() * (splits - 1);
    return u32((is_last_split ? k - (splits - 1) * split_depth : split_depth) + kTileK - 1) /
           kTileK;
  }
};

}  // namespace ckjit::gemm

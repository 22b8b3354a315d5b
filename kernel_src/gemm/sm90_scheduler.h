// The work that the clusters of Hopper's kernel take in turn, by number.
#pragma once

#include "arch/sm90_copy.h"
#include "tile/scheduler.h"

namespace ckjit::gemm {

using namespace tile;

// One tile over one split of k.
struct WorkTile {
  int batch, row, column, split, first_k, steps;
  TilePlace place;  // Of the cluster.
};

// A side cut into parts of `size`, of which the first few have one more.
struct EvenParts {
  u32 size, larger_parts;

  struct Part {
    u32 number, start, size;
  };

  // The one that holds `at`, where each of the side's steps counts as `unit`.
  CKJIT_INLINE Part holding(u32 at, u32 unit) const {
    const u32 boundary = larger_parts * (size + 1);
    const bool is_larger = at < boundary * unit;
    const u32 own = size + is_larger, base = is_larger ? 0 : boundary;
    const u32 nth = (at - base * unit) / (own * unit);
    return {nth + (is_larger ? 0 : larger_parts), base + nth * own, own};
  }
};

// A cluster that splits k has only one tile.
template <int kTileM, int kTileN, int kTileK, int kClusterM, int kClusterN, int kClusterK>
struct TileScheduler {
  int k, split_depth;
  u32 cluster_rows, cluster_columns, batches, splits;
  // The copy engine takes four times as long over a row past the edge as over a real one. So no
  // tile starts beyond these, and those at the edges compute some results a second time.
  int last_row, last_column;
  EvenParts bands, strips;

  // A block's place in its cluster.
  static CKJIT_INLINE u32 rank_down() {
    return kClusterM > 1 ? sm90::cluster_rank() % kClusterM : 0;
  }
  static CKJIT_INLINE u32 rank_across() {
    return kClusterN > 1 ? sm90::cluster_rank() / kClusterM % kClusterN : 0;
  }
  static CKJIT_INLINE u32 rank_deep() {
    return kClusterK > 1 ? sm90::cluster_rank() / (kClusterM * kClusterN) : 0;
  }
  // Of the blocks that have the same part of k as this one.
  static CKJIT_INLINE u32 first_rank() { return rank_deep() * kClusterM * kClusterN; }

  CKJIT_INLINE u32 in_a_split() const { return cluster_rows * cluster_columns * batches; }
  CKJIT_INLINE u32 count() const { return in_a_split() * splits; }

  CKJIT_INLINE WorkTile operator[](u32 index) const {
    const u32 tiles = cluster_rows * cluster_columns, matrix = index / tiles;
    const int split = kClusterK > 1 ? rank_deep() : matrix / batches;
    const TilePlace place = place_of(index - matrix * tiles);
    const int row = (place.row * kClusterM + rank_down()) * kTileM;
    const int column = (place.column * kClusterN + rank_across()) * kTileN;
    return {int(matrix % batches),
            lesser(row, last_row),
            lesser(column, last_column),
            split,
            split * split_depth,
            steps(index),
            place};
  }

  // Bands of rows keep the tiles in flight together in L2. A band is walked in strips of columns,
  // down one and up the next, so that any few consecutive tiles form a patch.
  CKJIT_INLINE TilePlace place_of(u32 tile) const {
    const auto band = bands.holding(tile, cluster_columns);
    const u32 in_band = tile - band.start * cluster_columns;
    const auto strip = strips.holding(in_band, band.size);
    const u32 in_strip = in_band - strip.start * band.size, down = in_strip / strip.size;
    const bool goes_up = strip.size > 1 && strip.number % 2;
    return {band.start + (goes_up ? band.size - 1 - down : down),
            strip.start + in_strip - down * strip.size};
  }

  // At least one. Past the end of k, it multiplies zeros.
  CKJIT_INLINE int steps(u32 index) const {
    if constexpr (kClusterK > 1) {
      const int left = k - int(rank_deep()) * split_depth;
      return u32(lesser(left < 1 ? 1 : left, split_depth) + kTileK - 1) / kTileK;
    }
    const bool is_last_split = index >= in_a_split() * (splits - 1);
    return u32((is_last_split ? k - (splits - 1) * split_depth : split_depth) + kTileK - 1) /
           kTileK;
  }
};

}  // namespace ckjit::gemm

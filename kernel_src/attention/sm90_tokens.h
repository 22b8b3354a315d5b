// Tokens in Hopper's shared memory: how one warp brings them, and how a warpgroup multiplies them.
#pragma once

#include "arch/sm90_wgmma.h"
#include "attention/tiles.h"
#include "tile/sm90_ring.h"

namespace ckjit::attention {

template <class Element> using WarpMma = MatrixMma<Element, 16, 16, 16>;
// wgmma lays out each warp's sums as mma.sync does.
template <class Element, int kColumns> using WarpSums =
    AccumulatorTile<WarpMma<Element>, 16, kColumns>;

template <class Sums> CKJIT_INLINE float* sums_in(Sums& tile) { return &tile.pieces[0][0][0]; }
template <class Sums> CKJIT_INLINE void pin_sums(Sums& tile) {
  sm90::pin<Sums::kWidth / 2>(sums_in(tile));
}

// An input. The axes of its map are depth, heads, tokens and sequences.
template <class Element, int kRank> struct Source {
  const sm90::TensorMap& map;
  const Heads<const Element, kRank>& array;
  int depth;
  bool has_map;
};

// A panel has a line of each token, for 64 of the depth.
template <class Element, class Depth, int kTokens> struct SwizzledTokens {
  static constexpr int kPanels = (Depth::kPadded + 63) / 64, kPanelBytes = kTokens * kLineBytes;
  static constexpr int kBytes = kPanels * kPanelBytes, kLines = kBytes / kLineBytes;
  u32 address;

  // The copy engine stops only at an array's end. What follows a sequence there may be anything.
  template <class Geometry> static CKJIT_INLINE bool is_gathered(bool has_map, int first, int end) {
    return !has_map || (!Geometry::kIsWhole && first + kTokens > end);
  }

  // A whole warp brings the rows, or the keys, from `first` on, and must then arrive.
  template <bool kAreKeys, class Geometry, int kRank>
  CKJIT_INLINE void load(const Source<Element, kRank>& source, const Geometry& geometry,
                         const Sequence<kRank>& sequence, int first, sm90::Barrier filled) const {
    const int end = kAreKeys ? sequence.keys : sequence.rows;
    if (!is_gathered<Geometry>(source.has_map, first, end)) {
      const int head = kAreKeys ? sequence.key_head : sequence.head_of(first);
      const int token =
          kAreKeys ? sequence.first_key + first : sequence.first_query + sequence.query_of(first);
      const int batch = source.array.tokens.batch_strides[0] ? sequence.batch[0] : 0;
      if (!sm90::is_elected()) return;
      filled.expect(kBytes);
#pragma unroll
      for (int panel = 0; panel < kPanels; ++panel) {
        sm90::load_box(address + panel * kPanelBytes, source.map, panel * 64, head, token, batch,
                       filled);
      }
      return;
    }
#pragma unroll 1
    for (int done = 0; done < kTokens; done += kWaveSize) {
      const int token = first + done + lane_index();
      const Element* own = nullptr;
      if (token < end) {
        if constexpr (!kAreKeys) own = sequence.row_of(source.array, token);
        else if constexpr (Geometry::kIsPaged) own = geometry.paged(sequence, source.array, token);
        else own = sequence.key_of(source.array, token);
      }
      sm90::gather_lines<kPanels>(address + done * kLineBytes, kPanelBytes, own,
                                  source.depth * sizeof(Element));
    }
    filled.expect_own_loads();
  }

  // Starts the products of this warpgroup's 64 tokens with each of the others.
  template <int kOthers>
  CKJIT_INLINE void multiply(WarpSums<Element, kOthers>& sums, int warpgroup,
                             SwizzledTokens<Element, Depth, kOthers> others) const {
    const u64 left = sm90::describe_matrix(address + warpgroup * 64 * kLineBytes, 0);
    const u64 right = sm90::describe_matrix(others.address, 0);
    sm90::begin_multiplies();
#pragma unroll
    for (int step = 0; step < Depth::kPadded / 16; ++step) {
      sm90::multiply<Element, kOthers, true, true>(sums_in(sums), left + offset_of(step),
                                                   right + others.offset_of(step), step > 0);
    }
    sm90::commit_multiplies();
  }

  using Shares = Array<Array<u32, 4>, kTokens / 16>;

  static CKJIT_INLINE Shares rounded(WarpSums<Element, kTokens>& weights) {
    Shares shares = array_of<kTokens / 16>([&](int step) {
      const float* const eight = sums_in(weights) + 8 * step;
      return array_of<4>(
          [&](int i) { return sm90::pack_pair<Element>(eight[2 * i], eight[2 * i + 1]); });
    });
    sm90::pin<kTokens / 4>(&shares[0][0]);
    return shares;
  }

  // Starts adding these tokens to each row, in the shares that it has for them.
  CKJIT_INLINE void add_to(WarpSums<Element, Depth::kPadded>& totals, const Shares& shares) const {
    const u64 tokens = sm90::describe_matrix(address, kPanelBytes);
    sm90::begin_multiplies();
#pragma unroll
    for (int step = 0; step < kTokens / 16; ++step) {
      sm90::multiply_held<Element, Depth::kPadded, false>(sums_in(totals), shares[step],
                                                          tokens + step * kLineBytes, true);
    }
    sm90::commit_multiplies();
  }

  // Of a step of 16 along the depth. Descriptors count in 16 bytes.
  static CKJIT_INLINE int offset_of(int step) { return step / 4 * kPanelBytes / 16 + step % 4 * 2; }
};

// What came without the copy engine is not yet visible to wgmma.
template <class Ring> CKJIT_INLINE void await_tokens(const Ring& ring, bool may_be_gathered) {
  ring.filled().wait(ring.phase);
  if (may_be_gathered) sm90::publish_to_copy_engine();
}

template <class Ring> CKJIT_INLINE void release(Ring& ring) {
  ring.emptied().arrive_as_warp();
  ring.advance();
}

// Writes a warp's rows of those that its block owns, as floats with their padding.
template <class Element, int kDepth, class Address>
CKJIT_INLINE void write_pairs(WarpSums<Element, kDepth>& totals, Interval own, Address address) {
  const auto rows = totals.rows_of_lane(own.first + wave_index() * 16);
#pragma unroll
  for (int row = 0; row < 2; ++row) {
    if (rows[row] >= own.end) continue;
    float* const to = address(rows[row]) + totals.first_column_of_lane();
#pragma unroll
    for (int column = 0; column < kDepth; column += 8) {
      const float* const pair = sums_in(totals) + column / 2 + 2 * row;
      Vector<float, 2>::pack({{pair[0], pair[1]}}).store(to + column);
    }
  }
}

inline constexpr int kWarpStagingBytes = 16 * kLineBytes;

// Writes a warp's rows of those that its block owns, as whole vectors.
template <class Element, int kDepth, class Address>
CKJIT_INLINE void write_vectors(WarpSums<Element, kDepth>& totals, u32 staging, Interval own,
                                int depth, Address address) {
  const int lane = schedule::opaque(threadIdx.x) % kWaveSize;
  const int first = own.first + wave_index() * 16;
  const u64 of_lane = u64(address(lesser(first + lane % 16, own.end - 1)));
  const auto rows = array_of<4>([&](int i) {
    return reinterpret_cast<Element*>(__shfl_sync(~0u, of_lane, 4 * i + lane / 8)) + lane % 8 * 8;
  });
  const auto at = [&](u32 row, u32 chunk) {
    return staging + row * kLineBytes + (chunk ^ row % 8) * 16;
  };
#pragma unroll
  for (int column = 0; column < kDepth; column += 64) {
#pragma unroll
    for (int square = 0; square < lesser(4, (kDepth - column) / 16); ++square) {
      const float* const eight = sums_in(totals) + column / 2 + 8 * square;
      const auto words = array_of<4>(
          [&](int i) { return sm90::pack_pair<Element>(eight[2 * i], eight[2 * i + 1]); });
      sm90::store_matrices<false>(at(lane % 16, 2 * square + lane / 16), words.values);
    }
    sync_wave();
    const auto vectors =
        array_of<4>([&](int i) { return sm90::load_shared_128(at(4 * i + lane / 8, lane % 8)); });
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      if (first + 4 * i + lane / 8 < own.end && column + lane % 8 * 8 < depth)
        __stwb(reinterpret_cast<Bits128*>(rows[i] + column), vectors[i]);
    }
    sync_wave();
  }
}

}  // namespace ckjit::attention

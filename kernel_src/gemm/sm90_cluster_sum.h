// Adds up a tile whose k was split between the blocks of a cluster.
#pragma once

#include "arch/sm90_wgmma.h"
#include "tile/sm90_strip.h"

namespace ckjit::gemm {

using namespace tile;

// Of every 64 rows of the result, each quarter has a block that owns it, and stores it. The others
// send it their sums, into the memory where its operands lay. It adds them in the order of k,
// whichever block it is, so tiles that overlap agree. Blocks that share k are kRankStep apart.
template <int kSplits, int kRankStep, int kWarps, int kSlabs, int kValues, bool kTransposed>
struct ClusterSum {
  u32 inbox, barriers;

  static CKJIT_INLINE bool owns(u32 quarter) {
    return kSplits == 1 || quarter % kSplits == split();
  }

  CKJIT_INLINE void initialise() const {
    vacated().initialise(kSplits * kWarps);
    filled().initialise(1);
    u32 bytes = 0;
#pragma unroll
    for (int quarter = 0; quarter < 4; ++quarter)
      bytes += owns(quarter) * vectors_in(quarter) * kVectorStride;
    filled().arrive_expecting((kSplits - 1) * bytes);
  }

  // Every warp that multiplies must come. No block leaves while another still has word for it.
  template <class Sum> CKJIT_INLINE void add(Sum (&totals)[kSlabs][kValues], int warp) const {
    using Sums = Array<Sum, 4>;
    const u32 own = inbox + (kTransposed ? threadIdx.x : warp / 4 * kWaveSize + lane()) * 16;
    const auto slot = [&](u32 quarter, u32 from, int place) {
      return own + ((quarter / kSplits * kSplits + from) * vectors_in(0) + place) * kVectorStride;
    };
    if (lane() < kSplits) vacated().arrive_at(rank_of(lane()));
    vacated().wait(0);
    for_each_vector<false>(totals, warp, [&](u32 quarter, int place, Sum* sums) {
      const Sums sent = {{sums[0], sums[1], sums[2], sums[3]}};
      sm90::send_128(rank_of(quarter % kSplits), slot(quarter, split(), place),
                     bit_cast<Bits128>(sent), filled());
    });
    filled().wait(0);
    for_each_vector<true>(totals, warp, [&](u32 quarter, int place, Sum* sums) {
      const Sums mine = {{sums[0], sums[1], sums[2], sums[3]}};
      const auto parts = array_of<kSplits>([&](int from) {
        if (kSplits == 2 ? from == 0 : from == split()) return mine;  // Two add alike either way.
        return bit_cast<Sums>(
            sm90::load_shared_128(slot(quarter, kSplits == 2 ? 1 - split() : from, place)));
      });
#pragma unroll
      for (int i = 0; i < 4; ++i)
        sums[i] = fold<kSplits>([&](int from) { return parts[from][i]; },
                                [](Sum a, Sum b) { return a + b; });
    });
  }

 private:
  // A quarter is one warp of each warpgroup or, transposed, two of every eight vectors of them all.
  static constexpr int kVectors = kValues / 4;
  static constexpr int kVectorStride = kWarps / (kTransposed ? 1 : 4) * kWaveSize * 16;

  static CKJIT_INLINE int vectors_in(int quarter) {
    return kSlabs * (kTransposed ? (kVectors / 2 + 3 - quarter) / 4 * 2 : kVectors);
  }

  // Calls visit(quarter, place in it, sums) for this thread's vectors that are or are not kOwned.
  template <bool kOwned, class Totals, class Visit>
  static CKJIT_INLINE void for_each_vector(Totals& totals, int warp, Visit visit) {
#pragma unroll
    for (int turn = 0; turn < (kTransposed ? 4 : 1); ++turn) {
      const u32 quarter = kTransposed ? turn : warp % 4;
      if (owns(quarter) != kOwned) continue;
#pragma unroll
      for (int place = 0; place < vectors_in(0); ++place) {
        if (place >= vectors_in(turn)) continue;
        const int nth = place / kSlabs;
        const int vector = kTransposed ? nth / 2 * 8 + turn * 2 + nth % 2 : nth;
        visit(quarter, place, totals[place % kSlabs] + 4 * vector);
      }
    }
  }

  static CKJIT_INLINE u32 split() { return sm90::cluster_rank() / kRankStep; }
  static CKJIT_INLINE u32 rank_of(u32 split) {
    return sm90::cluster_rank() % kRankStep + split * kRankStep;
  }
  CKJIT_INLINE sm90::Barrier vacated() const { return {barriers}; }
  CKJIT_INLINE sm90::Barrier filled() const { return {barriers + 8}; }
};

}  // namespace ckjit::gemm

// The multistage pipeline: a ring of shared buffers, filled by asynchronous copies.
#pragma once

#include "arch/schedule.h"
#include "tile/async_loader.h"

namespace ckjit::tile {

// A turn has one barrier, after which its own buffer is full and the last turn's is free.
// Multiplies run a step behind reads, so there are some on either side of the barrier.
template <int kStages> struct Async {
  static constexpr int kBuffers = kStages;
  template <class Global, class Mma, int kRows, int kDepth, int kThreads> using Loader =
      AsyncLoader<Global, Mma, kRows, kDepth, kThreads>;

  template <class Product, class Hook> static CKJIT_INLINE void run(Product& product, Hook hook) {
    constexpr int kLoads = Product::kLoads;
    copy<true>(product, 0, 0, 0, kLoads);
    commit_copies();
#pragma unroll
    for (int turn = 1; turn < kStages - 1; ++turn) {
      copy<false>(product, turn, turn, 0, kLoads);
      commit_copies();
    }

    typename Product::Fragments fragments = {};
    int full = 0, free = kStages - 1;
#pragma unroll 1
    for (int turn = 0; turn < product.turns; ++turn) {
      await_copies<kStages - 2, kLoads>();
      sync_shared();
#pragma unroll
      for (int step = 0; step < Product::kSteps; ++step) {
        advance(product, fragments, step, full, turn + kStages - 1, free);
        if (step == 0 && turn > 0) hook(turn - 1);
      }
      commit_copies();
      free = full;
      full = full + 1 == kStages ? 0 : full + 1;
    }
    product.multiply(fragments);
    hook(product.turns - 1);
    await_copies<0, kLoads>();  // Turns past the end still write their zeros.
  }

 private:
  // Multiplies the fragments row by row, and between the rows reads the next and starts copies.
  template <class Product>
  static CKJIT_INLINE void advance(Product& product, typename Product::Fragments& fragments,
                                   int step, int full, int coming_turn, int free) {
    constexpr int kRows = Product::Totals::kDown, kPieces = kRows + Product::Totals::kAcross;
    constexpr int kReadingRows = kRows - kRows / 4;  // The last rows cover the reads.
    // A step's copies start together, since ptxas pads each run of them. With two stages the next
    // turn needs them, so they start row by row, in the first half of this one.
    constexpr int kRowsOfRun = kStages == 2 ? 1 : kRows;
    constexpr int kRuns = kStages == 2 ? kMax<1, kRows * Product::kSteps / 2> : Product::kSteps;
    typename Product::Fragments next;
#pragma unroll
    for (int row = 0; row < kRows; ++row) {
#pragma unroll
      for (int piece = share(kPieces, row, kReadingRows);
           piece < share(kPieces, row + 1, kReadingRows); ++piece) {
        product.read_piece(piece, next, full, step);
      }
      if ((row + 1) % kRowsOfRun == 0) {
        const int run = (step * kRows + row) / kRowsOfRun;
        copy<false>(product, coming_turn, free, share(Product::kLoads, run, kRuns),
                    share(Product::kLoads, run + 1, kRuns));
      }
      product.totals.multiply_add(row, fragments.a, fragments.b);
      schedule::fence();
    }
    fragments = next;
  }

  // How many of `count` fall to the first `done` of `parts`.
  static CKJIT_INLINE int share(int count, int done, int parts) {
    return lesser(count, (count * done + parts - 1) / parts);
  }

  // Those of a turn's copies from `first` up to `end`. All turns make as many, for the waits.
  template <bool kIsFirst, class Product>
  static CKJIT_INLINE void copy(const Product& product, int turn, int buffer, int first, int end) {
    constexpr int kOfA = Product::LoaderA::kLoads;
    const int k_block = (kIsFirst ? product.turns : turn) - 1, depth = product.last_depth;
    const bool exists = kIsFirst || turn < product.turns;
#pragma unroll
    for (int load = first; load < end; ++load) {
      if (load < kOfA) {
        product.a.template copy<kIsFirst>(product.tile_a(buffer), load, k_block, exists, depth);
      } else {
        product.b.template copy<kIsFirst>(product.tile_b(buffer), load - kOfA, k_block, exists,
                                          depth);
      }
    }
  }
};

}  // namespace ckjit::tile

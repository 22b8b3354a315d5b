// The pipelines that stage operands through registers, named as in Composable Kernel.
//
// Each has a steady loop without conditions, which AMD's scheduler can treat as one piece, and a
// drain for the last turns, when there is nothing more to load.
#pragma once

#include "arch/schedule.h"
#include "tile/staged_loader.h"

namespace ckjit::tile {

struct Staged {
  template <class Global, class Mma, int kRows, int kDepth, int kThreads> using Loader =
      StagedLoader<Global, Mma, kRows, kDepth, kThreads>;
};

// One block of k of both operands, on its way to shared memory.
template <class Product> struct Stage {
  static constexpr int kWrites = Product::LoaderA::kWrites + Product::LoaderB::kWrites;
  typename Product::LoaderA::Registers a;
  typename Product::LoaderB::Registers b;

  CKJIT_INLINE void load_first(const Product& product) {
    product.a.template load<true>(a, product.turns - 1, product.last_depth);
    product.b.template load<true>(b, product.turns - 1, product.last_depth);
  }

  CKJIT_INLINE void load(const Product& product, int turn, Share share = {}) {
    product.a.template load<false>(a, turn - 1, Product::kTileK, share);
    product.b.template load<false>(b, turn - 1, Product::kTileK, share);
  }

  CKJIT_INLINE void store(const Product& product, int buffer, Share share = {}) const {
    product.a.store(a, product.tile_a(buffer), share);
    product.b.store(b, product.tile_b(buffer), share);
  }
};

// A wave overlaps its own reads with its own matrix instructions.
struct Intrawave {
  template <class Product> static CKJIT_INLINE void consume_tile(Product& product) {
    typename Product::Fragments fragments[2];
    product.read(fragments[0], 0, 0);
    schedule::fence();
#pragma unroll
    for (int step = 0; step < Product::kSteps; ++step) {
      if (step + 1 < Product::kSteps) product.read(fragments[(step + 1) % 2], 0, step + 1);
      product.multiply(fragments[step % 2]);
      schedule::interleave<Product::kStepMultiplies, Product::kStepReads, 0, 0>();
    }
    sync_shared();
  }
};

// A block's waves read together, then multiply together at raised priority. Blocks that share a
// compute unit so fall into turns: one has the matrix cores while the other has the memory.
struct Interwave {
  template <class Product> static CKJIT_INLINE void consume_tile(Product& product) {
#pragma unroll
    for (int step = 0; step < Product::kSteps; ++step) {
      typename Product::Fragments fragments;
      product.read(fragments, 0, step);
      sync_shared();  // The last one also frees the buffer.
      schedule::fence();
      schedule::wave_priority<1>();
      product.multiply(fragments);
      schedule::wave_priority<0>();
      schedule::fence();
    }
  }
};

// For problems bound by memory: one shared buffer, and kStages tiles on their way in registers.
template <int kStages, class Scheduler> struct Mem : Staged {
  static constexpr int kBuffers = 1;

  template <class Product, class Hook> static CKJIT_INLINE void run(Product& product, Hook hook) {
    Stage<Product> stages[kStages];
    stages[0].load_first(product);
#pragma unroll
    for (int stage = 1; stage < kStages; ++stage) {
      if (stage < product.turns) stages[stage].load(product, stage);
    }
    int turn = 0;
#pragma unroll 1
    for (; turn + 2 * kStages <= product.turns; turn += kStages)
      round<true>(product, stages, turn, hook);
#pragma unroll 1
    for (; turn < product.turns; turn += kStages) round<false>(product, stages, turn, hook);
  }

  template <bool kSteady, class Product, class Hook>
  static CKJIT_INLINE void round(Product& product, Stage<Product> (&stages)[kStages], int first,
                                 Hook hook) {
#pragma unroll
    for (int stage = 0; stage < kStages; ++stage) {
      const int turn = first + stage;
      if (!kSteady && turn >= product.turns) break;
      stages[stage].store(product, 0);
      if (kSteady || turn + kStages < product.turns) stages[stage].load(product, turn + kStages);
      sync_shared();
      Scheduler::consume_tile(product);
      hook(turn);
    }
  }
};

// One shared buffer. A whole tile waits in fragments, so the buffer is refilled while it
// multiplies: tile t is in fragments, t + 1 goes to shared memory, and t + 2 comes from global
// memory.
struct CompV3 : Staged {
  static constexpr int kBuffers = 1;

  template <class Product, class Hook> static CKJIT_INLINE void run(Product& product, Hook hook) {
    Stage<Product> stage;
    typename Product::Fragments fragments[Product::kSteps];
    stage.load_first(product);
    stage.store(product, 0);
    if (product.turns > 1) stage.load(product, 1);
    sync_shared();
#pragma unroll
    for (int step = 0; step < Product::kSteps; ++step) product.read(fragments[step], 0, step);

#pragma unroll 1
    for (int turn = 2; turn < product.turns; ++turn) {
      advance<true>(product, stage, fragments, turn);
      hook(turn - 2);
    }
    if (product.turns > 1) {
      advance<false>(product, stage, fragments, 0);
      hook(product.turns - 2);
    }
#pragma unroll
    for (int step = 0; step < Product::kSteps; ++step) product.multiply(fragments[step]);
    hook(product.turns - 1);
  }

  template <bool kLoads, class Product>
  static CKJIT_INLINE void advance(Product& product, Stage<Product>& stage,
                                   typename Product::Fragments (&fragments)[Product::kSteps],
                                   int turn) {
    // The last step multiplies after the second barrier, to cover the reads of the next tile.
    constexpr int kLast = Product::kSteps - 1;
    sync_shared();
    schedule::fence();
    stage.store(product, 0);
    if constexpr (kLoads) stage.load(product, turn);
#pragma unroll
    for (int step = 0; step < kLast; ++step) product.multiply(fragments[step]);
    schedule::interleave<kLast * Product::kStepMultiplies, 0, Stage<Product>::kWrites,
                         kLoads * Product::kLoads>();

    sync_shared();
#pragma unroll
    for (int step = 0; step < kLast; ++step) product.read(fragments[step], 0, step);
    product.multiply(fragments[kLast]);
    schedule::interleave<Product::kStepMultiplies, kLast * Product::kStepReads, 0, 0>();
    product.read(fragments[kLast], 0, kLast);
  }
};

// Two shared buffers in turn, so one barrier a tile. Between the rows of multiplies, a share of the
// next tile goes to shared memory, and its registers are at once loaded with the tile after that.
struct CompV4 : Staged {
  static constexpr int kBuffers = 2;

  template <class Product, class Hook> static CKJIT_INLINE void run(Product& product, Hook hook) {
    Stage<Product> stage;
    typename Product::Fragments fragments;
    stage.load_first(product);
    stage.store(product, 0);
    if (product.turns > 1) stage.load(product, 1);
    sync_shared();
    product.read(fragments, 0, 0);

    int turn = 0;
#pragma unroll 1
    for (; turn + 2 < product.turns; ++turn) advance<2>(product, stage, fragments, turn, hook);
    if (product.turns > 1) advance<1>(product, stage, fragments, turn++, hook);
    advance<0>(product, stage, fragments, turn, hook);
  }

  // kAhead is how many of the next two tiles exist.
  template <int kAhead, class Product, class Hook>
  static CKJIT_INLINE void advance(Product& product, Stage<Product>& stage,
                                   typename Product::Fragments& fragments, int turn, Hook hook) {
    constexpr int kLast = Product::kSteps - 1, kRows = Product::Totals::kDown;
    const int buffer = turn % 2;
    const auto refill = [&](Share share) {
      if constexpr (kAhead >= 1) stage.store(product, 1 - buffer, share);
      if constexpr (kAhead == 2) stage.load(product, turn + 2, share);
    };

    if constexpr (kLast == 0) refill({});
#pragma unroll
    for (int step = 0; step < kLast; ++step) {
      multiply_and_read(product, fragments, buffer, step + 1,
                        [&](int row) { refill({step * kRows + row, kLast * kRows}); });
    }
    if constexpr (kAhead >= 1) {
      sync_shared();  // Every wave has read this buffer to its end, and filled the other.
      multiply_and_read(product, fragments, 1 - buffer, 0, [](int) {});
    } else {
      product.multiply(fragments);
    }
    hook(turn);
  }

  // Each piece of A is replaced by that of `step` after its row. B's are needed to the last row, so
  // they are read into a second set, unless the sums leave no room for one.
  template <class Product, class BeforeRow>
  static CKJIT_INLINE void multiply_and_read(Product& product,
                                             typename Product::Fragments& fragments, int buffer,
                                             int step, BeforeRow before_row) {
    constexpr int kRows = Product::Totals::kDown, kAcross = Product::Totals::kAcross;
    constexpr bool kHasSecondSet = Product::kAccumulators < 128;
    typename Product::Fragments next;
#pragma unroll
    for (int row = 0; row < kRows; ++row) {
      before_row(row);
#pragma unroll
      for (int n = 0; n < kAcross; ++n) {
        if (kHasSecondSet && row == 0) product.read_piece(n, next, buffer, step);
        product.totals.multiply_add(row, n, fragments.a, fragments.b);
        if (!kHasSecondSet && row == kRows - 1) product.read_piece(n, next, buffer, step);
      }
      product.read_piece(kAcross + row, next, buffer, step);
      schedule::fence();
    }
    fragments = next;
  }
};

}  // namespace ckjit::tile

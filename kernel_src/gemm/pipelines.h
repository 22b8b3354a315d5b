// The orders in which a block walks k, named as in Composable Kernel.
//
// Each has a steady loop without conditions, which AMD's scheduler can treat as one piece, and a
// drain for the last tiles, when there is nothing more to load.
#pragma once

#include "arch/schedule.h"

namespace ckjit::gemm {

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
template <int kStages, class Scheduler> struct Mem {
  static constexpr int kBuffers = 1;

  template <class Product> static CKJIT_INLINE void run(Product& product) {
    typename Product::Registers stages[kStages];
    product.load_first(stages[0]);
#pragma unroll
    for (int stage = 1; stage < kStages; ++stage) {
      if (stage < product.tiles) product.load(stages[stage], stage);
    }
    int turn = 0;
#pragma unroll 1
    for (; turn + 2 * kStages <= product.tiles; turn += kStages) round<true>(product, stages, turn);
#pragma unroll 1
    for (; turn < product.tiles; turn += kStages) round<false>(product, stages, turn);
  }

  template <bool kSteady, class Product>
  static CKJIT_INLINE void round(Product& product, typename Product::Registers (&stages)[kStages],
                                 int first) {
#pragma unroll
    for (int stage = 0; stage < kStages; ++stage) {
      const int turn = first + stage;
      if (!kSteady && turn >= product.tiles) break;
      product.store(stages[stage], 0);
      if (kSteady || turn + kStages < product.tiles) product.load(stages[stage], turn + kStages);
      sync_shared();
      Scheduler::consume_tile(product);
    }
  }
};

// One shared buffer. A whole tile waits in fragments, so the buffer is refilled while it
// multiplies: tile t is in fragments, t + 1 goes to shared memory, and t + 2 comes from global
// memory.
struct CompV3 {
  static constexpr int kBuffers = 1;

  template <class Product> static CKJIT_INLINE void run(Product& product) {
    typename Product::Registers registers;
    typename Product::Fragments fragments[Product::kSteps];
    product.load_first(registers);
    product.store(registers, 0);
    if (product.tiles > 1) product.load(registers, 1);
    sync_shared();
#pragma unroll
    for (int step = 0; step < Product::kSteps; ++step) product.read(fragments[step], 0, step);

#pragma unroll 1
    for (int turn = 2; turn < product.tiles; ++turn)
      advance<true>(product, registers, fragments, turn);
    if (product.tiles > 1) advance<false>(product, registers, fragments, 0);
#pragma unroll
    for (int step = 0; step < Product::kSteps; ++step) product.multiply(fragments[step]);
  }

  template <bool kLoads, class Product>
  static CKJIT_INLINE void advance(Product& product, typename Product::Registers& registers,
                                   typename Product::Fragments (&fragments)[Product::kSteps],
                                   int turn) {
    // The last step multiplies after the second barrier, to cover the reads of the next tile.
    constexpr int kLast = Product::kSteps - 1;
    sync_shared();
    schedule::fence();
    product.store(registers, 0);
    if constexpr (kLoads) product.load(registers, turn);
#pragma unroll
    for (int step = 0; step < kLast; ++step) product.multiply(fragments[step]);
    schedule::interleave<kLast * Product::kStepMultiplies, 0, Product::kWrites,
                         kLoads * Product::kLoads>();

    sync_shared();
#pragma unroll
    for (int step = 0; step < kLast; ++step) product.read(fragments[step], 0, step);
    product.multiply(fragments[kLast]);
    schedule::interleave<Product::kStepMultiplies, kLast * Product::kStepReads, 0, 0>();
    product.read(fragments[kLast], 0, kLast);
  }
};

// Two shared buffers in turn, so one barrier a tile. Fragments are read one step ahead.
struct CompV4 {
  static constexpr int kBuffers = 2;

  template <class Product> static CKJIT_INLINE void run(Product& product) {
    typename Product::Registers registers;
    typename Product::Fragments fragments;
    product.load_first(registers);
    product.store(registers, 0);
    if (product.tiles > 1) product.load(registers, 1);
    sync_shared();
    product.read(fragments, 0, 0);

    int turn = 0;
#pragma unroll 1
    for (; turn + 2 < product.tiles; ++turn) advance<2>(product, registers, fragments, turn);
    if (product.tiles > 1) advance<1>(product, registers, fragments, turn++);
    advance<0>(product, registers, fragments, turn);
  }

  // kAhead is how many of the next two tiles exist.
  template <int kAhead, class Product>
  static CKJIT_INLINE void advance(Product& product, typename Product::Registers& registers,
                                   typename Product::Fragments& fragments, int turn) {
    constexpr int kLast = Product::kSteps - 1;
    const int buffer = turn % 2;
    typename Product::Fragments next;

    schedule::fence();
    if constexpr (kLast > 0) product.read(next, buffer, 1);
    if constexpr (kAhead >= 1) product.store(registers, 1 - buffer);
    if constexpr (kAhead == 2) product.load(registers, turn + 2);
#pragma unroll
    for (int step = 0; step < kLast; ++step) {
      product.multiply(fragments);
      fragments = next;
      if (step + 2 <= kLast) product.read(next, buffer, step + 2);
    }
    schedule::interleave<kLast * Product::kStepMultiplies, (kLast > 0) * Product::kStepReads,
                         (kAhead >= 1) * Product::kWrites, (kAhead == 2) * Product::kLoads>();

    // Every wave has read this buffer to its end, and filled the other.
    if constexpr (kAhead >= 1) {
      sync_shared();
      product.read(next, 1 - buffer, 0);
    }
    product.multiply(fragments);
    if constexpr (kAhead >= 1) {
      schedule::interleave<Product::kStepMultiplies, Product::kStepReads, 0, 0>();
      fragments = next;
    }
  }
};

}  // namespace ckjit::gemm

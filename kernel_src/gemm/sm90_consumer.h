// A warpgroup of Hopper's kernel, as it multiplies its slabs of one tile.
#pragma once

#include "arch/sm90_wgmma.h"
#include "tile/sm90_ring.h"

namespace ckjit::gemm {

using namespace tile;

template <class Config> class Consumer {
  using Element = typename Config::Element;
  using Ring = typename Config::Ring;
  using Sum = SumOf<Element>;
  static constexpr bool kTransposed = Config::kTransposed;
  static constexpr int kSlabs = Config::kSlabs, kSlabBytes = 64 * kLineBytes;

 public:
  static constexpr int kValues = Config::kProducts * Config::kLength / 2;
  using Totals = Sum[kSlabs][kValues];

  // Calls meanwhile() in each step but the first, and started_all() once the last is on its way.
  template <class Meanwhile, class Notify>
  static CKJIT_INLINE void consume(Ring& ring, int steps, int first_slab, Totals& totals,
                                   Meanwhile meanwhile, Notify started_all) {
    sm90::Barrier previous;
    int step = 0;
    // An unrolled or skippable loop makes the compiler copy accumulators, which serialises wgmma.
#pragma unroll 1
    do {
      multiply_stage(ring, first_slab, totals, step > 0);
      // This stage's multiplies stay in flight, so the matrix cores never wait for the next ones.
      sm90::wait_for_multiplies<1>();
      if (step > 0) {
        release(previous);
        meanwhile();
      }
      previous = ring.emptied();
      ring.advance();
    } while (++step < steps);
    started_all();
    sm90::wait_for_multiplies<0>();
#pragma unroll
    for (auto& slab : totals) sm90::pin(slab);
    release(previous);
  }

  // The matrix cores keep only about 14 bits of a sum of fp8 products, so each stage's is added to
  // the totals outside them. The other warpgroup multiplies meanwhile.
  static CKJIT_INLINE void consume_fp8(Ring& ring, int steps, int slab, Sum (&totals)[kValues]) {
    static_assert(!Config::kPingPong && kSlabs == 1);
    Totals of_stage;
#pragma unroll
    for (int i = 0; i < kValues; ++i) totals[i] = 0;
#pragma unroll 1
    for (int step = 0; step < steps; ++step) {
      multiply_stage(ring, slab, of_stage, false);
      sm90::wait_for_multiplies<0>();
      sm90::pin(of_stage[0]);
      release(ring.emptied());
      ring.advance();
#pragma unroll
      for (int i = 0; i < kValues; ++i) totals[i] += of_stage[0][i];
    }
  }

  // Lets go of stages that were loaded in vain. Every consumer passes them, and these release them.
  static CKJIT_INLINE void discard(Ring& ring, int steps, bool releases) {
#pragma unroll 1
    for (int step = 0; step < steps; ++step, ring.advance()) {
      if (!releases) continue;
      ring.filled().wait(ring.phase);
      sync_wave();
      release(ring.emptied());
    }
  }

 private:
  // Every block that shares a load writes into this stage, so each must hear that it is free.
  static CKJIT_INLINE void release(sm90::Barrier emptied) {
    const u32 lane = threadIdx.x % kWaveSize;
    if (lane >= Config::kSharers) return;
    if constexpr (Config::kSharers > 1) emptied.arrive_at(Config::Scheduler::first_rank() + lane);
    else emptied.arrive();
  }

  // Starts the multiplies of one stage, once it has arrived.
  static CKJIT_INLINE void multiply_stage(const Ring& ring, int first_slab, Totals& totals,
                                          bool keep) {
    constexpr bool kLeftAlongK = kTransposed ? Config::kBAlongK : Config::kAAlongK,
                   kRightAlongK = kTransposed ? Config::kAAlongK : Config::kBAlongK;
    // A step is 32 bytes along a line, or 16 lines; descriptors count in 16 bytes.
    constexpr int kLeftStep = (kLeftAlongK ? 32 : 16 * kLineBytes) / 16,
                  kRightStep = (kRightAlongK ? 32 : 16 * kLineBytes) / 16;
    const u64 left = sm90::describe_matrix(
        (kTransposed ? ring.b() : ring.a()) + first_slab * kSlabBytes, kSlabBytes);
    const u64 right = sm90::describe_matrix(kTransposed ? ring.a() : ring.b(), kSlabBytes);
    ring.filled().wait(ring.phase);
    sm90::begin_multiplies();
#pragma unroll
    for (int step = 0; step < kLineBytes / 32; ++step) {
#pragma unroll
      for (int slab = 0; slab < kSlabs; ++slab) {
        sm90::multiply<Element, 2 * kValues, kLeftAlongK, kRightAlongK>(
            totals[slab], left + slab * kSlabBytes / 16 + step * kLeftStep,
            right + step * kRightStep, step > 0 || keep);
      }
    }
    sm90::commit_multiplies();
  }
};

}  // namespace ckjit::gemm

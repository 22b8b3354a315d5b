// For kernels whose blocks all run at once, and keep their data in shared memory. From sm_80.
#pragma once

#include "arch/platform.h"

namespace ckjit::nvidia {

// A barrier over a cooperative launch, which also orders global memory.
//
// The driver gives such a launch a counter, four bytes past the address in two environment
// registers. The blocks' arrivals add up to 2^31, so the last one flips its highest bit, and leaves
// the rest at zero for the next time.
CKJIT_INLINE void sync_grid() {
  __syncthreads();
  if (threadIdx.x == 0) {
    u32 high, low, on_arrival, now;
    asm("mov.u32 %0, %%envreg1;\n mov.u32 %1, %%envreg2;" : "=r"(high), "=r"(low));
    const u64 counter = (u64(high) << 32 | low) + 4;
    const u32 others = gridDim.x * gridDim.y - 1;
    const u32 share = blockIdx.x == 0 && blockIdx.y == 0 ? (1u << 31) - others : 1;
    asm volatile("atom.release.gpu.add.u32 %0, [%1], %2;"
                 : "=r"(on_arrival)
                 : "l"(counter), "r"(share)
                 : "memory");
    do {
      asm volatile("ld.acquire.gpu.u32 %0, [%1];" : "=r"(now) : "l"(counter) : "memory");
    } while (now >> 31 == on_arrival >> 31);
  }
  __syncthreads();
}

// Whether L2 is to keep what a copy reads, or to drop it before anything else.
CKJIT_INLINE u64 cache_policy(bool keep) {
  u64 kept, dropped;
  asm("createpolicy.fractional.L2::evict_normal.b64 %0;" : "=l"(kept));
  asm("createpolicy.fractional.L2::evict_first.b64 %0;" : "=l"(dropped));
  return keep ? kept : dropped;
}

// The address to give start_copy, plus a constant. The whole wave must ask. The shuffle hides the
// part that its threads share: ptxas 13 would fold that into the copy, which beside a cache policy
// makes an illegal instruction.
CKJIT_INLINE u32 copy_target(const void* shared) {
  return __shfl_sync(~0u, shared_address(shared), threadIdx.x % kWaveSize);
}

// Starts copying 16 bytes from global to shared memory. A thread waits only for its own copies.
CKJIT_INLINE void start_copy(u32 to, const void* from, u64 policy) {
  asm volatile("cp.async.cg.shared.global.L2::cache_hint [%0], [%1], 16, %2;" ::"r"(to), "l"(from),
               "l"(policy)
               : "memory");
}

CKJIT_INLINE void end_batch_of_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }

template <int kPending> CKJIT_INLINE void wait_until_batches_pending() {
  asm volatile("cp.async.wait_group %0;" ::"n"(kPending) : "memory");
}

}  // namespace ckjit::nvidia

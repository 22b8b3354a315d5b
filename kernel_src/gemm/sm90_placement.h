// Gives each block of Hopper's kernel a number that follows from its multiprocessor.
//
// L2 answers at once all the multiprocessors of a GPC that ask for one line, so blocks that are
// neighbours on the chip should have neighbouring tiles. Nothing promises where a block runs, so it
// claims the number that it prefers, and takes another if that is gone. No block waits for another.
#pragma once

#include "arch/sm90_copy.h"

namespace ckjit::gemm {

inline constexpr int kPlacedBlocks = 132;

struct Placement {
  u64 mark;  // Random, but for its low 16 bits of zeros. So no earlier use of the memory left it.
  u8 number_of_multiprocessor[kPlacedBlocks];
};

// `claims` has a word for each number, and then a count. They may hold anything at first, and the
// last block to claim leaves them without a mark. With null, a block has its number in the grid.
struct Claim {
  u64* claims;
  u32 shared;  // A barrier, and then the number that is preferred and the one that is won.

  // By one thread, before the block's first barrier.
  CKJIT_INLINE void initialise(const Placement& placement) const {
    if (!claims) return;
    decided().initialise(1);
    const u32 id = sm90::multiprocessor() % kPlacedBlocks;
    sm90::store_shared_16(shared + 8, placement.number_of_multiprocessor[id]);
  }

  CKJIT_INLINE u32 preferred(u32 in_grid) const {
    return claims ? uniform(sm90::load_shared_16(shared + 8)) : in_grid;
  }

  CKJIT_INLINE u32 won(u32 in_grid) const {
    if (!claims) return in_grid;
    decided().wait(0);
    return uniform(sm90::load_shared_16(shared + 10));
  }

  // By one warp, once the earlier kernels have ended.
  CKJIT_INLINE void decide(u64 mark) const {
    const u32 lane = threadIdx.x % kWaveSize, first = preferred(0);
    u32 number = first;
    if (!take(number, mark)) number = take_another(first, mark);
    if (lane == 0) {
      sm90::store_shared_16(shared + 10, number);
      decided().arrive();
    }
    if (!uniform(lane == 0 && is_last(mark))) return;
    for (u32 word = lane; word <= kPlacedBlocks; word += kWaveSize) claims[word] = 0;
  }

 private:
  CKJIT_INLINE sm90::Barrier decided() const { return {shared}; }
  static CKJIT_INLINE u32 uniform(u32 of_lane_0) { return __shfl_sync(~0u, of_lane_0, 0); }
  CKJIT_INLINE u64 peek(u32 word) const { return *static_cast<volatile u64*>(claims + word); }

  CKJIT_INLINE bool take(u32 number, u64 mark) const {
    return uniform(threadIdx.x % kWaveSize == 0 && atomicExch(claims + number, mark) != mark);
  }

  // There are as many numbers as blocks, and none is given back meanwhile, so one pass finds one.
  CKJIT_INLINE u32 take_another(u32 first, u64 mark) const {
#pragma unroll 1
    for (u32 start = first; start < first + kPlacedBlocks; start += kWaveSize) {
      u32 free =
          __ballot_sync(~0u, peek((start + threadIdx.x % kWaveSize) % kPlacedBlocks) != mark);
#pragma unroll 1
      for (; free; free &= free - 1) {
        const u32 number = (start + __ffs(free) - 1) % kPlacedBlocks;
        if (take(number, mark)) return number;
      }
    }
    __trap();
  }

  // The first to come starts the count at the mark.
  CKJIT_INLINE bool is_last(u64 mark) const {
    u64* const count = claims + kPlacedBlocks;
    const u64 seen = peek(kPlacedBlocks);
    if (seen - mark >= kPlacedBlocks) atomicCAS(count, seen, mark);
    __threadfence();
    const bool is_last = atomicAdd(count, u64(1)) == mark + kPlacedBlocks - 1;
    if (is_last) __threadfence();
    return is_last;
  }
};

}  // namespace ckjit::gemm

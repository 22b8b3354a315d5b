// Sorts the choices of experts by expert, and keeps their order within each. A block takes one
// expert, and each thread a stretch of the choices. No atomics, so every run gives the same order.
#include "common/block_scan.h"
#include "common/matrices.h"

using namespace ckjit;

// The choices for earlier experts, in the high half, and for this one.
constexpr u64 kEarlier = u64(1) << 32;

// `tokens` gets each sorted choice's token, and `places` each choice's place among the sorted.
__global__ void CKJIT_BLOCK_OF_LOADS(THREADS)
    sort_choices(Matrices<const ID_TYPE, 1> experts, Divisor<u64> top, u32 choices, i32* ends,
                 i32* tokens, i32* places) {
  const u32 stretch = (choices + THREADS - 1) / THREADS, first = threadIdx.x * stretch;
  const u32 end = lesser(choices, first + stretch);
  const auto expert_of = [&](u32 choice) -> u64 {
    return *experts.at({{}, i64(top.quotient(choice)), i64(top.remainder(choice))});
  };
  await_earlier_kernels();
  admit_next_kernel(true);
  u64 counts = 0;
#pragma unroll 8
  for (u32 choice = first; choice < end; ++choice) {
    const u64 expert = expert_of(choice);
    counts += expert < blockIdx.x ? kEarlier : expert == blockIdx.x;
  }
  const auto scanned = sum_before<THREADS>(counts);
  const u32 start = scanned.total / kEarlier;
  if (threadIdx.x == 0) ends[blockIdx.x] = start + u32(scanned.total);

  u32 place = start + u32(scanned.before);
#pragma unroll 8
  for (u32 choice = first; choice < (u32(counts) ? end : 0); ++choice) {
    if (expert_of(choice) != blockIdx.x) continue;
    tokens[place] = top.quotient(choice);
    places[choice] = place++;
  }
}

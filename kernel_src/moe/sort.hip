// Sorts the choices of experts by expert. A block takes one expert, and its threads take the
// choices in turn. No atomics, so every run gives the same order.
#include "common/block_scan.h"
#include "common/matrices.h"

using namespace ckjit;

// The choices for earlier experts, in the high half, and for this one.
constexpr u64 kEarlier = u64(1) << 32;
using Id = ID_TYPE;
constexpr int kInFlight = 16;

// `tokens` gets each sorted choice's token, and `places` each choice's place among the sorted.
__global__ void CKJIT_BLOCK_OF_LOADS(THREADS)
    sort_choices(Matrices<const Id, 1> experts, Divisor<u64> top, u32 choices, i32* ends,
                 i32* tokens, i32* places) {
  const Divisor<u32> per_token = top.narrowed();
  const auto for_each_choice = [&](auto visit) {
#pragma unroll 1
    for (u32 first = threadIdx.x; first < choices; first += kInFlight * THREADS) {
      const auto loaded = array_of<kInFlight>([&](int i) {
        const u32 choice = first + i * THREADS;
        const Place<1> at = {{}, per_token.quotient(choice), per_token.remainder(choice)};
        return choice < choices ? *experts.at(at) : Id(-1);
      });
#pragma unroll
      for (int i = 0; i < kInFlight; ++i) visit(first + i * THREADS, u64(loaded[i]));
    }
  };
  await_earlier_kernels();
  admit_next_kernel(true);
  u64 counts = 0;
  for_each_choice(
      [&](u32, u64 expert) { counts += expert < blockIdx.x ? kEarlier : expert == blockIdx.x; });
  const auto scanned = sum_before<THREADS>(counts);
  const u32 start = scanned.total / kEarlier;
  if (threadIdx.x == 0) ends[blockIdx.x] = start + u32(scanned.total);
  if (u32(counts) == 0) return;

  u32 place = start + u32(scanned.before);
  for_each_choice([&](u32 choice, u64 expert) {
    if (expert != blockIdx.x) return;
    tokens[place] = per_token.quotient(choice);
    places[choice] = place++;
  });
}

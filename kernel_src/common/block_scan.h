// Running totals over the threads of a block. Every thread makes each call.
#pragma once

#include "common/block_reduce.h"

namespace ckjit {

template <class Number> struct Scanned {
  Number before, total;  // Of the threads before this one, and of all.
};

// `merge` is commutative, and 0 is its identity.
template <int kThreads, class Number, class Merge>
CKJIT_INLINE Scanned<Number> scan_block(Number own, Merge merge) {
  Scanned<Number> in_wave = {0, own};
#pragma unroll
  for (int mask = 1; mask < kWaveSize; mask *= 2) {
    const Number other = shuffle_state(in_wave.total, mask);
    if (threadIdx.x & mask) in_wave.before = merge(in_wave.before, other);
    in_wave.total = merge(in_wave.total, other);
  }

  auto& of_waves = shared_table<Number, 1, kThreads / kWaveSize>()[0];
  if (threadIdx.x % kWaveSize == 0) of_waves[threadIdx.x / kWaveSize] = in_wave.total;
  sync_shared();
  Scanned<Number> result = {in_wave.before, 0};
#pragma unroll
  for (u32 wave = 0; wave < kThreads / kWaveSize; ++wave) {
    if (wave < threadIdx.x / kWaveSize) result.before = merge(result.before, of_waves[wave]);
    result.total = merge(result.total, of_waves[wave]);
  }
  sync_shared();  // The next call writes `of_waves` again.
  return result;
}

template <int kThreads, class Number> CKJIT_INLINE Scanned<Number> sum_before(Number own) {
  return scan_block<kThreads>(own, [](Number a, Number b) { return a + b; });
}

}  // namespace ckjit

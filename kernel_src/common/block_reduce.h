// Combines values across threads of a block, in a fixed order.
#pragma once

#include "common/vector.h"

namespace ckjit {

// Combines `values` over the threads whose indices differ only in the bits from `first_stride` up
// to, not including, `end_stride` (both powers of two). The lowest thread of each such group gets
// the result. Every thread of the block must call it, with the same strides.
template <class Operation, int kThreads, int kCount>
CKJIT_INLINE void combine_across_threads(Array<float, kCount>& values, int first_stride,
                                         int end_stride) {
  for (int stride = first_stride; stride < lesser(end_stride, kWaveSize); stride *= 2) {
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      values[i] = Operation::combine(values[i], shuffle_xor(values[i], stride));
    }
  }

  const int wave_stride = first_stride < kWaveSize ? kWaveSize : first_stride;
  if (wave_stride >= end_stride) return;

  __shared__ float offered[kCount][kThreads];
  const int thread = threadIdx.x;
#pragma unroll
  for (int i = 0; i < kCount; ++i) offered[i][thread] = values[i];
  sync_shared();
  if ((thread & (end_stride - first_stride)) == 0) {
    for (int other = thread + wave_stride; other < thread + end_stride; other += wave_stride) {
#pragma unroll
      for (int i = 0; i < kCount; ++i) values[i] = Operation::combine(values[i], offered[i][other]);
    }
  }
  sync_shared();  // The next call writes `offered` again.
}

}  // namespace ckjit

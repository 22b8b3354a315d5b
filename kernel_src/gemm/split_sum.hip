// Finishes a product that was split along k: adds the splits' sums, in a fixed order.
#include "gemm/finish.h"

using namespace ckjit;
using namespace ckjit::gemm;

using Sum = SUM_TYPE;
FINISH_DEFINITION;
constexpr int kWidth = 4, kSplitsInFlight = 8;
using Sums = Vector<Sum, kWidth>;

// A split's sums are the rows of every batch, `pitch` apart. They number less than 2^31.
__global__ void CKJIT_BLOCK_OF_LOADS(THREADS)
    gemm_split_sum(const Sum* partials, Finisher finisher, u32 rows, u32 m, u32 n, u32 pitch,
                   int splits) {
  const u32 first = (blockIdx.x * THREADS + threadIdx.x) * kWidth;
  const u32 row = first / pitch, column = first % pitch;
  const Finisher::At at{finisher.batches[row / m], row % m, column};
  await_earlier_kernels();
  admit_next_kernel(true);
  if (row >= rows) return;

  Array<Sum, kWidth> totals = {};
  for (int batch = 0; batch < splits; batch += kSplitsInFlight) {
    const auto shares = array_of<kSplitsInFlight>([&](int i) {
      return Sums::load(partials + u64(lesser(batch + i, splits - 1)) * rows * pitch + first);
    });
#pragma unroll
    for (int split = 0; split < kSplitsInFlight; ++split) {
#pragma unroll
      for (int i = 0; i < kWidth; ++i) {
        totals[i] += batch + split < splits ? shares[split].unpack()[i] : 0;
      }
    }
  }
#pragma unroll
  for (int i = 0; i < kWidth; ++i) {
    if (column + i < n) finisher.store(at.moved(0, i), Array<Sum, 1>{{totals[i]}});
  }
}

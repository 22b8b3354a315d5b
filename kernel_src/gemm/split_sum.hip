// Finishes a product that was split along k: adds the splits' sums, in a fixed order.
#include "common/block_reduce.h"
#include "tile/epilogue.h"

using namespace ckjit;
using namespace ckjit::tile;

using Sum = SUM_TYPE;
EPILOGUE_DEFINITION;
constexpr int kProducts = PRODUCTS, kWidth = 4, kSplitsInFlight = 8;
using Sums = Vector<Sum, kWidth>;
// A split is short enough for an int32, but the whole of k may not be.
using Totals = Array<Choose<kIsFloat<Sum>, Sum, i64>, kWidth>;

struct Adding {
  template <class Addends> static CKJIT_INLINE Totals merge(Totals a, Addends b) {
    return array_of<kWidth>([&](int i) { return a[i] + b[i]; });
  }
};

// A split's sums are the rows of every batch, `pitch` apart. They number less than 2^31. Each
// vector of them has `sharers` lanes of one wave, a power of two, which take the splits in turn.
// A gate's splits follow the product's.
__global__ void CKJIT_BLOCK_OF_LOADS(THREADS)
    gemm_split_sum(const Sum* partials, Epilogue epilogue, u32 rows, u32 m, u32 n, u32 pitch,
                   int splits, int sharers, bool c_takes_vectors) {
  const u32 lane = threadIdx.x % kWaveSize, side_by_side = kWaveSize / sharers;
  const u32 wave = blockIdx.x * (THREADS / kWaveSize) + threadIdx.x / kWaveSize;
  const u32 wanted = (wave * side_by_side + lane % side_by_side) * kWidth;
  const u32 first = lesser(wanted, rows * pitch - kWidth), row = first / pitch,
            column = first % pitch;
  const int sharer = lane / side_by_side;
  const Epilogue::At at{epilogue.batches[row / m], row % m, column};
  // The next kernel can then take each multiprocessor as soon as the product leaves it.
  admit_next_kernel(true);
  await_earlier_kernels();

  const auto totals = array_of<kProducts>([&](int product) {
    Totals own = {};
    for (int batch = sharer; batch < splits; batch += kSplitsInFlight * sharers) {
      const auto shares = array_of<kSplitsInFlight>([&](int i) {
        const int split = batch + i * sharers;
        return split < splits
                   ? Sums::load(partials + u64(product * splits + split) * rows * pitch + first)
                   : Sums{};
      });
#pragma unroll
      for (int i = 0; i < kSplitsInFlight; ++i) own = Adding::merge(own, shares[i].unpack());
    }
    return merge_in_wave<Adding>(own, side_by_side, sharers);
  });
  if (sharer > 0 || wanted != first) return;

  if (c_takes_vectors && kVectorWidth<Epilogue::Out> >= kWidth) {
    epilogue.store_products<kProducts>(at, [&](int product) { return totals[product]; });
  } else {
#pragma unroll
    for (int i = 0; i < kWidth; ++i) {
      if (column + i >= n) continue;
      epilogue.store_products<kProducts>(at.moved(0, i), [&](int product) {
        return array_of<1>([&](int) { return totals[product][i]; });
      });
    }
  }
}

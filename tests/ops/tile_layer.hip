// What gemm does not use of tile/: the hook, row-wise operations, and sums as the next operand.
#include "common/activations.h"
#include "tile/async_pipeline.h"
#include "tile/block_product.h"
#include "tile/staged_pipelines.h"

using namespace ckjit;
using namespace ckjit::tile;

constexpr int kSide = 64, kDepth = 32;

struct Config {
  using A = GlobalOperand<f16, true, kAligned>;
  using B = A;
  using Mma = MMA;
  using Pipeline = PIPELINE;
  static constexpr Shape kTile = {kSide, kSide, kDepth}, kWaves = {2, 1, 1};
};
using Product = BlockProduct<Config>;
using Totals = Product::Totals;

struct Largest {
  static CKJIT_INLINE float merge(float a, float b) { return fmaxf(a, b); }
};
struct Total {
  static CKJIT_INLINE float merge(float a, float b) { return a + b; }
};

// out = softmax(a @ b.T, with a scale for each block of k) @ values
__global__ void CKJIT_BLOCK_OF(Product::kThreads, 1)
    attend(const f16* a, const f16* b, const float* scales, const f16* values, float* out, int k) {
  char* const shared = block_storage<32768>();
  Product product({a, k, 1, kSide}, {b, k, 1, kSide}, k, shared);
  Totals weights;
  product.run([&](int k_block) {
    product.totals.transform([&](float sum, int, int) { return sum * scales[k_block]; });
    weights.add(product.totals);
    product.totals = {};
  });
  weights.transform_rows(weights.reduce_rows<Largest>(-INFINITY), [](float score, float largest) {
    return activation::exponential(score - largest);
  });

  using Loader = StagedLoader<GlobalOperand<f16, false, kAligned>, Config::Mma, kSide, kSide,
                              Product::kThreads>;
  const Loader::Tile tile{shared};
  Loader::Registers registers;
  Loader::gather(registers, [&](int row, int key) {
    return Vector<f16, 8>::load(values + Config::Mma::column_at(key) * kSide + row);
  });
  sync_shared();
  Loader().store(registers, tile);
  sync_shared();

  Totals result;
#pragma unroll
  for (int key = 0; key < kSide; key += Product::kStepDepth) {
    Totals::B fragments;
    fragments.read(tile, 0, key);
    result.multiply_add(weights.as_operand(key), fragments);
  }
  result.transform_rows(weights.reduce_rows<Total>(0),
                        [](float sum, float total) { return sum / total; });
  result.transform([&](float sum, int row, int column) {
    return out[(product.wave_row + row) * kSide + column] = sum;
  });
}

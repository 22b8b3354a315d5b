// c = epilogue(a @ b) on every platform. A block computes one tile, over one split of k. With
// several splits, it leaves its sums to split_sum.hip.
#include "tile/async_pipeline.h"
#include "tile/block_product.h"
#include "tile/epilogue.h"
#include "tile/staged_pipelines.h"
#include "tile/store.h"

using namespace ckjit;
using namespace ckjit::tile;

// With a gate, there are two.
constexpr int kProducts = PRODUCTS;
using GlobalB = GlobalOperand<B_TYPE, B_ALONG_K, B_ACCESS>;

struct Config {
  using A = GlobalOperand<A_TYPE, A_ALONG_K, A_ACCESS>;
  using B = Choose<kProducts == 1, GlobalB, Pair<GlobalB>>;
  using Mma = MMA;
  using Pipeline = PIPELINE;
  static constexpr Shape kTile = {TILE}, kWaves = {WAVES};
};

EPILOGUE_DEFINITION;
using Product = BlockProduct<Config>;
using Store = BlockStore<Product>;
constexpr int kSharedBytes = Store::kSharedBytes;
static_assert(kSharedBytes == SHARED_BYTES, "the planner and the kernel disagree on shared memory");

// Held to two waves a SIMD, CDNA keeps accumulators in ordinary registers and never copies them.
constexpr int kWavesPerSimd = Product::kAccumulators <= 64 ? 2 : 1;

__global__ void CKJIT_BLOCK_OF(Product::kThreads, kWavesPerSimd)
    gemm_tiled(Epilogue::Stack<Config::A::Element> a,
               Array<Epilogue::Stack<GlobalB::Element>, kProducts> b, Epilogue epilogue,
               Config::Mma::Sum* partials, i64 m, i64 n, i64 k, i64 split_depth, i64 partial_pitch,
               u32 tile_rows, u32 tile_columns, u32 batches, bool c_takes_vectors) {
  const GridScheduler<Product::kTileM, Product::kTileN> scheduler{
      m, n, k, split_depth, tile_rows, tile_columns, batches};
  if (!scheduler.has_work()) return;
  const BlockWork work = scheduler.work();
  const auto index = epilogue.batches[work.batch];

  const auto columns = array_of<kProducts>([&](int i) {
    return GlobalB{b[i].at({index, work.column, work.first_k}), b[i].row_stride, b[i].column_stride,
                   work.extent.columns};
  });
  Product product(
      {a.at({index, work.row, work.first_k}), a.row_stride, a.column_stride, work.extent.rows},
      bit_cast<Config::B>(columns), work.depth, block_storage<kSharedBytes>());
  await_earlier_kernels();
  admit_next_kernel(scheduler.splits_k());
  product.run();
  Store::store(product, product.totals, work, epilogue, index,
               {partials, partial_pitch, m, batches}, c_takes_vectors);
}

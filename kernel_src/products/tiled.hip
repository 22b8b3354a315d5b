// As gemm/tiled.hip, for operands that are quantised, grouped or gathered.
#include "tile/async_pipeline.h"
#include "tile/block_product.h"
#include "tile/block_scales.h"
#include "tile/epilogue.h"
#include "tile/quantized_loaders.h"
#include "tile/spans.h"
#include "tile/staged_pipelines.h"
#include "tile/store.h"

using namespace ckjit;
using namespace ckjit::tile;

constexpr int kProducts = PRODUCTS;
constexpr Scaling kScaling = SCALING;
constexpr Grouping kGrouping = GROUPING;
using RowsA = Window<A_STACK, GATHERS>;
using RowsB = Window<B_STACK, false>;
using GlobalB = B_READING;

struct Config {
  using A = A_READING;
  using B = Choose<kProducts == 1, GlobalB, Pair<GlobalB>>;
  using Mma = MMA;
  using Pipeline = PIPELINE;
  static constexpr Shape kTile = {TILE}, kWaves = {WAVES};
};

EPILOGUE_DEFINITION;
using Product = BlockProduct<Config>;
using Scales = BlockScales<Product, RowsA, RowsB>;
using Totals = Choose<kScaling == kUnscaled, Product::Totals, Scales::Totals>;
using Store = BlockStore<Product, Totals>;
using Scheduler = GroupScheduler<kGrouping, Product::kTileM, Product::kTileN>;
constexpr int kSharedBytes = Store::kSharedBytes + (kScaling != kUnscaled) * Scales::kSharedBytes;
static_assert(kSharedBytes == SHARED_BYTES, "the planner and the kernel disagree on shared memory");
constexpr int kWavesPerSimd = Product::kAccumulators * (1 + (kScaling == kEachBlock)) <= 64 ? 2 : 1;

template <class Global> CKJIT_INLINE auto paired(const Global& b, const Global& gate) {
  if constexpr (kProducts == 1) return b;
  else return Pair<Global>{b, gate};
}

template <class Own, class Scaled> CKJIT_INLINE const Totals& chosen(Own& own, Scaled& scaled) {
  if constexpr (kScaling == kUnscaled) return own;
  else return scaled;
}

__global__ void CKJIT_BLOCK_OF(Product::kThreads, kWavesPerSimd)
    product_tiled(RowsA::Stack a, Array<RowsB::Stack, kProducts> b, i64 first_row_of_b,
                  const i32* a_rows, const Span* spans, Epilogue epilogue, Totals::Sum* partials,
                  i64 m, i64 n, i64 k, i64 split_depth, i64 partial_pitch, u32 tile_rows,
                  u32 tile_columns, u32 batches, bool c_takes_vectors) {
  await_earlier_kernels();
  const Scheduler scheduler({m, n, k, split_depth, tile_rows, tile_columns, batches}, spans);
  admit_next_kernel(scheduler.grid.splits_k());
  if (!scheduler.grid.has_work()) return;
  const BlockWork work = scheduler.work();
  if (Scheduler::clears<Product::kThreads>(work, epilogue)) return;
  const auto index = epilogue.batches[work.batch];

  const RowsA rows{a, {index, work.row, work.first_k}, work.extent.rows, a_rows};
  const RowsB gate{b[kProducts - 1], {index, work.column, work.first_k}, work.extent.columns};
  const RowsB columns{b[0], gate.corner.moved(first_row_of_b, 0), gate.rows};
  Product product({rows}, paired(GlobalB{columns}, GlobalB{gate}), work.depth,
                  block_storage<kSharedBytes>());
  Scales scales(product, rows, columns, gate, product.shared + Store::kSharedBytes);
  if (kScaling != kUnscaled && work.depth > 0) scales.load(product.turns - 1);
  product.run([&](int k_block) {
    if constexpr (kScaling == kEachBlock) {
      scales.add(product.totals);
      if (work.depth > 0) scales.load(k_block + 1 == product.turns ? 0 : k_block + 1);
    }
  });
  if (kScaling == kAtEnd) scales.add(product.totals);

  Store::store(product, chosen(product.totals, scales.totals), work, epilogue, index,
               {partials, partial_pitch, m, batches}, c_takes_vectors);
}

// c = epilogue(a @ b) on every platform. A block computes one tile; its waves form a grid
// over the tile, and each repeats the warp tile over its part.
//
// Blocks along the grid's y each take `split_depth` of k and leave their sums to split_sum.hip.
#include "gemm/block_product.h"
#include "gemm/tile_store.h"
#include "gemm/pipelines.h"
#include "gemm/tile_order.h"

using namespace ckjit;
using namespace ckjit::gemm;

struct Config {
  using A = A_TYPE;
  using B = B_TYPE;
  using Mma = MMA;
  static constexpr Shape kTile = {TILE}, kWaves = {WAVES}, kWarp = {WARP};
  static constexpr bool kAAlongK = A_ALONG_K, kBAlongK = B_ALONG_K;
  static constexpr Access kAAccess = A_ACCESS, kBAccess = B_ACCESS;
};

EPILOGUE_DEFINITION;
using Product = BlockProduct<Config>;
using Pipeline = PIPELINE;
constexpr int kSharedBytes =
    kMax<Pipeline::kBuffers * Product::kBufferBytes, TileStore<Product>::kSharedBytes>;
static_assert(kSharedBytes == SHARED_BYTES, "the planner and the kernel disagree on shared memory");

// Held to two waves a SIMD, CDNA keeps accumulators in ordinary registers and never copies them.
constexpr int kWavesPerSimd = Product::kAccumulators <= 64 ? 2 : 1;

__global__ void CKJIT_BLOCK_OF(Product::kThreads, kWavesPerSimd)
    gemm_tiled(Epilogue::Stack<Config::A> a, Epilogue::Stack<Config::B> b, Epilogue epilogue,
               Config::Mma::Sum* partials, i64 m, i64 n, i64 k, i64 split_depth, i64 partial_pitch,
               u32 tile_rows, u32 tile_columns, u32 batches, bool c_takes_vectors) {
  // The grid's z carries on where its x reaches the launch limit.
  const u32 block = blockIdx.z * gridDim.x + blockIdx.x, tiles = tile_rows * tile_columns;
  if (block >= tiles * batches) return;
  const u32 tile = gather_by_chiplet(block, tiles * batches), batch = tile / tiles;
  const TilePlace place = place_in_bands<8>(tile % tiles, tile_rows, tile_columns);
  const i64 row = i64(place.row) * Product::kTileM, column = i64(place.column) * Product::kTileN;
  const Extent extent = {int(lesser<i64>(m - row, Product::kTileM)),
                         int(lesser<i64>(n - column, Product::kTileN))};
  const i64 first_k = blockIdx.y * split_depth;
  const auto index = epilogue.batches[batch];

  Product product({a.at({index, row, first_k}), {a.row_stride, a.column_stride}, extent.rows},
                  {b.at({index, column, first_k}), {b.row_stride, b.column_stride}, extent.columns},
                  lesser(k - first_k, split_depth), block_storage<kSharedBytes>());
  await_earlier_kernels();
  admit_next_kernel(gridDim.y > 1);
  Pipeline::run(product);

  if (gridDim.y > 1) {
    const i64 partial_row = (i64(blockIdx.y) * batches + batch) * m + row;
    TileStore<Product>::store_partial(product, partials + partial_row * partial_pitch + column,
                                      partial_pitch, extent);
  } else {
    TileStore<Product>::store(product, epilogue, {index, row, column}, extent, c_takes_vectors);
  }
}

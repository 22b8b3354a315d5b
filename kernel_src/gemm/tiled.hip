// c = alpha * a @ b + beta * c on every platform. A block computes one tile; its waves form a grid
// over the tile, and each repeats the warp tile over its part.
//
// Blocks along the grid's y each take `split_depth` of k and leave their sums to split_sum.hip.
#include "gemm/block_product.h"
#include "gemm/epilogue.h"
#include "gemm/pipelines.h"
#include "gemm/tile_order.h"

using namespace ckjit;
using namespace ckjit::gemm;

struct Config {
  using A = A_TYPE;
  using B = B_TYPE;
  using C = C_TYPE;
  using Mma = MMA;
  static constexpr Shape kTile = {TILE}, kWaves = {WAVES}, kWarp = {WARP};
  static constexpr bool kAAlongK = A_ALONG_K, kBAlongK = B_ALONG_K;
  static constexpr int kAWidth = A_WIDTH, kBWidth = B_WIDTH;
};

using Product = BlockProduct<Config>;
using Pipeline = PIPELINE;
constexpr int kSharedBytes =
    kMax<Pipeline::kBuffers * Product::kBufferBytes, Epilogue<Product>::kSharedBytes>;
static_assert(kSharedBytes == SHARED_BYTES, "the planner and the kernel disagree on shared memory");

// Held to two waves a SIMD, CDNA keeps accumulators in ordinary registers and never copies them.
constexpr int kWavesPerSimd = Product::kAccumulators <= 64 ? 2 : 1;

__global__ void CKJIT_BLOCK_OF(Product::kThreads, kWavesPerSimd)
    gemm_tiled(const Config::A* __restrict__ a, const Config::B* __restrict__ b,
               Config::C* __restrict__ c, float* __restrict__ partials, float alpha, float beta,
               i64 m, i64 n, i64 k, i64 a_row_stride, i64 a_k_stride, i64 b_row_stride,
               i64 b_k_stride, i64 c_row_stride, i64 c_column_stride, i64 split_depth,
               i64 partial_pitch, u32 tile_rows, u32 tile_columns, bool c_takes_vectors) {
  // The grid's z carries on where its x reaches the launch limit.
  const u32 block = blockIdx.z * gridDim.x + blockIdx.x, blocks = tile_rows * tile_columns;
  if (block >= blocks) return;
  const TilePlace place =
      place_in_bands<8>(gather_by_chiplet(block, blocks), tile_rows, tile_columns);
  const i64 row = i64(place.row) * Product::kTileM, column = i64(place.column) * Product::kTileN;
  const int rows = lesser<i64>(m - row, Product::kTileM),
            columns = lesser<i64>(n - column, Product::kTileN);
  const i64 first_k = blockIdx.y * split_depth;

  Product product(
      {a + row * a_row_stride + first_k * a_k_stride, {a_row_stride, a_k_stride}, rows},
      {b + column * b_row_stride + first_k * b_k_stride, {b_row_stride, b_k_stride}, columns},
      lesser(k - first_k, split_depth), block_storage<kSharedBytes>());
  Pipeline::run(product);

  if (gridDim.y > 1) {
    float* origin = partials + (blockIdx.y * m + row) * partial_pitch + column;
    Epilogue<Product>::store_partial(product, {origin, partial_pitch, 1, rows, columns});
  } else {
    const Corner<Config::C> corner = {c + row * c_row_stride + column * c_column_stride,
                                      c_row_stride, c_column_stride, rows, columns};
    Epilogue<Product>::store(product, corner, {alpha, beta}, c_takes_vectors);
  }
}

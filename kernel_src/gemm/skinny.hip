// c = epilogue(a @ b) where one side is short, so that the time is that of reading the long
// operand.
//
// Nothing is used twice, and so nothing passes through shared memory. A block takes 16 rows of the
// short operand and a few of the long one, and its waves take stretches of k in turn: it reads long
// runs, and few tiles fill the chip. Blocks along the grid's y split k, as in tiled.hip.
#include "arch/mma_direct.h"
#include "tile/epilogue.h"
#include "tile/wave_sums.h"
#include "gemm/row_stream.h"

using namespace ckjit;
using namespace ckjit::gemm;
using namespace ckjit::tile;

using Short = SHORT_TYPE;
using Long = LONG_TYPE;
using Direct = DirectMma<OPERAND_TYPE>;
using Mma = Direct::Mma;
using Sum = Mma::Sum;
EPILOGUE_DEFINITION;
constexpr bool kAIsLong = A_IS_LONG;
constexpr int kProducts = PRODUCTS;  // A gate streams beside B.
constexpr int kLongRows = LONG_ROWS, kRepeats = kLongRows / 16, kWaves = WAVES, kSteps = STEPS;
constexpr int kTileM = kAIsLong ? kLongRows : 16, kTileN = kAIsLong ? 16 : kLongRows;
constexpr int kThreads = kWaves * kWaveSize;
// A lane loads whole vectors even of an operand that is widened.
constexpr int kRun = kMax<Direct::kDepth, kMax<kVectorWidth<Short>, kVectorWidth<Long>>>;
constexpr int kStepDepth = Direct::kGroups * kRun, kStretch = kSteps * kStepDepth;
static_assert(kStretch == STRETCH, "the planner and the kernel disagree on a wave's stretch of k");

// The long operand always goes in second: NVIDIA takes that one's registers as they were loaded.
struct Product {
  RowStream<Short, Direct, SHORT_ACCESS, 1, kRun> few;
  using Many = RowStream<Long, Direct, LONG_ACCESS, kRepeats, kRun>;
  Array<Many, kProducts> many;
  Mma::Accumulator totals[kProducts * kRepeats] = {};

  // All the loads of a stretch are in flight at once.
  template <bool kRagged> CKJIT_INLINE void add_stretch(int first) {
    const int in_step = Direct::group(threadIdx.x % kWaveSize) * kRun;
    const auto k = [&](int step) { return first + step * kStepDepth + in_step; };
    const auto of_many = array_of<kProducts * kSteps>(
        [&](int i) { return many[i / kSteps].load<kRagged, true>(k(i % kSteps)); });
    const auto of_few =
        array_of<kSteps>([&](int step) { return few.load<kRagged, false>(k(step)); });
    schedule::fence();
#pragma unroll
    for (int step = 0; step < kSteps; ++step) {
      const auto left = few.fragments<kRagged>(of_few[step], 0, k(step));
#pragma unroll
      for (int piece = 0; piece < kProducts * kRepeats; ++piece) {
        const int product = piece / kRepeats;
        const auto right = many[product].fragments<kRagged>(of_many[product * kSteps + step],
                                                            piece % kRepeats, k(step));
#pragma unroll
        for (int i = 0; i < few.kPieces; ++i) Direct::multiply(totals[piece], left[i], right[i]);
      }
    }
  }
};

__global__ void CKJIT_BLOCK_OF_LOADS(kThreads)
    gemm_skinny(Epilogue::Stack<Short> few, Array<Epilogue::Stack<Long>, kProducts> many,
                Epilogue epilogue, Sum* partials, i64 m, i64 n, i64 k, int split_depth,
                i64 partial_pitch, u32 short_tiles, u32 long_tiles, u32 batches) {
  const u32 batch = blockIdx.x / short_tiles / long_tiles;
  const i64 short_row = i64(blockIdx.x % short_tiles) * 16;
  const i64 long_row = i64(blockIdx.x / short_tiles % long_tiles) * kLongRows;
  const i64 row = kAIsLong ? long_row : short_row, column = kAIsLong ? short_row : long_row;
  const int rows = lesser<i64>(m - row, kTileM), columns = lesser<i64>(n - column, kTileN);
  const i64 first_k = i64(blockIdx.y) * split_depth;
  const int depth = lesser<i64>(k - first_k, split_depth);
  const int wave = wave_index(), lane = threadIdx.x % kWaveSize;
  const auto index = epilogue.batches[batch];

  Product product{{few.at({index, short_row, first_k}), few.row_stride, few.column_stride,
                   kAIsLong ? columns : rows, depth},
                  array_of<kProducts>([&](int i) {
                    return Product::Many(many[i].at({index, long_row, first_k}), many[i].row_stride,
                                         many[i].column_stride, kAIsLong ? rows : columns, depth);
                  })};
  await_earlier_kernels();
  int first = wave * kStretch;
#pragma unroll 1
  for (; first + kStretch <= depth; first += kWaves * kStretch) product.add_stretch<false>(first);
  if (first < depth) product.add_stretch<true>(first);
  admit_next_kernel(true);

  const WaveSums<Sum, kProducts, kWaves, kTileM, kTileN> sums{wave};
#pragma unroll
  for (int piece = 0; piece < kProducts * kRepeats; ++piece) {
#pragma unroll
    for (int i = 0; i < Mma::kValues; ++i) {
      const int of_few = Mma::row(lane, i),
                of_many = 16 * (piece % kRepeats) + Mma::column(lane, i);
      sums.at(piece / kRepeats, kAIsLong ? of_many : of_few, kAIsLong ? of_few : of_many) =
          product.totals[piece][i];
    }
  }
  const BlockWork work = {batch, blockIdx.y, row, column, first_k, depth, {rows, columns}};
  sums.store(work, epilogue, index, {partials, partial_pitch, m, batches});
}

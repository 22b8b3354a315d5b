// As gemm/skinny.hip, for few tokens beside weights that are quantised or grouped. The weights go
// from global memory to the matrix instruction, and are decoded in registers on the way.
#include "arch/mma_direct.h"
#include "products/run_stream.h"
#include "tile/epilogue.h"
#include "tile/spans.h"
#include "tile/wave_sums.h"

using namespace ckjit;
using namespace ckjit::tile;

using Direct = DirectMma<OPERAND_TYPE>;
using Mma = Direct::Mma;
EPILOGUE_DEFINITION;
constexpr Grouping kGrouping = GROUPING;
constexpr Scaling kScaling = SCALING;
constexpr bool kAIsLong = A_IS_LONG;
constexpr int kProducts = PRODUCTS, kLongRows = LONG_ROWS, kRepeats = kLongRows / 16;
constexpr int kWaves = WAVES, kThreads = kWaves * kWaveSize, kSteps = STEPS;
constexpr int kShortRows = SHORT_ROWS;  // NVIDIA's instruction takes 8.
constexpr int kTileM = kAIsLong ? kLongRows : kShortRows,
              kTileN = kAIsLong ? kShortRows : kLongRows;
// A step of k lies within one block of scales.
constexpr int kStepDepth = STEP_DEPTH, kRun = kStepDepth / Direct::kGroups;
using Scheduler = GroupScheduler<kGrouping, kTileM, kTileN>;
using ShortRows = Window<SHORT_STACK, GATHERS>;
using LongRows = Window<LONG_STACK, false>;

// The weights go in first. A lane then has sums of the same rows of them as it loads, and so needs
// few of their scales.
struct Product {
  using Few = RunStream<ShortRows, Direct, 1, kRun, kShortRows>;
  using Many = RunStream<LongRows, Direct, kRepeats, kRun>;
  static constexpr int kPieces = kProducts * kRepeats;
  // The next step's tokens are on their way meanwhile, if two steps of them fit in the registers.
  static constexpr bool kLoadsAhead = sizeof(Few::Step::values) * kShortRows / 16 <= 64;

  Few few;
  Array<Many, kProducts> many;
  Array<Array<float, Mma::kValues>, kPieces> scaled = {};
  Mma::Accumulator sums[kPieces] = {};

  // All the weights of kCount steps are in flight at once.
  template <int kCount, bool kRagged> CKJIT_INLINE void add_steps(int first) {
    const auto of_many = array_of<kProducts * kCount>([&](int i) {
      return many[i / kCount].template load<kRagged, true>(first, i % kCount * kStepDepth);
    });
    auto of_few = few.load<kRagged, false>(first);
    schedule::issue_loads();
#pragma unroll
    for (int step = 0; step < kCount; ++step) {
      const int k = first + step * kStepDepth;
      if (!kLoadsAhead && step > 0) of_few = few.load<kRagged, false>(first, step * kStepDepth);
      const auto tokens = few.fragments(of_few, 0);
      const auto token_scales = few.column_scales(k);
      if (kLoadsAhead && step + 1 < kCount)
        of_few = few.load<kRagged, false>(first, (step + 1) * kStepDepth);
      schedule::fence();
#pragma unroll
      for (int piece = 0; piece < kPieces; ++piece) {
        const auto& loaded = of_many[piece / kRepeats * kCount + step];
        const auto weights = Many::fragments(loaded, piece % kRepeats);
#pragma unroll
        for (int i = 0; i < Few::kPieces; ++i) Direct::multiply(sums[piece], weights[i], tokens[i]);
        if (kScaling == kEachBlock) scale(piece, loaded, token_scales);
      }
    }
  }

  CKJIT_INLINE void finish(int depth) {
    if (depth == 0) return;
#pragma unroll
    for (int piece = 0; piece < kPieces; ++piece) {
      scale(piece, many[piece / kRepeats].load<true, false>(0), few.column_scales(0));
    }
  }

  CKJIT_INLINE float total(int piece, int i) const {
    return kScaling == kUnscaled ? float(sums[piece][i]) : scaled[piece][i];
  }

  CKJIT_INLINE void scale(int piece, const Many::Step& loaded,
                          const Array<float, Mma::kValues>& token_scales) {
#pragma unroll
    for (int i = 0; i < Mma::kValues; ++i) {
      const float of_weights = Many::scale(loaded, piece % kRepeats, Mma::row_of_lane(i));
      scaled[piece][i] += float(sums[piece][i]) * token_scales[i] * of_weights;
      sums[piece][i] = 0;
    }
  }
};

__global__ void CKJIT_BLOCKS_OF(kThreads, kWaves > 4        ? 2
                                          : kShortRows < 16 ? 4
                                                            : 3)
    product_streamed(ShortRows::Stack few, Array<LongRows::Stack, kProducts> many,
                     i64 first_row_of_b, const i32* a_rows, const Span* spans, Epilogue epilogue,
                     float* partials, i64 m, i64 n, i64 k, i64 split_depth, i64 partial_pitch,
                     u32 tile_rows, u32 tile_columns, u32 batches) {
  if (kGrouping != kUngrouped) await_earlier_kernels();
  const Scheduler scheduler({m, n, k, split_depth, tile_rows, tile_columns, batches}, spans);
  if (!scheduler.grid.has_work()) return;
  const BlockWork work = scheduler.work();
  if (Scheduler::clears<kThreads>(work, epilogue)) return;
  const auto index = epilogue.batches[work.batch];
  const Epilogue::At of_a = {index, work.row, work.first_k};
  const Epilogue::At of_b = {index, work.column, work.first_k};
  const int rows = work.extent.rows, columns = work.extent.columns, depth = work.depth;

  Product product{{{few, kAIsLong ? of_b : of_a, kAIsLong ? columns : rows, a_rows}, depth},
                  array_of<kProducts>([&](int i) {
                    const auto corner =
                        kAIsLong ? of_a : of_b.moved(i == 0 ? first_row_of_b : 0, 0);
                    return Product::Many({many[i], corner, kAIsLong ? rows : columns}, depth);
                  })};
  constexpr int kStretch = kSteps * kStepDepth;
  int first = wave_index() * kStretch;
  if (kGrouping == kUngrouped) await_earlier_kernels();
  admit_next_kernel(true);
#pragma unroll 1
  for (; first + kStretch <= depth; first += kWaves * kStretch) {
    product.add_steps<kSteps, false>(first);
  }
#pragma unroll 1
  for (; first < depth; first += kStepDepth) product.add_steps<1, true>(first);
  if (kScaling == kAtEnd) product.finish(depth);

  const WaveSums<float, kProducts, kWaves, kTileM, kTileN> sums{wave_index()};
  const int lane = threadIdx.x % kWaveSize;
#pragma unroll
  for (int piece = 0; piece < Product::kPieces; ++piece) {
#pragma unroll
    for (int i = 0; i < Mma::kValues; ++i) {
      const int of_many = 16 * (piece % kRepeats) + Mma::row(lane, i);
      const int of_few = Mma::column(lane, i);
      if (Mma::column(0, i) >= kShortRows) continue;
      sums.at(piece / kRepeats, kAIsLong ? of_many : of_few, kAIsLong ? of_few : of_many) =
          product.total(piece, i);
    }
  }
  sums.store(work, epilogue, index, {partials, partial_pitch, m, batches});
}

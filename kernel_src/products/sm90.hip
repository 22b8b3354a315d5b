// Products that are quantised, grouped or gathered, on Hopper.
//
// Blocks are persistent. One warpgroup fills a ring of shared stages, and two multiply with wgmma.
// Each has kSlabs slabs of 64 rows of the left operand, and all kLength rows of the right one.
//
// Transposed, the left operand is B. Only the left can come from registers, so weights are decoded
// on their way; and only the right can have any length, so a group's last tile costs what it holds.
#include "products/sm90_consumer.h"
#include "products/sm90_producer.h"
#include "products/sm90_store.h"
#include "tile/epilogue.h"
#include "tile/spans.h"

using namespace ckjit;
using namespace ckjit::tile;
using namespace ckjit::products;
using namespace ckjit::sm90;

EPILOGUE_DEFINITION;

struct Config {
  using Operand = OPERAND_TYPE;
  using Left = LEFT_STACK;
  using Right = RIGHT_STACK;
  static constexpr Scaling kScaling = SCALING;
  static constexpr int kSlabs = SLABS, kLength = LENGTH, kProducts = PRODUCTS, kStages = STAGES;
  // A stage's k, and those of it that share a scale.
  static constexpr int kDepth = DEPTH, kScaleDepth = SCALE_DEPTH;
  static constexpr bool kTransposed = TRANSPOSED, kLeftAlongK = LEFT_ALONG_K, kGathers = GATHERS;
  static constexpr bool kRightSharesScale = RIGHT_SHARES_SCALE;
};

using Layout = StageLayout<Config>;
using Store = SlabStore<Config>;
constexpr Grouping kGrouping = GROUPING;
constexpr int kLength = Config::kLength, kWidth = Layout::kLeftRows / Config::kProducts;
using Scheduler = GroupScheduler<kGrouping, Config::kTransposed ? kLength : kWidth,
                                 Config::kTransposed ? kWidth : kLength>;
constexpr int kConsumerThreads = kConsumers * kWarpgroupThreads, kBlocks = BLOCKS;
constexpr int kSharedBytes = Layout::kBytes + kConsumers * Store::kBytes + kSwizzleAlignment;
static_assert(kSharedBytes == SHARED_BYTES, "the planner and the kernel disagree on shared memory");

// Multiplies the shortest length that holds `rows`.
template <int kTried, class... Arguments>
CKJIT_INLINE void consume_rows(int rows, Arguments&... arguments) {
  constexpr int kStep = 32;
  if constexpr (kGrouping == kGroupedRows && Config::kTransposed && kTried > kStep) {
    if (rows <= kTried - kStep) return consume_rows<kTried - kStep>(rows, arguments...);
  }
  Consumer<Config, kTried>::consume(arguments...);
}

__global__ void __launch_bounds__(kConsumerThreads + kWarpgroupThreads, kBlocks)
    product_sm90(const __grid_constant__ TensorMap left_map,
                 const __grid_constant__ TensorMap gate_map,
                 const __grid_constant__ TensorMap right_map,
                 const __grid_constant__ Array<Config::Left, Config::kProducts> left,
                 const __grid_constant__ Config::Right right, i64 first_row_of_b, const i32* a_rows,
                 const Span* spans, const __grid_constant__ Epilogue epilogue, float* partials,
                 i64 m, i64 n, i64 k, i64 split_depth, i64 partial_pitch, u32 tile_rows,
                 u32 tile_columns, u32 batches, bool c_takes_vectors, int right_box_rows,
                 bool left_is_read_once) {
  char* const shared = aligned_storage<kSharedBytes>();
  Stage<Config> stage{{shared_address(shared)}, shared};
  const int warp = wave_index();
  const GridScheduler<Scheduler::kRows, Scheduler::kColumns> grid = {
      m, n, k, split_depth, tile_rows, tile_columns, batches};
  const Producer<Config> producer{left_map, gate_map, right_map, left, right, a_rows,
                                  int(first_row_of_b), right_box_rows, left_is_read_once};
  if (threadIdx.x == kConsumerThreads) {
    if (!Config::kGathers) prefetch(right_map);
    if (kGrouping == kUngrouped) producer.prefetch(grid.work(blockIdx.x));
    else prefetch(left_map);
  }
  if (threadIdx.x == 0) stage.initialise(1, kConsumerThreads / kWaveSize);
  sync_shared();
  await_earlier_kernels();
  admit_next_kernel(true);

  const Scheduler scheduler(grid, spans);
  if (warp >= 4 * kConsumers) {
    if constexpr (kBlocks == 1) shrink_registers<40>();
    int turn = warp - 4 * kConsumers;
    if (turn >= producer.kWarps) return;
    for (u32 tile = blockIdx.x; scheduler.grid.has_work(tile); tile += gridDim.x) {
      const BlockWork work = scheduler.work(tile);
      if (!Scheduler::is_past(work)) producer.produce(stage, turn, work);
    }
  } else {
    if constexpr (kBlocks == 1) grow_registers<232>();
    const Store store{shared + Layout::kBytes + warp / 4 * Store::kBytes, warp};
    for (u32 tile = blockIdx.x; scheduler.grid.has_work(tile); tile += gridDim.x) {
      const BlockWork work = scheduler.work(tile);
      if (Scheduler::clears<kConsumerThreads>(work, epilogue)) continue;
      const int steps = Layout::steps(work);
      SlabSums<Config> totals;
      consume_rows<kLength>(work.extent.rows, stage, steps, warp, totals);
      store.write(totals, work, epilogue, {partials, partial_pitch, m, batches}, c_takes_vectors);
    }
  }
}

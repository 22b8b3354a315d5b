// Products that are quantised, grouped or gathered, on Hopper.
//
// Blocks are persistent. One warpgroup fills a ring of shared stages, and two multiply with wgmma.
// Each has kSlabs slabs of 64 rows of the left operand, and all kLength rows of the right one.
//
// Transposed, the left operand is B. Only the left can come from registers, so weights are decoded
// on their way; and only the right can have any length, so a group's last tile costs what it holds.
// Without groups, two blocks may share the left operand's loads.
#include "products/sm90_consumer.h"
#include "products/sm90_producer.h"
#include "products/sm90_queue.h"
#include "products/sm90_scales.h"
#include "products/sm90_store.h"
#include "tile/epilogue.h"
#include "tile/sm90_box_store.h"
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
  static constexpr int kDepth = DEPTH, kScaleDepth = SCALE_DEPTH, kChunkGroups = CHUNK_GROUPS;
  static constexpr bool kTransposed = TRANSPOSED, kLeftAlongK = LEFT_ALONG_K, kGathers = GATHERS;
  static constexpr bool kRightSharesScale = RIGHT_SHARES_SCALE, kIsGrouped = GROUPING != kUngrouped;
  static constexpr int kCluster = CLUSTER;
};

using Layout = StageLayout<Config>;
constexpr Grouping kGrouping = GROUPING;
constexpr bool kTransposed = Config::kTransposed;
constexpr int kLength = Config::kLength, kWidth = Layout::kLeftRows / Config::kProducts;
constexpr int kCluster = Config::kCluster, kGroupStep = 32;
using Scheduler = GroupScheduler<kGrouping, kTransposed ? kCluster * kLength : kWidth,
                                 kTransposed ? kWidth : kCluster * kLength>;
constexpr int kConsumerThreads = kConsumers * kWarpgroupThreads, kBlocks = BLOCKS;
constexpr int kScaleWarps = kMax<1, 4 - Producer<Config>::kWarps>;
constexpr int kBusyWarps =
    4 * kConsumers + Producer<Config>::kWarps + Layout::kIsScaled * kScaleWarps;
constexpr bool kHandsRegisters = Config::kSlabs * kLength > 64;
constexpr bool kIsCrowded =
    Config::kSlabs * kLength > 128 && (Layout::kIsScaled || sizeof(Config::Operand) == 1);
constexpr int kProducerRegisters = kIsCrowded ? 40 : 72;
constexpr int kConsumerRegisters = (504 - kProducerRegisters) / kConsumers;

// With no buffers, k is split, or the result is not one that the copy engine can write.
constexpr int kBuffers = STAGING_BUFFERS, kResultSlabs = Config::kSlabs / Config::kProducts;
using WarpStrip = Strip<Epilogue, kLength, kTransposed, Config::kProducts, !Config::kIsGrouped>;
using Boxes = BoxStore<WarpStrip, kResultSlabs, kMax<1, kBuffers>, 0, kGrouping == kGroupedRows>;
constexpr int kBoxesBytes = kConsumers * 4 * kBuffers * kBoxBytes;
constexpr int kSharedBytes = kSwizzleAlignment + kBoxesBytes + Layout::kBytes +
                             (kBuffers == 0) * kConsumers * SlabStore<Config>::kBytes;
static_assert(kSharedBytes == SHARED_BYTES, "the planner and the kernel disagree on shared memory");
static_assert(kCluster == 1 || !Config::kIsGrouped);

// A block's part of its cluster's tile, which may lie wholly outside the result.
CKJIT_INLINE BlockWork own_part(BlockWork work) {
  if constexpr (kCluster > 1) {
    int& rows = kTransposed ? work.extent.rows : work.extent.columns;
    (kTransposed ? work.row : work.column) += cluster_rank() * kLength;
    rows = lesser<int>(rows - cluster_rank() * kLength, kLength);
  }
  return work;
}

// Multiplies the shortest length that holds `rows`.
template <int kTried, class... Arguments>
CKJIT_INLINE void consume_rows(int rows, Arguments&... arguments) {
  if constexpr (kGrouping == kGroupedRows && kTransposed && kTried > kGroupStep) {
    if (rows <= kTried - kGroupStep) return consume_rows<kTried - kGroupStep>(rows, arguments...);
  }
  Consumer<Config, kTried>::consume(arguments...);
}

__global__ void __launch_bounds__(kConsumerThreads + kWarpgroupThreads, kBlocks)
    __cluster_dims__(kCluster, 1, 1)
        product_sm90(const __grid_constant__ TensorMap left_map,
                     const __grid_constant__ TensorMap gate_map,
                     const __grid_constant__ TensorMap right_map,
                     const __grid_constant__ TensorMap c_map,
                     const __grid_constant__ Array<Config::Left, Config::kProducts> left,
                     const __grid_constant__ Config::Right right, i64 first_row_of_b,
                     const i32* a_rows, Span* spans, const __grid_constant__ Epilogue epilogue,
                     float* partials, i64 m, i64 n, i64 k, i64 split_depth, i64 partial_pitch,
                     u32 tile_rows, u32 tile_columns, u32 batches, bool c_takes_vectors,
                     int right_box_rows, bool left_is_read_once, bool spares_cache) {
  char* const shared = aligned_storage<kSharedBytes>() + kBoxesBytes;
  Stage<Config> stage{{shared_address(shared)}, shared};
  const int warp = wave_index();
  const GridScheduler<Scheduler::kRows, Scheduler::kColumns> grid = {
      m, n, k, split_depth, tile_rows, tile_columns, batches};
  const Producer<Config> producer{
      left_map,       gate_map,         right_map, left, right, a_rows, int(first_row_of_b),
      right_box_rows, left_is_read_once};
  const u32 first_tile = blockIdx.x / kCluster, clusters = gridDim.x / kCluster;
  if (threadIdx.x == kConsumerThreads) {
    if (!Config::kGathers) prefetch(right_map);
    if (kGrouping == kUngrouped) producer.prefetch(own_part(grid.work(first_tile)));
    else prefetch(left_map);
  }
  TileQueue<Config> queue{shared, tiles_taken(spans)};
  if (threadIdx.x == 0) {
    stage.initialise(1, kCluster * kConsumerThreads / kWaveSize);
    stage.chunk.initialise(kScaleWarps * kWaveSize, kConsumerThreads);
    if constexpr (Config::kIsGrouped) queue.ring.initialise(1, kBusyWarps * kWaveSize);
    Barrier::publish_initialised();
  }
  if constexpr (kCluster > 1) sync_cluster();
  else sync_shared();
  await_earlier_kernels();
  admit_next_kernel(true);

  const Scheduler scheduler(grid, spans);
  const auto after = [&](u32 tile) {
    if constexpr (!Config::kIsGrouped) return tile + clusters;
    else return queue.next(warp == 4 * kConsumers, scheduler.grid.count());
  };
  if (warp >= 4 * kConsumers) {
    if constexpr (kHandsRegisters) shrink_registers<kProducerRegisters>();
    int turn = warp - 4 * kConsumers;
    const auto for_each_tile = [&](auto visit) {
      for (u32 tile = first_tile; scheduler.grid.has_work(tile); tile = after(tile)) {
        const BlockWork work = own_part(scheduler.work(tile));
        if (!Scheduler::is_past(work)) visit(work);
      }
    };
    if (turn < producer.kWarps) {
      for_each_tile([&](const BlockWork& work) { producer.produce(stage, turn, work); });
    } else if constexpr (Layout::kIsScaled) {
      const u32 thread = threadIdx.x - kConsumerThreads - producer.kWarps * kWaveSize;
      const ScaleLoader<Config, kScaleWarps, kHandsRegisters ? 8 : 24> loader{
          left, right, a_rows, int(first_row_of_b), thread};
      for_each_tile([&](const BlockWork& work) { loader.produce(stage, work); });
    }
  } else {
    if constexpr (kHandsRegisters) grow_registers<kConsumerRegisters>();
    for (u32 tile = first_tile; scheduler.grid.has_work(tile); tile = after(tile)) {
      const BlockWork work = own_part(scheduler.work(tile));
      if (Scheduler::clears<kConsumerThreads>(work, epilogue)) continue;
      const auto strip_of = [&](int slab) {
        const int offset = (warp / 4 * kResultSlabs + slab) * kSlabRows + warp % 4 * 16;
        const int down = offset * !kTransposed, across = offset * kTransposed;
        return WarpStrip{epilogue,
                         {{{work.batch}}, work.row + down, work.column + across},
                         work.extent.rows - down,
                         work.extent.columns - across};
      };
      const int steps = schedule::uniform(Layout::steps(work));
      SlabSums<Config> totals;
      consume_rows<kLength>(work.extent.rows, stage, steps, warp, totals);
      if constexpr (kBuffers > 0) {
        wait_for_stores<0>();
        Boxes(c_map, stage.shared - kBoxesBytes, warp, true, spares_cache).store(totals, strip_of);
      } else {
        const SlabStore<Config> store{shared + Layout::kBytes + warp / 4 * store.kBytes, warp};
        store.write(totals, work, epilogue, {partials, partial_pitch, m, batches}, c_takes_vectors);
      }
    }
    wait_for_stores<0>();
    if constexpr (kCluster > 1) sync_cluster();  // The other block still signals this one.
  }
}

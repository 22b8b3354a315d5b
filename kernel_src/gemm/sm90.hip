// c = epilogue(a @ b) on Hopper, for 16-bit or 8-bit operands with aligned rows.
//
// Blocks are persistent. One thread feeds a ring of shared stages through TMA, running ahead into
// the next tile, and the other warpgroups multiply with wgmma. Either each has its slabs of every
// tile, or two take whole tiles in turn (ping-pong), so that one stores while the other multiplies.
// The blocks of a cluster take neighbouring tiles, and each loads a share of what they have in
// common; or they split k. Lone blocks get as much from L2, by the tiles that they take.
//
// wgmma makes a slab 64 rows high, and any multiple of 8 long. Transposed, it computes b.T @ a.T,
// so that a slab is 64 columns of the result.
#include "tile/sm90_box_store.h"
#include "gemm/sm90_cluster_sum.h"
#include "gemm/sm90_consumer.h"
#include "gemm/sm90_direct_store.h"
#include "gemm/sm90_placement.h"
#include "gemm/sm90_producer.h"

using namespace ckjit;
using namespace ckjit::gemm;
using namespace ckjit::tile;
using namespace ckjit::sm90;

EPILOGUE_DEFINITION;

struct Config {
  using Element = OPERAND_TYPE;
  static constexpr int kTileM = TILE_M, kTileN = TILE_N, kTileK = kLineBytes / sizeof(Element);
  static constexpr int kClusterM = CLUSTER_M, kClusterN = CLUSTER_N, kClusterK = CLUSTER_K;
  static constexpr int kSharers = kClusterM * kClusterN;
  static constexpr int kStages = STAGES, kBuffers = STAGING_BUFFERS, kProducts = PRODUCTS;
  static constexpr bool kAAlongK = A_ALONG_K, kBAlongK = B_ALONG_K;
  static constexpr bool kPingPong = PING_PONG, kTransposed = TRANSPOSED;

  static constexpr int kConsumers = CONSUMERS, kTakers = kPingPong ? 2 : 1;  // Of tiles.
  static constexpr int kSlabs = (kTransposed ? kTileN : kTileM) / 64 * kTakers / kConsumers;
  static constexpr int kLength = kTransposed ? kTileM : kTileN;

  static constexpr int kStagingStart = kStages * (kTileM + kProducts * kTileN) * kLineBytes;
  static constexpr int kBarrierStart = kStagingStart + 4 * kConsumers * kBuffers * kBoxBytes;

  using Ring = StageRing<kStages, kTileM, kProducts * kTileN, kBarrierStart>;
  using Scheduler = TileScheduler<kTileM, kTileN, kTileK, kClusterM, kClusterN, kClusterK>;
};

using Sum = SumOf<Config::Element>;
using Ring = Config::Ring;
using Scheduler = Config::Scheduler;
using Multiplier = Consumer<Config>;
constexpr int kClusterK = Config::kClusterK, kCluster = Config::kSharers * kClusterK;
constexpr int kConsumerWarps = 4 * Config::kConsumers, kSlabs = Config::kSlabs;
constexpr bool kPingPong = Config::kPingPong, kTransposed = Config::kTransposed;
constexpr int kEarlySteps = kMin<Config::kStages, 5>;
constexpr Stores kStores = STORES;
using WarpStrip = Strip<Epilogue, Config::kLength, kTransposed, Config::kProducts>;
using SplitSum = ClusterSum<kClusterK, Config::kSharers, kConsumerWarps, kSlabs,
                            Multiplier::kValues, kTransposed>;

// A whole warpgroup for the producer can hand its registers to the consumers.
constexpr int kThreads = THREADS;
constexpr bool kHandsRegisters = kThreads % kWarpgroupThreads == 0;
// After the ring's barriers come those of a cluster's sum, or of a lone block's claim.
constexpr int kRingEnd = Config::kBarrierStart + Config::kStages * 16;
constexpr int kSharedBytes = kRingEnd + 16 + kSwizzleAlignment;
static_assert(kSharedBytes == SHARED_BYTES, "the planner and the kernel disagree on shared memory");

// With `spares_cache`, the result is too large to stay in L2, and should not push the operands out.
__global__ void __launch_bounds__(kThreads, 1) __cluster_dims__(kCluster, 1, 1)
    gemm_sm90(const __grid_constant__ TensorMap a, const __grid_constant__ TensorMap b,
              const __grid_constant__ TensorMap gate, const __grid_constant__ TensorMap c_map,
              const __grid_constant__ Epilogue epilogue, Sum* partials, int m, int n,
              i64 partial_pitch, Scheduler scheduler, Source a_source, Source b_source, u64* claims,
              bool spares_cache, const __grid_constant__ Placement placement) {
  char* const storage = block_storage<kSharedBytes>();
  const u32 unaligned = shared_address(storage);
  Ring ring{(unaligned + kSwizzleAlignment - 1) / kSwizzleAlignment * kSwizzleAlignment};
  const SplitSum split_sum{ring.shared, ring.shared + kRingEnd};
  const Claim claim{kCluster == 1 ? claims : nullptr, ring.shared + kRingEnd};
  const int warp = wave_index();

  if (threadIdx.x == 0) {
    prefetch(a);
    prefetch(b);
    if constexpr (Config::kProducts > 1) prefetch(gate);
    if constexpr (kStores == kByCopyEngine) prefetch(c_map);
    ring.initialise(1, kConsumerWarps / Config::kTakers * Config::kSharers);
    if constexpr (kClusterK > 1) split_sum.initialise();
    claim.initialise(placement);
    Barrier::publish_initialised();
  }
  if constexpr (kCluster > 1) sync_cluster();
  else sync_shared();

  // What reads the result may be done only once.
  if (epilogue.beta.value != 0 && scheduler.splits == 1)
    scheduler.last_row = scheduler.last_column = Range<int>::kHighest;
  const u32 in_grid = blockIdx.x / kCluster, clusters = gridDim.x / kCluster;
  // The first steps of the tile that the block prefers are loaded while its claim is on its way.
  const u32 preferred = claim.preferred(in_grid);
  const bool loads_early = claim.claims && preferred < scheduler.count();
  const int early_steps = loads_early ? lesser(scheduler.steps(preferred), kEarlySteps) : 0;

  if (warp >= kConsumerWarps) {
    if constexpr (kHandsRegisters) shrink_registers<Config::kConsumers == 2 ? 24 : 32>();
    if (warp == kConsumerWarps + 1 && claim.claims) {
      await_earlier_kernels();
      claim.decide(placement.mark);
    } else if (warp == kConsumerWarps) {
      const Producer<Config> producer{a, b, gate, a_source, b_source};
      WorkTile work = scheduler[preferred];
      if (preferred < scheduler.count() && is_elected()) {
        producer.prefetch(work, scheduler.cluster_rows, scheduler.cluster_columns);
        await_earlier_kernels();
        producer.produce(ring, work, 0, early_steps);
      }
      ring.skip(early_steps);
      u32 index = claim.won(in_grid);
      int done = index == preferred ? early_steps : 0;
      if (index >= scheduler.count() || !is_elected()) return;
      if (index != preferred) work = scheduler[index];
      await_earlier_kernels();
      for (;; done = 0, work = scheduler[index]) {
        ring = producer.produce(ring, work, done, work.steps);
        if ((index += clusters) >= scheduler.count()) break;
      }
      // The other blocks still signal this one's barriers, which must outlive that.
      for (int stage = 0; Config::kSharers > 1 && stage < Config::kStages;
           ++stage, ring.advance()) {
        ring.emptied().wait(ring.phase ^ 1);
      }
    }
  } else {
    if constexpr (kHandsRegisters) grow_registers<Config::kConsumers == 2 ? 240 : 160>();
    const int taker = kPingPong ? warp / 4 : 0, first_slab = kPingPong ? 0 : warp / 4 * kSlabs;
    const bool stores = SplitSum::owns(warp % 4);
    BoxStore<WarpStrip, kSlabs, Config::kBuffers, HELD_BOXES> boxes(
        c_map, ring.shared + Config::kStagingStart, warp, stores, spares_cache);
    Multiplier::Totals totals;
    u32 index = preferred + taker * clusters;
    WorkTile work = scheduler[index];
    await_earlier_kernels();
    admit_next_kernel();
    const u32 first_work = claim.won(in_grid);
    if (first_work != preferred) {
      Multiplier::discard(ring, early_steps, taker == 0);
      work = scheduler[index = first_work + taker * clusters];
    }
    while (index < scheduler.count()) {
      const auto strip_of = [&](int slab) {
        const int offset = (first_slab + slab) * 64 + warp % 4 * 16;
        const int row = work.row + offset * !kTransposed,
                  column = work.column + offset * kTransposed;
        return WarpStrip{epilogue, {{{work.batch}}, row, column}, m - row, n - column};
      };
#pragma unroll
      for (int slab = 0; slab < kSlabs; ++slab) strip_of(slab).prefetch();
      // A barrier tells only two phases apart, so a taker may not look at the ring out of turn.
      if (kPingPong && index != first_work) {
        ring.skip(scheduler.steps(index - clusters));
        await_turn(taker);
      }
      if constexpr (kIsFloat8<Config::Element>) {
        Multiplier::consume_fp8(ring, work.steps, first_slab, totals[0]);
      } else {
        Multiplier::consume(
            ring, work.steps, first_slab, totals, [&] { boxes.send_one_held(); },
            [&] {
              if (kPingPong && index + clusters < scheduler.count()) give_turn(1 - taker);
              boxes.send_all_held();
            });
      }
      if constexpr (kClusterK > 1) split_sum.add(totals, warp);

      if (kClusterK == 1 && scheduler.splits > 1) {
#pragma unroll
        for (int part = 0; part < kSlabs * Config::kProducts; ++part) {
          const WarpStrip strip = strip_of(part % kSlabs);
          const i64 split = part / kSlabs * scheduler.splits + work.split;
          const i64 row = (split * scheduler.batches + work.batch) * m + strip.corner.row;
          strip.store_partial(totals[part % kSlabs] + part / kSlabs * WarpStrip::kValues,
                              partials + row * partial_pitch + strip.corner.column, partial_pitch);
        }
      } else if constexpr (kStores == kByCopyEngine) {
        if (kTransposed || stores) boxes.store(totals, strip_of);
      } else if (stores) {
        char* const staging = storage + (ring.shared - unaligned) + Config::kStagingStart +
                              warp * Config::kBuffers * kBoxBytes;
#pragma unroll
        for (int slab = 0; slab < kSlabs; ++slab)
          DirectStore<WarpStrip, kStores>{strip_of(slab), spares_cache}.store(totals[slab],
                                                                              staging);
      }
      if (kClusterK > 1 || (index += Config::kTakers * clusters) >= scheduler.count()) break;
      work = scheduler[index];
    }
    boxes.send_all_held();
    wait_for_stores<0>();
  }
}

// c = epilogue(a @ b) on Hopper, for 16-bit or 8-bit operands with aligned rows.
//
// Blocks are persistent. One thread feeds a ring of shared stages through TMA, running ahead into
// the next tile, and the other warpgroups multiply with wgmma. Either each has 64 rows of every
// tile, or two take whole tiles in turn (ping-pong), so that one stores while the other multiplies.
// The blocks of a cluster take neighbouring tiles, and each loads a share of what they have in
// common.
#include "arch/sm90_wgmma.h"
#include "gemm/sm90_epilogue.h"
#include "gemm/sm90_scheduler.h"
#include "gemm/sm90_loader.h"

using namespace ckjit;
using namespace ckjit::gemm;
using namespace ckjit::tile;
using namespace ckjit::sm90;

using Element = OPERAND_TYPE;
using Sum = SumOf<Element>;
EPILOGUE_DEFINITION;
constexpr int kTileM = TILE_M, kTileN = TILE_N, kTileK = kLineBytes / sizeof(Element),
              kStages = STAGES;
constexpr int kClusterM = CLUSTER_M, kClusterN = CLUSTER_N, kCluster = kClusterM * kClusterN;
constexpr bool kAAlongK = A_ALONG_K, kBAlongK = B_ALONG_K, kPingPong = PING_PONG;
using Rows = WarpRows<Epilogue, STORES>;

constexpr int kConsumers = kPingPong ? 2 : kTileM / 64, kConsumerWarps = 4 * kConsumers;
constexpr int kTakers = kPingPong ? 2 : 1;           // Of tiles, in a block.
constexpr int kSlabs = kPingPong ? kTileM / 64 : 1;  // Of 64 rows, for each warpgroup.
using Totals = Sum[kSlabs][kTileN / 2];
constexpr int kThreads = (kConsumers + 1) * kWarpgroupThreads;
constexpr int kBoxBytes = 64 * kLineBytes;
constexpr int kABytes = kTileM * kLineBytes, kStageBytes = (kTileM + kTileN) * kLineBytes;
constexpr int kStagingStart = kStages * kStageBytes;
constexpr int kBarrierStart = kStagingStart + kConsumerWarps * kStagingBuffers * kStagingBytes;
constexpr int kSwizzleAlignment = 1024;
constexpr int kSharedBytes = kBarrierStart + kStages * 16 + kSwizzleAlignment;
static_assert(kSharedBytes == SHARED_BYTES, "the planner and the kernel disagree on shared memory");
static_assert(kTileM % 64 == 0 && kTileN % 64 == 0);

using Scheduler = TileScheduler<kTileM, kTileN, kTileK, kClusterM, kClusterN>;

// A position in the ring of stages.
struct Ring {
  u32 shared;
  u32 stage = 0, phase = 0;

  CKJIT_INLINE u32 a() const { return shared + stage * kStageBytes; }
  CKJIT_INLINE u32 b() const { return a() + kABytes; }
  CKJIT_INLINE Barrier filled() const { return {shared + kBarrierStart + stage * 16}; }
  CKJIT_INLINE Barrier emptied() const { return {filled().address + 8}; }

  CKJIT_INLINE void advance() {
    if (++stage < kStages) return;
    stage = 0;
    phase ^= 1;
  }

  CKJIT_INLINE void skip(u32 steps) {
    phase ^= (stage + steps) / kStages % 2;
    stage = (stage + steps) % kStages;
  }
};

CKJIT_INLINE void produce(Ring& ring, WorkTile work, const TensorMap& a_map, const TensorMap& b_map,
                          Source a, Source b) {
  constexpr u16 kFirstColumn = (1 << kClusterM) - 1,
                kFirstRow = ((1 << kCluster) - 1) / kFirstColumn;
  const u16 with_this_a = kFirstRow << Scheduler::rank_down(),
            with_this_b = kFirstColumn << kClusterM * Scheduler::rank_across();
#pragma unroll 1
  for (int step = 0, k = work.first_k; step < work.steps; ++step, k += kTileK) {
    ring.emptied().wait(ring.phase ^ 1);
    ring.filled().arrive_expecting((a.rows + b.rows) * kLineBytes);
    load_share<kAAlongK, kTileM, kClusterN>(ring.a(), a_map, a, Scheduler::rank_across(),
                                            with_this_a, work.row, k, work.batch, ring.filled());
    load_share<kBAlongK, kTileN, kClusterM>(ring.b(), b_map, b, Scheduler::rank_down(), with_this_b,
                                            work.column, k, work.batch, ring.filled());
    ring.advance();
  }
}

// Every block of the cluster writes into this stage, so each must hear that it is free.
CKJIT_INLINE void release(Barrier emptied) {
  const u32 lane = threadIdx.x % kWaveSize;
  if (lane >= kCluster) return;
  if constexpr (kCluster > 1) emptied.arrive_at(lane);
  else emptied.arrive();
}

// Starts the multiplies of one stage, once it has arrived.
CKJIT_INLINE void multiply_stage(const Ring& ring, int first_slab, Totals& totals, bool keep) {
  // A step is 32 bytes along a line, or 16 lines; descriptors count in 16 bytes.
  constexpr int kAStep = (kAAlongK ? 32 : 16 * kLineBytes) / 16,
                kBStep = (kBAlongK ? 32 : 16 * kLineBytes) / 16;
  const u64 a = describe_matrix(ring.a() + first_slab * kBoxBytes, kBoxBytes);
  const u64 b = describe_matrix(ring.b(), kBoxBytes);
  ring.filled().wait(ring.phase);
  begin_multiplies();
#pragma unroll
  for (int step = 0; step < kLineBytes / 32; ++step) {
#pragma unroll
    for (int slab = 0; slab < kSlabs; ++slab) {
      multiply<Element, kTileN, kAAlongK, kBAlongK>(totals[slab],
                                                    a + slab * kBoxBytes / 16 + step * kAStep,
                                                    b + step * kBStep, step > 0 || keep);
    }
  }
  commit_multiplies();
}

// Calls started_all() once the last multiplies are on their way.
template <class Notify> CKJIT_INLINE void consume(Ring& ring, int steps, int first_slab,
                                                  Totals& totals, Notify started_all) {
  Barrier previous;
  int step = 0;
  // An unrolled or skippable loop makes the compiler copy accumulators, which serialises wgmma.
#pragma unroll 1
  do {
    multiply_stage(ring, first_slab, totals, step > 0);
    // This stage's multiplies stay in flight, so the matrix cores never wait for the next ones.
    wait_for_multiplies<1>();
    if (step > 0) release(previous);
    previous = ring.emptied();
    ring.advance();
  } while (++step < steps);
  started_all();
  wait_for_multiplies<0>();
#pragma unroll
  for (auto& slab : totals) pin(slab);
  release(previous);
}

// The matrix cores keep only about 14 bits of a sum of fp8 products, so each stage's is added to
// the totals outside them. The other warpgroup multiplies meanwhile.
CKJIT_INLINE void consume_fp8(Ring& ring, int steps, int slab, Sum (&totals)[kTileN / 2]) {
  static_assert(!kIsFloat8<Element> || !kPingPong);
  Totals of_stage;
#pragma unroll
  for (int i = 0; i < kTileN / 2; ++i) totals[i] = 0;
#pragma unroll 1
  for (int step = 0; step < steps; ++step) {
    multiply_stage(ring, slab, of_stage, false);
    wait_for_multiplies<0>();
    pin(of_stage[0]);
    release(ring.emptied());
    ring.advance();
#pragma unroll
    for (int i = 0; i < kTileN / 2; ++i) totals[i] += of_stage[0][i];
  }
}

__global__ void __launch_bounds__(kThreads, 1) __cluster_dims__(kCluster, 1, 1)
    gemm_sm90(const __grid_constant__ TensorMap a, const __grid_constant__ TensorMap b,
              const __grid_constant__ TensorMap c_map, const __grid_constant__ Epilogue epilogue,
              Sum* partials, int m, int n, i64 partial_pitch, Scheduler scheduler, Source a_source,
              Source b_source) {
  char* const storage = block_storage<kSharedBytes>();
  const u32 unaligned = shared_address(storage);
  Ring ring{(unaligned + kSwizzleAlignment - 1) / kSwizzleAlignment * kSwizzleAlignment};
  const int warp = wave_index();

  if (threadIdx.x == 0) {
    prefetch(a);
    prefetch(b);
    for (Ring fresh = ring; fresh.phase == 0; fresh.advance()) {
      fresh.filled().initialise(1);
      fresh.emptied().initialise(kConsumerWarps / kTakers * kCluster);
    }
    Barrier::publish_initialised();
  }
  if constexpr (kCluster > 1) sync_cluster();
  else sync_shared();

  // What reads the result may be done only once.
  if (epilogue.beta.value != 0 && scheduler.splits == 1)
    scheduler.last_row = scheduler.last_column = Range<int>::kHighest;
  const u32 first_work = blockIdx.x / kCluster, clusters = gridDim.x / kCluster;
  await_earlier_kernels();
  admit_next_kernel();

  if (warp >= kConsumerWarps) {
    if constexpr (kConsumers > 1) shrink_registers<24>();
    if (warp == kConsumerWarps && is_elected()) {
      for (u32 index = first_work; index < scheduler.count(); index += clusters)
        produce(ring, scheduler[index], a, b, a_source, b_source);
      // The other blocks still signal this one's barriers, which must outlive that.
      for (int stage = 0; kCluster > 1 && stage < kStages; ++stage, ring.advance()) {
        ring.emptied().wait(ring.phase ^ 1);
      }
    }
  } else {
    if constexpr (kConsumers > 1) grow_registers<240>();
    char* const staging = storage + (ring.shared - unaligned) + kStagingStart +
                          warp * kStagingBuffers * kStagingBytes;
    const int taker = kPingPong ? warp / 4 : 0, first_slab = kPingPong ? 0 : warp / 4;
    u32 stores = 0;
    Totals totals;
    for (u32 index = first_work + taker * clusters; index < scheduler.count();
         index += kTakers * clusters) {
      const WorkTile work = scheduler[index];
      const auto rows_of = [&](int slab) {
        const int row = work.row + (first_slab + slab) * 64 + warp % 4 * 16;
        return Rows{epilogue, {{{work.batch}}, row, work.column}, m - row, n - work.column};
      };
#pragma unroll
      for (int slab = 0; slab < kSlabs; ++slab) rows_of(slab).prefetch(kTileN);
      // A barrier tells only two phases apart, so a taker may not look at the ring out of turn.
      if (kPingPong && index != first_work) {
        ring.skip(scheduler.steps(index - clusters));
        await_turn(taker);
      }
      if constexpr (kIsFloat8<Element>) {
        consume_fp8(ring, work.steps, first_slab, totals[0]);
      } else {
        consume(ring, work.steps, first_slab, totals, [&] {
          if (kPingPong && index + clusters < scheduler.count()) give_turn(1 - taker);
        });
      }

#pragma unroll
      for (int slab = 0; slab < kSlabs; ++slab) {
        const Rows mine = rows_of(slab);
        if (scheduler.splits == 1) {
          mine.store(totals[slab], c_map, staging, stores);
        } else {
          const i64 row = (i64(work.split) * scheduler.batches + work.batch) * m + mine.corner.row;
          mine.store_partial(totals[slab], partials + row * partial_pitch + work.column,
                             partial_pitch);
        }
      }
    }
    wait_for_stores<0>();
  }
}

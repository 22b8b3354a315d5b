// c = finish(a @ b) on Hopper, for 16-bit or 8-bit operands with aligned rows.
//
// Blocks are persistent. One thread feeds a ring of shared stages through TMA, running ahead into
// the next tile; each of the other warpgroups multiplies 64 rows with wgmma. The blocks of a
// cluster take tiles one above the other and load each other's share of B.
#include "arch/sm90_wgmma.h"
#include "gemm/sm90_epilogue.h"
#include "gemm/tile_order.h"

using namespace ckjit;
using namespace ckjit::gemm;
using namespace ckjit::sm90;

using Element = OPERAND_TYPE;
using Sum = SumOf<Element>;
FINISH_DEFINITION;
constexpr int kTileM = TILE_M, kTileN = TILE_N, kTileK = 128 / sizeof(Element), kStages = STAGES,
              kCluster = CLUSTER;
constexpr bool kAAlongK = A_ALONG_K, kBAlongK = B_ALONG_K;
using Rows = WarpRows<Finisher, STORES>;

constexpr int kConsumers = kTileM / 64, kConsumerWarps = 4 * kConsumers;
constexpr int kThreads = (kConsumers + 1) * kWarpgroupThreads;
constexpr int kLineBytes = kTileK * sizeof(Element), kBoxBytes = 64 * kLineBytes;
constexpr int kABytes = kTileM * kLineBytes, kStageBytes = (kTileM + kTileN) * kLineBytes;
constexpr int kStagingStart = kStages * kStageBytes;
constexpr int kBarrierStart = kStagingStart + kConsumerWarps * kStagingBuffers * kStagingBytes;
constexpr int kSwizzleAlignment = 1024;
constexpr int kSharedBytes = kBarrierStart + kStages * 16 + kSwizzleAlignment;
static_assert(kSharedBytes == SHARED_BYTES, "the planner and the kernel disagree on shared memory");
static_assert(kTileM % 64 == 0 && kTileN % (64 * kCluster) == 0);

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
};

// One tile over one split of k.
struct Job {
  int batch, row, column, split, first_k, end_k;
};

struct Jobs {
  int k, split_depth;
  u32 cluster_rows, tile_columns, batches, splits;
  int a_batch_step, b_batch_step;  // 0 for an operand that all the batches share, and otherwise 1.

  CKJIT_INLINE u32 count() const { return cluster_rows * tile_columns * batches * splits; }

  CKJIT_INLINE Job operator[](u32 index) const {
    const u32 tiles = cluster_rows * tile_columns, matrix = index / tiles;
    const int split = matrix / batches, first_k = split * split_depth;
    const TilePlace place =
        place_in_bands<16 / kCluster>(index % tiles, cluster_rows, tile_columns);
    const int row = (place.row * kCluster + (kCluster > 1 ? cluster_rank() : 0)) * kTileM;
    return {int(matrix % batches),
            row,
            int(place.column * kTileN),
            split,
            first_k,
            first_k + lesser(split_depth, k - first_k)};
  }
};

// The swizzle spans 64 elements, so an operand whose rows are contiguous comes in boxes of 64 rows.
template <bool kAlongK, int kRows, int kBlocks>
CKJIT_INLINE void load_rows(u32 to, const TensorMap& map, int row, int k, int batch,
                            Barrier arrived) {
  if constexpr (kAlongK) {
    load_box<kBlocks>(to, map, k, row, batch, arrived);
  } else {
#pragma unroll
    for (int box = 0; box < kRows / 64; ++box) {
      load_box<kBlocks>(to + box * kBoxBytes, map, row + box * 64, k, batch, arrived);
    }
  }
}

CKJIT_INLINE void produce(Ring& ring, const Jobs& jobs, Job job, const TensorMap& a,
                          const TensorMap& b) {
  constexpr int kShare = kTileN / kCluster;
  const int share = kCluster > 1 ? cluster_rank() * kShare : 0;
#pragma unroll 1
  for (int k = job.first_k; k < job.end_k; k += kTileK) {
    ring.emptied().wait(ring.phase ^ 1);
    ring.filled().arrive_expecting(kStageBytes);
    load_rows<kAAlongK, kTileM, 1>(ring.a(), a, job.row, k, job.batch * jobs.a_batch_step,
                                   ring.filled());
    load_rows<kBAlongK, kShare, kCluster>(ring.b() + share * kLineBytes, b, job.column + share, k,
                                          job.batch * jobs.b_batch_step, ring.filled());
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
CKJIT_INLINE void multiply_stage(const Ring& ring, int consumer, Sum (&totals)[kTileN / 2],
                                 bool keep) {
  // A step is 32 bytes along a line, or 16 lines; descriptors count in 16 bytes.
  constexpr int kAStep = (kAAlongK ? 32 : 16 * kLineBytes) / 16,
                kBStep = (kBAlongK ? 32 : 16 * kLineBytes) / 16;
  const u64 a = describe_matrix(ring.a() + consumer * kBoxBytes, kBoxBytes);
  const u64 b = describe_matrix(ring.b(), kBoxBytes);
  ring.filled().wait(ring.phase);
  begin_multiplies();
#pragma unroll
  for (int step = 0; step < kLineBytes / 32; ++step) {
    multiply<Element, kTileN, kAAlongK, kBAlongK>(totals, a + step * kAStep, b + step * kBStep,
                                                  step > 0 || keep);
  }
  commit_multiplies();
}

CKJIT_INLINE void consume(Ring& ring, Job job, int consumer, Sum (&totals)[kTileN / 2]) {
  Barrier previous;
  int k = job.first_k;
  // An unrolled or skippable loop makes the compiler copy accumulators, which serialises wgmma.
#pragma unroll 1
  do {
    multiply_stage(ring, consumer, totals, k > job.first_k);
    // This stage's multiplies stay in flight, so the matrix cores never wait for the next ones.
    wait_for_multiplies<1>();
    if (k > job.first_k) release(previous);
    previous = ring.emptied();
    ring.advance();
    k += kTileK;
  } while (k < job.end_k);
  wait_for_multiplies<0>();
  pin(totals);
  release(previous);
}

// The matrix cores keep only about 14 bits of a sum of fp8 products, so each stage's is added to
// the totals outside them. The other warpgroup multiplies meanwhile.
CKJIT_INLINE void consume_fp8(Ring& ring, Job job, int consumer, Sum (&totals)[kTileN / 2]) {
  Sum of_stage[kTileN / 2];
#pragma unroll
  for (int i = 0; i < kTileN / 2; ++i) totals[i] = 0;
#pragma unroll 1
  for (int k = job.first_k; k < job.end_k; k += kTileK) {
    multiply_stage(ring, consumer, of_stage, false);
    wait_for_multiplies<0>();
    pin(of_stage);
    release(ring.emptied());
    ring.advance();
#pragma unroll
    for (int i = 0; i < kTileN / 2; ++i) totals[i] += of_stage[i];
  }
}

__global__ void __launch_bounds__(kThreads, 1) __cluster_dims__(kCluster, 1, 1)
    gemm_sm90(const __grid_constant__ TensorMap a, const __grid_constant__ TensorMap b,
              const __grid_constant__ TensorMap c_map, const __grid_constant__ Finisher finisher,
              Sum* partials, int m, int n, i64 partial_pitch, Jobs jobs) {
  char* const storage = block_storage<kSharedBytes>();
  const u32 unaligned = shared_address(storage);
  Ring ring{(unaligned + kSwizzleAlignment - 1) / kSwizzleAlignment * kSwizzleAlignment};
  const int warp = wave_index();

  if (threadIdx.x == 0) {
    prefetch(a);
    prefetch(b);
    for (Ring fresh = ring; fresh.phase == 0; fresh.advance()) {
      fresh.filled().initialise(1);
      fresh.emptied().initialise(kConsumerWarps * kCluster);
    }
    Barrier::publish_initialised();
  }
  if constexpr (kCluster > 1) sync_cluster();
  else sync_shared();
  await_earlier_kernels();
  admit_next_kernel();

  const u32 first_job = blockIdx.x / kCluster, clusters = gridDim.x / kCluster;
  if (warp >= kConsumerWarps) {
    if constexpr (kConsumers > 1) shrink_registers<40>();
    if (threadIdx.x == kConsumerWarps * kWaveSize) {
      for (u32 index = first_job; index < jobs.count(); index += clusters)
        produce(ring, jobs, jobs[index], a, b);
      // The other block still signals this one's barriers, which must outlive that.
      for (int stage = 0; kCluster > 1 && stage < kStages; ++stage, ring.advance()) {
        ring.emptied().wait(ring.phase ^ 1);
      }
    }
  } else {
    if constexpr (kConsumers > 1) grow_registers<232>();
    char* const staging = storage + (ring.shared - unaligned) + kStagingStart +
                          warp * kStagingBuffers * kStagingBytes;
    u32 stores = 0;
    Sum totals[kTileN / 2];
    for (u32 index = first_job; index < jobs.count(); index += clusters) {
      const Job job = jobs[index];
      const int row = job.row + warp * 16;
      const Rows mine{finisher, {{{job.batch}}, row, job.column}, m - row, n - job.column};
      mine.prefetch(kTileN);
      if constexpr (kIsFloat8<Element>) consume_fp8(ring, job, warp / 4, totals);
      else consume(ring, job, warp / 4, totals);

      if (jobs.splits == 1) {
        mine.store(totals, c_map, staging, stores);
      } else {
        const i64 partial_row = (i64(job.split) * jobs.batches + job.batch) * m + row;
        mine.store_partial(totals, partials + partial_row * partial_pitch + job.column,
                           partial_pitch, staging);
      }
    }
    wait_for_stores<0>();
  }
}

// Training with the channels last, in one cooperative launch. NVIDIA's L2 is too small to keep x
// between two kernels, so here shared memory keeps as much of it as fits.
//
// A block takes a strip, and shares its rows with the blocks along the grid's y.
// It measures them, meets the others at a barrier, and normalises them from the last to the first.
// Strips beyond the grid's x are further rounds: the fewer at a time, the more of them fits.
#include "arch/nvidia_grid.h"
#include "batchnorm/strip.h"
#include "common/cascade.h"

using namespace ckjit;
using namespace ckjit::batchnorm;
using namespace ckjit::nvidia;

using In = IN_TYPE;
using Weight = WEIGHT_TYPE;
using Bias = BIAS_TYPE;
using RunningMean = RUNNING_MEAN_TYPE;
using RunningVariance = RUNNING_VAR_TYPE;
using Real = REAL_TYPE;
constexpr int kThreads = THREADS;
constexpr int kLoads = LOADS;
constexpr int kHeldBatches = HELD_BATCHES;
constexpr int kBatchesAhead = kMin<3, kHeldBatches>;

using Mine = Strip<In, Real, rows::Normalise<Real, activation::ACTIVATION>, kThreads, SLOTS>;
using State = Mine::State;
using States = Mine::States;
constexpr int kWidth = Mine::kWidth, kParts = Mine::kParts;

// A thread's vector of each of its rows. They pass in batches through a ring in shared memory,
// which no other thread touches.
struct Column {
  const In* x;
  In* out;
  int pitch, first_row, end_row, batches;

  CKJIT_INLINE int row(int batch, int load) const {
    return first_row + (batch * gridDim.y * kLoads + load) * kParts;
  }

  static CKJIT_INLINE Bits128* place(int batch, int load) {
    auto* ring = reinterpret_cast<Bits128*>(block_storage<kHeldBatches * kLoads * kThreads * 16>());
    return ring + (u32(batch) % kHeldBatches * kLoads + load) * kThreads + threadIdx.x;
  }

  static CKJIT_INLINE Array<In, kWidth> held(int batch, int load) {
    return Vector<In, kWidth>::load(place(batch, load)).unpack();
  }

  // Waits count batches, so one that does not exist is ended too.
  CKJIT_INLINE void fetch(int batch, bool keep_in_cache) const {
    const u64 policy = cache_policy(keep_in_cache);
    const u32 first = copy_target(place(batch, 0));
#pragma unroll
    for (int load = 0; load < kLoads; ++load) {
      if (batch < 0 || row(batch, load) >= end_row) break;
      start_copy(first + load * kThreads * 16, x + row(batch, load) * pitch, policy);
    }
    end_batch_of_copies();
  }

  // L2 is asked to keep the last `cached_batches` of those that the ring cannot.
  CKJIT_INLINE States measure(int cached_batches) const {
    const int first_held = batches - kHeldBatches;
    const auto fetch_first_time = [&](int batch) {
      fetch(batch, first_held - cached_batches <= batch && batch < first_held);
    };
    for (int batch = 0; batch < kBatchesAhead; ++batch) fetch_first_time(batch);
    States states{};
    Cascade<CASCADES, State, States> cascade(states);
    for (int batch = 0; batch < batches; ++batch) {
      wait_until_batches_pending<kBatchesAhead - 1>();
      if (row(batch, kLoads - 1) < end_row) absorb<kLoads>(states, batch, 0);
      else {
        for (int load = 0; row(batch, load) < end_row; ++load) absorb<1>(states, batch, load);
      }
      fetch_first_time(batch + kBatchesAhead);
      cascade.step(states);
    }
    cascade.finish(states);
    return states;
  }

  template <int kCount> static CKJIT_INLINE void absorb(States& states, int batch, int first) {
    const auto rows = array_of<kCount>([&](int load) { return held(batch, first + load); });
#pragma unroll
    for (int i = 0; i < kWidth; ++i) {
      states[i].add_each<kCount>([&](int load) { return convert<Real>(rows[load][i]); });
    }
  }

  // With `spares_cache`, the result is too large to stay in L2, and should not push x out.
  CKJIT_INLINE void normalise(const Mine::Formulas& formulas, bool spares_cache) const {
    for (int batch = batches - 1; batch >= 0; --batch) {
      wait_until_batches_pending<kHeldBatches - 1>();
      const auto rows = array_of<kLoads>([&](int load) { return held(batch, load); });
#pragma unroll
      for (int load = 0; load < kLoads; ++load) {
        if (row(batch, load) >= end_row) break;
        const auto packed = Mine::normalised(formulas, rows[load]);
        if (spares_cache) packed.stream_to(out + row(batch, load) * pitch);
        else packed.store(out + row(batch, load) * pitch);
      }
      fetch(batch - kHeldBatches, false);
    }
  }
};

__global__ void __launch_bounds__(kThreads, 1)
    batchnorm_fused(const In* x, In* out, int rows, int channels, int pitch, int cached_batches,
                    bool spares_cache, State* partials, const Weight* weight, i64 weight_step,
                    const Bias* bias, i64 bias_step, Real* mean, Real* inv_std,
                    RunningMean* running_mean, i64 mean_step, RunningVariance* running_var,
                    i64 var_step, Real eps, Real momentum, Real running_ddof) {
  const Statistics<Real, RunningMean, RunningVariance> statistics{
      mean,     inv_std,     {running_mean, mean_step}, {running_var, var_step}, eps,
      momentum, running_ddof};
  const int first_row = blockIdx.y * kLoads * kParts + Mine::part();
  const int batches = (rows - 1) / (gridDim.y * kLoads * kParts) + 1;

  for (int round = 0; round < channels; round += gridDim.x * Mine::kChannels) {
    const Mine strip{round + int(blockIdx.x) * Mine::kChannels, channels};
    const int mine = strip.mine(), end_row = mine < channels ? rows : 0;
    const Column column{x + mine, out + mine, pitch, first_row, end_row, batches};
    await_earlier_kernels();
    admit_next_kernel();
    // The thread that will finish a channel asks for its parameters now.
    const Real scale = read_or(weight, strip.finished() * weight_step, Real(1));
    const Real shift = read_or(bias, strip.finished() * bias_step, Real(0));

    States states = column.measure(cached_batches);
    if (gridDim.y > 1) {
      strip.publish(states, partials, blockIdx.y);
      sync_grid();
      states = strip.gather<5>(partials, gridDim.y);
    }
    State total;
    column.normalise(Mine::formulas(states, statistics, scale, shift, total), spares_cache);
    if (blockIdx.y == 0 && strip.finishes()) statistics.record(strip.finished(), total);
  }
}

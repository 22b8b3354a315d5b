// Reduces any set of axes. 2^part_bits threads of a block share an output, and so do the blocks
// along the grid's y, which leave partial results for a second call.
//
// Neighbouring threads, and each thread's vector, run along the axis that is contiguous in memory:
// a reduced one (rows) or a kept one (columns). That axis is counted in vectors.
#include "common/axes.h"
#include "common/block_reduce.h"
#include "common/scaled_store.h"
#include "reduce/operations.h"

using namespace ckjit;
using namespace ckjit::reduce;

using In = IN_TYPE;
using Out = OUT_TYPE;
using Operation = OPERATION;
using Offset = OFFSET_TYPE;
using Kept = Axes<Offset, KEPT_RANK>;
using Reduced = Axes<Offset, REDUCED_RANK>;
using Count = Kept::Count;
constexpr bool kColumns = COLUMNS;
constexpr int kWidth = WIDTH;
constexpr int kThreads = THREADS;
constexpr int kLoadsInFlight = LOADS_IN_FLIGHT;

constexpr int kOutputsPerThread = kColumns ? kWidth : 1;
// A row that is one run of memory needs no alignment: its ends are read element by element.
constexpr bool kPeelsEnds = !kColumns && kWidth > 1 && REDUCED_RANK == 1;

using Totals = Array<float, kWidth>;
using Loaded = Vector<In, kWidth>;

CKJIT_INLINE void absorb(float& total, In element) {
  total = Operation::combine(total, Operation::prepare(element));
}

// Issues all its loads before it uses the first, which is what keeps memory busy.
template <bool kMayEnd> CKJIT_INLINE void absorb_batch(Totals& totals, const In* x,
                                                       const Reduced& reduced, Count first,
                                                       Count step, Count length) {
  Loaded loaded[kLoadsInFlight];
#pragma unroll
  for (int load = 0; load < kLoadsInFlight; ++load) {
    const Count index = first + load * step;
    if (!kMayEnd || index < length) loaded[load] = Loaded::stream(x + reduced.offset(index));
  }
#pragma unroll
  for (int load = 0; load < kLoadsInFlight; ++load) {
    if (kMayEnd && first + load * step >= length) break;
    const auto elements = loaded[load].unpack();
#pragma unroll
    for (int i = 0; i < kWidth; ++i) absorb(totals[i], elements[i]);
  }
}

// Absorbs items first, first + step, ... of one output's `length`.
CKJIT_INLINE void absorb_share(Totals& totals, const In* x, const Reduced& reduced, Count first,
                               Count step, Count length) {
  if constexpr (kPeelsEnds) {
    const Count head =
        lesser<Count>(length, -reinterpret_cast<u64>(x) % sizeof(Loaded) / sizeof(In));
    const Count vectors = (length - head) / kWidth;
    for (Count end = first; end < length - vectors * kWidth; end += step) {
      absorb(totals[0], x[end < head ? end : end + vectors * kWidth]);
    }
    x += head;
    length = vectors;
  }
  for (; first + (kLoadsInFlight - 1) * step < length; first += kLoadsInFlight * step) {
    absorb_batch<false>(totals, x, reduced, first, step, length);
  }
  if (first < length) absorb_batch<true>(totals, x, reduced, first, step, length);
}

__global__ void __launch_bounds__(kThreads)
    reduce_axes(const In* __restrict__ x, Out* __restrict__ out, float* __restrict__ partials,
                float alpha, float beta, float count, int part_bits, Count outputs, Count length,
                Offset out_step, Kept kept_in_x, Kept kept_in_out, Reduced reduced) {
  const int parts = 1 << part_bits;
  const int slots = kThreads >> part_bits;
  const int part = kColumns ? threadIdx.x * parts / kThreads : threadIdx.x & (parts - 1);
  const int slot = kColumns ? threadIdx.x & (slots - 1) : threadIdx.x >> part_bits;

  for (Count base = Count(blockIdx.x) * slots; base < outputs; base += Count(gridDim.x) * slots) {
    const Count output = base + slot;
    Totals totals;
#pragma unroll
    for (int i = 0; i < kWidth; ++i) totals[i] = Operation::identity();
    if (output < outputs) {
      absorb_share(totals, x + kept_in_x.offset(output), reduced, blockIdx.y * parts + part,
                   gridDim.y * parts, length);
    }

    Array<float, kOutputsPerThread> results;
#pragma unroll
    for (int i = 0; i < kWidth; ++i) {
      if (i < kOutputsPerThread) results[i] = totals[i];
      else results[0] = Operation::combine(results[0], totals[i]);
    }
    combine_across_threads<Operation, kThreads>(results, kColumns ? slots : 1,
                                                kColumns ? kThreads : parts);
    if (part != 0 || output >= outputs) continue;

    if (gridDim.y > 1) {
      float* mine = partials + (u64(blockIdx.y) * outputs + output) * kOutputsPerThread;
#pragma unroll
      for (int i = 0; i < kOutputsPerThread; ++i) mine[i] = results[i];
    } else {
      Out* mine = out + kept_in_out.offset(output);
#pragma unroll
      for (int i = 0; i < kOutputsPerThread; ++i) {
        Scaling{alpha, beta}.store(mine + i * out_step, Operation::finish(results[i], count));
      }
    }
  }
}

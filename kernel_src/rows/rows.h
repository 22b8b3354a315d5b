// For a reduced axis that is contiguous: neighbouring threads, and each thread's vector, belong to
// one output. 2^part_bits threads share it, and so do the blocks along the grid's y.
#pragma once

#include "rows/walk.h"

namespace ckjit::rows {

template <class Walk, int kThreads, int kLoads, int kWidth, bool kThreadwise> struct Rows {
  using Count = typename Walk::Count;
  Walk walk;
  Count part_bits;

  template <class Operation, class Source, class Sink, class Await>
  CKJIT_INLINE void run(Source source, Sink sink, Await await_inputs) const {
    const int bits = kThreadwise ? 0 : part_bits;
    const int parts = 1 << bits, slots = kThreads >> bits, part = threadIdx.x & (parts - 1);
    for_each_piece<Walk::kRepeats>(walk.outputs, Count(slots), [&](Count base) {
      const Count output = base + (threadIdx.x >> bits);
      const auto at = walk.kept.offsets(output);
      auto state = Operation::identity();
      await_inputs();
      if (output < walk.outputs) {
        absorb_row<Operation>(state, at_outputs<1>(source, at), part, parts);
      }
      if constexpr (!kThreadwise) state = merge_in_block<Operation, kThreads>(state, parts);
      if (part == 0 && output < walk.outputs) sink.store(at, state);
    });
  }

 private:
  template <class Operation, class State, class Source>
  CKJIT_INLINE void absorb_row(State& state, Source row, int part, int parts) const {
    Count start = 0, end = walk.length;
    // A row that is one run of memory needs no alignment: its ends are read element by element.
    if constexpr (kWidth > 1 && Walk::kOneReducedAxis) {
      start = lesser<Count>(end, row.template lead<kWidth>());
      end -= (end - start) % kWidth;
    }
    const auto load = [&](Count at) {
      return row.moved(walk.reduced.offsets(at)).template load<kWidth>();
    };
    const auto index_of = [&](Count at) { return walk.reduced.offsets(at)[kIndex]; };
    const auto single = [&](const auto& loaded, Count at) {
      const auto index_step = walk.reduced.axes[0].strides[kIndex];
      Operation::absorb(state, unpacked<kWidth>(row, loaded),
                        [&](int i) { return index_of(at) + i * index_step; });
    };
    const Count gap = parts * kWidth;
    const auto whole = [&](const auto& batch, Count at) {
      if constexpr (kWidth == 1) {
        const auto item = [&](int i) { return unpacked<1>(row, batch[i])[0]; };
        Operation::absorb(state, array_of<kLoads>(item),
                          [&](int i) { return index_of(at + i * gap); });
      } else {
#pragma unroll
        for (int i = 0; i < kLoads; ++i) single(batch[i], at + i * gap);
      }
    };
    const Count first = start + blockIdx.y * kLoads * gap + part * kWidth;
    const Batches<Walk> share{first, gap, gridDim.y * kLoads * gap, end};
    share.template read<Operation, kLoads>(state, load, whole, single);

    if constexpr (kWidth > 1 && Walk::kOneReducedAxis) {
      if (blockIdx.y > 0) return;
#pragma unroll 1
      for (Count left = part; left < walk.length - (end - start); left += parts) {
        const auto at = walk.reduced.offsets(left < start ? left : left + (end - start));
        const auto loaded = row.moved(at).template load<1>();
        absorb_one<Operation>(state, unpacked<1>(row, loaded)[0], at[kIndex]);
      }
    }
  }
};

}  // namespace ckjit::rows

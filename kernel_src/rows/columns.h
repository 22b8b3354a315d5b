// For a kept axis that is contiguous: neighbouring threads belong to different outputs, kWidth to
// each. Threads that lie 2^slot_bits apart share theirs, and so do the blocks along the grid's y.
//
// With kVectors a thread's outputs are adjacent, and load as one. Otherwise they interleave with
// its neighbours', so that single elements, at any alignment, still fill whole cache lines.
#pragma once

#include "rows/walk.h"

namespace ckjit::rows {

template <class Walk, int kThreads, int kLoads, int kWidth, bool kVectors, int kMaxSlots,
          bool kExact>
struct Columns {
  using Count = typename Walk::Count;
  static constexpr bool kThreadwise = kMaxSlots == kThreads;

  Walk walk;
  Count slot_bits;
  // Where several narrow rows are read as a wide one, the last may be short: this many columns.
  Count short_row;

  template <class Operation, class Source, class Sink, class Await>
  CKJIT_INLINE void run(Source source, Sink sink, Await await_inputs) const {
    const int bits = slot_bits, slots = kThreadwise ? kThreads : 1 << bits;
    const int slot = threadIdx.x & (slots - 1), part = kThreadwise ? 0 : threadIdx.x >> bits;
    for_each_piece<Walk::kRepeats>(walk.outputs, Count(slots * kWidth), [&](Count base) {
      const auto output_of = [&](int slot, int i) {
        return base + (kVectors ? slot * kWidth + i : i * slots + slot);
      };
      const auto store = [&](int slot, int i, const typename Operation::State& state) {
        const Count output = output_of(slot, i);
        if (output < walk.outputs) sink.store(walk.kept.offsets(output), state);
      };
      const auto mine = array_of<kWidth>([&](int i) { return output_of(slot, i); });
      auto states = array_of<kWidth>([](int) { return Operation::identity(); });
      await_inputs();
      if (mine[0] < walk.outputs) {
        absorb_columns<Operation>(states, source, mine, part, kThreadwise ? 1 : kThreads >> bits);
      }

      if constexpr (!kThreadwise) {
        merge_columns<Operation, kThreads, kMaxSlots>(states, slots, store);
      } else if constexpr (!kVectors) {
#pragma unroll
        for (int i = 0; i < kWidth; ++i) store(slot, i, states[i]);
      } else if (mine[0] < walk.outputs) {
        store_adjacent(sink, walk.kept.offsets(mine[0]), walk.kept.axes[0].strides, states);
      }
    });
  }

 private:
  static constexpr int kPieces = kVectors ? 1 : kWidth, kPieceWidth = kWidth / kPieces;

  template <class Operation, class States, class Source>
  CKJIT_INLINE void absorb_columns(States& states, Source source, const Array<Count, kWidth>& mine,
                                   int part, int parts) const {
    // An output past the end repeats the last one, and is not stored.
    const auto tops = array_of<kPieces>([&](int piece) {
      const auto at = walk.kept.offsets(lesser(mine[piece], walk.outputs - 1));
      return at_outputs<kPieceWidth>(source, at);
    });
    const auto load = [&](Count row) {
      const auto down = walk.reduced.offsets(row);
      return array_of<kPieces>([&](int piece) {
        if constexpr (kPieces > 1) return load_gathered(tops[piece].moved(down));
        else return tops[piece].moved(down).template load<kPieceWidth>();
      });
    };
    const auto item = [&](const auto& loaded, int i) {
      const int piece = i / kPieceWidth;
      return unpacked<kPieceWidth>(tops[piece], loaded[piece])[i % kPieceWidth];
    };
    const auto index_of = [&](Count row) { return walk.reduced.offsets(row)[kIndex]; };
    const auto single = [&](const auto& loaded, Count row) {
#pragma unroll
      for (int i = 0; i < kWidth; ++i) {
        absorb_one<Operation>(states[i], item(loaded, i), index_of(row));
      }
    };
    const auto whole = [&](const auto& batch, Count row) {
#pragma unroll
      for (int i = 0; i < kWidth; ++i) {
        Operation::absorb(states[i], array_of<kLoads>([&](int j) { return item(batch[j], i); }),
                          [&](int j) { return index_of(row + j * parts); });
      }
    };
    const Count first = blockIdx.y * kLoads * parts + part, step = gridDim.y * kLoads * parts;
    const Batches<Walk> share{first, Count(parts), step, walk.length};
    share.template read<Operation, kLoads, kExact>(states, load, whole, single);

    if (kExact || !Walk::kOneReducedAxis || short_row == 0 || first > 0) return;
    const auto down = walk.reduced.offsets(walk.length);
#pragma unroll
    for (int i = 0; i < kWidth; ++i) {
      if (mine[i] >= walk.outputs || walk.kept.axes[0].size.remainder(mine[i]) >= short_row)
        continue;
      const auto last = at_outputs<1>(source, walk.kept.offsets(mine[i])).moved(down);
      absorb_one<Operation>(states[i], unpacked<1>(last, last.template load<1>())[0], down[kIndex]);
    }
  }
};

}  // namespace ckjit::rows

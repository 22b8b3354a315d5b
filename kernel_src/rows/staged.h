// For outputs of a few elements, too few or too oddly placed for vectors. Memory is then a series
// of short slabs, each holding all the elements of its outputs. A block copies a run of slabs to
// shared memory with whole vectors, and picks the elements from there.
#pragma once

#include "rows/walk.h"

namespace ckjit::rows {

template <class Walk, int kThreads, int kLoads, bool kThreadwise, int kGroup, bool kExact>
struct Staged {
  using Count = typename Walk::Count;
  Walk walk;
  Count part_bits;
  Count tiles, tile_outputs, tile_elements;
  Count span;  // The elements from the input's first to its last.

  template <class Operation, class Element, bool kOnce, class Sink, class Await>
  CKJIT_INLINE void run(Input<Element, kOnce> source, Sink sink, Await await_inputs) const {
    __shared__ Bits128 staged[kLoads * kThreads];
    const int bits = kThreadwise ? 0 : part_bits;
    const int parts = 1 << bits, part = threadIdx.x & (parts - 1);
    for_each_piece<Walk::kRepeats>(tiles, Count(1), [&](Count tile) {
      const Count start = tile * tile_elements;
      await_inputs();
      const int skipped = stage(source, start, staged);
      sync_shared();
      const Count end = lesser(walk.outputs, (tile + 1) * tile_outputs);
      for (Count base = tile * tile_outputs; base < end; base += kThreads >> bits) {
        const Count output = base + (threadIdx.x >> bits);
        const auto at = walk.kept.offsets(output);
        const int place = skipped + int(at[kFirstInput] - start);
        auto state = Operation::identity();
        if (output < end) {
          absorb_output<Operation>(state, reinterpret_cast<Element*>(staged) + place, part, parts);
        }
        if constexpr (!kThreadwise) state = merge_in_wave<Operation>(state, 1, parts);
        if (part == 0 && output < end) sink.store(at, state);
      }
      if (Walk::kRepeats) sync_shared();
    });
  }

 private:
  // Copies from the aligned address at or below the tile, and returns how far below that is.
  template <class Element, bool kOnce>
  CKJIT_INLINE int stage(Input<Element, kOnce> source, Count start, Bits128* staged) const {
    constexpr int kWidth = kVectorWidth<Element>;
    const int skipped = reinterpret_cast<u64>(source.data + start) / sizeof(Element) % kWidth;
    const Element* from = source.data + start - skipped;
    const int elements = skipped + lesser(tile_elements, span - start);
    if (start >= skipped && start + tile_elements + kWidth <= span) {
      Array<Vector<Element, kWidth>, kLoads> loaded;
#pragma unroll
      for (int i = 0; i < kLoads; ++i) {
        const int at = lesser<int>((threadIdx.x + i * kThreads) * kWidth, (elements - 1) & -kWidth);
        loaded[i] = Input<Element, kOnce>{from + at}.template load<kWidth>();
      }
#pragma unroll
      for (int i = 0; i < kLoads; ++i) loaded[i].store(staged + threadIdx.x + i * kThreads);
    } else {  // A vector would reach outside the input.
#pragma unroll 8
      for (int at = skipped + threadIdx.x; at < elements; at += kThreads) {
        reinterpret_cast<Element*>(staged)[at] = load_element(from + at);
      }
    }
    return skipped;
  }

  template <class Operation, class State, class Element>
  CKJIT_INLINE void absorb_output(State& state, const Element* first, int part, int parts) const {
    const auto load = [&](u32 at) {
      return load_element(first + int(walk.reduced.offsets(at)[kFirstInput]));
    };
    const auto index_of = [&](u32 at) { return walk.reduced.offsets(at)[kIndex]; };
    const auto single = [&](Element item, u32 at) {
      absorb_one<Operation>(state, item, index_of(at));
    };
    const auto whole = [&](const auto& items, u32 at) {
      Operation::absorb(state, items, [&](int i) { return index_of(at + i * parts); });
    };
    const Batches<Walk, u32> share{u32(part), u32(parts), u32(kGroup * parts), u32(walk.length)};
    share.template read<Operation, kGroup, kExact>(state, load, whole, single);
  }
};

}  // namespace ckjit::rows

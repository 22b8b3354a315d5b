// What the mappings of a reduction to threads share. A mapping is a kernel argument, packed by
// ckjit/rows/mappings.py, whose run<Operation>(source, sink, await_inputs) reduces every
// output.
//
// A source has load<width>(), of adjacent elements, and moved(offsets). A sink has
// store(offsets, state).
#pragma once

#include "common/axes.h"
#include "common/block_reduce.h"
#include "common/cascade.h"
#include "common/grid.h"

namespace ckjit::rows {

// The arrays that each axis has a stride in. kIndex counts places, as `indices=True` does.
enum { kOut, kIndex, kFirstInput };

template <class Offset, int kKeptRank, int kReducedRank, int kInputs, bool kGridIsTooSmall,
          bool kCascades>
struct Walk {
  using Count = CountOf<Offset>;
  using Offsets = Array<Offset, kFirstInput + kInputs>;
  static constexpr bool kRepeats = kGridIsTooSmall, kIsCascaded = kCascades;
  static constexpr bool kOneReducedAxis = kReducedRank == 1;
  template <class Operation, class States> using CascadeOf = Cascade<kCascades, Operation, States>;

  Count outputs, length;
  Axes<Offset, kKeptRank, kFirstInput + kInputs> kept;
  Axes<Offset, kReducedRank, kFirstInput + kInputs> reduced;
};

// The source at kOutputs adjacent outputs, and the elements of what it has loaded. One whose
// elements depend on their output has its own overloads.
template <int kOutputs, class Source, class Offsets>
CKJIT_INLINE Source at_outputs(const Source& source, const Offsets& at) {
  return source.moved(at);
}
template <int kWidth, class Source, class Loaded>
CKJIT_INLINE auto unpacked(const Source&, const Loaded& loaded) {
  return loaded.unpack();
}

// How many elements come before the first whole vector.
template <int kWidth, class Element> CKJIT_INLINE int lead_of(const Element* data) {
  return -(reinterpret_cast<u64>(data) / sizeof(Element)) % kWidth;
}

// kOnce keeps the input out of the cache, which then keeps what it has and the result.
template <class Element, bool kOnce = false> struct Input {
  const Element* data;

  template <class Offsets> CKJIT_INLINE Input moved(const Offsets& by) const {
    return {data + by[kFirstInput]};
  }

  // A lone element's neighbours are wanted soon, so it goes through the cache.
  template <int kWidth> CKJIT_INLINE Vector<Element, kWidth> load() const {
    using Loaded = Vector<Element, kWidth>;
    if constexpr (kWidth == 1 || !kOnce) return Loaded::load(data);
    else return Loaded::stream(data);
  }

  template <int kWidth> CKJIT_INLINE int lead() const { return lead_of<kWidth>(data); }
};

// One element, where the wave's next few loads take the rest of its cache line.
template <class Source> CKJIT_INLINE auto load_gathered(const Source& source) {
  return source.template load<1>();
}
template <class Element> CKJIT_INLINE auto load_gathered(const Input<Element, true>& input) {
  using Loaded = Vector<Element, 1>;
  return Loaded{load_with_line(reinterpret_cast<const typename Loaded::Storage*>(input.data))};
}

template <class Operation, class Item, class Offset>
CKJIT_INLINE void absorb_one(typename Operation::State& state, Item item, Offset index) {
  Operation::absorb(state, Array<Item, 1>{{item}}, [=](int) { return index; });
}

// A thread's share of the positions below `end`: batches of kLoads that lie `gap` apart, each
// `step` after the last.
template <class Walk, class Count = typename Walk::Count> struct Batches {
  Count first, gap, step, end;

  // All of a batch's loads are issued before the first is used, which is what keeps memory busy.
  // Calls whole(loaded, position) for a full batch, and single(one, position) for the rest, which
  // absorb into `states`. Those start empty.
  // With kExact the share is one full batch, from 0, which spares a short one all its tests.
  template <class Operation, int kLoads, bool kExact = false, class States, class Load, class Whole,
            class Single>
  CKJIT_INLINE void read(States& states, Load load, Whole whole, Single single) const {
    if constexpr (kExact) whole(array_of<kLoads>([&](int i) { return load(i); }), 0);
    else read_any<Operation, kLoads>(states, load, whole, single);
  }

  template <class Operation, int kLoads, class States, class Load, class Whole, class Single>
  CKJIT_INLINE void read_any(States& states, Load load, Whole whole, Single single) const {
    typename Walk::template CascadeOf<Operation, States> cascade(states);
    Count at = first;
#pragma unroll 1
    for (; at + (kLoads - 1) * gap < end; at += step) {
      whole(array_of<kLoads>([&](int i) { return load(at + i * gap); }), at);
      cascade.step(states);
    }
    cascade.finish(states);
    if constexpr (kLoads > 1) {
      if (at >= end) return;
      Array<decltype(load(at)), kLoads - 1> rest{};
#pragma unroll
      for (int i = 0; i < kLoads - 1; ++i) {
        if (at + i * gap < end) rest[i] = load(at + i * gap);
      }
#pragma unroll
      for (int i = 0; i < kLoads - 1; ++i) {
        if (at + i * gap < end) single(rest[i], at + i * gap);
      }
    }
  }
};

// Outputs that lie `step` apart. A sink that can store them as a vector has its own overload.
template <class Sink, class Offsets, class State, int kWidth>
CKJIT_INLINE void store_adjacent(const Sink& sink, Offsets at, const Offsets& step,
                                 const Array<State, kWidth>& states) {
#pragma unroll
  for (int i = 0; i < kWidth; ++i) {
    sink.store(at, states[i]);
    at[kOut] += step[kOut];
    at[kIndex] += step[kIndex];
  }
}

}  // namespace ckjit::rows

// The cpu's own mapping. A block is one thread, which keeps many states side by side, so that its
// loops over them become vector instructions: of one output, or with kAcrossOutputs of many.
//
// With kContiguous, every input's elements are adjacent along the axis that those loops follow.
#pragma once

#include "common/lanes.h"
#include "rows/walk.h"

namespace ckjit::rows {

template <class Walk, int kThreads, int kLoads, int kLanes, bool kAcrossOutputs, bool kContiguous>
struct Loops {
  using Count = typename Walk::Count;
  using Offsets = typename Walk::Offsets;
  static constexpr bool kHasVectorLoops = true;
  Walk walk;

  template <class Operation, class Source, class Sink, class Await>
  CKJIT_INLINE void run(Source source, Sink sink, Await) const {
    const auto outputs = Stretch::of(walk.outputs, blockIdx.x, gridDim.x);
    const auto places = Stretch::of(walk.length, blockIdx.y, gridDim.y);
    for (Count output = outputs.first; output < outputs.end;) {
      const Offsets at = walk.kept.offsets(output);
      if constexpr (kAcrossOutputs) {
        const int count = lesser<Count>(left_in_line(walk.kept, output, outputs.end), kLanes);
        reduce_many<Operation>(source, sink, at, count, places);
        output += count;
      } else {
        sink.store(at, reduce_one<Operation>(at_outputs<1>(source, at), places));
        ++output;
      }
    }
  }

 private:
  template <int kValue> struct Loads {
    static constexpr int kCount = kValue;
  };
  template <class Operation> using States = LaneStates<Operation, kLanes, Walk::kIsCascaded>;

  template <class Along>
  static CKJIT_INLINE Count left_in_line(const Along& along, Count at, Count end) {
    return lesser<Count>(end - at, along.axes[0].size.value - along.axes[0].size.remainder(at));
  }

  // So many steps further along the first of some axes.
  template <class Along>
  static CKJIT_INLINE auto further(const Along& along, const Offsets& at, i64 steps) {
    return array_of<sizeof(Offsets) / sizeof(Count)>([&](int i) {
      return at[i] + steps * (kContiguous && i >= kFirstInput ? 1 : along.axes[0].strides[i]);
    });
  }

  template <class Operation, int kCount, class State, class Source, class Place>
  static CKJIT_INLINE void absorb(State& state, const Source& output, Place place) {
    const auto item = [&](int i) {
      return unpacked<1>(output, output.moved(place(i)).template load<1>())[0];
    };
    Operation::absorb(state, array_of<kCount>(item),
                      [&](int i) { return Count(place(i)[kIndex]); });
  }

  template <class Operation, class Source>
  CKJIT_INLINE auto reduce_one(const Source& output, Stretch places) const {
    States<Operation> states;
    for (Count place = places.first; place < places.end;) {
      const Offsets at = walk.reduced.offsets(place);
      const Count left = left_in_line(walk.reduced, place, places.end);
      const auto in_lanes = [&](auto loads, int lanes) {
        constexpr int kCount = decltype(loads)::kCount;
        states.update(lanes, [&](auto& state, i64 lane) {
          absorb<Operation, kCount>(
              state, output, [&](int i) { return further(walk.reduced, at, i * kLanes + lane); });
        });
        place += kCount * lanes;
      };
      if (left >= kLoads * kLanes) in_lanes(Loads<kLoads>{}, kLanes);
      else in_lanes(Loads<1>{}, lesser<Count>(left, kLanes));
    }
    return states.merged(walk.length);
  }

  template <class Operation, class Source, class Sink>
  CKJIT_INLINE void reduce_many(const Source& source, const Sink& sink, const Offsets& first,
                                int count, Stretch places) const {
    States<Operation> states;
    for (Count place = places.first; place < places.end;) {
      const auto in_lanes = [&](auto loads) {
        constexpr int kCount = decltype(loads)::kCount;
        const auto down = array_of<kCount>([&](int i) { return walk.reduced.offsets(place + i); });
        states.update(count, [&](auto& state, i64 lane) {
          absorb<Operation, kCount>(state, at_outputs<1>(source, further(walk.kept, first, lane)),
                                    [&](int i) { return down[i]; });
        });
        place += kCount;
      };
      if (places.end - place >= kLoads) in_lanes(Loads<kLoads>{});
      else in_lanes(Loads<1>{});
    }
    states.finish_each(count, [&](const auto& state, i64 lane) {
      sink.store(further(walk.kept, first, lane), state);
    });
  }
};

}  // namespace ckjit::rows

// What the fused kernels share. A block takes a strip of kSlots vectors of channels, over some
// rows.
#pragma once

#include "batchnorm/channel.h"
#include "common/block_reduce.h"
#include "rows/channels.h"

namespace ckjit::batchnorm {

template <class In, class Real, class Formula, int kThreads, int kSlots> struct Strip {
  static constexpr int kWidth = kVectorWidth<In>, kChannels = kSlots * kWidth;
  static constexpr int kParts = kThreads / kSlots;
  using State = Moments<Real>;
  using States = Array<State, kWidth>;
  using Formulas = Array<Formula, kWidth>;

  int first, channels;

  static CKJIT_INLINE int slot() { return threadIdx.x % kSlots; }
  static CKJIT_INLINE int part() { return threadIdx.x / kSlots; }
  // The first channel of this thread's vector, and the channel that it finishes.
  CKJIT_INLINE int mine() const { return first + slot() * kWidth; }
  CKJIT_INLINE int finished() const {
    return lesser<int>(first + threadIdx.x % kChannels, channels - 1);
  }
  CKJIT_INLINE bool finishes() const {
    return threadIdx.x < kChannels && first + threadIdx.x < channels;
  }

  CKJIT_INLINE void publish(const States& states, State* partials, int split) const {
    merge_columns<State, kThreads, kSlots>(states, kSlots,
                                           [&](int slot, int i, const State& state) {
                                             const int channel = first + slot * kWidth + i;
                                             if (channel < channels)
                                               partials[split * channels + channel] = state;
                                           });
  }

  // Those of this thread's channels, from its share of the splits.
  template <int kAtOnce> CKJIT_INLINE States gather(const State* partials, u32 splits) const {
    States states{};
    for (int batch = part(); mine() < channels && batch < splits; batch += kAtOnce * kParts) {
      Array<Vector<State, kWidth>, kAtOnce> loaded{};
#pragma unroll
      for (int turn = 0; turn < kAtOnce; ++turn) {
        const int split = batch + turn * kParts;
        if (split < splits)
          loaded[turn] = Vector<State, kWidth>::load(partials + mine() + split * channels);
      }
#pragma unroll
      for (int turn = 0; turn < kAtOnce; ++turn) {
        if (batch + turn * kParts >= splits) break;
#pragma unroll
        for (int i = 0; i < kWidth; ++i)
          states[i] = State::merge(states[i], loaded[turn].unpack()[i]);
      }
    }
    return states;
  }

  // `scale`, `shift` and `total` are of the channel that this thread finishes.
  template <class Statistics>
  static CKJIT_INLINE Formulas formulas(const States& states, const Statistics& statistics,
                                        Real scale, Real shift, State& total) {
    auto& table = shared_table<Formula, kSlots, kWidth>();
    merge_columns<State, kThreads, kSlots>(
        states, kSlots, [&](int slot, int i, const State& state) {
          table[slot][i] = {state.mean, statistics.inverse_deviation(state) * scale, shift};
          total = state;
        });
    return array_of<kWidth>([&](int i) { return table[slot()][i]; });
  }

  static CKJIT_INLINE Vector<In, kWidth> normalised(const Formulas& formulas,
                                                    const Array<In, kWidth>& row) {
    return Vector<In, kWidth>::pack(array_of<kWidth>(
        [&](int i) { return convert<In>(formulas[i]({convert<Real>(row[i]), 0, -0.0f})); }));
  }
};

}  // namespace ckjit::batchnorm

// What the norms measure of a row, as Measures for rows/tiling.h.
#pragma once

#include "common/moments.h"

namespace ckjit::rows {

template <class Real> struct Centred {
  using State = Moments<Real>;
  static CKJIT_INLINE State identity() { return {}; }
  static CKJIT_INLINE State merge(State a, State b) { return State::merge(a, b); }

  template <class Share, int kItems, int kWidth>
  static CKJIT_INLINE void absorb(State& state, const Share& share,
                                  const Array<Array<Real, kWidth>, kItems>& values) {
    if (!share.has(0)) return;
    if (state.count == 0) state.mean = values[0][0];
    Real added = 0, deviations = 0, squared = 0;
#pragma unroll
    for (int item = 0; item < kItems; ++item) {
      if (!share.has(item)) continue;
      added = (item + 1) * kWidth;
#pragma unroll
      for (int i = 0; i < kWidth; ++i) {
        const Real deviation = values[item][i] - state.mean;
        deviations += deviation;
        squared += deviation * deviation;
      }
    }
    state.add(added, deviations, squared);
  }

  static CKJIT_INLINE Real mean(State state) { return state.mean; }
  static CKJIT_INLINE Real squares(State state) { return state.squares; }
};

template <class Real> struct Uncentred {
  using State = Real;
  static CKJIT_INLINE State identity() { return 0; }
  static CKJIT_INLINE State merge(State a, State b) { return a + b; }

  template <class Share, int kItems, int kWidth>
  static CKJIT_INLINE void absorb(State& state, const Share& share,
                                  const Array<Array<Real, kWidth>, kItems>& values) {
#pragma unroll
    for (int item = 0; item < kItems; ++item) {
      Real squared = 0;
#pragma unroll
      for (int i = 0; i < kWidth; ++i) squared += values[item][i] * values[item][i];
      if (share.has(item)) state += squared;
    }
  }

  static CKJIT_INLINE Real mean(State) { return 0; }
  static CKJIT_INLINE Real squares(State state) { return state; }
};

}  // namespace ckjit::rows

// Cascade summation, for a thread that takes in very many values. A running state that has grown
// large rounds away much of each small step, so it is set aside at intervals and starts afresh.
#pragma once

#include "common/vector.h"

namespace ckjit {

// For a state of the Operation, or an array of them. Without kEnabled it does nothing.
template <bool kEnabled, class Operation, class States> struct Cascade {
  CKJIT_INLINE Cascade(const States&) {}
  CKJIT_INLINE void step(States&) {}
  CKJIT_INLINE void finish(States&) {}
};

template <class Operation, class States> struct Cascade<true, Operation, States> {
  CKJIT_INLINE Cascade(const States& identity) : empty(identity) {
#pragma unroll 1
    for (States& level : levels) level = empty;
  }

  // Each level takes in kRadix of the one below, and the last takes all that come.
  CKJIT_INLINE void step(States& running) {
    if (++steps % kRadix) return;
    int level = 0;
#pragma unroll 1
    for (u32 left = steps / kRadix; level < kLevels - 1 && left % kRadix == 0; left /= kRadix) {
      running = merged(levels[level], running);
      levels[level++] = empty;
    }
    levels[level] = merged(levels[level], running);
    running = empty;
  }

  CKJIT_INLINE void finish(States& running) {
#pragma unroll 1
    for (const States& level : levels) running = merged(level, running);
  }

 private:
  static constexpr int kRadix = 16, kLevels = 4;
  const States empty;
  States levels[kLevels];
  u32 steps = 0;

  static CKJIT_INLINE States merged(const States& a, const States& b) {
    if constexpr (kSame<States, typename Operation::State>) return Operation::merge(a, b);
    else {
      constexpr int kWidth = sizeof(States) / sizeof(typename Operation::State);
      return array_of<kWidth>([&](int i) { return Operation::merge(a[i], b[i]); });
    }
  }
};

}  // namespace ckjit

// A barrier between the blocks along the grid's x, which need not all run at once.
//
// Each block has a task, which it claims as it starts. One that has finished takes over any that is
// unclaimed, so it only ever waits for blocks that are running. All of a block makes each call.
#pragma once

#include "arch/grid_atomics.h"
#include "common/block_reduce.h"

namespace ckjit {

// There are at most kThreads tasks.
template <int kThreads> struct Tasks {
  static constexpr u32 kNone = ~0u;

  // A word for each task, and then a count. They may hold anything but the mark of
  // ckjit/core/plan.py at first, and the last block to leave clears them.
  u64* words;
  u64 mark;

  CKJIT_INLINE bool claim(u32 task) const {
    return asked_by_one([&] {
      const u64 seen = grid::load(words + task);
      return !is_claimed(seen) && grid::replace(words + task, seen, mark);
    });
  }

  // Publishes what the block has written.
  CKJIT_INLINE void finish(u32 task) const {
    grid::release();
    __syncthreads();
    if (threadIdx.x == 0) grid::store(words + task, finished());
  }

  // Claims another. Once all are finished it gives kNone, and what they wrote can be read.
  CKJIT_INLINE u32 steal() const {
    constexpr u32 kAtWork = kNone - 1;
    while (true) {
      // Each block looks at the tasks after its own first, so that they seldom ask for the same.
      const u64 word =
          threadIdx.x < gridDim.x ? grid::load(words + after_own(threadIdx.x)) : finished();
      const u32 own = word == finished() ? kNone : word == mark ? kAtWork : threadIdx.x;
      const u32 first = merge_in_block<Least, kThreads>(own, kThreads);
      if (first == kNone) break;
      if (first != kAtWork && claim(after_own(first))) return after_own(first);
    }
    grid::acquire();
    return kNone;
  }

  // Once steal() has given kNone. The first to come starts the count at the mark.
  CKJIT_INLINE void leave() const {
    u64* const count = words + gridDim.x;
    const bool is_last = asked_by_one([&] {
      const u64 seen = grid::load(count);
      if (seen - mark >= gridDim.x) grid::replace(count, seen, mark);
      return grid::increment(count) == mark + gridDim.x - 1;
    });
    for (u32 at = threadIdx.x; is_last && at <= gridDim.x; at += kThreads)
      grid::store(words + at, 0);
  }

 private:
  struct Least {
    static CKJIT_INLINE u32 merge(u32 a, u32 b) { return lesser(a, b); }
  };

  CKJIT_INLINE u64 finished() const { return mark + 1; }
  CKJIT_INLINE bool is_claimed(u64 word) const { return word == mark || word == finished(); }

  static CKJIT_INLINE u32 after_own(u32 steps) {
    const u32 task = blockIdx.x + steps;
    return task < gridDim.x ? task : task - gridDim.x;
  }

  template <class Question> static CKJIT_INLINE bool asked_by_one(Question question) {
    auto& answer = shared_table<u32, 1, 1>()[0][0];
    if (threadIdx.x == 0) answer = question();
    sync_shared();
    const bool is_so = answer;
    sync_shared();
    return is_so;
  }
};

}  // namespace ckjit

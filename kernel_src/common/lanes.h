// On the cpu, one thread keeps a state for each of many lanes, and its loops over them vectorise.
#pragma once

#include "common/cascade.h"

namespace ckjit {

// The steps of the loop do not depend on each other.
template <class Visit> CKJIT_INLINE void each_lane(i64 count, Visit visit) {
#if defined(CKJIT_CPU) && defined(__clang__)
#pragma clang loop vectorize(assume_safety)
#elif defined(CKJIT_CPU)
#pragma GCC ivdep
#pragma GCC unroll 1
#endif
  for (i64 lane = 0; lane < count; ++lane) visit(lane);
}

// One part of `count` things, which lie together.
struct Stretch {
  u64 first, end;

  static CKJIT_INLINE Stretch of(u64 count, u32 part, u32 parts) {
    const u64 each = (count + parts - 1) / parts;
    return {lesser(count, part * each), lesser(count, part * each + each)};
  }
};

template <class Operation, int kLanes, bool kCascades> class LaneStates {
  using State = typename Operation::State;
  // Each member of the states has an array of its own, so that a vector of them is one load.
  static constexpr int kMembers = sizeof(State) / kMax<alignof(State), 4>;
  using Member = Choose<alignof(State) == 8, u64, u32>;

  struct All {
    struct State {
      alignas(64) Member members[kMembers][kLanes];
    };
    static CKJIT_INLINE State merge(const State& a, const State& b) {
      State both;
      each_lane(kLanes, [&](int i) { put(both, i, Operation::merge(get(a, i), get(b, i))); });
      return both;
    }
  };
  using States = typename All::State;

 public:
  // Calls absorb(state, lane) for the first `count`.
  template <class Absorb> CKJIT_INLINE void update(int count, Absorb absorb) {
    each_lane(count, [&](i64 lane) {
      State state = get(states_, lane);
      absorb(state, lane);
      put(states_, lane, state);
    });
    cascade_.step(states_);
  }

  // After the last update. Calls visit(state, lane) for the first `count`.
  template <class Visit> CKJIT_INLINE void finish_each(int count, Visit visit) {
    cascade_.finish(states_);
    each_lane(count, [&](i64 lane) { visit(get(states_, lane), lane); });
  }

  // After the last update. Lanes from `used` on are empty.
  CKJIT_INLINE State merged(u64 used) {
    cascade_.finish(states_);
    halve<kLanes / 2>(used);
    return get(states_, 0);
  }

 private:
  static CKJIT_INLINE State get(const States& all, i64 lane) {
    State state;
    CKJIT_UNROLL
    for (int i = 0; i < kMembers; ++i) reinterpret_cast<Member*>(&state)[i] = all.members[i][lane];
    return state;
  }

  static CKJIT_INLINE void put(States& all, i64 lane, const State& state) {
    CKJIT_UNROLL
    for (int i = 0; i < kMembers; ++i)
      all.members[i][lane] = reinterpret_cast<const Member*>(&state)[i];
  }

  static CKJIT_INLINE States empty() {
    States all;
    each_lane(kLanes, [&](int lane) { put(all, lane, Operation::identity()); });
    return all;
  }

  template <int kHalf> CKJIT_INLINE void halve(u64 used) {
    if (kHalf < used) {
      each_lane(kHalf, [&](int i) {
        put(states_, i, Operation::merge(get(states_, i), get(states_, i + kHalf)));
      });
    }
    if constexpr (kHalf > 1) halve<kHalf / 2>(used);
  }

  States states_ = empty();
  Cascade<kCascades, All, States> cascade_{states_};
};

}  // namespace ckjit

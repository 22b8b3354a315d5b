// A reduction in one call, or in two: the first leaves partial states, and the second merges them.
#pragma once

#include "rows/columns.h"
#include "rows/loops.h"
#include "rows/rows.h"
#include "rows/staged.h"

namespace ckjit::rows {

enum class Stage { kWhole, kFirst, kSecond };

template <class State> struct PartialSink {
  State* states;
  template <class Offsets> CKJIT_INLINE void store(const Offsets& at, const State& state) const {
    states[at[kOut]] = state;
  }
};

template <class State> struct PartialSource {
  struct Loaded {
    State state;
    CKJIT_INLINE Array<State, 1> unpack() const { return {{state}}; }
  };
  const State* states;

  template <class Offsets> CKJIT_INLINE PartialSource moved(const Offsets& by) const {
    return {states + by[kFirstInput]};
  }
  template <int kWidth> CKJIT_INLINE Loaded load() const { return {*states}; }
};

// A state that holds an index has its own overload.
template <class State, class Offset> CKJIT_INLINE State moved_by(State state, Offset) {
  return state;
}

template <class Operation> struct OfPartials : Operation {
  template <class State, int kCount, class IndexOf>
  static CKJIT_INLINE void absorb(State& state, const Array<State, kCount>& partials,
                                  IndexOf index_of) {
    const auto partial = [&](int i) { return moved_by(partials[i], index_of(i)); };
    const auto merge = [](State a, State b) { return Operation::merge(a, b); };
    state = merge(state, fold<kCount>(partial, merge));
  }
};

template <Stage kStage, class Operation, class Mapping, class Source, class Sink>
CKJIT_INLINE void run(const Mapping& mapping, Source source, typename Operation::State* partials,
                      Sink sink) {
  using State = typename Operation::State;
  // Called as late as can be, so that a block which starts early has its addresses ready.
  const auto await_inputs = [] {
    await_earlier_kernels();
    admit_next_kernel(kStage != Stage::kWhole);
  };
  if constexpr (kStage == Stage::kWhole) {
    mapping.template run<Operation>(source, sink, await_inputs);
  } else if constexpr (kStage == Stage::kFirst) {
    const PartialSink<State> of_split{partials + u64(blockIdx.y) * mapping.walk.outputs};
    mapping.template run<Operation>(source, of_split, await_inputs);
  } else {
    mapping.template run<OfPartials<Operation>>(PartialSource<State>{partials}, sink, await_inputs);
  }
}

}  // namespace ckjit::rows

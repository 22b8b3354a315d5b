// The sinks of `reduce`: out = alpha * result + beta * out.
#pragma once

#include "common/optional.h"
#include "rows/walk.h"

namespace ckjit::reduce {

using rows::kIndex, rows::kOut;

template <class Operation, class Out, class Index, class Real> struct Results {
  using State = typename Operation::State;
  Out* out;
  Index* indices;
  Real alpha, beta, count, ddof;

  // With beta 0 the output is never read: it may hold NaN.
  CKJIT_INLINE Out value(const State& state, const Out* previous) const {
    const auto result = Operation::finish(state, count, ddof);
    // Not every 64-bit integer is a double.
    if constexpr (!kIsFloat<decltype(+result)>) {
      if (alpha == 1 && beta == 0) return convert<Out>(result);
    }
    Real scaled = alpha * Real(result);
    if (beta != 0) scaled += beta * convert<Real>(load_element(previous));
    return convert<Out>(scaled);
  }

  template <class Offsets> CKJIT_INLINE void store(const Offsets& at, const State& state) const {
    out[at[kOut]] = value(state, out + at[kOut]);
    if constexpr (kGiven<Index>) indices[at[kIndex]] = state.index;
  }
};

// With few elements to an output, the stores are much of the traffic.
template <class Operation, class Out, class Real, class Offsets, class State, int kWidth>
CKJIT_INLINE void store_adjacent(const Results<Operation, Out, Absent, Real>& sink, Offsets at,
                                 const Offsets& step, const Array<State, kWidth>& states) {
  using Stored = Vector<Out, kWidth>;
  Out* first = sink.out + at[kOut];
  const auto values =
      array_of<kWidth>([&](int i) { return sink.value(states[i], first + i * step[kOut]); });
  if (step[kOut] == 1 && reinterpret_cast<u64>(first) % alignof(Stored) == 0) {
    Stored::pack(values).store(first);
  } else {
#pragma unroll
    for (int i = 0; i < kWidth; ++i) first[i * step[kOut]] = values[i];
  }
}

// Each block adds its share to an output that an earlier call has scaled by beta.
template <class Operation, class Out, class Index, class Real> struct AtomicResults {
  Out* out;
  Index* indices;
  Real alpha, beta, count, ddof;

  template <class Offsets, class State>
  CKJIT_INLINE void store(const Offsets& at, const State& state) const {
    atomic_add(out + at[kOut], Out(alpha * Operation::finish(state, count, ddof)));
  }
};

}  // namespace ckjit::reduce

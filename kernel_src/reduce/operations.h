// The reductions that add or multiply. Every operation has
//
//   State, identity(), merge(a, b)
//   absorb(state, items, index_of)   takes in a group of elements; index_of(i) is the place of
//                                    element i among all those of its output
//   finish(state, count, ddof)
#pragma once

#include "rows/exponentials.h"
#include "rows/mean_and_variance.h"

namespace ckjit::reduce {

using rows::MeanAndVariance;

// NumPy's integers wrap, which C++ allows only to unsigned ones.
template <class Total> using Wrapping = Choose<kIsFloat<Total>, Total, u64>;

template <class Total> struct Sum {
  using State = Total;
  static CKJIT_INLINE State identity() { return 0; }
  static CKJIT_INLINE State merge(State a, State b) { return Wrapping<Total>(a) + b; }

  template <class Item, int kCount, class IndexOf>
  static CKJIT_INLINE void absorb(State& state, const Array<Item, kCount>& items, IndexOf) {
    // A group of short integers cannot overflow 32 bits, which add twice as fast as 64.
    using Part = Choose<kIsFloat<Item> || sizeof(Item) >= 4, Wrapping<Total>, int>;
    const auto term = [&](int i) { return Part(Widened<Item>(items[i])); };
    state = merge(state, fold<kCount>(term, [](Part a, Part b) { return a + b; }));
  }

  template <class Real> static CKJIT_INLINE Total finish(State state, Real, Real) { return state; }
};

template <class Total> struct Mean : Sum<Total> {
  template <class Real> static CKJIT_INLINE Real finish(Total state, Real count, Real) {
    return Real(state) / count;
  }
};

template <class Total> struct Norm1 : Sum<Total> {
  template <class Item, int kCount, class IndexOf>
  static CKJIT_INLINE void absorb(Total& state, const Array<Item, kCount>& items,
                                  IndexOf index_of) {
    const auto term = [&](int i) { return magnitude(convert<Total>(items[i])); };
    Sum<Total>::absorb(state, array_of<kCount>(term), index_of);
  }
};

template <class Total> struct Norm2 : Sum<Total> {
  template <class Item, int kCount, class IndexOf>
  static CKJIT_INLINE void absorb(Total& state, const Array<Item, kCount>& items, IndexOf) {
    Total squares = 0;
#pragma unroll
    for (int i = 0; i < kCount; ++i) squares += convert<Total>(items[i]) * convert<Total>(items[i]);
    state += squares;
  }

  template <class Real> static CKJIT_INLINE Total finish(Total state, Real, Real) {
    return square_root(state);
  }
};

template <class Total> struct Product : Sum<Total> {
  static CKJIT_INLINE Total identity() { return 1; }
  static CKJIT_INLINE Total merge(Total a, Total b) { return Wrapping<Total>(a) * b; }

  template <class Item, int kCount, class IndexOf>
  static CKJIT_INLINE void absorb(Total& state, const Array<Item, kCount>& items, IndexOf) {
#pragma unroll
    for (int i = 0; i < kCount; ++i) state = merge(state, Total(Widened<Item>(items[i])));
  }
};

// Of finite values it is never NaN. Once it has overflowed, the mean is kept finite and is unused.
template <class Total> struct Variance : MeanAndVariance<Total> {
  using State = Moments<Total>;

  static CKJIT_INLINE State merge(State a, State b) {
    State merged = State::merge(a, b);
    if (merged.squares == infinity()) merged.mean = 0;
    return merged;
  }

  template <class Item, int kCount, class IndexOf>
  static CKJIT_INLINE void absorb(State& state, const Array<Item, kCount>& items,
                                  IndexOf index_of) {
    const Total before = state.squares;
    MeanAndVariance<Total>::absorb(state, items, index_of);
    if (magnitude(state.squares) < infinity()) return;  // A fused subtraction may give -inf.
    // Anything but a finite value makes this NaN.
    const auto zero = [&](int i) { return 0 * convert<Total>(items[i]); };
    state.squares =
        before + infinity() + fold<kCount>(zero, [](Total a, Total b) { return a + b; });
    state.mean = 0;
  }

  template <class Real> static CKJIT_INLINE Total finish(State state, Real, Real ddof) {
    return state.variance(ddof);
  }
};

template <class Total> struct Deviation : Variance<Total> {
  template <class Real> static CKJIT_INLINE Total finish(Moments<Total> state, Real, Real ddof) {
    return square_root(state.variance(ddof));
  }
};

template <class Total> struct LogSumExp : rows::Exponentials<Total> {
  using Base = rows::Exponentials<Total>;
  using State = typename Base::State;

  template <class Item, int kCount, class IndexOf>
  static CKJIT_INLINE void absorb(State& state, const Array<Item, kCount>& items, IndexOf) {
    Base::add(state, [&](auto visit) {
#pragma unroll
      for (int i = 0; i < kCount; ++i) visit(convert<Total>(items[i]));
    });
  }

  template <class Real> static CKJIT_INLINE Total finish(State state, Real, Real) {
    return Base::log_sum_exp(state);
  }
};

// Treats a NaN as a missing element, and so counts the others.
template <class Operation, class Count> struct SkippingNan {
  struct State {
    typename Operation::State inner;
    Count count;
  };
  static CKJIT_INLINE State identity() { return {Operation::identity(), 0}; }
  static CKJIT_INLINE State merge(State a, State b) {
    return {Operation::merge(a.inner, b.inner), a.count + b.count};
  }

  template <class Item, int kCount, class IndexOf>
  static CKJIT_INLINE void absorb(State& state, const Array<Item, kCount>& items,
                                  IndexOf index_of) {
    State group = identity();
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      const Widened<Item> value = items[i];
      if (value != value) continue;
      Operation::absorb(group.inner, Array<Widened<Item>, 1>{{value}}, index_of);
      ++group.count;
    }
    state = merge(state, group);
  }

  template <class Real> static CKJIT_INLINE auto finish(State state, Real, Real ddof) {
    return Operation::finish(state.inner, Real(state.count), ddof);
  }
};

}  // namespace ckjit::reduce

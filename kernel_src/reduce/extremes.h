// min, max and absmax, with or without an index. Each seeks the greatest of some key.
#pragma once

#include "common/vector.h"

namespace ckjit::reduce {

struct Greatest {
  template <class Key, class Value> static CKJIT_INLINE Key key_of(Value value) { return value; }
  template <class Key> static CKJIT_INLINE Key value_of(Key key) { return key; }
};

struct Least {
  template <class Key, class Value> static CKJIT_INLINE Key key_of(Value value) {
    return value_of(Key(value));
  }
  template <class Key> static CKJIT_INLINE Key value_of(Key key) {
    if constexpr (kIsFloat<Key>) return -key;
    else return ~key;
  }
};

// An integer's key is unsigned, so that the lowest value has a magnitude.
struct GreatestMagnitude : Greatest {
  template <class Key, class Value> static CKJIT_INLINE Key key_of(Value value) {
    if constexpr (kIsFloat<Key>) return magnitude(Key(value));
    else return value > 0 ? Key(value) : 0 - Key(value);
  }
};

// A NaN beats every number or, without kNanWins, loses to every number.
template <class Order, class Key, bool kNanWins> struct Extreme {
  using State = Key;

  static CKJIT_INLINE Key identity() {
    if constexpr (kIsFloat<Key>) return kNanWins ? -infinity() : not_a_number();
    else return Range<Key>::kLowest;
  }

  static CKJIT_INLINE Key merge(Key a, Key b) {
    if constexpr (!kIsFloat<Key>) return a < b ? b : a;
    else return kNanWins ? max_or_nan(a, b) : max_of_numbers(a, b);
  }

  template <class Item> static CKJIT_INLINE Key key_of(Item item) {
    return Order::template key_of<Key>(Widened<Item>(item));
  }

  template <class Item, int kCount>
  static CKJIT_INLINE Key best_of(const Array<Item, kCount>& items) {
    return fold<kCount>([&](int i) { return key_of(items[i]); },
                        [](Key a, Key b) { return merge(a, b); });
  }

  template <class Item, int kCount, class IndexOf>
  static CKJIT_INLINE void absorb(State& state, const Array<Item, kCount>& items, IndexOf) {
    state = merge(state, best_of(items));
  }

  template <class Real> static CKJIT_INLINE Key finish(State state, Real, Real) {
    return Order::value_of(state);
  }
};

template <class Key, class Index> struct Located {
  Key key;
  Index index;
};

// Of equal keys, the lowest index wins, in whatever order they are met.
template <class Plain, class Index> struct WithIndex {
  using Key = typename Plain::State;
  using State = Located<Key, Index>;
  static constexpr Index kNowhere = ~Index(0);

  static CKJIT_INLINE State identity() { return {Plain::identity(), kNowhere}; }

  static CKJIT_INLINE Index index_if_best(Key key, Key best, Index index) {
    return (key == best) | ((key != key) & (best != best)) ? index : kNowhere;
  }

  static CKJIT_INLINE State merge(State a, State b) {
    const Key best = Plain::merge(a.key, b.key);
    return {best, lesser(index_if_best(a.key, best, a.index), index_if_best(b.key, best, b.index))};
  }

  template <class Item, int kCount, class IndexOf>
  static CKJIT_INLINE void absorb(State& state, const Array<Item, kCount>& items,
                                  IndexOf index_of) {
    const Key best = Plain::best_of(items);
    if (best < state.key) return;  // Soon the usual case, so indices cost little.
    const auto index = [&](int i) {
      return index_if_best(Plain::key_of(items[i]), best, index_of(i));
    };
    state =
        merge(state, {best, fold<kCount>(index, [](Index a, Index b) { return lesser(a, b); })});
  }

  template <class Real> static CKJIT_INLINE Key finish(State state, Real count, Real ddof) {
    return Plain::finish(state.key, count, ddof);
  }
};

// argmin and argmax.
template <class Plain, class Index> struct IndexOnly : WithIndex<Plain, Index> {
  template <class State, class Real> static CKJIT_INLINE Index finish(State state, Real, Real) {
    return state.index;
  }
};

// A first call counts indices over the axes that it reduced. The second adds those of the rest.
template <class Key, class Index, class Offset>
CKJIT_INLINE Located<Key, Index> moved_by(Located<Key, Index> state, Offset places) {
  return {state.key, state.index == ~Index(0) ? state.index : state.index + Index(places)};
}

}  // namespace ckjit::reduce
